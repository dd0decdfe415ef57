/* Reads lines, passes them through a rewriter's callbacks, and writes the results. */
#include "pipe/rewriter.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/failure_mark.h"
#include "base/file.h"
#include "base/map.h"
#include "base/units.h"
#include "base/wait.h"
#include "format/claim_check_marker.h"
#include "format/event_format.h"
#include "format/line_reader.h"
#include "pipe/event_metrics.h"
#include "pipe/failure.h"

/* How long the input may still take to end after SIGINT or SIGTERM. */
enum { SIGNAL_GRACE_SECONDS = 5 };

/* Bounds the output buffer of a rewriter that expands its lines. */
enum { MAX_BUFFERED_OUTPUT = 4 * MIB };

/* Counts the changes that were written since a `begin` event. */
struct change_counter {
    bool is_in_transaction;
    int64_t total;
    struct map counts_by_table; /* the int64_t values are allocated in the map's key arena */
    struct change scanned;
    struct buf table_key;
};

struct rewriter_loop {
    struct rewriter *rewriter;
    struct line_reader reader;
    struct change scanned;
    struct buf out;
    struct change_counter counter;
    struct event_counts unwritten;
    bool is_in_finite_run;        /* a run that has an end has started, and not reached it */
    struct event *producer_error; /* the last `error` event, unless another run followed */
};

static volatile sig_atomic_t stop_signal;

/* Terminates the process with `stop_signal`. It is also the handler of SIGALRM. */
static void raise_stop_signal(int signal_number)
{
    (void)signal_number;
    signal(stop_signal, SIG_DFL);
    raise(stop_signal);
}

static void handle_stop_signal(int signal_number)
{
    if (!stop_signal)
        alarm(SIGNAL_GRACE_SECONDS);
    stop_signal = signal_number;
}

/*
 * Defers SIGINT and SIGTERM if the input is a pipe. A signal usually reaches the whole pipeline,
 * and the producer's last lines must still reach the sink.
 */
static void install_signal_handlers(void)
{
    struct stat input;

    signal(SIGPIPE, SIG_IGN);
    if (fstat(STDIN_FILENO, &input) != 0 || !S_ISFIFO(input.st_mode))
        return;
    signal(SIGALRM, raise_stop_signal);
    signal(SIGINT, handle_stop_signal);
    signal(SIGTERM, handle_stop_signal);
}

/* Counts the rewritten change `line`, whose table may differ from that of the input line. */
static bool count_change(struct change_counter *counter, struct span line, struct error *err)
{
    if (!change_scan(&counter->scanned, line, err))
        return false;
    counter->total++;
    counter->table_key.len = 0;
    change_append_table_key(&counter->scanned, &counter->table_key);

    void **count = map_put(&counter->counts_by_table, buf_get_span(&counter->table_key));
    if (!*count)
        *count = memset(arena_alloc(&counter->counts_by_table.keys, sizeof(int64_t)), 0,
                        sizeof(int64_t));
    ++*(int64_t *)*count;
    return true;
}

/* Returns the number of counted changes of the table of `entry`. */
static int64_t get_table_count(struct change_counter *counter,
                               const struct table_change_count *entry)
{
    if (!entry->nspname || !entry->relname)
        return 0;
    counter->table_key.len = 0;
    buf_add(&counter->table_key, entry->nspname, strlen(entry->nspname) + 1);
    buf_add_text(&counter->table_key, entry->relname);

    const int64_t *count = map_get(&counter->counts_by_table, buf_get_span(&counter->table_key));
    return count ? *count : 0;
}

/* Appends the `commit` event with the counts of `counter` in place of its own. */
static void write_commit(struct change_counter *counter, struct event event, struct buf *out)
{
    struct transaction_event *commit = &event.transaction;
    struct table_change_count *tables = mem_alloc_zeroed(commit->table_count, sizeof *tables);
    size_t table_count = 0;

    for (size_t i = 0; i < commit->table_count; i++) {
        tables[table_count] = commit->tables[i];
        tables[table_count].change_count = get_table_count(counter, &commit->tables[i]);
        table_count += tables[table_count].change_count > 0;
    }
    commit->change_count = counter->total;
    commit->tables = tables;
    commit->table_count = table_count;
    event_write(&event, out);
    free(tables);
}

/* Updates `loop` for a `start`, `end` or `error` event. */
static void record_run_boundary(struct rewriter_loop *loop, const struct event *event)
{
    loop->is_in_finite_run = event->kind == EVENT_START && !event->start.follows;
    loop->counter.is_in_transaction = false;
    event_free(loop->producer_error);
    loop->producer_error = event->kind == EVENT_ERROR ? event_copy(event) : NULL;
}

static void write_control_event(struct rewriter_loop *loop, const struct event *event)
{
    struct change_counter *counter = &loop->counter;

    if (event->kind == EVENT_COMMIT && counter->is_in_transaction) {
        counter->is_in_transaction = false;
        write_commit(counter, *event, &loop->out);
        return;
    }
    if (event->kind == EVENT_BEGIN) {
        counter->is_in_transaction = true;
        counter->total = 0;
        map_clear(&counter->counts_by_table);
    } else if (event->kind == EVENT_START || event->kind == EVENT_END ||
               event->kind == EVENT_ERROR) {
        record_run_boundary(loop, event);
    }
    event_write(event, &loop->out);
}

/* Counts the changes that were appended from offset `start` on; or discards them, unless `ok`. */
static bool finish_changes(struct rewriter_loop *loop, size_t start, bool ok, struct error *err)
{
    if (ok && loop->counter.is_in_transaction && loop->out.len > start) {
        struct span lines = {loop->out.data + start, loop->out.len - start};

        for (struct span line; ok && span_consume_line(&lines, &line);)
            ok = count_change(&loop->counter, line, err);
    }
    if (!ok)
        loop->out.len = start;
    return ok;
}

static bool write_pending_changes(struct rewriter_loop *loop, struct error *err)
{
    size_t start = loop->out.len;

    return !loop->rewriter->write_pending ||
           finish_changes(loop, start,
                          loop->rewriter->write_pending(loop->rewriter, &loop->out, err), err);
}

static bool process_control_line(struct rewriter_loop *loop, struct error *err)
{
    if (!write_pending_changes(loop, err))
        return false;

    struct event *parsed = event_parse(loop->scanned.line, err);

    if (!parsed)
        return false;

    struct event event = *parsed;
    bool keep = true;
    bool ok = !loop->rewriter->rewrite_control ||
              loop->rewriter->rewrite_control(loop->rewriter, &event, &keep, err);

    if (ok && keep) {
        event_metrics_observe_event(STAGE_FILTER, &event);
        write_control_event(loop, &event);
    }
    event_free(parsed);
    return ok;
}

static bool process_change_line(struct rewriter_loop *loop, struct error *err)
{
    size_t start = loop->out.len;
    bool ok = (loop->rewriter->accepts_references ||
               claim_check_refuse_references(&loop->scanned, err)) &&
              loop->rewriter->rewrite_change(loop->rewriter, &loop->scanned, &loop->out, err);

    ok = finish_changes(loop, start, ok, err);
    if (loop->out.len > start)
        event_counts_add_change(&loop->unwritten, loop->scanned.op,
                                loop->scanned.position.commit_lsn, loop->scanned.ts_ms);
    return ok;
}

/* Scans `line`. A torn line is never passed on, because no rule could be applied to it. */
static bool scan_line(struct rewriter_loop *loop, struct span line, struct error *err)
{
    const struct line_reader *reader = &loop->reader;

    if (change_scan(&loop->scanned, line, err))
        return true;

    const char *restart = event_find_restart(line);
    if (restart) {
        error_clear(err);
        return change_scan(&loop->scanned,
                           (struct span){restart, (size_t)(line.data + line.len - restart)}, err);
    }
    if (reader->ended && reader->bytes.data[reader->consumed - 1] != '\n' && line.data[0] == '{') {
        error_set(err, STATUS_RETRY, "the input is cut off");
        failure_attribute_to_writer(err);
    }
    return false;
}

static bool flush_output(struct rewriter_loop *loop, struct error *err)
{
    struct span lines = buf_get_span(&loop->out);

    loop->out.len = 0;
    if (file_write(STDOUT_FILENO, lines, "standard output", err)) {
        loop->unwritten.byte_count = (int64_t)lines.len;
        event_counts_publish(&loop->unwritten);
        metrics_set_idle();
        return true;
    }
    /* A closed pipe is no failure if the same signal has ended the sink of an endless run. */
    return stop_signal && err->status == STATUS_RETRY && !loop->is_in_finite_run;
}

static bool process_buffered_lines(struct rewriter_loop *loop, struct error *err)
{
    struct span line;

    while (line_reader_next_line(&loop->reader, &line)) {
        if (!scan_line(loop, line, err) ||
            (loop->scanned.kind == LINE_CHANGE && !process_change_line(loop, err)) ||
            (loop->scanned.kind == LINE_CONTROL && !process_control_line(loop, err)))
            return error_context(err, "line %" PRIu64, loop->reader.line_number);
        if (loop->out.len >= MAX_BUFFERED_OUTPUT && !flush_output(loop, err))
            return false;
    }
    return true;
}

static bool process_input(struct rewriter_loop *loop, struct error *err)
{
    struct rewriter *rewriter = loop->rewriter;

    while (!loop->reader.ended)
        if (!line_reader_fill(&loop->reader, err) || !process_buffered_lines(loop, err) ||
            (loop->reader.ended && !write_pending_changes(loop, err)) || !flush_output(loop, err))
            return false;
    if (stop_signal && loop->is_in_finite_run)
        raise_stop_signal(stop_signal);
    /* The writer may have failed without an `error` event, as after a usage error. */
    if (failure_mark_is_set_by_writer()) {
        failure_mark_pipes();
        return true;
    }
    return loop->producer_error || !rewriter->finish || rewriter->finish(rewriter, err);
}

static void send_error_event(struct rewriter_loop *loop, const struct error *failure)
{
    struct event event = failure_build_event(failure);
    struct error ignored = {0};

    event_write(&event, &loop->out);
    flush_output(loop, &ignored);
    error_clear(&ignored);
}

/* The periodic callback. A producer that waits for a failed sink sends nothing to write. */
static bool check_output_reader(void *context, struct error *err)
{
    struct pollfd hangup = {.fd = STDOUT_FILENO};

    (void)context;
    if (poll(&hangup, 1, 0) <= 0 || !failure_mark_is_set_by_reader(STDOUT_FILENO))
        return true;
    error_set(err, STATUS_RETRY, "the reader of standard output has failed");
    err->is_secondary = true;
    return false;
}

bool rewriter_run(struct rewriter *rewriter, int64_t max_line, struct error *err)
{
    struct rewriter_loop loop = {.rewriter = rewriter};

    install_signal_handlers();
    line_reader_init(&loop.reader, STDIN_FILENO, max_line);
    file_enlarge_pipe_buffer(STDOUT_FILENO);
    wait_set_periodic_callback(check_output_reader, NULL);

    bool ok = process_input(&loop, err);
    if (!ok)
        send_error_event(&loop, err);
    else if (loop.producer_error)
        ok = failure_raise_event(&loop.producer_error->error, err);
    event_free(loop.producer_error);
    map_release(&loop.counter.counts_by_table);
    change_release(&loop.counter.scanned);
    buf_release(&loop.counter.table_key);
    buf_release(&loop.out);
    change_release(&loop.scanned);
    line_reader_release(&loop.reader);
    return ok;
}
