#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/failure_mark.h"
#include "base/wait.h"

bool file_write(int fd, struct span bytes, const char *name, struct error *err)
{
    while (bytes.len) {
        ssize_t written = write(fd, bytes.data, bytes.len);

        if (written >= 0) {
            bytes = (struct span){bytes.data + written, bytes.len - (size_t)written};
            /* A blocking write that a signal cut short would block again. */
            if (bytes.len && !signals_check(err))
                return false;
        } else if (errno == EAGAIN || errno == EINTR) {
            if (!wait_fd(fd, POLLOUT, WAIT_FOREVER, err))
                return false;
        } else if (errno == EPIPE) {
            error_set(err, STATUS_RETRY, "the reader of %s is gone", name);
            err->is_secondary = failure_mark_is_set_by_reader(fd);
            return false;
        } else {
            return error_errno(err, "could not write to %s", name);
        }
    }
    return true;
}

bool file_read(const char *path, struct buf *out, struct error *err)
{
    enum { CHUNK = 65536 };
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t got;

    if (fd < 0)
        return error_errno(err, "could not open file \"%s\"", path);
    while ((got = read(fd, buf_reserve(out, CHUNK), CHUNK)) > 0)
        out->len += (size_t)got;

    bool ok = got == 0 || error_errno(err, "could not read file \"%s\"", path);
    close(fd);
    return ok;
}

bool file_sync_directory(const char *path, struct error *err)
{
    char *copy = mem_copy_span(path, strlen(path));
    const char *directory = dirname(copy);
    int fd = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    bool ok = (fd >= 0 && fsync(fd) == 0) ||
              error_errno(err, "could not sync directory \"%s\"", directory);

    if (fd >= 0)
        close(fd);
    free(copy);
    return ok;
}

void file_enlarge_pipe_buffer(int fd)
{
    /* The most that Linux grants an ordinary user by default. A refusal only costs speed. */
    (void)fcntl(fd, F_SETPIPE_SZ, 1024 * 1024);
}

bool atomic_file_open(struct atomic_file *d, const char *path, mode_t mode, struct error *err)
{
    const char *slash = strrchr(path, '/');
    const char *name = slash ? slash + 1 : path;
    char *hidden = mem_format("%.*s.%s.XXXXXX", (int)(name - path), path, name);
    int fd = mkostemp(hidden, O_CLOEXEC);

    if (fd < 0) {
        error_errno(err, "could not create a file beside \"%s\"", path);
        free(hidden);
        return false;
    }
    *d = (struct atomic_file){fd, hidden, mem_copy_text(path)};
    return fchmod(fd, mode) == 0 || error_errno(err, "could not set the mode of \"%s\"", hidden);
}

bool atomic_file_commit(struct atomic_file *d, struct error *err)
{
    if (fsync(d->fd) != 0 || rename(d->path, d->final_path) != 0)
        return error_errno(err, "could not write file \"%s\"", d->final_path);
    free(d->path);
    d->path = NULL;
    return file_sync_directory(d->final_path, err);
}

bool atomic_file_commit_new(struct atomic_file *d, bool *is_created, struct error *err)
{
    *is_created = fsync(d->fd) == 0 && link(d->path, d->final_path) == 0;
    if (!*is_created && errno != EEXIST)
        return error_errno(err, "could not write file \"%s\"", d->final_path);
    /* The creator of an existing file may have been killed before it synced the directory. */
    return file_sync_directory(d->final_path, err);
}

void atomic_file_release(struct atomic_file *d)
{
    if (d->final_path)
        close(d->fd);
    if (d->path)
        unlink(d->path);
    free(d->path);
    free(d->final_path);
    *d = (struct atomic_file){0};
}

bool file_replace(const char *path, struct span bytes, mode_t mode, struct error *err)
{
    struct atomic_file d = {0};
    char *name = mem_format("file \"%s\"", path);
    bool ok = atomic_file_open(&d, path, mode, err) && file_write(d.fd, bytes, name, err) &&
              atomic_file_commit(&d, err);

    atomic_file_release(&d);
    free(name);
    return ok;
}
