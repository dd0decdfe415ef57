/*
 * pgcdc-ack without a command or a state file. It stores nothing: an earlier program in the pipe
 * has processed each line that arrives, and may have printed channel messages of its own.
 */
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/wait.h"
#include "format/event_format.h"
#include "pipe/channel.h"
#include "pipe/event_metrics.h"
#include "pipe/failure.h"
#include "pipe/table_report.h"
#include "state/ledger_recorder.h"
#include "target/command/command.h"

enum relay_state {
    RELAY_BEFORE_RUN,
    RELAY_IN_RUN,    /* after a `start` line or a channel message */
    RELAY_AFTER_RUN, /* after an `end` line */
};

struct relay {
    struct line_reader reader;
    struct fields members; /* of the current line */
    struct channel_client client;
    struct ledger_recorder recorder; /* tells the producer which snapshots have passed */
    struct table_report report;
    struct event_counts counts;
    enum relay_state state;
    bool is_live;       /* the input is not a regular file */
    bool is_run_finite; /* the run has an end of its own, so that a signal is a failure */
};

/* Sends the channel message in `line` on the channel that it names. */
static bool forward_channel_message(struct relay *relay, struct span line, struct error *err)
{
    struct channel_message *message = channel_message_parse(line, err);

    if (!message)
        return error_context(err, "line %" PRIu64, relay->reader.line_number);
    relay->state = RELAY_IN_RUN;
    if (relay->is_live && (message->kind != CHANNEL_UNKNOWN || message->unknown_name)) {
        channel_client_connect(&relay->client, message->channel);
        channel_client_send(&relay->client, message);
    }
    channel_message_free(message);
    return true;
}

/* Sends `message`, with the tables of the ledger that the producer does not have yet. */
static void send_channel_message(struct relay *relay, struct channel_message message)
{
    const struct ledger *ledger = &relay->recorder.ledger;
    struct table_identity_list omitted = {0};
    struct arena arena = {0};

    if (message.kind == CHANNEL_HELLO)
        table_report_add_all(&relay->report, ledger, omitted, &message, &arena);
    else
        table_report_add_changes(&relay->report, ledger, omitted, &message, &arena);
    channel_client_send(&relay->client, &message);
    arena_release(&arena);
}

static void start_run(struct relay *relay, const struct start_event *start)
{
    relay->state = RELAY_IN_RUN;
    relay->is_run_finite = !start->follows;
    relay->report.accepts_changed_tables = start->accepts_changed_tables;
    if (relay->is_live && channel_client_connect(&relay->client, start->channel))
        send_channel_message(relay, (struct channel_message){.kind = CHANNEL_HELLO,
                                                             .hello.accepts_chunked_copies = true});
    channel_client_warn_if_unreachable(&relay->client, start);
}

static void acknowledge_checkpoint(struct relay *relay, const struct checkpoint_event *checkpoint)
{
    event_counts_publish(&relay->counts);
    metrics_set_position(checkpoint->lsn);
    metrics_set_idle();
    send_channel_message(relay, (struct channel_message){.kind = CHANNEL_ACK,
                                                         .lsn = checkpoint->lsn,
                                                         .serial = checkpoint->serial});
}

static bool process_control_event(struct relay *relay, const struct event *event, struct error *err)
{
    if (event->kind == EVENT_ERROR)
        return failure_raise_event(&event->error, err);
    if (!ledger_recorder_record_event(&relay->recorder, event, err))
        return false;
    event_metrics_observe_event(STAGE_SINK, event);
    if (event->kind == EVENT_START)
        start_run(relay, &event->start);
    else if (event->kind == EVENT_CHECKPOINT)
        acknowledge_checkpoint(relay, &event->checkpoint);
    else if (event->kind == EVENT_END)
        relay->state = RELAY_AFTER_RUN;
    return true;
}

static bool is_blank_line(struct span line)
{
    while (line.len && (*line.data == ' ' || *line.data == '\t'))
        line = (struct span){line.data + 1, line.len - 1};
    return !line.len;
}

/* Scans *line into relay->members. If a `start` line follows a torn one, *line becomes that. */
static bool scan_line_members(struct relay *relay, struct span *line, struct error *err)
{
    if (fields_scan(&relay->members, *line, err))
        return true;

    const char *restart = event_find_restart(*line);
    if (restart) {
        error_clear(err);
        *line = (struct span){restart, line->len - (size_t)(restart - line->data)};
        return fields_scan(&relay->members, *line, err);
    }
    if (relay->reader.ended && relay->state == RELAY_IN_RUN) {
        error_set(err, STATUS_RETRY, "the input was cut off in this line");
        failure_attribute_to_writer(err);
    }
    return error_context(err, "line %" PRIu64, relay->reader.line_number);
}

/* Processes a control line or a channel message, and ignores any other JSON. */
static bool process_line(struct relay *relay, struct span line, struct error *err)
{
    if (is_blank_line(line))
        return true;
    if (!scan_line_members(relay, &line, err))
        return false;
    if (relay->members.whole.kind != VALUE_OBJECT)
        return true;
    relay->counts.byte_count += (int64_t)line.len + 1;
    if (!event_is_control_line(&relay->members)) {
        if (channel_message_is_present(&relay->members))
            return forward_channel_message(relay, line, err);
        relay->counts.row_count++;
        return true;
    }

    struct event *event = event_parse(line, err);
    if (!event)
        return error_context(err, "line %" PRIu64, relay->reader.line_number);

    bool ok = process_control_event(relay, event, err);
    event_free(event);
    return ok;
}

/* Fails unless the input has ended after an `end` line. */
static bool check_input_end(const struct relay *relay, struct error *err)
{
    if (relay->state == RELAY_AFTER_RUN)
        return true;
    if (!signals_check(err))
        return false;
    if (relay->state == RELAY_IN_RUN || !relay->reader.line_number) {
        error_set(err, STATUS_RETRY, "the input %s",
                  relay->reader.line_number ? "was cut off before its end line" : "is empty");
        return failure_attribute_to_writer(err);
    }
    error_set(err, STATUS_PERMANENT, "the input has no control lines, so nothing was acknowledged");
    return error_hint(err, "Let them through filters, as in jq -c 'select(.ctl or ...)'.");
}

static bool process_all_lines(struct relay *relay, struct error *err)
{
    struct span line;

    while (!relay->reader.ended) {
        if (!line_reader_fill(&relay->reader, err))
            return false;
        while (line_reader_next_line(&relay->reader, &line))
            if (!process_line(relay, line, err))
                return false;
    }
    return line_reader_check_input(&relay->reader, err) && check_input_end(relay, err);
}

bool relay_forward_input(const struct sink_options *options, struct error *err)
{
    bool has_path = options->file && strcmp(options->file, "-") != 0;
    int fd = has_path ? open(options->file, O_RDONLY | O_CLOEXEC) : STDIN_FILENO;
    struct stat status;

    if (fd < 0 || fstat(fd, &status) != 0)
        return error_errno(err, "could not open file \"%s\"", has_path ? options->file : "-");

    struct relay relay = {.client.uses_stdout = options->reply == REPLY_STDOUT,
                          .is_live = !S_ISREG(status.st_mode)};
    line_reader_init(&relay.reader, fd, options->max_line ? options->max_line : DEFAULT_MAX_LINE);

    bool ok = process_all_lines(&relay, err) || (err->interrupted && !relay.is_run_finite);
    if (!ok)
        channel_client_send_failure(&relay.client, err);
    line_reader_release(&relay.reader);
    fields_release(&relay.members);
    channel_client_release(&relay.client);
    ledger_recorder_release(&relay.recorder);
    close(fd);
    return ok;
}
