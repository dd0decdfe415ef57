/*
 * Decodes one record of a table's topic, and writes its change if that is safe to apply.
 *
 * A partial change lacks its unchanged TOAST columns, so the target's row has the right values only
 * if the key's previous record was applied. Compaction removes a key's records oldest first, so
 * that record was read if any earlier record of the key still exists. This needs checking only
 * after a gap, which shows that some record was not read.
 */
#include "kafka/consumer/data_records.h"

#include <stdlib.h>

#include "kafka/consumer/foreign_topics.h"

struct data_record_handler {
    struct consumer_context context;
    struct completeness_checker *checker;
    struct table_cache *tables;
    struct foreign_reader *foreign_reader;
    struct record_decoder decoder;
    struct fields header_members;
};

struct data_record_handler *data_record_handler_new(const struct consumer_context *context,
                                                    struct completeness_checker *checker,
                                                    struct table_cache *tables)
{
    struct data_record_handler *handler = mem_alloc_zeroed(1, sizeof *handler);

    handler->context = *context;
    handler->checker = checker;
    handler->tables = tables;
    handler->decoder.envelope.registry = context->kafka->registry;
    handler->foreign_reader = foreign_reader_new(context, tables);
    return handler;
}

void data_record_handler_free(struct data_record_handler *handler)
{
    foreign_reader_free(handler->foreign_reader);
    record_decoder_release(&handler->decoder);
    fields_release(&handler->header_members);
    free(handler);
}

/*
 * Stores the record's `sequence_number`, which is 0 without a header. Returns true if records may
 * be missing before it, and then updates the partition's gap_end_offset.
 */
static bool detect_gap(struct consumer_group *group, struct assigned_partition *partition,
                       int64_t offset, int64_t sequence_number)
{
    struct offset_metadata *metadata = &partition->metadata;
    /* Transaction markers occupy offsets too, so sequence numbers decide where there are any. */
    bool is_gap = (sequence_number && sequence_number != metadata->sequence_number + 1) ||
                  (!metadata->sequence_number && offset != partition->fetched_offset);
    int64_t low_watermark;

    metadata->sequence_number = sequence_number;
    if (!is_gap)
        return false;
    if (partition->key_history &&
        key_history_includes_gap(partition->key_history, partition->fetched_offset, offset))
        return true;
    key_history_free(partition->key_history);
    partition->key_history = NULL;
    if (rd_kafka_get_watermark_offsets(group->client.handle, partition->topic, partition->index,
                                       &low_watermark, &metadata->gap_end_offset) ||
        metadata->gap_end_offset <= offset)
        metadata->gap_end_offset = INT64_MAX;
    return true;
}

/* Sets *is_lost if compaction may have removed the key's previous record before it was read. */
static bool check_predecessor(struct kafka_client *standalone_consumer,
                              struct assigned_partition *partition, int64_t offset, bool *is_lost,
                              struct error *err)
{
    struct offset_metadata *metadata = &partition->metadata;

    *is_lost = false;
    if (offset >= metadata->gap_end_offset)
        return true;
    if (!partition->key_history) {
        partition->key_history =
            key_history_read(standalone_consumer, partition->topic, partition->index, err);
        if (!partition->key_history)
            return false;
        if (key_history_get_end_offset(partition->key_history) < metadata->gap_end_offset)
            metadata->gap_end_offset = key_history_get_end_offset(partition->key_history);
    }
    /* If the record itself has been removed since, a later one of its key follows and is checked.
     */
    *is_lost = key_history_is_first_of_key(partition->key_history, offset);
    return true;
}

static bool write_change(struct data_record_handler *handler, struct assigned_partition *partition,
                         const rd_kafka_message_t *record, const struct cached_table *table,
                         struct decoded_change *change, struct error *err)
{
    const struct consumer_context *context = &handler->context;
    const struct table_schema *schema = table->decoder.schema;

    consumer_output_add_schema(context->output, schema, table->entry);
    if (change->is_partial) {
        /* A later snapshot must be able to repair the target, so the change must not stop it. */
        bool is_superseded = change->source.position.commit_lsn <
                             schema_topic_get_snapshot_lsn(context->schemas, schema->label);
        /* A new key's values come from the old key, whose delete is checked instead. */
        bool is_new_key = record_find_header(record, OLD_KEY_HEADER_NAME).data != NULL;

        if (is_superseded && change->row.op != 'd')
            return true;
        if (!is_superseded && !is_new_key &&
            !check_predecessor(context->standalone_consumer, partition, record->offset,
                               &change->row.is_doubtful, err))
            return false;
    }
    return consumer_output_add_change(context->output, &handler->decoder, &table->decoder, change,
                                      err) ||
           record_add_error_context(record, err);
}

/* Decodes a record that pgcdc wrote, in the format that its table's entry names. */
static bool decode_in_entry_format(struct record_decoder *decoder, struct cached_table *table,
                                   const rd_kafka_message_t *record, struct decoded_change *change,
                                   struct error *err)
{
    if (table->format)
        return table->format->decode_change(decoder, &table->decoder, record, change, err);

    const struct schema_record *entry = table->entry->record;
    error_set(err, STATUS_PERMANENT, "cannot read the record format \"%s\"", entry->format_name);
    return error_hint(err, "Install the release of pgcdc that wrote it.");
}

bool data_record_handler_process(struct data_record_handler *handler,
                                 struct assigned_partition *partition,
                                 const rd_kafka_message_t *record, struct error *err)
{
    struct span header_text = record_find_header(record, PGCDC_HEADER_NAME);
    struct record_header header = {0};
    struct cached_table *table = NULL;

    if (header_text.data &&
        (!record_header_parse(&header, header_text, &handler->header_members, err) ||
         !(table = table_cache_get_by_entry_id(handler->tables, header.entry_id, err))))
        return record_add_error_context(record, err);
    if (!completeness_check_record(handler->checker, partition, record, &header, err))
        return false;

    /* A tombstone is needed only if compaction may have removed its delete. */
    bool is_gap =
        detect_gap(handler->context.group, partition, record->offset, header.sequence_number);
    bool is_redundant_tombstone =
        !record->payload && (!record->key || (partition->is_after_delete && !is_gap) ||
                             (table && !table->decoder.envelope.is_keyed));
    partition->is_after_delete = false;
    if (is_redundant_tombstone || (table && !table->is_selected))
        return true;

    struct decoded_change change = {.source.position = header.position,
                                    .is_partial = header.is_partial};
    if (table ? !decode_in_entry_format(&handler->decoder, table, record, &change, err)
              : !foreign_reader_decode(handler->foreign_reader, &handler->decoder, partition,
                                       record, &table, &change, err))
        return record_add_error_context(record, err);
    partition->is_after_delete = change.row.op == 'd';
    return !change.row.op || !table->is_selected ||
           write_change(handler, partition, record, table, &change, err);
}
