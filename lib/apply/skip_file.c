/* Writes the file of --skip, in step with the target's transactions. */
#include "apply/skip_file.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"

void skip_file_init(struct skip_file *file, const struct sink_options *options)
{
    *file = (struct skip_file){.commit_lsn = options->skip, .fd = -1};
    file->path = options->skip_file ? mem_copy_text(options->skip_file)
                                    : mem_format("pgcdc-skipped-%" PRIX32 "-%" PRIX32 ".ndjson",
                                                 LSN_ARGS(options->skip));
}

void skip_file_release(struct skip_file *file)
{
    if (file->fd >= 0)
        close(file->fd);
    free(file->path);
}

static bool open_skip_file(struct skip_file *file, struct error *err)
{
    int fd = open(file->path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, FILE_PRIVATE);

    if (fd >= 0 && (file->committed_size = lseek(fd, 0, SEEK_END)) >= 0) {
        file->fd = fd;
        return file_sync_directory(file->path, err);
    }
    error_errno(err, "could not open \"%s\"", file->path);
    if (fd >= 0)
        close(fd);
    return error_hint(err, "Name a regular file for the skipped lines with --skip-file.");
}

bool skip_file_append_line(struct skip_file *file, struct span line, struct error *err)
{
    if (file->fd < 0 && !open_skip_file(file, err))
        return false;
    file->has_uncommitted_lines = true;
    return file_write(file->fd, line, file->path, err) &&
           file_write(file->fd, span_from_text("\n"), file->path, err);
}

bool skip_file_commit(struct skip_file *file, struct error *err)
{
    if (!file->has_uncommitted_lines)
        return true;
    if (fsync(file->fd) != 0)
        return error_errno(err, "could not write to \"%s\"", file->path);
    log_warning("skipped the transaction at " LSN_FORMAT "; its lines are in \"%s\"",
                LSN_ARGS(file->commit_lsn), file->path);
    file->committed_size = lseek(file->fd, 0, SEEK_END);
    file->has_uncommitted_lines = false;
    file->has_skipped = true;
    return true;
}

void skip_file_rollback(struct skip_file *file)
{
    if (file->has_uncommitted_lines && ftruncate(file->fd, file->committed_size) != 0)
        log_warning("file \"%s\" may hold lines twice", file->path);
    file->has_uncommitted_lines = false;
}
