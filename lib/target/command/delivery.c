/*
 * A batch that still fails after its retries is bisected, in order, until single lines fail. The
 * command therefore receives the lines before such a line more than once.
 */
#include "target/command/delivery.h"

#include <sys/mman.h>
#include <sys/wait.h>
#include <sysexits.h>

#include "base/backoff.h"
#include "base/log.h"
#include "base/metrics/metrics.h"
#include "target/command/process.h"

enum {
    INITIAL_RETRY_DELAY_MS = 200,
    MAX_RETRY_DELAY_MS = 30000,
    MAX_SHOWN_KEY_BYTES = 200,
    COPY_CHUNK_BYTES = 1 << 20,
};

enum run_outcome {
    RUN_ACCEPTED,
    RUN_REJECTED,    /* status 3: no retry can succeed */
    RUN_UNAVAILABLE, /* status 2 or 75: the lines are not the cause */
    RUN_FAILED,      /* any other status, or a signal */
    RUN_ABORTED,     /* pgcdc-ack must stop, whatever the command did */
};

static struct span get_first_line(struct span lines)
{
    struct span line = {0};

    span_consume_line(&lines, &line);
    return line;
}

static bool is_single_line(struct span lines)
{
    return get_first_line(lines).len + 1 == lines.len;
}

/* Returns the last of `lines`, which end with a newline. */
static struct span get_last_line(struct span lines)
{
    const char *newline = memrchr(lines.data, '\n', lines.len - 1);
    const char *start = newline ? newline + 1 : lines.data;

    return (struct span){start, lines.len - 1 - (size_t)(start - lines.data)};
}

/* Appends the table, key and position of `line`. Returns false if it is a control line. */
static bool append_line_description(struct buf *out, struct span line)
{
    struct change change = {0};
    struct error scan_error = {0};
    struct buf scratch = {0};
    bool is_change = change_scan(&change, line, &scan_error) && change.kind == LINE_CHANGE;
    struct value key = fields_get(&change.members, "key");

    buf_add_text(out, !is_change         ? "a control line"
                      : change.op == 'm' ? "the message"
                                         : "the change");
    if (is_change && change.op != 'm') {
        buf_add_text(out, " of table ");
        buf_add_span(out, value_text(change.schema, &scratch));
        buf_add_char(out, '.');
        buf_add_span(out, value_text(change.table, &scratch));
    }
    if (is_change && value_is_set(key) && key.len <= MAX_SHOWN_KEY_BYTES)
        buf_printf(out, " with key %.*s", SPAN_ARGS(value_json(key)));
    if (is_change)
        buf_printf(out, " at " LSN_FORMAT, LSN_ARGS(change.position.commit_lsn));
    error_clear(&scan_error);
    change_release(&change);
    buf_release(&scratch);
    return is_change;
}

/* Adds the position and key of `lines` to `err`. Returns true if they are exactly one change. */
static bool add_lines_to_error(struct span lines, struct error *err)
{
    bool is_single = is_single_line(lines);
    struct buf text = {0};

    buf_add_text(&text, is_single ? "" : "the batch from ");

    bool is_change = append_line_description(&text, get_first_line(lines));
    if (!is_single) {
        buf_add_text(&text, " to ");
        append_line_description(&text, get_last_line(lines));
    }
    error_context(err, "could not deliver %s", buf_get_text(&text));
    buf_release(&text);
    return is_single && is_change;
}

/* Classifies `wait_status`, and sets `err` unless it is a success. */
static enum run_outcome classify_status(const char *name, int wait_status, struct error *err)
{
    if (wait_status == 0)
        return RUN_ACCEPTED;
    if (WIFSIGNALED(wait_status)) {
        error_set(err, STATUS_RETRY, "command \"%s\" was ended by signal %d (%s)", name,
                  WTERMSIG(wait_status), strsignal(WTERMSIG(wait_status)));
        return RUN_FAILED;
    }

    int exit_status = WEXITSTATUS(wait_status);
    error_set(err, exit_status == STATUS_PERMANENT ? STATUS_PERMANENT : STATUS_RETRY,
              "command \"%s\" failed with status %d", name, exit_status);
    if (exit_status == STATUS_PERMANENT)
        return RUN_REJECTED;
    return exit_status == STATUS_RETRY || exit_status == EX_TEMPFAIL ? RUN_UNAVAILABLE : RUN_FAILED;
}

static bool append_to_spool(struct spool *spool, struct span bytes, struct error *err)
{
    for (size_t offset = 0; offset < bytes.len; offset += COPY_CHUNK_BYTES) {
        size_t remaining = bytes.len - offset;

        buf_add(&spool->tail, bytes.data + offset,
                remaining < COPY_CHUNK_BYTES ? remaining : COPY_CHUNK_BYTES);
        if (!spool_spill(spool, err))
            return false;
    }
    return true;
}

static bool is_whole_batch(const struct command_delivery *delivery, struct span lines)
{
    return lines.len == spool_get_size(delivery->lines);
}

/* Runs the command once on `lines`, which are the batch or a part of it. */
static enum run_outcome run_once(const struct command_delivery *delivery, struct span lines,
                                 struct error *err)
{
    struct spool part = {0};
    struct spool *input = is_whole_batch(delivery, lines) ? delivery->lines : &part;
    int wait_status = 0;
    bool has_run = (input != &part || append_to_spool(&part, lines, err)) &&
                   spool_flush_to_file(input, err) &&
                   state_store_confirm_lock(delivery->state_store, err) &&
                   process_run_command(delivery->options, input->fd, &wait_status, err);

    spool_release(&part);
    return has_run ? classify_status(delivery->options->argv[0], wait_status, err) : RUN_ABORTED;
}

/* Runs the command on `lines` up to --retries more times. An intermediate part of a bisection is
 * retried only while the receiver is unavailable. */
static enum run_outcome run_with_retries(const struct command_delivery *delivery, struct span lines,
                                         struct error *err)
{
    struct backoff backoff = backoff_new(INITIAL_RETRY_DELAY_MS, MAX_RETRY_DELAY_MS);
    bool retries_failures = is_whole_batch(delivery, lines) || is_single_line(lines);

    for (int64_t retry_count = 0;; retry_count++) {
        enum run_outcome outcome = run_once(delivery, lines, err);
        bool is_retryable =
            outcome == RUN_UNAVAILABLE || (outcome == RUN_FAILED && retries_failures);

        if (!is_retryable || retry_count == delivery->options->max_retry_count)
            return outcome;
        metrics_record_error(err);
        log_warning("%s; retrying in %s", err->message, format_duration(backoff.delay_ms).text);
        error_clear(err);
        if (!backoff_sleep(&backoff, err))
            return RUN_ABORTED;
    }
}

/* Returns the length of about the first half of `lines`, which are at least two. */
static size_t find_split_offset(struct span lines)
{
    const char *newline = memrchr(lines.data, '\n', lines.len / 2);

    return newline ? (size_t)(newline - lines.data) + 1 : get_first_line(lines).len + 1;
}

/* Delivers `lines`. The recursion depth is logarithmic in their size. */
// NOLINTNEXTLINE(misc-no-recursion)
static bool deliver_lines(const struct command_delivery *delivery, struct span lines,
                          struct error *err)
{
    enum run_outcome outcome = run_with_retries(delivery, lines, err);
    bool isolates = delivery->dead_letters && outcome != RUN_UNAVAILABLE;

    if (outcome == RUN_ACCEPTED || outcome == RUN_ABORTED)
        return outcome == RUN_ACCEPTED;
    if (isolates && !is_single_line(lines)) {
        size_t offset = find_split_offset(lines);

        error_clear(err);
        return deliver_lines(delivery, (struct span){lines.data, offset}, err) &&
               deliver_lines(delivery, (struct span){lines.data + offset, lines.len - offset}, err);
    }
    if (add_lines_to_error(lines, err) && isolates)
        return dead_letter_file_add_lines(delivery->dead_letters, lines, err);
    return error_hint(err, "Its batch was not acknowledged, and the next run delivers it again.%s",
                      delivery->dead_letters || outcome == RUN_UNAVAILABLE
                          ? ""
                          : " --dead-letter stores a failing change, and continues.");
}

static bool deliver_each_line(const struct command_delivery *delivery, struct span lines,
                              struct error *err)
{
    struct span line;

    while (span_consume_line(&lines, &line))
        if (!deliver_lines(delivery, (struct span){line.data, line.len + 1}, err))
            return false;
    return true;
}

bool command_delivery_run(const struct command_delivery *delivery, struct error *err)
{
    size_t size = (size_t)spool_get_size(delivery->lines);

    if (!spool_flush_to_file(delivery->lines, err))
        return false;

    char *mapping = mmap(NULL, size, PROT_READ, MAP_SHARED, delivery->lines->fd, 0);
    if (mapping == MAP_FAILED)
        return error_errno(err, "could not map a temporary file");

    struct span lines = {mapping, size};
    bool ok = delivery->options->runs_for_each_line ? deliver_each_line(delivery, lines, err)
                                                    : deliver_lines(delivery, lines, err);
    munmap(mapping, size);
    return ok;
}
