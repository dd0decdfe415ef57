/* Fills two input batches in turn. Items point into the bytes that their batch has read. */
#include "apply/input.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/invariant.h"
#include "base/wait.h"
#include "format/claim_check_marker.h"
#include "format/event_format.h"
#include "pipe/failure.h"

enum {
    LARGE_BATCH_SIZE = 256 * KIB, /* from this size on, the sink counts as lagging */
    MIN_READ_SIZE = 4 * KIB,
    MAX_READ_SIZE = 256 * KIB, /* is scanned while it is still in the CPU cache */
    IDLE_TIMEOUT_MS = 20,      /* a pause in the input that ends a batch */
    INITIAL_LINGER_MS = 12,    /* starts low, so that the target has work at once */
    MAX_LINGER_MS = 100,
    RESTART_TIMEOUT_MS = 1000, /* for a `start` line to follow a torn line */
    READ_AHEAD_POLL_MS = 2,
    MAX_RESCAN_DIVISOR = 2, /* at most 1/2 of a batch is deferred and scanned again */
    /* A table's parsed control events take several times the memory of their lines. */
    MAX_SCHEMAS_PER_BATCH = 1000,
};

enum input_state {
    INPUT_READING,
    INPUT_TORN_LINE, /* the last line is invalid, which is harmless if a `start` line follows */
    INPUT_FAILED,
};

struct input {
    bool is_regular_file;
    bool joins_key_changes;
    bool infers_schemas;
    bool accepts_references;
    size_t max_batch_size;
    int64_t linger_ms; /* how long a batch may take to fill */
    struct binder *binder;
    struct change scanned;
    struct input_batch batches[2];
    struct input_batch *current_batch; /* the one that is being filled */
    bool has_control_lines;

    enum input_state state;
    struct error failure; /* set unless the state is INPUT_READING */
    int64_t failed_at_ms;

    /* While the thread runs, no other touches the current batch or the members above. */
    pthread_t read_ahead_thread;
    bool has_read_ahead_thread;
    atomic_bool must_stop_read_ahead;
};

struct input *input_open(const struct sink_options *options, const struct apply_policy *policy,
                         bool splits_key_changes, struct error *err)
{
    bool has_path = options->file && strcmp(options->file, "-") != 0;
    int fd = has_path ? open(options->file, O_RDONLY | O_CLOEXEC) : STDIN_FILENO;
    int64_t batch_size = sink_options_get_batch_size(options);
    struct stat status;

    if (fd < 0 || fstat(fd, &status) != 0) {
        error_errno(err, "could not open \"%s\"", has_path ? options->file : "standard input");
        return NULL;
    }
    if (isatty(fd)) {
        error_set(err, STATUS_LOCAL, "the input is a terminal");
        error_hint(err, "Pipe pgcdc-stream or pgcdc-snapshot into it, or name a file with -f.");
        return NULL;
    }

    struct input *input = mem_alloc_zeroed(1, sizeof *input);
    input->is_regular_file = S_ISREG(status.st_mode);
    input->joins_key_changes = !splits_key_changes;
    input->infers_schemas = policy->infers_schemas;
    input->max_batch_size = (size_t)(batch_size < GIB ? batch_size : GIB);
    input->linger_ms = INITIAL_LINGER_MS;
    input->binder = binder_new(policy);
    input->current_batch = &input->batches[0];
    for (size_t i = 0; i < COUNT_OF(input->batches); i++)
        line_reader_init(&input->batches[i].reader, fd,
                         options->max_line ? options->max_line : DEFAULT_MAX_LINE);
    return input;
}

void input_accept_references(struct input *input)
{
    input->accepts_references = true;
}

static void clear_batch(struct input_batch *batch)
{
    for (size_t i = 0; i < batch->count; i++)
        if (batch->items[i].event)
            event_free(batch->items[i].event);
    input_schema_free_list(batch->retired_schemas);
    arena_reset(&batch->arena);
    batch->retired_schemas = NULL;
    batch->count = batch->done_count = batch->returned_count = 0;
    batch->schema_count = 0;
    batch->is_sealed = false;
}

static void stop_read_ahead(struct input *input)
{
    input->must_stop_read_ahead = true;
    if (input->has_read_ahead_thread)
        pthread_join(input->read_ahead_thread, NULL);
    input->has_read_ahead_thread = false;
}

void input_close(struct input *input)
{
    stop_read_ahead(input);
    for (size_t i = 0; i < COUNT_OF(input->batches); i++) {
        struct input_batch *batch = &input->batches[i];

        clear_batch(batch);
        line_reader_release(&batch->reader);
        arena_release(&batch->arena);
        free(batch->items);
    }
    binder_free(input->binder);
    change_release(&input->scanned);
    error_clear(&input->failure);
    free(input);
}

bool input_is_regular_file(const struct input *input)
{
    return input->is_regular_file;
}

bool input_check_failure(struct input *input, struct error *err)
{
    ASSERT(!input->has_read_ahead_thread);
    if (input->state == INPUT_READING)
        return true;
    error_move(err, &input->failure);
    return false;
}

static void append_item(struct input_batch *batch, struct input_item item)
{
    if (batch->count == batch->returned_count)
        batch->oldest_unseen_ms = clock_get_monotonic_ms();
    if (batch->count == batch->capacity)
        batch->items = mem_grow(batch->items, &batch->capacity, batch->count + 1, sizeof item);
    item.line_number = batch->reader.line_number;
    batch->items[batch->count++] = item;
}

/* Returns the last item of `batch` if it is the delete of a key change that awaits its insert. */
static struct bound_change *find_unpaired_delete(const struct input *input,
                                                 const struct input_batch *batch)
{
    if (!input->joins_key_changes || batch->count <= batch->done_count)
        return NULL;

    struct bound_change *last = batch->items[batch->count - 1].change;
    if (!last || last->change.op != 'd' || !last->change.old_values)
        return NULL;

    const struct table_schema *schema = last->input_schema->schema;
    return schema->key_count ? last : NULL;
}

static bool is_matching_insert(const struct bound_change *deletion,
                               const struct bound_change *insert)
{
    return insert->input_schema == deletion->input_schema && insert->change.op == 'c' &&
           insert->change.old_values &&
           insert->change.position.commit_lsn == deletion->change.position.commit_lsn &&
           insert->change.position.lsn == deletion->change.position.lsn;
}

/* Turns `insert` into an update that spans both lines of its key change. */
static void join_key_change(const struct bound_change *deletion, struct bound_change *insert)
{
    struct span *line = &insert->change.line;

    insert->change.op = 'u';
    line->len += (size_t)(line->data - deletion->change.line.data);
    line->data = deletion->change.line.data;
    insert->old_row = deletion->old_row;
}

static bool append_scanned_change(struct input *input, struct input_batch *batch, struct error *err)
{
    if (!input->has_control_lines && !input->infers_schemas) {
        error_set(err, STATUS_PERMANENT, "the input has no control lines");
        return error_hint(err,
                          "Let them through filters, as in jq -c 'select(.ctl or ...)'; or use "
                          "--guard=row, which needs none.");
    }
    if (!input->accepts_references && !claim_check_refuse_references(&input->scanned, err))
        return false;

    const struct bound_change *deletion = find_unpaired_delete(input, batch);
    struct bound_change *bound =
        binder_bind_change(input->binder, &input->scanned, &batch->arena, err);
    if (!bound)
        return false;
    bound->change.line_number = batch->reader.line_number;
    if (deletion && is_matching_insert(deletion, bound)) {
        join_key_change(deletion, bound);
        batch->items[batch->count - 1].change = bound;
    } else {
        append_item(batch, (struct input_item){.kind = EVENT_CHANGE, .change = bound});
    }
    return true;
}

static bool append_control_event(struct input *input, struct input_batch *batch, struct error *err)
{
    struct event *event = event_parse(input->scanned.line, err);

    if (!event)
        return false;

    struct input_item item = {.kind = event->kind, .event = event};
    input->has_control_lines = true;
    if (event->kind == EVENT_START) {
        binder_retire_schemas(input->binder);
    } else if (event->kind == EVENT_SNAPSHOT) {
        item.input_schema =
            binder_find_schema(input->binder, span_from_text(event->snapshot.nspname),
                               span_from_text(event->snapshot.relname));
    } else if (event->kind == EVENT_SCHEMA) {
        item.input_schema = binder_add_schema(input->binder, event->schema, err);
        if (!item.input_schema) {
            event_free(event);
            return false;
        }
        batch->schema_count++;
    }
    append_item(batch, item);
    return true;
}

static void discard_torn_line_error(struct input *input)
{
    ASSERT(input->state != INPUT_FAILED);
    error_clear(&input->failure);
    input->state = INPUT_READING;
}

/* Moves `err`, the error of the last `line` that `reader` returned, into the input's failure. */
static void record_line_error(struct input *input, const struct line_reader *reader,
                              struct span line, bool is_json, struct error *err)
{
    bool may_be_torn = !is_json && line.data[0] == '{';

    /* If the error has a hint, the scanner has found another cause. */
    if (may_be_torn && !err->hint && reader->bytes.data[reader->consumed - 1] != '\n') {
        error_set(err, STATUS_RETRY, "the input was cut off in the middle of this line");
        error_hint(err, "Nothing after its last checkpoint was applied; run it again.");
        failure_attribute_to_writer(err);
    }
    error_context(err, "line %" PRIu64, reader->line_number);
    error_move(&input->failure, err);
    input->failed_at_ms = clock_get_monotonic_ms();
    input->state = may_be_torn ? INPUT_TORN_LINE : INPUT_FAILED;
}

/* Appends the item of `line` to `batch`, or records why it is invalid. */
static void process_line(struct input *input, struct input_batch *batch, struct span line)
{
    struct change *scanned = &input->scanned;
    struct error err = {0};
    bool is_json = change_scan(scanned, line, &err);
    const char *restart = is_json ? NULL : event_find_restart(line);

    if (restart) {
        line = (struct span){restart, line.len - (size_t)(restart - line.data)};
        error_clear(&err);
        is_json = change_scan(scanned, line, &err);
    }
    if (is_json && scanned->kind == LINE_BLANK)
        return;
    if (input->state == INPUT_TORN_LINE) {
        if (!is_json || event_get_scanned_kind(scanned) != EVENT_START) {
            input->state = INPUT_FAILED;
            error_clear(&err);
            return;
        }
        discard_torn_line_error(input);
    }
    if (!is_json || !(scanned->kind == LINE_CHANGE ? append_scanned_change(input, batch, &err)
                                                   : append_control_event(input, batch, &err)))
        record_line_error(input, &batch->reader, line, is_json, &err);
}

/* Returns true if `item` is a checkpoint that lists a chunked copy. */
static bool is_copy_checkpoint(const struct input_item *item)
{
    for (size_t i = 0; item->kind == EVENT_CHECKPOINT && i < item->event->checkpoint.backfill.count;
         i++)
        if (item->event->checkpoint.backfill.items[i].copy.id)
            return true;
    return false;
}

static bool is_batch_full(const struct input *input, const struct input_batch *batch)
{
    const struct line_reader *reader = &batch->reader;

    /* Both lines of a key change stay in one batch, so its delete alone does not fill one. */
    if (!batch->count || (batch->count == 1 && find_unpaired_delete(input, batch)))
        return false;
    /* A copy arrives as fast as it is read, and live changes wait behind all that is buffered. */
    if (reader->consumed >= MIB && is_copy_checkpoint(&batch->items[batch->count - 1]))
        return true;
    return reader->consumed >= input->max_batch_size ||
           batch->arena.total >= input->max_batch_size ||
           batch->schema_count >= MAX_SCHEMAS_PER_BATCH ||
           (reader->searched == reader->bytes.len &&
            reader->bytes.capacity - reader->bytes.len <= MIN_READ_SIZE);
}

/* Returns the offset in the batch's bytes of the change at `index`. */
static size_t get_change_offset(const struct input_batch *batch, size_t index)
{
    const struct bound_change *bound = batch->items[index].change;

    return (size_t)(bound->change.line.data - batch->reader.bytes.data);
}

/* Removes the changes from `index` on, and rewinds the reader so that it returns them again. */
static void rewind_batch(struct input *input, struct input_batch *batch, size_t index)
{
    batch->reader.searched = batch->reader.consumed = get_change_offset(batch, index);
    batch->reader.line_number = batch->items[index].line_number - 1;
    batch->count = index;
    if (batch->returned_count > batch->count)
        batch->returned_count = batch->count;
    discard_torn_line_error(input);
}

/* Defers a trailing delete of a key change, so that it is read together with its insert. */
static void defer_unpaired_delete(struct input *input, struct input_batch *batch)
{
    if (find_unpaired_delete(input, batch))
        rewind_batch(input, batch, batch->count - 1);
}

/* Defers a few changes after the last checkpoint, which would need a transaction of their own. */
static void defer_trailing_changes(struct input *input, struct input_batch *batch)
{
    size_t consumed = batch->reader.consumed;
    size_t first = batch->count;

    while (first > batch->done_count && batch->items[first - 1].kind == EVENT_CHANGE)
        first--;
    if (first > batch->done_count && first < batch->count &&
        batch->items[first - 1].kind == EVENT_CHECKPOINT && !input->infers_schemas &&
        input->state == INPUT_READING &&
        consumed - get_change_offset(batch, first) <= consumed / MAX_RESCAN_DIVISOR)
        rewind_batch(input, batch, first);
}

/* Calls read() once, to append to the bytes of `batch`. */
static void read_bytes(struct input *input, struct input_batch *batch)
{
    struct line_reader *reader = &batch->reader;
    size_t limit = input->max_batch_size;
    size_t size = limit < MIN_READ_SIZE   ? MIN_READ_SIZE
                  : limit < MAX_READ_SIZE ? limit
                                          : MAX_READ_SIZE;

    if (batch->count == 1 && reader->bytes.capacity - reader->bytes.len <= MIN_READ_SIZE)
        defer_unpaired_delete(input, batch);
    /* Items point into the bytes, so the buffer may move only while there are no items. */
    if (!batch->count) {
        line_reader_compact(reader);
        buf_reserve(&reader->bytes,
                    reader->bytes.len < limit ? limit + size - reader->bytes.len : 2 * size);
    }

    size_t free_size = reader->bytes.capacity - reader->bytes.len - 1;
    struct error err = {0};
    if (!line_reader_read(reader, size < free_size ? size : free_size, &err)) {
        error_move(&input->failure, &err);
        input->state = INPUT_FAILED;
    }
}

/* Fails the input if its next line is too long, or if it is not plain text. */
static void check_unread_bytes(struct input *input, struct line_reader *reader)
{
    if (input->state != INPUT_FAILED && !line_reader_check_input(reader, &input->failure))
        input->state = INPUT_FAILED;
}

/* Processes the complete lines that were read. Returns true if `batch` can take more. */
static bool process_buffered_lines(struct input *input, struct input_batch *batch)
{
    struct line_reader *reader = &batch->reader;
    struct span line;

    /* This precedes the first line too, which may be the start of a compressed file. */
    check_unread_bytes(input, reader);
    while (input->state != INPUT_FAILED && !is_batch_full(input, batch) &&
           line_reader_next_line(reader, &line))
        process_line(input, batch, line);
    check_unread_bytes(input, reader);

    bool is_drained = reader->consumed == reader->bytes.len;
    if (input->state == INPUT_TORN_LINE && is_drained && !input->is_regular_file &&
        clock_get_monotonic_ms() - input->failed_at_ms >= RESTART_TIMEOUT_MS)
        input->state = INPUT_FAILED;
    batch->is_last = input->state == INPUT_FAILED || (reader->ended && is_drained);
    return !batch->is_last && !is_batch_full(input, batch);
}

/* Waits up to `timeout_ms` for input, and reads it. Returns false on a stop signal. */
static bool poll_and_read(struct input *input, struct input_batch *batch, int64_t timeout_ms,
                          bool *was_readable, struct error *err)
{
    struct pollfd poll_fd = {.fd = batch->reader.fd, .events = POLLIN};

    if (!wait_poll(&poll_fd, 1, timeout_ms, err))
        return false;
    *was_readable = poll_fd.revents != 0;
    if (*was_readable)
        read_bytes(input, batch);
    return true;
}

static void *run_read_ahead_thread(void *context)
{
    struct input *input = context;
    struct error signal_error = {0};
    bool was_readable;

    while (process_buffered_lines(input, input->current_batch) && !input->must_stop_read_ahead &&
           poll_and_read(input, input->current_batch, READ_AHEAD_POLL_MS, &was_readable,
                         &signal_error))
        continue;
    error_clear(&signal_error);
    return NULL;
}

static void start_read_ahead(struct input *input)
{
    sigset_t all_signals;
    sigset_t old_mask;

    ASSERT(!input->has_read_ahead_thread);
    input->must_stop_read_ahead = false;
    /* Signals must interrupt the main thread, which waits for the target. */
    sigfillset(&all_signals);
    pthread_sigmask(SIG_BLOCK, &all_signals, &old_mask);
    input->has_read_ahead_thread =
        pthread_create(&input->read_ahead_thread, NULL, run_read_ahead_thread, input) == 0;
    pthread_sigmask(SIG_SETMASK, &old_mask, NULL);
}

/* Stops `batch` from growing, and continues with the other one. */
static void seal_batch(struct input *input, struct input_batch *batch)
{
    struct input_batch *next = &input->batches[batch == &input->batches[0]];

    defer_trailing_changes(input, batch);
    defer_unpaired_delete(input, batch);
    batch->is_sealed = true;
    clear_batch(next);
    line_reader_continue_from(&next->reader, &batch->reader);
    buf_reserve(&next->reader.bytes, input->max_batch_size);
    input->current_batch = next;
    if (batch->reader.consumed >= LARGE_BATCH_SIZE) {
        input->linger_ms =
            2 * input->linger_ms < MAX_LINGER_MS ? 2 * input->linger_ms : MAX_LINGER_MS;
        start_read_ahead(input);
    }
}

/* Returns how long to wait for more input before the consumer gets the new items of `batch`. */
static int64_t get_idle_timeout_ms(const struct input_batch *batch)
{
    enum event_kind last_kind = batch->items[batch->count - 1].kind;
    bool has_caught_up = last_kind == EVENT_CHECKPOINT && batch->reader.consumed < LARGE_BATCH_SIZE;

    return has_caught_up || last_kind == EVENT_START || last_kind == EVENT_END ? 0
                                                                               : IDLE_TIMEOUT_MS;
}

struct input_batch *input_wait_for_batch(struct input *input, int64_t timeout_ms, struct error *err)
{
    struct input_batch *batch = input->current_batch;
    bool was_readable = true;

    stop_read_ahead(input);
    ASSERT(batch->done_count <= batch->count);
    if (batch->done_count == batch->count)
        clear_batch(batch);
    while (process_buffered_lines(input, batch) && was_readable) {
        bool has_new_items = batch->count > batch->returned_count;
        int64_t poll_timeout_ms = has_new_items                     ? get_idle_timeout_ms(batch)
                                  : input->state == INPUT_TORN_LINE ? IDLE_TIMEOUT_MS
                                                                    : timeout_ms;

        if (has_new_items && clock_get_monotonic_ms() - batch->oldest_unseen_ms >= input->linger_ms)
            break;
        if (!poll_and_read(input, batch, poll_timeout_ms, &was_readable, err))
            return NULL;
    }
    binder_collect_retired(input->binder, &batch->retired_schemas);
    batch->returned_count = batch->count;
    if (!batch->is_last && (is_batch_full(input, batch) ||
                            (batch->reader.consumed >= LARGE_BATCH_SIZE && batch->count > 1)))
        seal_batch(input, batch);
    return batch;
}
