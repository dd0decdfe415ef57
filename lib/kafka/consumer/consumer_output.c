/* Writes the consumer's events, and commits offsets as the sinks acknowledge checkpoints. */
#include "kafka/consumer/consumer_output.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/log.h"
#include "base/units.h"
#include "format/event_format.h"
#include "pipe/ack_tracker.h"
#include "pipe/event_metrics.h"

enum {
    MAX_PENDING_COMMITS = 64,
    CHECKPOINT_INTERVAL_BYTES = 1 * MIB,
    SINK_CONNECT_TIMEOUT_MS = 10000,
    OPTIONAL_SINK_CONNECT_TIMEOUT_MS = 1000,
    REVOKE_TIMEOUT_MS = 3000,
};

static const char NO_SINK_HINT[] = "End the pipe in pgcdc-apply --guard=row or pgcdc-ack. "
                                   "--ack=none never commits, and --ack=write commits on writing.";

/* The offsets to commit once the checkpoint `serial` is acknowledged. */
struct pending_commit {
    int64_t serial;
    rd_kafka_topic_partition_list_t *offsets;
};

struct consumer_output {
    const struct consume_options *options;
    struct consumer_group *group;
    struct event_output events;
    struct event_counts counts;
    struct ack_tracker *tracker;
    bool has_channel;
    int64_t opened_ms;
    bool has_warned_no_sink;

    bool is_checkpoint_requested;
    struct pending_commit pending_commits[MAX_PENDING_COMMITS]; /* oldest first */
    size_t pending_commit_count;

    const struct table_schema *last_schema; /* of the last consumer_output_add_schema() */
    struct map current_schema_by_label;
    struct map written_entries; /* by address */
};

static void remove_oldest_commits(struct consumer_output *output, size_t count)
{
    for (size_t i = 0; i < count; i++)
        rd_kafka_topic_partition_list_destroy(output->pending_commits[i].offsets);
    output->pending_commit_count -= count;
    memmove(output->pending_commits, output->pending_commits + count,
            output->pending_commit_count * sizeof *output->pending_commits);
}

static bool check_sinks(struct consumer_output *output, struct error *err)
{
    if (!ack_tracker_check_sink_count(output->tracker, err) ||
        !ack_tracker_check_connections(output->tracker, err))
        return false;
    if (output->has_channel && !output->options->once && !output->has_warned_no_sink &&
        !ack_tracker_has_all_sinks(output->tracker) &&
        clock_get_monotonic_ms() - output->opened_ms >= SINK_CONNECT_TIMEOUT_MS) {
        output->has_warned_no_sink = true;
        log_warning("no sink has answered, so no offset is committed");
        log_hint("%s", NO_SINK_HINT);
    }
    return event_output_check_reader(&output->events, err);
}

/* Commits the offsets of the last acknowledged checkpoint. The tracker calls it after each poll. */
static bool commit_acknowledged_offsets(void *context, struct error *err)
{
    struct consumer_output *output = context;
    int64_t durable_serial = ack_tracker_get_durable_serial(output->tracker);
    size_t count = 0;

    while (count < output->pending_commit_count &&
           output->pending_commits[count].serial <= durable_serial)
        count++;
    if (count &&
        !consumer_group_commit(output->group, output->pending_commits[count - 1].offsets, err))
        return false;
    remove_oldest_commits(output, count);
    return check_sinks(output, err);
}

static bool write_start_event(struct consumer_output *output, const char *cluster_id,
                              const char *prefix, struct error *err)
{
    struct event start = {
        .kind = EVENT_START,
        .start = {.system_id = cluster_id,
                  .database = prefix,
                  .channel = ack_tracker_get_channel_id(output->tracker),
                  .follows = !output->options->once},
    };

    event_output_add_event(&output->events, &start);
    return event_output_flush(&output->events, err);
}

struct consumer_output *consumer_output_open(struct consumer_group *group,
                                             const struct consume_options *options,
                                             const char *cluster_id, const char *prefix,
                                             struct error *err)
{
    struct consumer_output *output = mem_alloc_zeroed(1, sizeof *output);

    output->options = options;
    output->group = group;
    output->opened_ms = clock_get_monotonic_ms();
    event_output_init(&output->events, STDOUT_FILENO, NULL);
    output->has_channel =
        options->ack_mode == ACK_BY_SINK && output->events.may_block && !isatty(STDOUT_FILENO);
    if (options->ack_mode == ACK_BY_SINK && !output->has_channel) {
        log_warning("no sink can answer, so no offset is committed");
        log_hint("%s", NO_SINK_HINT);
    }

    struct ack_tracker_options tracker_options = {
        .output = &output->events,
        .opens_channel = output->has_channel,
        .expected_sink_count = (size_t)options->sink_count,
        .on_poll = commit_acknowledged_offsets,
        .context = output,
    };
    output->tracker = ack_tracker_new(&tracker_options, err);
    if (output->tracker && write_start_event(output, cluster_id, prefix, err))
        return output;
    consumer_output_free(output);
    return NULL;
}

void consumer_output_free(struct consumer_output *output)
{
    if (!output)
        return;
    remove_oldest_commits(output, output->pending_commit_count);
    ack_tracker_free(output->tracker);
    map_release(&output->current_schema_by_label);
    map_release(&output->written_entries);
    event_output_release(&output->events);
    free(output);
}

static struct span get_address_key(const struct schema_entry *const *entry)
{
    return (struct span){(const char *)entry, sizeof(struct schema_entry *)};
}

static bool is_entry_written(const struct consumer_output *output, const struct schema_entry *entry)
{
    return map_get(&output->written_entries, get_address_key(&entry)) != NULL;
}

/* Adds the schema of `entry` with its position, so that it takes effect without a change. */
static void add_entry_schema(struct consumer_output *output, const struct schema_entry *entry)
{
    struct table_schema draft = *entry->schema;

    draft.lsn = entry->record->lsn;

    struct table_schema *positioned = table_schema_derive(&draft);
    event_output_add_schema(&output->events, positioned);
    table_schema_unref(positioned);
    *map_put(&output->written_entries, get_address_key(&entry)) = output;
    *map_put(&output->current_schema_by_label, span_from_text(entry->schema->label)) =
        (void *)entry->schema;
}

void consumer_output_add_schema(struct consumer_output *output, const struct table_schema *schema,
                                const struct schema_entry *entry)
{
    if (schema == output->last_schema)
        return;
    output->last_schema = schema;
    while (entry && !is_entry_written(output, entry)) {
        const struct schema_entry *oldest = entry;

        while (oldest->previous && !is_entry_written(output, oldest->previous))
            oldest = oldest->previous;
        add_entry_schema(output, oldest);
    }

    void **current = map_put(&output->current_schema_by_label, span_from_text(schema->label));
    if (*current != schema)
        event_output_add_schema(&output->events, schema);
    *current = (void *)schema;
}

void consumer_output_add_event(struct consumer_output *output, const struct event *event)
{
    if (event->kind == EVENT_CHANGE)
        event_write(event, &output->events.buffer);
    else
        event_output_add_event(&output->events, event);
}

bool consumer_output_add_change(struct consumer_output *output, struct record_decoder *decoder,
                                const struct table_decoder *table,
                                const struct decoded_change *change, struct error *err)
{
    struct buf *buffer = &output->events.buffer;

    event_counts_add_change(&output->counts, change->row.op,
                            change->line ? change->line->position.commit_lsn
                                         : change->source.position.commit_lsn,
                            change->line ? change->line->ts_ms : change->source.ts_ms);
    if (change->line && change->row.is_doubtful) {
        change_write_doubtful(change->line, buffer);
    } else if (change->line) {
        buf_add_span(buffer, change->line->line);
        buf_add_char(buffer, '\n');
    } else if (change->row.op == 't') {
        writer_write_truncate(NULL, table->lines, &change->source, buffer);
    } else {
        return row_builder_write_line(&decoder->rows, table->lines, &change->source, &change->row,
                                      buffer, err);
    }
    return true;
}

bool consumer_output_flush_if_full(struct consumer_output *output, struct error *err)
{
    return event_output_flush_if_full(&output->events, err);
}

/* Writes a checkpoint, and queues the offsets that it covers. */
static bool write_checkpoint(struct consumer_output *output, struct error *err)
{
    if (!event_output_write_checkpoint(&output->events, NULL, err))
        return false;
    if (!output->has_channel && output->options->ack_mode != ACK_ON_WRITE)
        return true;
    /* A commit includes the offsets of all earlier ones, so it can replace its predecessor. */
    if (output->pending_commit_count == MAX_PENDING_COMMITS)
        rd_kafka_topic_partition_list_destroy(
            output->pending_commits[--output->pending_commit_count].offsets);
    output->pending_commits[output->pending_commit_count++] = (struct pending_commit){
        output->events.serial, consumer_group_list_uncommitted(output->group)};
    return true;
}

void consumer_output_request_checkpoint(struct consumer_output *output)
{
    output->is_checkpoint_requested = true;
}

bool consumer_output_checkpoint_if_due(struct consumer_output *output, bool is_idle,
                                       struct error *err)
{
    uint64_t new_bytes =
        event_output_get_offset(&output->events) - output->events.checkpoint_offset;

    if (!output->is_checkpoint_requested || (!is_idle && new_bytes < CHECKPOINT_INTERVAL_BYTES))
        return true;
    output->is_checkpoint_requested = false;
    return write_checkpoint(output, err);
}

bool consumer_output_poll(struct consumer_output *output, int fd, int64_t timeout_ms,
                          struct error *err)
{
    event_counts_publish(&output->counts);
    if (timeout_ms)
        metrics_set_idle();
    return ack_tracker_wait(output->tracker, fd, timeout_ms, err) &&
           ack_tracker_poll(output->tracker, err);
}

/*
 * Writes a checkpoint and waits for its acknowledgement. It gives up if the sinks have not
 * connected within `connect_timeout_ms` of the `start` event.
 */
static bool synchronize_with_sinks(struct consumer_output *output, int64_t connect_timeout_ms,
                                   struct error *err)
{
    if (!write_checkpoint(output, err))
        return false;

    int64_t remaining_ms = output->opened_ms + connect_timeout_ms - clock_get_monotonic_ms();
    return ack_tracker_wait_for_last_serial(output->tracker, remaining_ms > 0 ? remaining_ms : 0,
                                            ACK_TIMEOUT_UNTIL_CONNECTED, err);
}

bool consumer_output_commit_before_revoke(struct consumer_output *output, struct error *err)
{
    int64_t timeout_ms = ack_tracker_has_all_sinks(output->tracker) ? REVOKE_TIMEOUT_MS : 0;
    bool ok =
        write_checkpoint(output, err) &&
        ack_tracker_wait_for_last_serial(output->tracker, timeout_ms, ACK_TIMEOUT_ALWAYS, err);

    remove_oldest_commits(output, output->pending_commit_count);
    return ok;
}

bool consumer_output_finish(struct consumer_output *output, struct error *err)
{
    int64_t connect_timeout_ms = output->options->once ? SINK_CONNECT_TIMEOUT_MS : 0;

    if (!write_checkpoint(output, err) || !event_output_end(&output->events, err) ||
        !ack_tracker_wait_for_last_serial(output->tracker, connect_timeout_ms,
                                          ACK_TIMEOUT_UNTIL_CONNECTED, err))
        return false;
    if (!output->pending_commit_count || !output->options->once)
        return true;
    error_set(err, STATUS_RETRY, "no sink has answered, so no offset was committed");
    return error_hint(err, "%s", NO_SINK_HINT);
}

void consumer_output_send_error(struct consumer_output *output, const struct error *failure)
{
    event_output_send_error(&output->events, failure);
}

bool consumer_output_describe_target(struct consumer_output *output, const char *nspname,
                                     const char *relname, bool is_required,
                                     const struct table_description **description,
                                     struct error *err)
{
    *description = NULL;
    if (!output->has_channel)
        return true;
    event_output_add_event(&output->events,
                           &(struct event){.kind = EVENT_DESCRIBE, .describe = {nspname, relname}});
    if (!synchronize_with_sinks(
            output, is_required ? SINK_CONNECT_TIMEOUT_MS : OPTIONAL_SINK_CONNECT_TIMEOUT_MS, err))
        return false;
    for (size_t i = 0; i < ack_tracker_get_sink_count(output->tracker); i++) {
        const struct table_description *answer =
            ack_tracker_get_sink(output->tracker, i)->described;

        if (!answer || !nullable_text_equals(answer->nspname, nspname) ||
            !nullable_text_equals(answer->relname, relname))
            continue;
        *description = answer;
        if (answer->has_columns)
            break;
    }
    return true;
}

bool consumer_output_wait_for_hellos(struct consumer_output *output, struct error *err)
{
    return !output->has_channel || ack_tracker_has_all_hellos(output->tracker) ||
           synchronize_with_sinks(output, SINK_CONNECT_TIMEOUT_MS, err);
}

/* Returns true if `table` has these names, which a hello may lack. */
static bool has_listed_name(const struct table_schema *table, const char *nspname,
                            const char *relname)
{
    return nullable_text_equals(table->nspname, nspname) &&
           nullable_text_equals(table->relname, relname);
}

static bool is_table_in_hello(const struct channel_message *message, const char *topic,
                              const struct table_schema *table)
{
    for (size_t i = 0; table && i < message->tables.count; i++) {
        const struct sink_table *listed = &message->tables.items[i];

        if (listed->oid == table->oid || has_listed_name(table, listed->nspname, listed->relname))
            return true;
    }
    /* pgcdc 1.0.0 stored no first record, so such a table may be that of any topic. */
    for (size_t i = 0; i < message->hello.foreign_table_count; i++) {
        const struct sink_foreign_table *listed = &message->hello.foreign_tables[i];

        if (table
                ? has_listed_name(table, listed->nspname, listed->relname)
                : !listed->first_record || nullable_text_equals(listed->first_record->topic, topic))
            return true;
    }
    return false;
}

bool consumer_output_is_new_table(const struct consumer_output *output, const char *topic,
                                  const struct table_schema *table)
{
    for (size_t i = 0; i < ack_tracker_get_sink_count(output->tracker); i++) {
        const struct channel_message *hello = ack_tracker_get_sink(output->tracker, i)->hello;

        if (!hello || is_table_in_hello(hello, topic, table))
            return false;
    }
    return !output->has_channel || ack_tracker_has_all_hellos(output->tracker);
}

struct sink_foreign_table *consumer_output_list_foreign_tables(const struct consumer_output *output,
                                                               size_t *count)
{
    struct sink_foreign_table *tables = NULL;
    size_t capacity = 0;

    *count = 0;
    for (size_t sink = 0; sink < ack_tracker_get_sink_count(output->tracker); sink++) {
        const struct channel_message *message = ack_tracker_get_sink(output->tracker, sink)->hello;

        for (size_t i = 0; message && i < message->hello.foreign_table_count; i++) {
            const struct sink_foreign_table *table = &message->hello.foreign_tables[i];

            if (table->nspname && table->relname && table->first_record &&
                table->first_record->topic) {
                tables = mem_grow(tables, &capacity, *count + 1, sizeof *tables);
                tables[(*count)++] = *table;
            }
        }
    }
    return tables;
}
