/*
 * Appends to the file of --dead-letter. The file is opened and locked for each addition, so that
 * sinks can share it and an operator can remove it while they run.
 */
#include "apply/dead_letter_file.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/file_lock.h"
#include "base/log.h"
#include "base/map.h"
#include "base/metrics/metrics.h"
#include "base/wait.h"
#include "types/text.h"

enum { DEFAULT_LIMIT = 100 };

static const char LINE_PREFIX[] = "{\"dead_letter\":";

struct dead_letter_file {
    const char *path;
    size_t limit;
    struct map identities;      /* of the stored changes */
    struct stat indexed_status; /* of the file when `identities` was current */
    struct change scanned;
    struct buf identity;
};

/* Returns a descriptor for appending to `path`, or -1. */
static int open_regular_file(const char *path, struct error *err)
{
    int fd = open(path, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, FILE_PRIVATE);
    struct stat status;

    if (fd < 0 || fstat(fd, &status) != 0)
        error_errno(err, "could not open the dead-letter file \"%s\"", path);
    else if (!S_ISREG(status.st_mode))
        error_set(err, STATUS_LOCAL, "the dead-letter file \"%s\" is not a regular file", path);
    else
        return fd;
    if (fd >= 0)
        close(fd);
    return -1;
}

struct dead_letter_file *dead_letter_file_open(const struct sink_options *options,
                                               struct error *err)
{
    int fd = open_regular_file(options->dead_letter_path, err);

    if (fd < 0)
        return NULL;
    close(fd);

    struct dead_letter_file *file = mem_alloc_zeroed(1, sizeof *file);
    file->path = options->dead_letter_path;
    file->limit = options->dead_letter_limit ? (size_t)options->dead_letter_limit : DEFAULT_LIMIT;
    return file;
}

void dead_letter_file_free(struct dead_letter_file *file)
{
    if (!file)
        return;
    map_release(&file->identities);
    change_release(&file->scanned);
    buf_release(&file->identity);
    free(file);
}

/* Sets file->identity for `line`. Returns false if that is not a change line. */
static bool compute_identity(struct dead_letter_file *file, struct span line)
{
    struct change *change = &file->scanned;
    struct error scan_error = {0};
    bool is_change = change_scan(change, line, &scan_error) && change->kind == LINE_CHANGE;

    error_clear(&scan_error);
    if (!is_change)
        return false;
    file->identity.len = 0;
    buf_add(&file->identity, &change->position, sizeof change->position);
    buf_add_char(&file->identity, change->op);
    change_append_table_key(change, &file->identity);
    /* The rows of a snapshot may share a position, and so may rejected documents. */
    if (change->key.count || change->op == 'r')
        buf_add_span(&file->identity,
                     value_json(change->key.count ? change->key.whole : change->after.whole));
    return true;
}

static void record_identity(struct dead_letter_file *file)
{
    *map_put(&file->identities, buf_get_span(&file->identity)) = file;
}

/* Removes a last line of `length` bytes that a crash has torn, or else terminates it. */
static bool repair_last_line(const struct dead_letter_file *file, int fd, size_t length,
                             bool is_torn, struct error *err)
{
    if (!is_torn)
        return file_write(fd, span_from_text("\n"), file->path, err);
    return ftruncate(fd, lseek(fd, 0, SEEK_END) - (off_t)length) == 0 ||
           error_errno(err, "could not truncate \"%s\"", file->path);
}

/* Reads the identities of the stored changes from `fd`, which is at its start. */
static bool index_stored_changes(struct dead_letter_file *file, int fd, struct error *err)
{
    struct line_reader reader;
    struct span line = {0};
    bool is_torn = false;
    bool ok = true;
    char last_byte = '\n';

    map_clear(&file->identities);
    line_reader_init(&reader, fd, DEFAULT_MAX_LINE);
    while (ok && !reader.ended) {
        ok = line_reader_fill(&reader, err);
        while (ok && line_reader_next_line(&reader, &line)) {
            size_t prefix_length = line.len < strlen(LINE_PREFIX) ? line.len : strlen(LINE_PREFIX);
            bool is_change = compute_identity(file, line);

            if (is_change)
                record_identity(file);
            is_torn = !is_change && memcmp(line.data, LINE_PREFIX, prefix_length) == 0;
            last_byte = reader.bytes.data[reader.consumed - 1];
        }
    }
    line_reader_release(&reader);
    return ok && (last_byte == '\n' || repair_last_line(file, fd, line.len, is_torn, err));
}

/* Rebuilds the index if the file was replaced, or modified by another process. */
static bool refresh_index(struct dead_letter_file *file, int fd, struct error *err)
{
    const struct stat *indexed = &file->indexed_status;
    struct stat status;

    if (fstat(fd, &status) == 0 && status.st_ino == indexed->st_ino &&
        status.st_size == indexed->st_size && status.st_mtim.tv_sec == indexed->st_mtim.tv_sec &&
        status.st_mtim.tv_nsec == indexed->st_mtim.tv_nsec)
        return true;
    return index_stored_changes(file, fd, err) && file_sync_directory(file->path, err);
}

/* Appends the change `line` with the member that holds `reason`. */
static bool append_dead_letter(const struct dead_letter_file *file, int fd, struct span line,
                               const struct error *reason, struct error *err)
{
    const char *members = (const char *)memchr(line.data, '{', line.len) + 1;
    struct buf letter = {0};

    buf_printf(&letter, "%s{\"ts_ms\":%" PRId64 ",\"reason\":", LINE_PREFIX, clock_get_wall_ms());
    text_quote(&letter, span_from_text(reason->message));
    if (reason->detail) {
        buf_add_text(&letter, ",\"detail\":");
        text_quote(&letter, span_from_text(reason->detail));
    }
    buf_add_text(&letter, "},");
    buf_add(&letter, members, line.len - (size_t)(members - line.data));
    buf_add_char(&letter, '\n');

    bool ok = file_write(fd, buf_get_span(&letter), file->path, err);
    buf_release(&letter);
    return ok;
}

static bool set_limit_error(const struct dead_letter_file *file, const struct error *reason,
                            struct error *err)
{
    error_set(err, STATUS_PERMANENT, "%s", reason->message);
    error_detail(err, "The dead-letter file \"%s\" already holds %zu changes.", file->path,
                 file->identities.count);
    return error_hint(err, "Fix the target, replay the dead letters and remove the file; or raise "
                           "--dead-letter-limit.");
}

/* Appends each of `lines` that the file lacks, and makes the file durable. */
static bool append_new_lines(struct dead_letter_file *file, int fd, struct span lines,
                             const struct error *reason, struct error *err)
{
    bool has_appended = false;
    struct span line;

    while (span_consume_line(&lines, &line)) {
        if (!compute_identity(file, line) ||
            map_get(&file->identities, buf_get_span(&file->identity)))
            continue;
        if (!has_appended && file->identities.count >= file->limit)
            return set_limit_error(file, reason, err);
        if (!append_dead_letter(file, fd, line, reason, err))
            return false;
        record_identity(file);
        has_appended = true;
    }
    /* The process that appended a duplicate may have died before its fsync(). */
    if (fsync(fd) != 0 || fstat(fd, &file->indexed_status) != 0)
        return error_errno(err, "could not write to \"%s\"", file->path);
    metrics_record_error(reason);
    log_warning("%s; %s as a dead letter in \"%s\"", reason->message,
                has_appended ? "stored" : "already stored", file->path);
    return true;
}

bool dead_letter_file_add_lines(struct dead_letter_file *file, struct span lines, struct error *err)
{
    struct error reason = {0};

    error_move(&reason, err);

    int fd = open_regular_file(file->path, err);
    bool ok = fd >= 0 && file_lock_acquire(fd, file->path, err) && refresh_index(file, fd, err) &&
              append_new_lines(file, fd, lines, &reason, err);

    if (fd >= 0)
        close(fd);
    if (!ok)
        file->indexed_status = (struct stat){0};
    error_clear(&reason);
    return ok;
}

/* Returns true if `err` can depend on the values of a row, which a missing privilege does not. */
static bool is_row_error(const struct error *err)
{
    /* Data exception, constraint violation, check option, limit exceeded, RAISE in a trigger. */
    static const char *const ROW_SQLSTATE_CLASSES[] = {"22", "23", "44", "54", "P0"};
    bool has_row_class = !err->sqlstate[0];

    for (size_t i = 0; i < COUNT_OF(ROW_SQLSTATE_CLASSES); i++)
        has_row_class |= error_has_sqlstate(err, ROW_SQLSTATE_CLASSES[i]);
    return has_row_class && err->status == STATUS_PERMANENT;
}

bool dead_letter_file_add_change(struct dead_letter_file *file, const struct row_change *change,
                                 struct error *err)
{
    return file && change->line.len && change->op != 't' && is_row_error(err) &&
           dead_letter_file_add_lines(file, change->line, err);
}
