/* Joins a consumer group, handles its rebalances, and commits its offsets. */
#include "kafka/consumer/group.h"

#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/invariant.h"
#include "base/log.h"
#include "base/wait.h"
#include "kafka/client_config.h"

enum { LEAVE_TIMEOUT_MS = 3000, LEAVE_POLL_MS = 20 };

static void handle_rebalance(rd_kafka_t *handle, rd_kafka_resp_err_t code,
                             rd_kafka_topic_partition_list_t *partitions, void *client)
{
    struct consumer_group *group = client;

    if (code == RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS)
        group->pending_assignment = rd_kafka_topic_partition_list_copy(partitions);
    else
        group->is_revoked = true;
    /* The caller must handle the rebalance before librdkafka returns more records. */
    rd_kafka_yield(handle);
}

bool consumer_group_open(struct consumer_group *group, const struct kafka_options *options,
                         const char *name, bool from_beginning, struct error *err)
{
    static const uint64_t one = 1;
    /* clang-format off */
    const char *const defaults[] = {
        "session.timeout.ms", "10000",
        "heartbeat.interval.ms", "500",
        /* The sink may block the output for a long time, as while it migrates a table. */
        "max.poll.interval.ms", "3600000",
        "fetch.wait.max.ms", "100",
        "fetch.error.backoff.ms", "100",
        NULL};
    const char *const fixed[] = {
        "group.id", name,
        "isolation.level", "read_committed",
        "enable.auto.commit", "false",
        "enable.auto.offset.store", "false",
        "enable.partition.eof", "true",
        "auto.offset.reset", "error",
        "partition.assignment.strategy", "roundrobin",
        NULL};
    /* clang-format on */
    rd_kafka_conf_t *conf = kafka_config_new(options, defaults, fixed, err);

    if (!conf)
        return false;
    rd_kafka_conf_set_rebalance_cb(conf, handle_rebalance);
    if (!kafka_client_open(&group->client, options, RD_KAFKA_CONSUMER, conf, err))
        return false;
    group->client.has_connected = true;
    group->name = name;
    group->from_beginning = from_beginning;
    if ((group->ready_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)) < 0)
        return error_errno(err, "could not create an eventfd");
    group->queue = rd_kafka_queue_get_consumer(group->client.handle);
    rd_kafka_queue_io_event_enable(group->queue, group->ready_fd, &one, sizeof one);
    return true;
}

static void clear_assignment(struct consumer_group *group)
{
    while (group->partition_count)
        key_history_free(group->partitions[--group->partition_count].key_history);
    free(group->partitions);
    if (group->assignment)
        rd_kafka_topic_partition_list_destroy(group->assignment);
    map_clear(&group->first_partition_by_topic);
    group->partitions = NULL;
    group->assignment = NULL;
}

/* Closes the consumer. Returns false on timeout; rd_kafka_consumer_close() has none. */
static bool leave_group(rd_kafka_t *handle)
{
    rd_kafka_queue_t *queue = rd_kafka_queue_new(handle);
    int64_t deadline_ms = clock_get_monotonic_ms() + LEAVE_TIMEOUT_MS;

    rd_kafka_error_destroy(rd_kafka_consumer_close_queue(handle, queue));
    while (!rd_kafka_consumer_closed(handle) && clock_get_monotonic_ms() < deadline_ms) {
        rd_kafka_event_t *event = rd_kafka_queue_poll(queue, LEAVE_POLL_MS);

        if (rd_kafka_event_type(event) == RD_KAFKA_EVENT_REBALANCE)
            rd_kafka_assign(handle, NULL);
        rd_kafka_event_destroy(event);
    }
    rd_kafka_queue_destroy(queue);
    return rd_kafka_consumer_closed(handle);
}

void consumer_group_release(struct consumer_group *group)
{
    if (consumer_group_is_rebalancing(group))
        rd_kafka_assign(group->client.handle, NULL);
    if (group->pending_assignment)
        rd_kafka_topic_partition_list_destroy(group->pending_assignment);
    if (group->queue) {
        rd_kafka_queue_io_event_enable(group->queue, -1, NULL, 0);
        rd_kafka_queue_destroy(group->queue);
        /* Destroying the handle would block on the same unresponsive broker. */
        if (!leave_group(group->client.handle))
            kafka_client_abandon(&group->client);
        close(group->ready_fd);
    }
    clear_assignment(group);
    map_release(&group->first_partition_by_topic);
    map_release(&group->rewound_partitions);
    kafka_client_release(&group->client);
}

bool consumer_group_subscribe(struct consumer_group *group,
                              const rd_kafka_topic_partition_list_t *topics, struct error *err)
{
    rd_kafka_resp_err_t code = rd_kafka_subscribe(group->client.handle, topics);

    return !code ||
           kafka_client_set_error(&group->client, code, err, "join group \"%s\"", group->name);
}

struct assigned_partition *consumer_group_find_partition(const struct consumer_group *group,
                                                         const char *topic, int32_t index)
{
    struct assigned_partition *first =
        map_get(&group->first_partition_by_topic, span_from_text(topic));

    for (struct assigned_partition *partition = first;
         partition && partition < group->partitions + group->partition_count &&
         partition->topic == first->topic;
         partition++)
        if (partition->index == index)
            return partition;
    return NULL;
}

static bool handle_consumer_error(struct consumer_group *group, const rd_kafka_message_t *record,
                                  const struct assigned_partition *partition, struct error *err)
{
    if (record->err == RD_KAFKA_RESP_ERR__AUTO_OFFSET_RESET && partition) {
        error_set(err, STATUS_PERMANENT,
                  "partition %d of topic \"%s\" no longer has offset %" PRId64
                  ", the position of group \"%s\"",
                  partition->index, partition->topic, partition->fetched_offset, group->name);
        error_detail(err, "Retention has removed changes that the target lacks, or the topic was "
                          "recreated.");
        return error_hint(err, "Produce a new snapshot, then consume once with --from-beginning.");
    }
    if (kafka_is_permanent_error(record->err) || record->err == RD_KAFKA_RESP_ERR__FATAL ||
        record->err == RD_KAFKA_RESP_ERR__BAD_COMPRESSION ||
        record->err == RD_KAFKA_RESP_ERR__NOT_IMPLEMENTED) {
        kafka_client_set_error(&group->client, record->err, err, "consume as group \"%s\"",
                               group->name);
        return error_detail(err, "%s.", rd_kafka_message_errstr(record));
    }
    log_verbose("librdkafka: %s", rd_kafka_message_errstr(record));
    return true;
}

bool consumer_group_poll(struct consumer_group *group, rd_kafka_message_t **record,
                         struct assigned_partition **partition, struct error *err)
{
    rd_kafka_message_t *message;

    *record = NULL;
    while (!consumer_group_is_rebalancing(group) &&
           (message = rd_kafka_consumer_poll(group->client.handle, 0))) {
        bool is_data = !message->err || message->err == RD_KAFKA_RESP_ERR__PARTITION_EOF;

        *partition = message->rkt
                         ? consumer_group_find_partition(group, rd_kafka_topic_name(message->rkt),
                                                         message->partition)
                         : NULL;
        if (is_data && *partition) {
            *record = message;
            break;
        }

        bool ok = is_data || handle_consumer_error(group, message, *partition, err);
        rd_kafka_message_destroy(message);
        if (!ok)
            return false;
    }
    return true;
}

static rd_kafka_resp_err_t get_first_error(const rd_kafka_topic_partition_list_t *list)
{
    for (int i = 0; i < list->cnt; i++)
        if (list->elems[i].err)
            return list->elems[i].err;
    return RD_KAFKA_RESP_ERR_NO_ERROR;
}

bool consumer_group_fetch_committed(struct consumer_group *group,
                                    rd_kafka_topic_partition_list_t *offsets, struct error *err)
{
    struct kafka_retry retry = kafka_retry_start();
    rd_kafka_resp_err_t code;

    while (offsets->cnt &&
           ((code = rd_kafka_committed(group->client.handle, offsets, retry.attempt_timeout_ms)) ||
            (code = get_first_error(offsets))))
        if (!kafka_client_should_retry(&group->client, &retry, code))
            return kafka_client_set_error(&group->client, code, err,
                                          "read the offsets of group \"%s\"", group->name);
    return true;
}

struct offset_metadata consumer_group_parse_metadata(const rd_kafka_topic_partition_t *committed)
{
    return offset_metadata_parse((struct span){committed->metadata, committed->metadata_size});
}

/* Marks `partition` as rewound under --from-beginning. Returns true if it was not marked before. */
static bool mark_rewound(struct consumer_group *group, const struct assigned_partition *partition)
{
    if (!group->from_beginning)
        return false;

    char *key = mem_format("%s %d", partition->topic, partition->index);
    void **slot = map_put(&group->rewound_partitions, span_from_text(key));
    bool is_first = !*slot;
    *slot = group;
    free(key);
    return is_first;
}

/* Restores `partition` from `committed`, and sets that element to the offset to fetch from. */
static void choose_start_offset(struct consumer_group *group, struct assigned_partition *partition,
                                rd_kafka_topic_partition_t *committed)
{
    struct offset_metadata metadata = consumer_group_parse_metadata(committed);

    partition->committed_offset = committed->offset;
    partition->starts_at_beginning = mark_rewound(group, partition) || committed->offset < 0;
    if (!partition->starts_at_beginning) {
        partition->fetched_offset = partition->written_offset = committed->offset;
        partition->metadata = metadata;
        return;
    }
    if (committed->offset >= 0 && committed->offset <= partition->initial_end_offset) {
        partition->metadata.complete_ms = metadata.complete_ms;
        partition->metadata.verified_offset = metadata.verified_offset > committed->offset
                                                  ? metadata.verified_offset
                                                  : committed->offset;
    }
    /* With an explicit offset, the fetch fails if retention removes more records meanwhile. */
    committed->offset = partition->log_start_offset;
}

bool consumer_group_assign(struct consumer_group *group, struct error *err)
{
    rd_kafka_topic_partition_list_t *list = group->pending_assignment;
    int64_t time_ms = clock_get_wall_ms();

    rd_kafka_topic_partition_list_sort(list, NULL, NULL);
    if (!kafka_client_fetch_end_offsets(&group->client, list, err))
        return false;
    clear_assignment(group);
    group->partitions = mem_alloc_zeroed((size_t)list->cnt, sizeof *group->partitions);
    for (; group->partition_count < (size_t)list->cnt; group->partition_count++) {
        const rd_kafka_topic_partition_t *item = &list->elems[group->partition_count];
        struct assigned_partition **first = (struct assigned_partition **)map_put(
            &group->first_partition_by_topic, span_from_text(item->topic));

        group->partitions[group->partition_count] =
            (struct assigned_partition){.topic = *first ? (*first)->topic : item->topic,
                                        .index = item->partition,
                                        .initial_end_offset = item->offset,
                                        .end_sample = {item->offset, time_ms}};
        *first = *first ? *first : &group->partitions[group->partition_count];
    }
    if (!kafka_client_fetch_start_offsets(&group->client, list, err))
        return false;
    for (size_t i = 0; i < group->partition_count; i++)
        group->partitions[i].log_start_offset = list->elems[i].offset;
    if (!consumer_group_fetch_committed(group, list, err))
        return false;
    for (size_t i = 0; i < group->partition_count; i++)
        choose_start_offset(group, &group->partitions[i], &list->elems[i]);
    group->assignment = list;
    group->pending_assignment = NULL;
    log_verbose("reading %zu partitions for group \"%s\"", group->partition_count, group->name);

    rd_kafka_resp_err_t code = rd_kafka_assign(group->client.handle, list);
    return !code || kafka_client_set_error(&group->client, code, err, "assign partitions");
}

void consumer_group_unassign(struct consumer_group *group)
{
    rd_kafka_assign(group->client.handle, NULL);
    clear_assignment(group);
    group->is_revoked = false;
}

rd_kafka_topic_partition_list_t *consumer_group_list_uncommitted(const struct consumer_group *group)
{
    rd_kafka_topic_partition_list_t *list = rd_kafka_topic_partition_list_new(0);

    for (const struct assigned_partition *partition = group->partitions;
         partition && partition < group->partitions + group->partition_count; partition++) {
        if (!partition->is_metadata_dirty &&
            (!partition->written_offset ||
             partition->written_offset == partition->committed_offset))
            continue;

        rd_kafka_topic_partition_t *item =
            rd_kafka_topic_partition_list_add(list, partition->topic, partition->index);
        item->offset = partition->written_offset;
        item->metadata = offset_metadata_format(&partition->metadata);
        item->metadata_size = strlen(item->metadata);
    }
    return list;
}

static bool is_rebalance_error(rd_kafka_resp_err_t code)
{
    return code == RD_KAFKA_RESP_ERR_REBALANCE_IN_PROGRESS ||
           code == RD_KAFKA_RESP_ERR_ILLEGAL_GENERATION ||
           code == RD_KAFKA_RESP_ERR_UNKNOWN_MEMBER_ID ||
           code == RD_KAFKA_RESP_ERR__ASSIGNMENT_LOST;
}

/* Commits through a queue, since rd_kafka_commit() has no timeout. */
static rd_kafka_resp_err_t send_commit_request(struct kafka_client *client,
                                               const rd_kafka_topic_partition_list_t *offsets)
{
    rd_kafka_queue_t *queue = rd_kafka_queue_new(client->handle);

    /* This call fails only for a handle without a group. */
    rd_kafka_commit_queue(client->handle, offsets, queue, NULL, NULL);

    rd_kafka_event_t *response = kafka_client_wait_for_response(client, queue);
    rd_kafka_resp_err_t code =
        response ? rd_kafka_event_error(response) : RD_KAFKA_RESP_ERR__TIMED_OUT;
    rd_kafka_event_destroy(response);
    return code;
}

bool consumer_group_commit(struct consumer_group *group, rd_kafka_topic_partition_list_t *offsets,
                           struct error *err)
{
    struct kafka_retry retry = kafka_retry_start();
    rd_kafka_resp_err_t code;

    while (offsets->cnt && (code = send_commit_request(&group->client, offsets))) {
        if (is_rebalance_error(code))
            return true;
        if (!kafka_client_should_retry(&group->client, &retry, code))
            return kafka_client_set_error(&group->client, code, err,
                                          "commit the offsets of group \"%s\"", group->name);
    }
    for (int i = 0; i < offsets->cnt; i++) {
        struct assigned_partition *partition = consumer_group_find_partition(
            group, offsets->elems[i].topic, offsets->elems[i].partition);

        ASSERT(partition);
        partition->committed_offset = offsets->elems[i].offset;
        partition->is_metadata_dirty = false;
    }
    return true;
}
