/* The output file of -f: its ledger, its recovery after a crash, its syncs and its rotation. */
#include "capture/stream/output_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/invariant.h"
#include "base/wait.h"
#include "format/event_format.h"
#include "format/line_reader.h"
#include "state/ledger_json.h"
#include "state/ledger_recorder.h"
#include "state/upgrade.h"

enum {
    OPEN_FLAGS = O_RDWR | O_APPEND | O_CLOEXEC,
    LOCK_TIMEOUT_MS = 1000,
    CACHED_TAIL_BYTES = 8 * MIB,
    FIRST_LINE_PREFIX_BYTES = 64,
};

/* A line that affects the ledger: a control event, or else the truncate of one partition. */
struct file_record {
    struct event *event;
    uint32_t truncated_oid;               /* of the root table, once the line is written */
    struct table_schema *truncated_table; /* the root table, until the line is written */
    lsn_t truncate_lsn;

    /* These locate an unwritten line in the output. The size of a truncate is 0. */
    uint64_t offset;
    size_t size;
};

struct file_record_list {
    struct file_record *items;
    size_t count;
    size_t capacity;
};

struct output_file {
    const struct stream_options *options;
    const struct event_output *output;
    int fd;
    char *next_path; /* where a rotation prepares the next file */

    struct file_record_list unwritten;   /* in the output's buffer, ordered by offset */
    struct file_record_list uncommitted; /* in the file, after its last checkpoint */
    struct ledger_recorder recorder;     /* as of the last checkpoint */
    struct event *start;                 /* the last before that checkpoint; or NULL */
    struct error failure;                /* of recording or syncing; every later sync returns it */

    int64_t size;
    int64_t committed_size; /* up to the end of the last checkpoint */
    bool has_changes;
    int64_t created_ms; /* by the wall clock; 0 until the file has a checkpoint */
    int64_t part;       /* the number of rotations */

    lsn_t durable_lsn;
    int64_t synced_size;
    int64_t synced_ms;
};

/* Inserts `record`, whose members the list then owns, before the item `index`. */
static void insert_record(struct file_record_list *list, size_t index, struct file_record record)
{
    list->items = mem_grow(list->items, &list->capacity, list->count + 1, sizeof *list->items);
    memmove(&list->items[index + 1], &list->items[index],
            (list->count++ - index) * sizeof *list->items);
    list->items[index] = record;
}

static void append_record(struct file_record_list *list, struct file_record record)
{
    insert_record(list, list->count, record);
}

/* Frees all but the first `count` records. */
static void truncate_records(struct file_record_list *list, size_t count)
{
    for (; list->count > count; list->count--) {
        event_free(list->items[list->count - 1].event);
        table_schema_unref(list->items[list->count - 1].truncated_table);
    }
}

static void set_start_event(struct output_file *file, struct event *start)
{
    event_free(file->start);
    file->start = start;
}

/* Applies the uncommitted records, the last of which is a checkpoint, to the ledger. */
static bool commit_records(struct output_file *file, struct error *err)
{
    for (size_t i = 0; i < file->uncommitted.count; i++) {
        struct file_record *record = &file->uncommitted.items[i];

        if (!record->event) {
            ledger_recorder_record_leaf_truncate(&file->recorder, record->truncated_oid,
                                                 record->truncate_lsn);
        } else if (!ledger_recorder_record_event(&file->recorder, record->event, err)) {
            return false;
        } else if (record->event->kind == EVENT_START) {
            set_start_event(file, record->event);
            record->event = NULL;
        }
    }
    truncate_records(&file->uncommitted, 0);
    return true;
}

/* Loads the ledger of the earlier files from the first line of a rotated file. Steals `event`. */
static bool load_inherited_ledger(struct output_file *file, struct event *event, struct error *err)
{
    ledger_recorder_release(&file->recorder);
    set_start_event(file, event);
    file->part = event->start.part;
    return ledger_json_load(&file->recorder.ledger, span_from_text(event->start.ledger_json), err);
}

/* Records the control `event` whose line of `size` bytes ends the file so far. Steals `event`. */
static bool record_event(struct output_file *file, struct event *event, size_t size,
                         struct error *err)
{
    int64_t line_offset = file->size - (int64_t)size;

    if (event->kind == EVENT_START && line_offset == 0 && event->start.ledger_json) {
        file->committed_size = file->size;
        return load_inherited_ledger(file, event, err);
    }
    if (event->kind == EVENT_START)
        truncate_records(&file->uncommitted, 0);
    if (event->kind == EVENT_END && line_offset == file->committed_size)
        file->committed_size = file->size;
    file->has_changes |= event->kind == EVENT_SNAPSHOT;
    append_record(&file->uncommitted, (struct file_record){.event = event});
    if (event->kind != EVENT_CHECKPOINT)
        return true;

    int64_t checkpoint_ms = event->checkpoint.ts_ms;

    if (!commit_records(file, err))
        return false;
    file->created_ms = file->created_ms ? file->created_ms : checkpoint_ms;
    file->committed_size = file->size;
    return true;
}

static void record_leaf_truncate(struct output_file *file, const char *nspname, const char *relname,
                                 lsn_t commit_lsn)
{
    const struct table_state *table = ledger_find_by_name(&file->recorder.ledger, nspname, relname);

    if (table && table->oid)
        append_record(&file->uncommitted, (struct file_record){.truncated_oid = table->oid,
                                                               .truncate_lsn = commit_lsn});
}

void output_file_observe_event(struct output_file *file, const struct event *event, uint64_t offset,
                               size_t size)
{
    struct file_record_list *unwritten = &file->unwritten;
    size_t index = unwritten->count;

    /* These only surround changes, so their bytes count as changes. */
    if (event->kind == EVENT_BEGIN || event->kind == EVENT_COMMIT)
        return;
    /* A checkpoint is inserted before the lines of an unfinished transaction. */
    for (; event->kind == EVENT_CHECKPOINT && index > 0; index--) {
        if (unwritten->items[index - 1].offset < offset)
            break;
        unwritten->items[index - 1].offset += size;
    }
    insert_record(unwritten, index,
                  (struct file_record){.event = event_copy(event), .offset = offset, .size = size});
}

void output_file_observe_leaf_truncate(struct output_file *file, const struct table_schema *table,
                                       lsn_t commit_lsn)
{
    append_record(&file->unwritten, (struct file_record){
                                        .truncated_table = table_schema_ref(table),
                                        .truncate_lsn = commit_lsn,
                                        .offset = event_output_get_offset(file->output),
                                    });
}

void output_file_observe_discard(struct output_file *file)
{
    uint64_t end_offset = event_output_get_offset(file->output);
    size_t count = file->unwritten.count;

    while (count > 0 && file->unwritten.items[count - 1].offset >= end_offset)
        count--;
    truncate_records(&file->unwritten, count);
}

/*
 * Starts the writeback of the last `size` bytes, so that the next fsync has little to do. Evicts
 * older pages of a backlog from the page cache: reusing them is faster than allocating new ones,
 * and leaves the cache of a database server alone.
 */
static void start_writeback(const struct output_file *file, size_t size)
{
    int64_t evictable_size =
        (file->size - CACHED_TAIL_BYTES) / CACHED_TAIL_BYTES * CACHED_TAIL_BYTES;

    if (size <= EVENT_OUTPUT_BLOCK_SIZE / 2)
        return;
    sync_file_range(file->fd, file->size, (off_t)size, SYNC_FILE_RANGE_WRITE);
    if (evictable_size > 0 && file->size % CACHED_TAIL_BYTES + (int64_t)size >= CACHED_TAIL_BYTES)
        posix_fadvise(file->fd, 0, evictable_size, POSIX_FADV_DONTNEED);
}

static void record_change_bytes(struct output_file *file, uint64_t size)
{
    file->size += (int64_t)size;
    file->has_changes |= size > 0;
}

void output_file_observe_write(struct output_file *file, size_t size)
{
    uint64_t end_offset = file->output->written_offset;
    uint64_t offset = end_offset - size;

    start_writeback(file, size);
    /* A write always empties the buffer. The bytes between its control lines are changes. */
    for (size_t i = 0; i < file->unwritten.count && !file->failure.status; i++) {
        struct file_record *record = &file->unwritten.items[i];
        const struct table_schema *truncated = record->truncated_table;

        ASSERT(record->offset >= offset && record->offset + record->size <= end_offset);
        record_change_bytes(file, record->offset - offset);
        file->size += (int64_t)record->size;
        offset = record->offset + record->size;
        if (truncated)
            record_leaf_truncate(file, truncated->nspname, truncated->relname,
                                 record->truncate_lsn);
        else
            record_event(file, record->event, record->size, &file->failure);
        record->event = NULL;
    }
    record_change_bytes(file, end_offset - offset);
    truncate_records(&file->unwritten, 0);
}

static bool recover_truncate_line(struct output_file *file, struct span line, struct error *err)
{
    struct change change = {0};
    struct buf names = {0};
    bool ok = change_scan(&change, line, err);

    if (ok && value_is_set(change.partition)) {
        change_append_table_key(&change, &names);

        const char *nspname = buf_get_text(&names);

        record_leaf_truncate(file, nspname, nspname + strlen(nspname) + 1,
                             change.position.commit_lsn);
    }
    buf_release(&names);
    change_release(&change);
    return ok;
}

/* Records one line of the existing file. `size` includes its newline. */
static bool recover_line(struct output_file *file, struct span line, size_t size, struct error *err)
{
    char op;
    enum event_kind kind = event_peek_kind(line, &op);

    file->size += (int64_t)size;
    if (kind == EVENT_CHANGE) {
        file->has_changes = true;
        return op != 't' || recover_truncate_line(file, line, err);
    }
    if (!line.len || kind == EVENT_BEGIN || kind == EVENT_COMMIT)
        return true;

    struct event *event = event_parse(line, err);

    return event && record_event(file, event, size, err);
}

static bool set_invalid_file_error(const struct output_file *file, struct error *err)
{
    err->status = STATUS_PERMANENT;
    error_context(err, "cannot append to file \"%s\"", file->options->path);
    return error_hint(err, "The file is damaged, or pgcdc-stream did not write it. Move it away, "
                           "or name another file.");
}

/*
 * Records the lines in the buffer of `reader`. The first invalid line sets `line_error`. A crash
 * can leave anything after the last checkpoint, so that is an error only if a checkpoint follows.
 */
static bool recover_buffered_lines(struct output_file *file, struct line_reader *reader,
                                   struct error *line_error, struct error *err)
{
    struct span line;

    for (size_t consumed = reader->consumed; !reader->ended && line_reader_next_line(reader, &line);
         consumed = reader->consumed) {
        if (line_error->status && event_peek_kind(line, NULL) == EVENT_CHECKPOINT) {
            error_move(err, line_error);
            return set_invalid_file_error(file, err);
        }
        if (!line_error->status &&
            !recover_line(file, line, reader->consumed - consumed, line_error))
            error_context(line_error, "line %" PRIu64, reader->line_number);
    }
    return true;
}

/* Reads the existing file, to find its ledger and its last checkpoint. */
static bool recover_ledger(struct output_file *file, struct error *err)
{
    char prefix[FIRST_LINE_PREFIX_BYTES];
    ssize_t len = pread(file->fd, prefix, sizeof prefix, 0);
    struct error line_error = {0};
    struct line_reader reader;
    bool ok = true;

    if (len > 0 && !event_is_start_prefix((struct span){prefix, (size_t)len})) {
        error_set(err, STATUS_PERMANENT, "it does not begin with a \"start\" line");
        return set_invalid_file_error(file, err);
    }
    line_reader_init(&reader, file->fd, INT64_MAX);
    while (ok && !reader.ended)
        ok = line_reader_fill(&reader, err) &&
             recover_buffered_lines(file, &reader, &line_error, err);
    line_reader_release(&reader);
    error_clear(&line_error);
    return ok;
}

/* Locks `fd`. Retries briefly, since a writer that was just killed may still hold the lock. */
static bool lock_file(const struct output_file *file, int fd, struct error *err)
{
    int64_t deadline_ms = clock_get_monotonic_ms() + LOCK_TIMEOUT_MS;

    while (flock(fd, LOCK_EX | LOCK_NB) != 0) {
        if (errno != EWOULDBLOCK)
            return error_errno(err, "could not lock file \"%s\"", file->options->path);
        if (clock_get_monotonic_ms() >= deadline_ms)
            return error_set(err, STATUS_RETRY, "file \"%s\" is in use by another pgcdc-stream",
                             file->options->path);
        if (!wait_sleep(PERIODIC_CALLBACK_INTERVAL_MS, err))
            return false;
    }
    return true;
}

static bool open_and_lock_file(struct output_file *file, struct error *err)
{
    const char *path = file->options->path;
    struct stat status;

    /* A crash between the two renames of a rotation leaves only the next file. */
    if (access(path, F_OK) != 0)
        renameat2(AT_FDCWD, file->next_path, AT_FDCWD, path, RENAME_NOREPLACE);
    file->fd = open(path, OPEN_FLAGS | O_CREAT, FILE_PRIVATE);
    if (file->fd < 0 || fstat(file->fd, &status) != 0)
        return error_errno(err, "could not open file \"%s\"", path);
    if (!S_ISREG(status.st_mode)) {
        error_set(err, STATUS_LOCAL, "cannot use \"%s\" for -f: it is not a regular file", path);
        return error_hint(err, "Only a regular file can be synced. Redirect the output instead.");
    }
    return lock_file(file, file->fd, err) && file_sync_directory(path, err);
}

static const char *get_base_name(const char *path)
{
    const char *slash = strrchr(path, '/');

    return slash ? slash + 1 : path;
}

struct output_file *output_file_open(const struct stream_options *options,
                                     const struct event_output *output, struct error *err)
{
    struct output_file *file = mem_alloc_zeroed(1, sizeof *file);
    const char *name = get_base_name(options->path);

    *file = (struct output_file){
        .options = options,
        .output = output,
        .fd = -1,
        .next_path = mem_format("%.*s.%s.next", (int)(name - options->path), options->path, name),
    };
    if (open_and_lock_file(file, err) && recover_ledger(file, err) && output_file_sync(file, err))
        return file;
    output_file_close(file);
    return NULL;
}

void output_file_close(struct output_file *file)
{
    if (!file)
        return;
    if (file->fd >= 0)
        close(file->fd);
    truncate_records(&file->unwritten, 0);
    truncate_records(&file->uncommitted, 0);
    free(file->unwritten.items);
    free(file->uncommitted.items);
    ledger_recorder_release(&file->recorder);
    event_free(file->start);
    error_clear(&file->failure);
    free(file->next_path);
    free(file);
}

int output_file_get_fd(const struct output_file *file)
{
    return file->fd;
}

const struct ledger *output_file_get_ledger(const struct output_file *file)
{
    return &file->recorder.ledger;
}

const struct start_event *output_file_get_start(const struct output_file *file)
{
    return file->start ? &file->start->start : NULL;
}

lsn_t output_file_get_durable_lsn(const struct output_file *file)
{
    return file->durable_lsn;
}

bool output_file_upgrade_ledger(struct output_file *file, const struct start_event *start,
                                struct error *err)
{
    return upgrade_convert_ledger(&file->recorder.ledger, start, err);
}

bool output_file_truncate_uncommitted(struct output_file *file, struct error *err)
{
    truncate_records(&file->uncommitted, 0);
    file->size = file->committed_size;
    file->synced_size = file->synced_size < file->size ? file->synced_size : file->size;
    return ftruncate(file->fd, file->size) == 0 ||
           error_errno(err, "could not truncate file \"%s\"", file->options->path);
}

bool output_file_sync(struct output_file *file, struct error *err)
{
    bool has_unsynced_data = file->committed_size != file->synced_size;

    /* After a failure the kernel may have dropped the pages, and a second fsync would succeed. */
    if (!file->failure.status && has_unsynced_data && fdatasync(file->fd) != 0)
        error_errno(&file->failure, "could not sync file \"%s\"", file->options->path);
    if (file->failure.status)
        return error_set(err, file->failure.status, "%s", file->failure.message);
    if (has_unsynced_data) {
        file->durable_lsn = output_file_get_ledger(file)->position;
        file->synced_size = file->committed_size;
        file->synced_ms = clock_get_monotonic_ms();
    }
    return true;
}

bool output_file_sync_if_due(struct output_file *file, struct error *err)
{
    bool is_due = clock_get_monotonic_ms() - file->synced_ms >= file->options->fsync_interval_ms;

    return (!is_due && !file->failure.status) || output_file_sync(file, err);
}

static size_t get_unwritten_size(const struct output_file *file)
{
    const struct event_output *output = file->output;

    return output->buffer.len;
}

static bool has_unwritten_changes(const struct output_file *file)
{
    size_t control_size = 0;

    for (size_t i = 0; i < file->unwritten.count; i++)
        control_size += file->unwritten.items[i].size;
    return control_size < get_unwritten_size(file);
}

bool output_file_needs_rotation(const struct output_file *file)
{
    const struct stream_options *options = file->options;
    bool is_large = options->rotate_bytes &&
                    file->size + (int64_t)get_unwritten_size(file) >= options->rotate_bytes;
    bool is_old = options->rotate_interval_ms && file->created_ms &&
                  clock_get_wall_ms() - file->created_ms >= options->rotate_interval_ms;

    return (is_large || is_old) && (file->has_changes || has_unwritten_changes(file));
}

/* Returns the path of a rotated file. The names sort by age, and before the current file. */
static char *format_rotated_path(const struct output_file *file, int64_t part)
{
    const char *path = file->options->path;
    const char *name = get_base_name(path);
    const char *extension = strrchr(name, '.');
    bool has_extension = extension && extension > name;

    return mem_format("%.*s-%016" PRIX64 "-%06" PRId64 "%s",
                      (int)(has_extension ? (size_t)(extension - path) : strlen(path)), path,
                      output_file_get_ledger(file)->position, part, has_extension ? extension : "");
}

/* Gives the file its rotated name, unless another program such as logrotate has renamed it. */
static bool rename_current_file(struct output_file *file, struct error *err)
{
    const char *path = file->options->path;
    struct stat open_file;
    struct stat named_file;

    if (fstat(file->fd, &open_file) != 0 || stat(path, &named_file) != 0)
        return errno == ENOENT || error_errno(err, "could not stat file \"%s\"", path);
    if (!named_file.st_size)
        return true;
    if (open_file.st_ino != named_file.st_ino || open_file.st_dev != named_file.st_dev)
        return error_set(err, STATUS_LOCAL,
                         "cannot rotate file \"%s\": another file has replaced it", path);

    char *rotated_path = format_rotated_path(file, file->part);

    for (int64_t part = file->part + 1; access(rotated_path, F_OK) == 0; part++) {
        free(rotated_path);
        rotated_path = format_rotated_path(file, part);
    }

    bool ok =
        rename(path, rotated_path) == 0 || error_errno(err, "could not rename file \"%s\"", path);

    free(rotated_path);
    return ok;
}

/* Writes `first_line` to `next_fd`, and then gives that file the current name and descriptor. */
static bool switch_to_next_file(struct output_file *file, int next_fd, struct span first_line,
                                struct error *err)
{
    const char *path = file->options->path;

    if (!lock_file(file, next_fd, err) || !file_write(next_fd, first_line, file->next_path, err))
        return false;
    if (fdatasync(next_fd) != 0)
        return error_errno(err, "could not sync file \"%s\"", file->next_path);
    if (!file_sync_directory(path, err) || !rename_current_file(file, err))
        return false;
    if (rename(file->next_path, path) != 0 || dup3(next_fd, file->fd, O_CLOEXEC) < 0)
        return error_errno(err, "could not begin a new file \"%s\"", path);
    file->size = file->committed_size = file->synced_size = (int64_t)first_line.len;
    file->has_changes = false;
    file->created_ms = clock_get_wall_ms();
    file->part++;
    return file_sync_directory(path, err);
}

bool output_file_rotate(struct output_file *file, const struct start_event *start,
                        struct error *err)
{
    struct event event = {.kind = EVENT_START, .start = *start};
    struct buf ledger = {0};
    struct buf first_line = {0};

    ASSERT(get_unwritten_size(file) == 0);
    ledger_json_write_document(output_file_get_ledger(file), &ledger);
    event.start.part = file->part + 1;
    event.start.ledger_json = buf_get_text(&ledger);
    event_write(&event, &first_line);
    unlink(file->next_path);

    int next_fd = open(file->next_path, OPEN_FLAGS | O_CREAT | O_EXCL, FILE_PRIVATE);
    bool ok = (next_fd >= 0 || error_errno(err, "could not create file \"%s\"", file->next_path)) &&
              output_file_sync(file, err) &&
              switch_to_next_file(file, next_fd, buf_get_span(&first_line), err);

    if (next_fd >= 0)
        close(next_fd);
    buf_release(&first_line);
    buf_release(&ledger);
    return ok;
}
