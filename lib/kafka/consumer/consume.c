/* The consumer's main loop: topic discovery, rebalances, and dispatch of the fetched records. */
#include "kafka/consumer/consume.h"

#include <stdlib.h>
#include <sys/eventfd.h>

#include "base/log.h"
#include "base/wait.h"
#include "kafka/consumer/control_records.h"
#include "kafka/consumer/data_records.h"
#include "kafka/standalone_consumer.h"

enum { DISCOVERY_INTERVAL_MS = 2000, MAX_POLL_RECORDS = 1024, IDLE_TIMEOUT_MS = 250 };

struct consumer_loop {
    const struct kafka_options *kafka;
    const struct consume_options *options;
    struct kafka_client standalone_consumer;
    char *cluster_id;
    struct schema_topic *schemas;
    struct consumer_group group;
    struct consumer_output *output;

    struct completeness_checker *checker;
    struct table_cache *tables;
    struct data_record_handler *data_records;
    struct control_queue *control_records;

    struct map discovered_topics; /* the set of selected topics */
    bool has_discovered;
    int64_t next_discovery_ms;
    bool has_checked_target;
    int64_t
        snapshot_deadline_ms; /* under --once, for the other members; 0 until this one is done */
};

static bool is_schema_topic(const struct consumer_loop *loop, const char *topic)
{
    return strcmp(topic, schema_topic_get_name(loop->schemas)) == 0;
}

/*
 * Returns true for the schema topic and the topics of selected tables. An unlisted topic must be
 * named PREFIX.SCHEMA.TABLE, which excludes those of messages and transactions.
 */
static bool is_topic_selected(const struct consumer_loop *loop, const char *topic)
{
    const struct data_topic *listed = schema_topic_find_data_topic(loop->schemas, topic);
    size_t prefix_length = strlen(loop->kafka->prefix);

    if (listed)
        return data_topic_is_selected(listed, &loop->options->selection);
    if (strncmp(topic, loop->kafka->prefix, prefix_length) != 0 || topic[prefix_length] != '.')
        return is_schema_topic(loop, topic);

    const char *qualified_name = topic + prefix_length + 1;
    const char *dot = strchr(qualified_name, '.');
    if (!dot)
        return false;

    char *nspname = mem_copy_span(qualified_name, (size_t)(dot - qualified_name));
    bool is_selected = selection_matches(&loop->options->selection, nspname, dot + 1);
    free(nspname);
    return is_selected;
}

/* Subscribes to the selected topics in `metadata`, if they have changed. */
static bool update_subscription(struct consumer_loop *loop, const rd_kafka_metadata_t *metadata,
                                struct error *err)
{
    rd_kafka_topic_partition_list_t *list = rd_kafka_topic_partition_list_new(0);
    struct map topics = {0};
    bool has_new_topic = false;

    for (int i = 0; i < metadata->topic_cnt; i++) {
        const char *name = metadata->topics[i].topic;

        if (!is_topic_selected(loop, name))
            continue;
        rd_kafka_topic_partition_list_add(list, name, RD_KAFKA_PARTITION_UA);
        *map_put(&topics, span_from_text(name)) = loop;
        has_new_topic |= !map_get(&loop->discovered_topics, span_from_text(name));
    }

    bool is_changed = has_new_topic || topics.count != loop->discovered_topics.count;
    bool ok = !is_changed || !list->cnt || consumer_group_subscribe(&loop->group, list, err);
    rd_kafka_topic_partition_list_destroy(list);
    map_release(&loop->discovered_topics);
    loop->discovered_topics = topics;
    return ok;
}

/* Finds new and lost topics. It also detects unreachable brokers, which librdkafka retries
 * silently. */
static bool discover_topics(struct consumer_loop *loop, struct error *err)
{
    const struct assigned_partition *schema_partition =
        consumer_group_find_partition(&loop->group, schema_topic_get_name(loop->schemas), 0);
    bool has_new_schema_records =
        schema_partition &&
        schema_partition->fetched_offset > schema_topic_get_read_offset(loop->schemas);

    if ((has_new_schema_records &&
         !schema_topic_refresh(loop->schemas, &loop->standalone_consumer, err)) ||
        !completeness_check_topics(loop->checker, err))
        return false;

    const rd_kafka_metadata_t *metadata =
        kafka_client_fetch_metadata(&loop->group.client, NULL, err);
    if (!metadata)
        return false;

    bool is_first = !loop->has_discovered;
    bool ok = update_subscription(loop, metadata, err);
    rd_kafka_metadata_destroy(metadata);
    loop->has_discovered = true;
    loop->next_discovery_ms = clock_get_monotonic_ms() + DISCOVERY_INTERVAL_MS;
    if (loop->discovered_topics.count)
        return ok;
    if (loop->options->once) {
        error_set(err, STATUS_RETRY, "no table has a topic with prefix \"%s\"",
                  loop->kafka->prefix);
        return error_hint(err, "Check --topic-prefix, or run pgcdc-kafka produce first.");
    }
    if (is_first)
        log_notice("waiting for a topic with prefix \"%s\"", loop->kafka->prefix);
    return true;
}

/* Queues a record of the schema topic, and starts a discovery if it names an unknown topic. */
static bool queue_schema_record(struct consumer_loop *loop, const rd_kafka_message_t *record,
                                struct error *err)
{
    const char *topic;

    if (!control_queue_append(loop->control_records, record, &topic, err))
        return record_add_error_context(record, err);
    if (topic && !map_get(&loop->discovered_topics, span_from_text(topic)))
        loop->next_discovery_ms = 0;
    return true;
}

/* Handles a record or an end-of-partition event, and advances the partition's offsets. */
static bool dispatch_record(struct consumer_loop *loop, struct assigned_partition *partition,
                            const rd_kafka_message_t *record, struct error *err)
{
    bool is_end_of_partition = record->err != RD_KAFKA_RESP_ERR_NO_ERROR;
    int64_t next_offset = record->offset + !is_end_of_partition;
    int64_t end_offset = partition->initial_end_offset;
    bool is_past_end = loop->options->once && next_offset > end_offset;
    bool is_schema_record = is_schema_topic(loop, partition->topic);

    if (is_past_end && (is_schema_record || partition->fetched_offset >= end_offset)) {
        /* The skipped offsets have only transaction markers, which the next run passes. */
        if (partition->fetched_offset < end_offset)
            partition->fetched_offset = end_offset;
        return true;
    }
    if (is_schema_record) {
        partition->fetched_offset = next_offset;
        return queue_schema_record(loop, record, err);
    }
    if (is_past_end)
        next_offset = end_offset;
    if (is_end_of_partition || is_past_end
            ? !completeness_check_end(loop->checker, partition, next_offset, err)
            : !data_record_handler_process(loop->data_records, partition, record, err))
        return false;
    if (partition->written_offset != next_offset)
        consumer_output_request_checkpoint(loop->output);
    partition->fetched_offset = partition->written_offset = next_offset;
    return true;
}

/* Handles up to MAX_POLL_RECORDS fetched records. Sets *is_idle if none is left. */
static bool poll_records(struct consumer_loop *loop, bool *is_idle, struct error *err)
{
    eventfd_read(loop->group.ready_fd, &(eventfd_t){0});
    for (int count = 0; count < MAX_POLL_RECORDS; count++) {
        rd_kafka_message_t *record;
        struct assigned_partition *partition;

        if (!consumer_group_poll(&loop->group, &record, &partition, err))
            return false;
        *is_idle = !record;
        if (*is_idle)
            break;

        bool ok = dispatch_record(loop, partition, record, err);
        rd_kafka_message_destroy(record);
        if (!ok || !consumer_output_flush_if_full(loop->output, err))
            return false;
    }
    return true;
}

/* Warns once if the target lacks a table that the group has read: its offsets fit another target.
 */
static bool check_target_matches_group(struct consumer_loop *loop, struct error *err)
{
    const struct schema_entry *entry = NULL;
    const struct table_description *description;

    for (size_t i = 0; !entry && i < loop->group.partition_count; i++)
        if (loop->group.partitions[i].metadata.sequence_number)
            entry = schema_topic_find_last_entry(loop->schemas, loop->group.partitions[i].topic);
    if (!entry || loop->has_checked_target)
        return true;
    loop->has_checked_target = true;
    if (!consumer_output_describe_target(loop->output, entry->schema->nspname,
                                         entry->schema->relname, false, &description, err))
        return false;
    if (description && !description->has_columns) {
        log_warning("group \"%s\" has read changes of table %s before, but the target lacks it",
                    loop->options->group, entry->schema->label);
        log_hint("A new target needs a new group, or --from-beginning.");
    }
    return true;
}

/* Checks every partition of a new assignment, before any of its lines or offsets is written. */
static bool check_assignment(struct consumer_loop *loop, struct error *err)
{
    if (!schema_topic_refresh(loop->schemas, &loop->standalone_consumer, err) ||
        !consumer_output_wait_for_hellos(loop->output, err) ||
        !completeness_check_foreign_topics(loop->checker, err))
        return false;
    for (size_t i = 0; i < loop->group.partition_count; i++) {
        struct assigned_partition *partition = &loop->group.partitions[i];

        if (!is_schema_topic(loop, partition->topic) &&
            !completeness_check_start(loop->checker, partition, err))
            return false;
    }
    return true;
}

/* Replays the control records of topics that are new to the group, and commits all metadata. */
static bool start_data_partitions(struct consumer_loop *loop, struct error *err)
{
    const char *replayed_topic = NULL;

    for (size_t i = 0; i < loop->group.partition_count; i++) {
        struct assigned_partition *partition = &loop->group.partitions[i];

        if (is_schema_topic(loop, partition->topic))
            continue;
        if (partition->committed_offset < 0 && !loop->options->from_beginning &&
            partition->topic != replayed_topic) {
            replayed_topic = partition->topic;
            if (!control_queue_replay_topic(loop->control_records, partition->topic, err))
                return false;
        }
        partition->is_metadata_dirty = true;
        consumer_output_request_checkpoint(loop->output);
    }
    return true;
}

static bool handle_pending_rebalance(struct consumer_loop *loop, struct error *err)
{
    if (loop->group.is_revoked) {
        if (!consumer_output_commit_before_revoke(loop->output, err))
            return false;
        control_queue_clear(loop->control_records);
        consumer_group_unassign(&loop->group);
    }
    return !loop->group.pending_assignment ||
           (consumer_group_assign(&loop->group, err) && check_target_matches_group(loop, err) &&
            check_assignment(loop, err) && start_data_partitions(loop, err));
}

/* Returns true under --once if every assigned partition has been read to its initial end offset. */
static bool has_reached_end_offsets(const struct consumer_loop *loop)
{
    for (size_t i = 0; i < loop->group.partition_count; i++)
        if (loop->group.partitions[i].fetched_offset < loop->group.partitions[i].initial_end_offset)
            return false;
    return loop->options->once && loop->group.assignment;
}

static bool is_finished(const struct consumer_loop *loop)
{
    return has_reached_end_offsets(loop) && control_queue_is_empty(loop->control_records);
}

/*
 * Writes the control records that are ready. Under --once it does so only at the end, where a
 * snapshot waits up to --timeout for the partitions that other members read.
 */
static bool process_control_records(struct consumer_loop *loop, struct error *err)
{
    if (!loop->options->once)
        return control_queue_process(loop->control_records, false, err);
    if (!has_reached_end_offsets(loop)) {
        loop->snapshot_deadline_ms = 0;
        return true;
    }
    if (!control_queue_process(loop->control_records, true, err))
        return false;
    if (!loop->snapshot_deadline_ms)
        loop->snapshot_deadline_ms = clock_get_monotonic_ms() + loop->kafka->timeout_ms;
    return control_queue_is_empty(loop->control_records) ||
           clock_get_monotonic_ms() < loop->snapshot_deadline_ms ||
           error_set(err, STATUS_RETRY,
                     "other members of group \"%s\" have not read the snapshot of table %s",
                     loop->options->group, control_queue_get_waiting_table(loop->control_records));
}

static bool consume_until_finished(struct consumer_loop *loop, struct error *err)
{
    while (!is_finished(loop)) {
        bool is_idle = false;

        if ((clock_get_monotonic_ms() >= loop->next_discovery_ms && !discover_topics(loop, err)) ||
            !poll_records(loop, &is_idle, err) || !process_control_records(loop, err) ||
            !consumer_output_checkpoint_if_due(loop->output, is_idle, err))
            return false;

        bool may_wait =
            is_idle && !consumer_group_is_rebalancing(&loop->group) && !is_finished(loop);
        if (!consumer_output_poll(loop->output, loop->group.ready_fd,
                                  may_wait ? IDLE_TIMEOUT_MS : 0, err) ||
            !handle_pending_rebalance(loop, err))
            return false;
    }
    return true;
}

/* Consumes, and ends the output with an `end` or `error` event. */
static bool consume_and_end_output(struct consumer_loop *loop, struct error *err)
{
    /* These checks follow the `start` event, so that a sink gets their failure as an event. */
    if (topic_check_internal(&loop->standalone_consumer, schema_topic_get_name(loop->schemas),
                             false, err) &&
        schema_topic_refresh(loop->schemas, &loop->standalone_consumer, err) &&
        consume_until_finished(loop, err))
        return consumer_output_finish(loop->output, err);
    /* A sink that received the same signal may have exited first. */
    err->interrupted |= err->status == STATUS_RETRY && signals_is_stop_requested();
    if (!err->interrupted)
        consumer_output_send_error(loop->output, err);
    if (!err->interrupted || loop->options->once)
        return false;

    /* The sink has probably received the signal too. Unacknowledged records are read again. */
    error_clear(err);
    signals_defer();
    consumer_output_finish(loop->output, err);
    error_clear(err);
    return true;
}

/* Creates the components that need open connections, consumes, and frees them. */
static bool run_with_components(struct consumer_loop *loop, struct error *err)
{
    const struct consumer_context context = {
        .kafka = loop->kafka,
        .options = loop->options,
        .selection = &loop->options->selection,
        .standalone_consumer = &loop->standalone_consumer,
        .cluster_id = loop->cluster_id,
        .schemas = loop->schemas,
        .group = &loop->group,
        .output = loop->output,
    };

    loop->checker = completeness_checker_new(&context);
    loop->tables = table_cache_new(&context);
    loop->data_records = data_record_handler_new(&context, loop->checker, loop->tables);
    loop->control_records = control_queue_new(&context, loop->checker, loop->tables);

    bool ok = consume_and_end_output(loop, err);
    control_queue_free(loop->control_records);
    data_record_handler_free(loop->data_records);
    table_cache_free(loop->tables);
    completeness_checker_free(loop->checker);
    return ok;
}

static bool open_connections(struct consumer_loop *loop, struct error *err)
{
    return standalone_consumer_open(&loop->standalone_consumer, loop->kafka, err) &&
           consumer_group_open(&loop->group, loop->kafka, loop->options->group,
                               loop->options->from_beginning, err) &&
           (loop->cluster_id = kafka_client_fetch_cluster_id(&loop->standalone_consumer, err)) &&
           (loop->output = consumer_output_open(&loop->group, loop->options, loop->cluster_id,
                                                loop->kafka->prefix, err));
}

bool kafka_consume(const struct kafka_options *kafka, struct consume_options *options,
                   struct error *err)
{
    struct consumer_loop loop = {
        .kafka = kafka, .options = options, .schemas = schema_topic_new(kafka->prefix)};
    bool ok = selection_compile(&options->selection, err) && open_connections(&loop, err) &&
              run_with_components(&loop, err);

    consumer_output_free(loop.output);
    consumer_group_release(&loop.group);
    kafka_client_release(&loop.standalone_consumer);
    schema_topic_free(loop.schemas);
    map_release(&loop.discovered_topics);
    free(loop.cluster_id);
    selection_release(&options->selection);
    if (!ok && err->interrupted && !options->once) {
        error_clear(err);
        return true;
    }
    return ok;
}
