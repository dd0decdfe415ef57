/* Queues the schema topic's records, and writes their schema, truncate and snapshot events. */
#include "kafka/consumer/control_records.h"

#include <stdlib.h>

#include "base/invariant.h"
#include "base/log.h"
#include "base/wait.h"

enum { OFFSET_POLL_INTERVAL_MS = 250 };

struct queued_record {
    struct schema_record *record; /* SCHEMA_RECORD_OTHER for the end of the partition */
    int64_t next_offset;
    struct end_offset_query ends; /* of its table's topic; empty until a snapshot needs them */
    bool is_topic_intact;
    struct queued_record *next;
};

struct control_queue {
    struct consumer_context context;
    struct completeness_checker *checker;
    struct table_cache *tables;
    struct queued_record *first;
    struct queued_record *last;
    int64_t next_poll_ms; /* when to fetch the group's offsets again for a waiting snapshot */
    struct change scanned;
};

enum control_action { CONTROL_WRITE, CONTROL_WAIT, CONTROL_SKIP };

struct control_queue *control_queue_new(const struct consumer_context *context,
                                        struct completeness_checker *checker,
                                        struct table_cache *tables)
{
    struct control_queue *queue = mem_alloc_zeroed(1, sizeof *queue);

    queue->context = *context;
    queue->checker = checker;
    queue->tables = tables;
    return queue;
}

static void remove_first_record(struct control_queue *queue)
{
    struct queued_record *queued = queue->first;

    queue->first = queued->next;
    end_offset_query_release(&queued->ends);
    schema_record_free(queued->record);
    free(queued);
}

void control_queue_clear(struct control_queue *queue)
{
    while (queue->first)
        remove_first_record(queue);
}

void control_queue_free(struct control_queue *queue)
{
    control_queue_clear(queue);
    change_release(&queue->scanned);
    free(queue);
}

bool control_queue_is_empty(const struct control_queue *queue)
{
    return !queue->first;
}

const char *control_queue_get_waiting_table(const struct control_queue *queue)
{
    const struct schema_record *record = queue->first ? queue->first->record : NULL;

    return record && record->table_label ? record->table_label : "";
}

bool control_queue_append(struct control_queue *queue, const rd_kafka_message_t *message,
                          const char **topic, struct error *err)
{
    bool is_end_of_partition = message->err != RD_KAFKA_RESP_ERR_NO_ERROR;

    *topic = NULL;
    /* pgcdc writes only to partition 0 of a schema topic that was created with several. */
    if (message->partition)
        return is_end_of_partition ||
               error_set(err, STATUS_PERMANENT, "only partition 0 may have records");

    struct schema_record *record = is_end_of_partition
                                       ? schema_record_new(SCHEMA_RECORD_OTHER, NULL)
                                       : schema_record_parse(record_get_value(message), err);
    if (!record)
        return false;

    struct queued_record *queued = mem_alloc_zeroed(1, sizeof *queued);
    queued->record = record;
    queued->next_offset = message->offset + !is_end_of_partition;
    *(queue->first ? &queue->last->next : &queue->first) = queued;
    queue->last = queued;
    *topic = record->topic;
    return true;
}

static const char *get_topic_name(const struct cached_table *table)
{
    const struct schema_record *entry = table->entry->record;

    return entry->topic;
}

static bool fetch_end_offsets(struct control_queue *queue, struct queued_record *snapshot,
                              const char *topic, struct error *err)
{
    end_offset_query_add_topic(&snapshot->ends, topic, true);
    return end_offset_query_run(&snapshot->ends, queue->context.standalone_consumer, err) &&
           completeness_check_topic(queue->checker, snapshot->ends.topics,
                                    &snapshot->is_topic_intact, err);
}

/* A snapshot record waits until the group has read its topic, and is skipped if rows were lost. */
static bool choose_snapshot_action(struct control_queue *queue, struct queued_record *snapshot,
                                   const struct cached_table *table, bool is_at_end,
                                   enum control_action *action, struct error *err)
{
    struct consumer_group *group = queue->context.group;
    const char *topic = get_topic_name(table);

    if (!snapshot->ends.topics && !fetch_end_offsets(queue, snapshot, topic, err))
        return false;

    const rd_kafka_topic_partition_list_t *ends = snapshot->ends.offsets;
    rd_kafka_topic_partition_list_t *committed = rd_kafka_topic_partition_list_copy(ends);
    bool ok = consumer_group_fetch_committed(group, committed, err);
    bool is_consumed = true;
    bool is_intact = snapshot->is_topic_intact;
    for (int i = 0; ok && i < committed->cnt; i++) {
        const struct assigned_partition *assigned =
            consumer_group_find_partition(group, topic, committed->elems[i].partition);
        struct offset_metadata metadata =
            assigned ? assigned->metadata : consumer_group_parse_metadata(&committed->elems[i]);
        int64_t position = assigned ? assigned->written_offset : committed->elems[i].offset;
        int64_t end_offset = ends->elems[i].offset;

        is_consumed &= !end_offset || (assigned && is_at_end) || position >= end_offset;
        is_intact &= snapshot->next_offset > metadata.min_snapshot_offset;
    }
    rd_kafka_topic_partition_list_destroy(committed);
    if (ok && !is_intact)
        log_warning("the snapshot of table %s is incomplete, so it removes no rows",
                    table->decoder.schema->label);
    *action = !is_intact ? CONTROL_SKIP : is_consumed ? CONTROL_WRITE : CONTROL_WAIT;
    return ok;
}

/* Returns true if a later snapshot follows `offset`. Only the last one is checked for lost rows. */
static bool is_snapshot_superseded(const struct schema_topic *schemas,
                                   const struct cached_table *table, int64_t offset)
{
    const struct control_record *last =
        schema_topic_find_last_snapshot(schemas, table->decoder.schema->label);

    return (last && last->offset > offset) ||
           schema_topic_get_baseline(schemas, get_topic_name(table)).is_obsolete;
}

/* Writes the truncate `line`, unless a later snapshot of the table supersedes it. */
static bool write_truncate(struct control_queue *queue, const char *line,
                           const struct table_schema *schema, struct error *err)
{
    struct change *truncate = &queue->scanned;

    if (!change_scan(truncate, span_from_text(line), err) || truncate->kind != LINE_CHANGE ||
        truncate->op != 't')
        return error_set(err, STATUS_PERMANENT, "topic \"%s\" has an invalid truncate of table %s",
                         schema_topic_get_name(queue->context.schemas), schema->label);
    /* A later snapshot must be able to repair a target that cannot truncate a single partition. */
    if (truncate->position.commit_lsn >=
        schema_topic_get_snapshot_lsn(queue->context.schemas, schema->label))
        consumer_output_add_event(
            queue->context.output,
            &(struct event){.kind = EVENT_CHANGE, .line = truncate->line, .change = truncate});
    return true;
}

/* Writes a snapshot without rows, whose end removes the target's rows that are older. */
static void write_snapshot_markers(struct consumer_output *output, const struct event *snapshot_end)
{
    struct event marker = *snapshot_end;

    marker.snapshot.row_count = 0;
    marker.snapshot.phase = SNAPSHOT_PHASE_BEGIN;
    consumer_output_add_event(output, &marker);
    marker.snapshot.phase = SNAPSHOT_PHASE_END;
    consumer_output_add_event(output, &marker);
}

static bool write_events(struct control_queue *queue, const struct schema_record *record,
                         const struct cached_table *table, struct error *err)
{
    consumer_output_add_schema(queue->context.output, table->decoder.schema, table->entry);
    if (record->kind == SCHEMA_RECORD_SNAPSHOT)
        write_snapshot_markers(queue->context.output, record->snapshot_end);
    return record->kind != SCHEMA_RECORD_TRUNCATE ||
           write_truncate(queue, record->truncate_line, table->decoder.schema, err);
}

/* Sets *action for `queued`, and writes its events if that is CONTROL_WRITE. */
static bool process_record(struct control_queue *queue, struct queued_record *queued,
                           bool is_at_end, enum control_action *action, struct error *err)
{
    const struct schema_record *record = queued->record;
    struct schema_topic *schemas = queue->context.schemas;

    *action = CONTROL_SKIP;
    if (!record->entry_id)
        return true;

    const struct cached_table *table =
        table_cache_get_by_entry_id(queue->tables, span_from_text(record->entry_id), err);
    if (!table || !table->is_selected)
        return table != NULL;
    if (record->kind != SCHEMA_RECORD_SNAPSHOT) {
        *action = CONTROL_WRITE;
    } else {
        if (queued->next_offset > schema_topic_get_read_offset(schemas) &&
            !schema_topic_refresh(schemas, queue->context.standalone_consumer, err))
            return false;
        if (!is_snapshot_superseded(schemas, table, queued->next_offset - 1) &&
            !choose_snapshot_action(queue, queued, table, is_at_end, action, err))
            return false;
    }
    return *action != CONTROL_WRITE || write_events(queue, record, table, err);
}

/* Returns the partition of the schema topic, or NULL if another member has it. */
static struct assigned_partition *find_schema_partition(const struct consumer_context *context)
{
    return consumer_group_find_partition(context->group, schema_topic_get_name(context->schemas),
                                         0);
}

bool control_queue_process(struct control_queue *queue, bool is_at_end, struct error *err)
{
    while (queue->first && clock_get_monotonic_ms() >= queue->next_poll_ms) {
        struct assigned_partition *partition = find_schema_partition(&queue->context);
        enum control_action action;

        ASSERT(partition);
        if (!process_record(queue, queue->first, is_at_end, &action, err))
            return false;
        if (action == CONTROL_WAIT) {
            queue->next_poll_ms = clock_get_monotonic_ms() + OFFSET_POLL_INTERVAL_MS;
            break;
        }
        partition->written_offset = queue->first->next_offset;
        consumer_output_request_checkpoint(queue->context.output);
        remove_first_record(queue);
    }
    return true;
}

/* Sets *offset to the group's position in the schema topic. */
static bool fetch_schema_topic_position(const struct consumer_context *context, int64_t *offset,
                                        struct error *err)
{
    const struct assigned_partition *assigned = find_schema_partition(context);

    if (assigned) {
        *offset = assigned->written_offset;
        return true;
    }

    rd_kafka_topic_partition_list_t *committed = rd_kafka_topic_partition_list_new(1);
    rd_kafka_topic_partition_list_add(committed, schema_topic_get_name(context->schemas), 0);
    bool ok = consumer_group_fetch_committed(context->group, committed, err);
    *offset = committed->elems[0].offset;
    rd_kafka_topic_partition_list_destroy(committed);
    return ok;
}

bool control_queue_replay_topic(struct control_queue *queue, const char *topic, struct error *err)
{
    const struct schema_topic *schemas = queue->context.schemas;
    const struct data_topic *listed = schema_topic_find_data_topic(schemas, topic);
    int64_t position;

    /* An accepted gap in any partition may include rows of the snapshot. */
    if (!listed || !listed->control_records ||
        completeness_has_reported_loss(queue->checker, topic))
        return true;
    if (!fetch_schema_topic_position(&queue->context, &position, err))
        return false;
    for (const struct control_record *control = listed->control_records; control;
         control = control->next) {
        const struct schema_record *record = control->record;
        const struct cached_table *table =
            table_cache_get_by_entry_id(queue->tables, span_from_text(record->entry_id), err);

        if (!table)
            return false;
        if (control->offset >= position || !table->is_selected ||
            (record->kind == SCHEMA_RECORD_SNAPSHOT &&
             is_snapshot_superseded(schemas, table, control->offset)))
            continue;
        if (!write_events(queue, record, table, err))
            return false;
    }
    return true;
}
