/* Both ends of the pipe. Each line is an event, or a struct worker_message that starts with '#'. */
#include "capture/copy/copy_worker.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/wait.h"
#include "format/event_format.h"
#include "format/line_reader.h"

enum { STOP_TIMEOUT_MS = 200, READ_SIZE = 256 * 1024 };

struct copy_worker {
    pid_t pid;
    struct line_reader reader;
    struct worker_message message;
};

/* The child's side. */

/* Adds the line "#KIND", with `numbers` or `text` after it. */
static void send_message(struct event_output *output, enum worker_message_kind kind,
                         const uint64_t *numbers, size_t number_count, const char *text)
{
    buf_printf(&output->buffer, "#%d", (int)kind);
    for (size_t i = 0; i < number_count; i++)
        buf_printf(&output->buffer, " %" PRIu64, numbers[i]);
    buf_printf(&output->buffer, " %.*s\n", (int)strcspn(text, "\n"), text);
}

static bool send_signal_message(struct event_output *output, enum worker_message_kind kind,
                                struct error *err)
{
    send_message(output, kind, NULL, 0, "");
    return event_output_flush(output, err);
}

static void send_cursor(void *context, struct snapshot_cursor cursor)
{
    const uint64_t numbers[] = {cursor.leaf, cursor.file, (uint64_t)cursor.block};

    send_message(context, WORKER_CURSOR, numbers, COUNT_OF(numbers), "");
}

/* A leaf that was rewritten has its rows in other blocks, so it is read from its start. */
static struct snapshot_cursor get_resume_cursor(const struct copy_job *copy,
                                                const struct table_schema *schema)
{
    const struct copy_cursor *cursor = &copy->cursor;
    const struct table_storage *leaf = table_catalog_find_storage(schema->catalog, cursor->leaf);
    uint32_t file = leaf ? leaf->file : 0;

    return (struct snapshot_cursor){cursor->leaf, file, file == cursor->file ? cursor->block : 0};
}

static bool send_table(struct snapshot *snapshot, size_t index, const struct copy_job *copy,
                       struct event_output *output, struct error *err)
{
    const struct table_schema *schema = snapshot_get_table(snapshot, index);
    bool fits_schema = copy_job_fits_schema(copy, schema) &&
                       schema->catalog->storage_count == copy->schema->catalog->storage_count;
    const uint64_t numbers[] = {schema->oid, snapshot_get_position(snapshot),
                                (uint64_t)snapshot_get_estimated_row_count(snapshot, index),
                                fits_schema};
    struct snapshot_table_options options = {
        .leaves = copy->leaves,
        .leaf_count = copy->leaf_count,
        .resume = get_resume_cursor(copy, schema),
        .on_cursor = send_cursor,
        .context = output,
    };

    send_message(output, WORKER_TABLE, numbers, COUNT_OF(numbers), "");
    return snapshot_copy_table_part(snapshot, index, &options, output, err) &&
           send_signal_message(output, WORKER_TABLE_END, err);
}

/* Sends either the small tables or the others, in the snapshot's order. */
static bool send_tables(const struct copy_worker_request *request, struct snapshot *snapshot,
                        const struct map *copies_by_oid, bool sends_small,
                        struct event_output *output, struct error *err)
{
    for (size_t i = 0; i < snapshot_get_table_count(snapshot); i++) {
        const struct copy_job *copy =
            map_get(copies_by_oid, MAP_KEY(snapshot_get_table(snapshot, i)->oid));
        bool is_small =
            copy->needs_marker && snapshot_get_table_size(snapshot, i) <= request->small_table_size;

        if (is_small == sends_small && !send_table(snapshot, i, copy, output, err))
            return false;
    }
    return true;
}

static bool send_snapshot(const struct copy_worker_request *request, const struct catalog *catalog,
                          struct event_output *output, struct error *err)
{
    uint32_t *oids = mem_alloc_zeroed(request->copy_count, sizeof *oids);
    struct map copies_by_oid = {0};

    for (size_t i = 0; i < request->copy_count; i++) {
        oids[i] = request->copies[i]->oid;
        *map_put(&copies_by_oid, MAP_KEY(oids[i])) = request->copies[i];
    }

    struct snapshot *snapshot =
        snapshot_open(&(struct snapshot_request){.catalog = catalog,
                                                 .table_oids = oids,
                                                 .table_oid_count = request->copy_count,
                                                 .writer_options = request->writer_options,
                                                 .jobs = request->jobs,
                                                 .stall_timeout_ms = request->stall_timeout_ms},
                      err);
    bool ok = snapshot && send_signal_message(output, WORKER_OPENED, err) &&
              send_tables(request, snapshot, &copies_by_oid, true, output, err) &&
              send_signal_message(output, WORKER_LARGE_TABLES, err) &&
              send_tables(request, snapshot, &copies_by_oid, false, output, err);

    snapshot_close(snapshot);
    map_release(&copies_by_oid);
    free(oids);
    return ok;
}

static void send_result(struct event_output *output, const struct error *failure)
{
    struct error ignored = {0};
    struct event error = event_from_error(failure);

    if (!failure->status)
        send_message(output, WORKER_FINISHED, NULL, 0, "");
    else if (error_has_sqlstate(failure, SQLSTATE_SNAPSHOT_UNUSABLE))
        send_message(output, WORKER_START_OVER, NULL, 0, failure->message);
    else
        event_output_add_event(output, &error);
    event_output_flush(output, &ignored);
}

/* The child must not keep the stream's output, file lock or connections open. */
static _Noreturn void run_child(const struct copy_worker_request *request, int pipe_fd,
                                pid_t parent_pid)
{
    struct catalog catalog = *request->catalog;
    struct event_output output;
    struct error err = {0};

    prctl(PR_SET_PDEATHSIG, SIGTERM);
    if (getppid() != parent_pid || dup2(pipe_fd, STDOUT_FILENO) < 0)
        _exit(STATUS_LOCAL);
    closefrom(STDERR_FILENO + 1);
    wait_set_periodic_callback(NULL, NULL);
    event_output_init(&output, STDOUT_FILENO, NULL);
    catalog.type_cache = NULL;
    catalog.db = db_connect_same_server(request->catalog->db, DB_ORDINARY, &err);
    if (catalog.db)
        send_snapshot(request, &catalog, &output, &err);
    db_close(catalog.db);
    send_result(&output, &err);
    _exit(STATUS_OK);
}

/* The stream's side. */

struct copy_worker *copy_worker_start(const struct copy_worker_request *request, struct error *err)
{
    pid_t parent_pid = getpid();
    int fds[2];

    if (pipe2(fds, O_CLOEXEC) < 0) {
        error_errno(err, "could not create a pipe for the copy");
        return NULL;
    }

    pid_t pid = fork();

    if (pid == 0)
        run_child(request, fds[1], parent_pid);
    if (pid < 0) {
        error_errno(err, "could not start a process for the copy");
        close(fds[0]);
        close(fds[1]);
        return NULL;
    }
    close(fds[1]);

    struct copy_worker *worker = mem_alloc_zeroed(1, sizeof *worker);

    worker->pid = pid;
    line_reader_init(&worker->reader, fds[0], INT64_MAX);
    return worker;
}

/* SIGTERM lets the child cancel its statement, which may be waiting with a temporary slot. */
void copy_worker_stop(struct copy_worker *worker)
{
    int64_t deadline_ms = clock_get_monotonic_ms() + STOP_TIMEOUT_MS;

    kill(worker->pid, SIGTERM);
    close(worker->reader.fd);
    while (waitpid(worker->pid, NULL, WNOHANG) == 0) {
        if (clock_get_monotonic_ms() >= deadline_ms)
            kill(worker->pid, SIGKILL);
        poll(NULL, 0, 1);
    }
    line_reader_release(&worker->reader);
    free(worker);
}

/* Parses the '#' line in message->line. The newline after it ends the last number. */
static void parse_message(struct worker_message *message)
{
    const char *end = message->line.data + message->line.len;
    char *next;

    message->kind = (enum worker_message_kind)strtol(message->line.data + 1, &next, 10);
    if (message->kind == WORKER_TABLE) {
        message->oid = (uint32_t)strtoull(next, &next, 10);
        message->snapshot_lsn = strtoull(next, &next, 10);
        message->estimated_row_count = (int64_t)strtoull(next, &next, 10);
        message->fits_schema = strtoull(next, &next, 10) != 0;
    } else if (message->kind == WORKER_CURSOR) {
        message->cursor.leaf = (uint32_t)strtoull(next, &next, 10);
        message->cursor.file = (uint32_t)strtoull(next, &next, 10);
        message->cursor.block = (int64_t)strtoull(next, &next, 10);
    }
    message->line = (struct span){next + 1, (size_t)(end - next - 1)};
}

static bool raise_worker_error(struct span line, struct error *err)
{
    struct event *event = event_parse(line, err);

    if (event) {
        error_event_raise(&event->error, err);
        error_write(&err->message, "%s", event->error.message);
    }
    event_free(event);
    return false;
}

bool copy_worker_peek(struct copy_worker *worker, int64_t timeout_ms,
                      const struct worker_message **message, struct error *err)
{
    struct line_reader *reader = &worker->reader;
    struct span *line = &worker->message.line;

    *message = &worker->message;
    if (worker->message.kind != WORKER_NO_MESSAGE)
        return true;
    while (!line_reader_next_line(reader, line)) {
        struct pollfd fd = {.fd = reader->fd, .events = POLLIN};

        if (!wait_poll(&fd, 1, timeout_ms, err))
            return false;
        if (!fd.revents)
            return true;
        line_reader_compact(reader);
        if (!line_reader_read(reader, READ_SIZE, err))
            return false;
        if (reader->ended)
            return error_set(err, STATUS_RETRY, "the copy's process %d has ended unexpectedly",
                             (int)worker->pid);
    }
    if (line->len && line->data[0] == '#')
        parse_message(&worker->message);
    else if (event_peek_kind(*line, NULL) == EVENT_ERROR)
        return raise_worker_error(*line, err);
    else
        worker->message.kind = WORKER_LINE;
    return true;
}

void copy_worker_consume(struct copy_worker *worker)
{
    worker->message.kind = WORKER_NO_MESSAGE;
}
