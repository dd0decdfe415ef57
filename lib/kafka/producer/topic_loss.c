/* Compares each topic's end offsets with the records that the feed has written to it. */
#include "kafka/producer/topic_loss.h"

#include <stdlib.h>

#include "base/log.h"
#include "kafka/end_offsets.h"

/* Returns false if a partition ends before the records that the feed wrote to it. */
static bool has_all_records(const struct topic_sequence *sequence,
                            const struct topic_end_offsets *ends)
{
    for (size_t i = 0; i < sequence->partition_count; i++)
        if (sequence->partitions[i].min_end_offset > topic_get_end_offset(ends, (int32_t)i))
            return false;
    return true;
}

static bool has_any_record(const struct topic_sequence *sequence)
{
    return !has_all_records(sequence, &(struct topic_end_offsets){0});
}

/* Marks the tables of `topic` as stale; all tables if the schema topic does not list it. */
static void mark_tables_stale(struct producer_context *context, const char *topic,
                              const char *reason)
{
    const struct data_topic *listed = schema_topic_find_data_topic(context->schemas, topic);

    if (!listed)
        producer_state_mark_stale(context->state, NULL, reason);
    else if (!schema_topic_get_baseline(context->schemas, topic).is_obsolete)
        for (size_t i = 0; i < listed->table_count; i++)
            producer_state_mark_stale(context->state, data_topic_get_table(listed, i), reason);
}

static void handle_lost_topic(struct producer_context *context, const char *topic)
{
    char *reason = mem_format("lost its records when topic \"%s\" was deleted", topic);

    if (context->kafka->accepts_gaps)
        log_warning("topic \"%s\" was deleted, and its records are lost", topic);
    else
        mark_tables_stale(context, topic, reason);
    free(reason);
}

/* Checks a topic that the feed has written to, and stores its end offsets in `sequence`. */
static bool check_written_topic(struct producer_context *context, struct topic_sequence *sequence,
                                const struct topic_end_offsets *ends, bool *has_loss,
                                struct error *err)
{
    if (!has_all_records(sequence, ends)) {
        if (!schema_topic_refresh(context->schemas, &context->standalone_consumer, err))
            return false;

        const struct schema_entry *entry =
            schema_topic_find_last_entry(context->schemas, sequence->topic);
        if (entry && !sequence->populated)
            schema_writer_update_populated(context->schema_writer, context->state, sequence,
                                           entry->record->entry_id);
        handle_lost_topic(context, sequence->topic);
        producer_state_mark_dirty(context->state, sequence);
        *has_loss = true;
    }
    for (size_t i = 0; i < sequence->partition_count; i++)
        sequence->partitions[i].min_end_offset = topic_get_end_offset(ends, (int32_t)i);
    return true;
}

/* Returns true if `topic` is the current topic of a table that this feed replicates. */
static bool has_live_table(const struct producer_context *context, const struct data_topic *topic)
{
    for (size_t i = 0; i < topic->table_count; i++)
        if (producer_state_has_live_table(context->state, data_topic_get_table(topic, i)))
            return !schema_topic_get_baseline(context->schemas, topic->name).is_obsolete;
    return false;
}

/* Checks the listed topics that have no record of this feed, and the schema topic itself. */
static void check_listed_topics(struct producer_context *context,
                                const struct end_offset_query *query, bool *has_loss)
{
    const struct data_topic *listed = schema_topic_list_data_topics(context->schemas);

    for (const struct data_topic *topic = listed; topic; topic = topic->next)
        if (!end_offset_query_find_topic(query, topic->name)->partition_count &&
            !has_any_record(producer_state_get_sequence(context->state, topic->name)) &&
            has_live_table(context, topic)) {
            handle_lost_topic(context, topic->name);
            *has_loss = true;
        }
    if (listed)
        return;
    for (const struct topic_sequence *sequence = producer_state_list_sequences(context->state);
         sequence; sequence = sequence->next)
        if (has_any_record(sequence)) {
            handle_lost_topic(context, schema_topic_get_name(context->schemas));
            *has_loss = true;
            return;
        }
}

bool topic_loss_detect(struct producer_context *context, bool is_first_check, bool *has_loss,
                       struct error *err)
{
    struct topic_sequence *sequences = producer_state_list_sequences(context->state);
    struct end_offset_query query = {0};

    *has_loss = false;
    for (const struct topic_sequence *sequence = sequences; sequence; sequence = sequence->next)
        if (has_any_record(sequence))
            end_offset_query_add_topic(&query, sequence->topic, true);
    for (const struct data_topic *topic = schema_topic_list_data_topics(context->schemas);
         topic && is_first_check; topic = topic->next)
        end_offset_query_add_topic(&query, topic->name, false);

    bool ok = end_offset_query_run(&query, &context->producer.client, err);
    if (ok && is_first_check)
        check_listed_topics(context, &query, has_loss);
    for (struct topic_sequence *sequence = sequences; ok && sequence; sequence = sequence->next)
        if (has_any_record(sequence))
            ok = check_written_topic(context, sequence,
                                     end_offset_query_find_topic(&query, sequence->topic), has_loss,
                                     err);
    end_offset_query_release(&query);
    return ok;
}
