/* Detects records that were lost to retention, topic deletion or compaction. */
#include "kafka/consumer/completeness.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/wait.h"
#include "kafka/standalone_consumer.h"

enum {
    /* Each Kafka transaction ends with a marker, which occupies an offset. */
    TRANSACTION_MARKER_COUNT = 1,
    DEFAULT_DELETE_RETENTION_MS = 24 * 3600 * 1000,
    METADATA_COMMIT_INTERVAL_MS = 60 * 1000,
};

struct completeness_checker {
    struct consumer_context context;
    struct map reported_losses; /* under --accept-gaps, the topics that have had a warning */
    int64_t next_metadata_commit_ms;
    struct fields scratch;
};

/* What the offsets before a record, or before the end of a partition, may have held. */
enum gap_kind {
    GAP_HARMLESS,  /* nothing that the target needs */
    GAP_UNKNOWN,   /* anything that compaction removes, or only aborted records */
    GAP_TOMBSTONE, /* a tombstone */
    GAP_RECREATED, /* more records than there are offsets: the topic was recreated */
};

struct completeness_checker *completeness_checker_new(const struct consumer_context *context)
{
    struct completeness_checker *checker = mem_alloc_zeroed(1, sizeof *checker);

    checker->context = *context;
    return checker;
}

void completeness_checker_free(struct completeness_checker *checker)
{
    map_release(&checker->reported_losses);
    fields_release(&checker->scratch);
    free(checker);
}

bool completeness_has_reported_loss(const struct completeness_checker *checker, const char *topic)
{
    return map_get(&checker->reported_losses, span_from_text(topic)) != NULL;
}

static int64_t max_i64(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

static struct topic_baseline get_baseline(const struct completeness_checker *checker,
                                          const char *topic)
{
    return schema_topic_get_baseline(checker->context.schemas, topic);
}

/* Completes the error of a loss in `topic`. Returns true if --accept-gaps makes it a warning. */
static bool report_loss(struct completeness_checker *checker, const char *topic, struct error *err)
{
    if (!checker->context.kafka->accepts_gaps)
        return error_hint(err, "Produce a new snapshot of the table, or exclude it with -T. "
                               "--accept-gaps continues without the lost changes.");
    if (!completeness_has_reported_loss(checker, topic))
        error_warn(err);
    *map_put(&checker->reported_losses, span_from_text(topic)) = checker;
    error_clear(err);
    return true;
}

/* Reports a loss that may include snapshot rows, so that no known snapshot removes rows. */
static bool report_lost_rows(struct completeness_checker *checker,
                             struct assigned_partition *partition, struct error *err)
{
    partition->metadata.min_snapshot_offset =
        schema_topic_get_read_offset(checker->context.schemas);
    return report_loss(checker, partition->topic, err);
}

/* Returns the first partition that was written to and has no offsets, or -1. */
static int32_t find_emptied_partition(const struct completeness_checker *checker,
                                      const struct topic_end_offsets *ends)
{
    const char *populated = schema_topic_get_populated(checker->context.schemas, ends->name);
    struct topic_baseline baseline = get_baseline(checker, ends->name);

    for (int32_t i = 0; populated[i]; i++)
        if (populated[i] == '1' && !topic_get_end_offset(ends, i))
            return i;

    /* pgcdc 1.0.0 listed no partitions, but its snapshot record has the row count. */
    int64_t offset_count = 0;
    for (int32_t i = 0; i < ends->partition_count; i++)
        offset_count += topic_get_end_offset(ends, i);
    return !*populated && !offset_count && baseline.snapshot &&
                   topic_baseline_get_snapshot(baseline)->row_count
               ? 0
               : -1;
}

static bool is_topic_intact(const struct completeness_checker *checker,
                            const struct topic_end_offsets *ends)
{
    return (ends->partition_count && find_emptied_partition(checker, ends) < 0) ||
           get_baseline(checker, ends->name).is_obsolete;
}

bool completeness_check_topic(struct completeness_checker *checker,
                              const struct topic_end_offsets *ends, bool *is_intact,
                              struct error *err)
{
    enum { MARKER_DELAY_MS = 1000 };
    struct end_offset_query query = {0};

    if ((*is_intact = is_topic_intact(checker, ends)) ||
        completeness_has_reported_loss(checker, ends->name))
        return true;

    /* A transaction becomes visible partition by partition, and a snapshot may have followed. */
    end_offset_query_add_topic(&query, ends->name, false);
    bool ok =
        schema_topic_refresh(checker->context.schemas, checker->context.standalone_consumer, err) &&
        wait_sleep(MARKER_DELAY_MS, err) &&
        end_offset_query_run(&query, checker->context.standalone_consumer, err);
    if (ok && !(*is_intact = is_topic_intact(checker, query.topics))) {
        if (query.topics->partition_count)
            error_set(err, STATUS_PERMANENT,
                      "topic \"%s\" was recreated: partition %d has lost all its records",
                      ends->name, find_emptied_partition(checker, query.topics));
        else
            error_set(err, STATUS_PERMANENT, "topic \"%s\" was deleted", ends->name);
        ok = report_loss(checker, ends->name, err);
    }
    end_offset_query_release(&query);
    return ok;
}

/* Advances complete_ms to the time of the end offset sample, once `position` has reached it. */
static void advance_complete_time(struct assigned_partition *partition, int64_t position)
{
    if (position >= partition->end_sample.end_offset)
        partition->metadata.complete_ms =
            max_i64(partition->metadata.complete_ms, partition->end_sample.time_ms);
}

/* Stores the end offsets of `query`, and periodically has the offset metadata committed. */
static void update_end_samples(struct completeness_checker *checker,
                               const struct end_offset_query *query, int64_t time_ms)
{
    const struct consumer_group *group = checker->context.group;
    bool is_commit_due = clock_get_monotonic_ms() >= checker->next_metadata_commit_ms;

    for (size_t i = 0; i < group->partition_count; i++) {
        struct assigned_partition *partition = &group->partitions[i];
        const struct topic_end_offsets *ends = end_offset_query_find_topic(query, partition->topic);

        if (!ends || partition->index >= ends->partition_count)
            continue;
        partition->end_sample =
            (struct end_offset_sample){topic_get_end_offset(ends, partition->index), time_ms};
        advance_complete_time(partition, partition->written_offset);
        partition->has_config = false;
        partition->is_metadata_dirty |= is_commit_due;
        if (is_commit_due)
            consumer_output_request_checkpoint(checker->context.output);
    }
    if (is_commit_due)
        checker->next_metadata_commit_ms = clock_get_monotonic_ms() + METADATA_COMMIT_INTERVAL_MS;
}

bool completeness_check_topics(struct completeness_checker *checker, struct error *err)
{
    const struct consumer_group *group = checker->context.group;
    struct end_offset_query query = {0};
    int64_t time_ms = clock_get_wall_ms();
    bool is_intact;

    for (const struct data_topic *topic = schema_topic_list_data_topics(checker->context.schemas);
         topic; topic = topic->next)
        if (data_topic_is_selected(topic, checker->context.selection) &&
            !get_baseline(checker, topic->name).is_obsolete)
            end_offset_query_add_topic(&query, topic->name,
                                       !completeness_has_reported_loss(checker, topic->name));
    for (size_t i = 0; i < group->partition_count; i++) {
        const char *topic = group->partitions[i].topic;

        if (strcmp(topic, schema_topic_get_name(checker->context.schemas)) != 0)
            end_offset_query_add_topic(&query, topic,
                                       !completeness_has_reported_loss(checker, topic));
    }

    bool ok = end_offset_query_run(&query, checker->context.standalone_consumer, err);
    for (const struct topic_end_offsets *ends = query.topics; ok && ends; ends = ends->next)
        ok = completeness_check_topic(checker, ends, &is_intact, err);
    if (ok)
        update_end_samples(checker, &query, time_ms);
    end_offset_query_release(&query);
    return ok;
}

/* Returns the last sequence number of the header's feed that the baseline supersedes. */
static int64_t get_superseded_sequence_number(struct topic_baseline baseline,
                                              const struct assigned_partition *partition,
                                              const struct record_header *header)
{
    struct partition_baseline start = topic_baseline_get_partition(baseline, partition->index);

    return start.feed_tag == header->feed_tag ? start.sequence_number : 0;
}

/* Returns true if the baseline supersedes all records before the one with `header`. */
static bool are_predecessors_superseded(struct topic_baseline baseline,
                                        const struct assigned_partition *partition,
                                        const struct record_header *header)
{
    if (!baseline.snapshot || !header->sequence_number)
        return baseline.is_obsolete;

    struct partition_baseline start = topic_baseline_get_partition(baseline, partition->index);
    return header->position.commit_lsn < topic_baseline_get_snapshot(baseline)->lsn ||
           (header->feed_tag && header->feed_tag == start.feed_tag &&
            header->sequence_number <= start.sequence_number + 1);
}

/* Returns true if the baseline supersedes all records below `offset`. */
static bool is_offset_superseded(const struct completeness_checker *checker,
                                 const struct assigned_partition *partition, int64_t offset)
{
    struct topic_baseline baseline = get_baseline(checker, partition->topic);
    struct partition_baseline start = topic_baseline_get_partition(baseline, partition->index);

    return baseline.is_obsolete ||
           (start.cluster_id && strcmp(start.cluster_id, checker->context.cluster_id) == 0 &&
            offset <= start.offset);
}

struct first_record_reader {
    struct fields *scratch;
    bool exists;
    int64_t offset;
    int64_t timestamp_ms;
    struct record_header header; /* its entry_id is not valid */
};

/* Stores the offset, timestamp and header of `record` in `context`, and stops the read. */
static bool read_first_record(void *context, const rd_kafka_message_t *record, struct error *err)
{
    struct first_record_reader *first = context;
    struct span header_text = record_find_header(record, PGCDC_HEADER_NAME);

    first->exists = true;
    first->offset = record->offset;
    first->timestamp_ms = rd_kafka_message_timestamp(record, NULL);
    if (header_text.data)
        record_header_parse(&first->header, header_text, first->scratch, err);
    return false;
}

/* Fails if retention has removed records of `partition` that no snapshot supersedes. */
static bool check_retention(struct completeness_checker *checker,
                            struct assigned_partition *partition, struct error *err)
{
    struct first_record_reader first = {.scratch = &checker->scratch};
    int64_t end_offset = partition->log_start_offset;

    if (!partition->log_start_offset ||
        is_offset_superseded(checker, partition, partition->log_start_offset))
        return true;
    if (!standalone_consumer_read(checker->context.standalone_consumer, partition->topic,
                                  partition->index, &end_offset, read_first_record, &first, err))
        return false;
    /* The end offset that the producer saw may lack the marker of its previous transaction. */
    if (first.exists ? are_predecessors_superseded(get_baseline(checker, partition->topic),
                                                   partition, &first.header)
                     : is_offset_superseded(checker, partition,
                                            partition->log_start_offset - TRANSACTION_MARKER_COUNT))
        return true;
    error_set(err, STATUS_PERMANENT,
              "retention has removed the records below offset %" PRId64
              " from partition %d of topic \"%s\"",
              partition->log_start_offset, partition->index, partition->topic);
    error_detail(err,
                 "Group \"%s\" starts at the beginning, and no intact snapshot follows them. A "
                 "group's offsets expire after offsets.retention.minutes.",
                 checker->context.group->name);
    return report_lost_rows(checker, partition, err);
}

/* Returns true if this member has a partition of `topic` that it reads from the beginning. */
static bool starts_topic_at_beginning(const struct consumer_group *group, const char *topic)
{
    for (const struct assigned_partition *partition = group->partitions;
         partition && partition < group->partitions + group->partition_count; partition++)
        if (strcmp(partition->topic, topic) == 0 && partition->starts_at_beginning)
            return true;
    return false;
}

/* Sets *is_recreated if the offset of `expected` does not exist, or has another record. */
static bool compare_first_record(struct completeness_checker *checker,
                                 const struct first_record *expected,
                                 const struct topic_end_offsets *ends, bool *is_recreated,
                                 struct error *err)
{
    struct first_record_reader actual = {.scratch = &checker->scratch};
    int64_t offset = expected->offset;

    *is_recreated = topic_get_end_offset(ends, expected->partition) <= expected->offset;
    if (*is_recreated)
        return true;
    if (!standalone_consumer_read(checker->context.standalone_consumer, ends->name,
                                  expected->partition, &offset, read_first_record, &actual, err))
        return false;
    *is_recreated = actual.exists && actual.offset == expected->offset &&
                    actual.timestamp_ms != expected->ts_ms;
    return true;
}

/* Deleting a topic deletes the group's offsets, so a topic that has offsets is not recreated. */
static bool check_foreign_topic(struct completeness_checker *checker,
                                const struct first_record *first_record,
                                const struct end_offset_query *query, struct error *err)
{
    const struct topic_end_offsets *ends = end_offset_query_find_topic(query, first_record->topic);
    bool is_recreated = false;

    if (!ends || !ends->partition_count)
        return !ends || completeness_check_topic(checker, ends, &(bool){0}, err);
    if (starts_topic_at_beginning(checker->context.group, ends->name) &&
        !compare_first_record(checker, first_record, ends, &is_recreated, err))
        return false;
    if (!is_recreated)
        return true;
    error_set(err, STATUS_PERMANENT, "topic \"%s\" was recreated after the target's first change",
              ends->name);
    return report_loss(checker, ends->name, err);
}

bool completeness_check_foreign_topics(struct completeness_checker *checker, struct error *err)
{
    struct end_offset_query query = {0};
    size_t count;
    struct sink_foreign_table *tables =
        consumer_output_list_foreign_tables(checker->context.output, &count);

    for (size_t i = 0; i < count; i++)
        if (selection_matches(checker->context.selection, tables[i].nspname, tables[i].relname))
            end_offset_query_add_topic(&query, tables[i].first_record->topic, true);

    bool ok = end_offset_query_run(&query, checker->context.standalone_consumer, err);
    for (size_t i = 0; ok && i < count; i++)
        ok = check_foreign_topic(checker, tables[i].first_record, &query, err);
    end_offset_query_release(&query);
    free(tables);
    return ok;
}

static bool ensure_config_is_loaded(struct completeness_checker *checker,
                                    struct assigned_partition *partition, struct error *err)
{
    partition->has_config =
        partition->has_config || topic_read_config(checker->context.standalone_consumer,
                                                   partition->topic, &partition->config, err);
    return partition->has_config;
}

bool completeness_check_start(struct completeness_checker *checker,
                              struct assigned_partition *partition, struct error *err)
{
    if (partition->starts_at_beginning) {
        const struct schema_entry *entry =
            schema_topic_find_last_entry(checker->context.schemas, partition->topic);

        if (!check_retention(checker, partition, err))
            return false;
        /* A target without the table has no row that an expired tombstone would have deleted. */
        partition->is_new_to_target = consumer_output_is_new_table(
            checker->context.output, partition->topic, entry ? entry->schema : NULL);
        if (partition->is_new_to_target)
            partition->metadata.complete_ms = partition->end_sample.time_ms;
        partition->written_offset = partition->log_start_offset;
    }
    advance_complete_time(partition, partition->written_offset);
    return true;
}

struct record_counter {
    int64_t end_offset;
    int64_t count;
};

static bool count_record(void *context, const rd_kafka_message_t *record, struct error *err)
{
    struct record_counter *counter = context;

    (void)err;
    counter->count += record->offset < counter->end_offset;
    return record->offset < counter->end_offset;
}

/* Sets *is_unchanged if the partition retains every record that was read. A new target has then
 * missed no delete, because compaction removes a key's records before its tombstone. */
static bool recount_records(struct completeness_checker *checker,
                            struct assigned_partition *partition, bool *is_unchanged,
                            struct error *err)
{
    struct record_counter counter = {.end_offset = partition->written_offset};
    int64_t time_ms = clock_get_wall_ms();

    if (partition->record_count &&
        !standalone_consumer_read(checker->context.standalone_consumer, partition->topic,
                                  partition->index, &(int64_t){RD_KAFKA_OFFSET_BEGINNING},
                                  count_record, &counter, err))
        return false;
    if ((*is_unchanged = counter.count == partition->record_count))
        partition->metadata.complete_ms = max_i64(partition->metadata.complete_ms, time_ms);
    return true;
}

/* Returns a time before which compaction has seen no unread record that the target needs. */
static int64_t get_complete_time(const struct completeness_checker *checker,
                                 const struct assigned_partition *partition)
{
    const struct data_topic *topic =
        schema_topic_find_data_topic(checker->context.schemas, partition->topic);
    const struct control_record *snapshot = get_baseline(checker, partition->topic).snapshot;

    if (snapshot)
        return max_i64(partition->metadata.complete_ms, snapshot->timestamp_ms);
    return max_i64(partition->metadata.complete_ms, topic ? topic->created_ms : 0);
}

/* Checks that no tombstone can have expired between the written offset and `end_offset`. */
static bool check_compaction(struct completeness_checker *checker,
                             struct assigned_partition *partition, enum gap_kind gap,
                             int64_t end_offset, struct error *err)
{
    const struct topic_config *config = &partition->config;
    bool is_unchanged = false;

    if (end_offset <= partition->metadata.verified_offset)
        return true;
    if (!ensure_config_is_loaded(checker, partition, err))
        return false;
    if (gap == GAP_UNKNOWN && config->is_known && !config->is_compacted)
        return true;

    int64_t retention_ms = config->is_known || gap == GAP_TOMBSTONE ? config->delete_retention_ms
                                                                    : DEFAULT_DELETE_RETENTION_MS;
    if (clock_get_wall_ms() - get_complete_time(checker, partition) < retention_ms)
        return true;
    if (partition->is_new_to_target && !recount_records(checker, partition, &is_unchanged, err))
        return false;
    if (is_unchanged)
        return true;
    error_set(err, STATUS_PERMANENT,
              "compaction may have removed deletes between offsets %" PRId64 " and %" PRId64
              " of partition %d of topic \"%s\"",
              partition->written_offset, end_offset, partition->index, partition->topic);
    if (config->is_known)
        error_detail(err,
                     "Group \"%s\" has not been current within the topic's delete.retention.ms, "
                     "%" PRId64 ", so the target may keep deleted rows.",
                     checker->context.group->name, retention_ms);
    else
        error_detail(err, "An ACL denies DescribeConfigs, so delete.retention.ms is unknown.");
    return report_loss(checker, partition->topic, err);
}

/* Returns what the offsets between the written offset and `record` may have contained. */
static enum gap_kind classify_gap(const struct completeness_checker *checker,
                                  const struct assigned_partition *partition,
                                  const rd_kafka_message_t *record,
                                  const struct record_header *header)
{
    const struct offset_metadata *metadata = &partition->metadata;
    struct topic_baseline baseline = get_baseline(checker, partition->topic);
    bool is_same_feed = header->feed_tag && header->feed_tag == metadata->feed_tag;
    int64_t skipped_count = record->offset - partition->written_offset;

    if (are_predecessors_superseded(baseline, partition, header))
        return GAP_HARMLESS;

    int64_t last_number = max_i64(get_superseded_sequence_number(baseline, partition, header),
                                  is_same_feed ? metadata->sequence_number : 0);
    if (header->sequence_number - last_number - 1 >
        (is_same_feed ? skipped_count + metadata->skipped_count : record->offset))
        return GAP_RECREATED;
    if (skipped_count <= (metadata->sequence_number ? TRANSACTION_MARKER_COUNT : 0) &&
        !is_same_feed)
        return GAP_HARMLESS;
    if (!is_same_feed && (!header->feed_tag || partition->written_offset))
        return GAP_UNKNOWN;
    return skipped_count && header->last_tombstone > last_number ? GAP_TOMBSTONE : GAP_HARMLESS;
}

/* Fails if the records that are missing before `record` may be needed by the target. */
static bool check_gap(struct completeness_checker *checker, struct assigned_partition *partition,
                      const rd_kafka_message_t *record, const struct record_header *header,
                      struct error *err)
{
    const struct data_topic *topic =
        schema_topic_find_data_topic(checker->context.schemas, partition->topic);
    enum gap_kind gap = classify_gap(checker, partition, record, header);

    if (gap == GAP_RECREATED) {
        error_set(err, STATUS_PERMANENT,
                  "topic \"%s\" was recreated: offset %" PRId64
                  " of partition %d holds record number %" PRId64 ", and earlier ones are lost",
                  partition->topic, record->offset, partition->index, header->sequence_number);
        return report_lost_rows(checker, partition, err);
    }
    if (topic && topic->table_count > 1 &&
        header->sequence_number > partition->metadata.sequence_number + 1 &&
        !are_predecessors_superseded(get_baseline(checker, partition->topic), partition, header)) {
        if (!ensure_config_is_loaded(checker, partition, err))
            return false;
        if (partition->config.is_compacted || !partition->config.is_known) {
            error_set(err, STATUS_PERMANENT,
                      "tables %s and %s share topic \"%s\", where compaction may have removed the "
                      "rows of one for equal keys of the other",
                      data_topic_get_table(topic, 0)->label, data_topic_get_table(topic, 1)->label,
                      topic->name);
            return report_lost_rows(checker, partition, err);
        }
    }
    return gap == GAP_HARMLESS || check_compaction(checker, partition, gap, record->offset, err);
}

/* After a check has failed, reads the schema topic for a snapshot that this member has not seen.
 * Returns true, and clears `err`, if the check should be repeated. */
static bool refresh_schemas_for_retry(struct completeness_checker *checker, struct error *err)
{
    int64_t old_offset = schema_topic_get_read_offset(checker->context.schemas);
    struct error ignored = {0};
    bool has_grown = err->status == STATUS_PERMANENT &&
                     schema_topic_refresh(checker->context.schemas,
                                          checker->context.standalone_consumer, &ignored) &&
                     schema_topic_get_read_offset(checker->context.schemas) != old_offset;

    error_clear(&ignored);
    if (has_grown)
        error_clear(err);
    return has_grown;
}

bool completeness_check_record(struct completeness_checker *checker,
                               struct assigned_partition *partition,
                               const rd_kafka_message_t *record, const struct record_header *header,
                               struct error *err)
{
    struct offset_metadata *metadata = &partition->metadata;
    bool is_consecutive = header->sequence_number
                              ? header->sequence_number == metadata->sequence_number + 1 &&
                                    header->feed_tag == metadata->feed_tag
                              : record->offset == partition->written_offset;

    if (!is_consecutive && !check_gap(checker, partition, record, header, err) &&
        !(refresh_schemas_for_retry(checker, err) &&
          check_gap(checker, partition, record, header, err)))
        return false;
    metadata->feed_tag = header->feed_tag;
    metadata->skipped_count = 0;
    metadata->complete_ms =
        max_i64(metadata->complete_ms, rd_kafka_message_timestamp(record, NULL));
    advance_complete_time(partition, record->offset + 1);
    partition->record_count++;
    return true;
}

static bool check_trailing_gap(struct completeness_checker *checker,
                               struct assigned_partition *partition, int64_t end_offset,
                               struct error *err)
{
    return is_offset_superseded(checker, partition, end_offset - TRANSACTION_MARKER_COUNT) ||
           check_compaction(checker, partition, GAP_UNKNOWN, end_offset, err);
}

bool completeness_check_end(struct completeness_checker *checker,
                            struct assigned_partition *partition, int64_t end_offset,
                            struct error *err)
{
    int64_t skipped_count = end_offset - partition->written_offset;

    if (skipped_count > TRANSACTION_MARKER_COUNT) {
        if (!check_trailing_gap(checker, partition, end_offset, err) &&
            !(refresh_schemas_for_retry(checker, err) &&
              check_trailing_gap(checker, partition, end_offset, err)))
            return false;
        partition->metadata.skipped_count += skipped_count;
    }
    advance_complete_time(partition, end_offset);
    return true;
}
