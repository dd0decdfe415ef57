/* Queues records for the schema topic, and sends them at the commit. */
#include "kafka/producer/schema_writer.h"

#include <stdlib.h>

struct schema_writer {
    struct schema_record **records;
    size_t count;
    size_t capacity;
    struct map entries_by_id; /* the last pending record of each entry */
    struct buf key;
    struct buf value;
};

struct schema_writer *schema_writer_new(void)
{
    return mem_alloc_zeroed(1, sizeof(struct schema_writer));
}

void schema_writer_clear(struct schema_writer *writer)
{
    while (writer->count)
        schema_record_free(writer->records[--writer->count]);
    map_release(&writer->entries_by_id);
}

void schema_writer_free(struct schema_writer *writer)
{
    schema_writer_clear(writer);
    free(writer->records);
    buf_release(&writer->key);
    buf_release(&writer->value);
    free(writer);
}

void schema_writer_add(struct schema_writer *writer, struct schema_record *record)
{
    writer->records = mem_grow(writer->records, &writer->capacity, writer->count + 1,
                               sizeof(struct schema_record *));
    writer->records[writer->count++] = record;
    if (record->kind == SCHEMA_RECORD_ENTRY)
        *map_put(&writer->entries_by_id, span_from_text(record->entry_id)) = record;
}

void schema_writer_lower_entry_lsn(struct schema_writer *writer, const char *entry_id, lsn_t lsn)
{
    struct schema_record *entry = map_get(&writer->entries_by_id, span_from_text(entry_id));

    if (entry && (entry->lsn == LSN_NONE || lsn < entry->lsn))
        entry->lsn = lsn;
}

void schema_writer_update_populated(struct schema_writer *writer, struct producer_state *state,
                                    struct topic_sequence *sequence, const char *entry_id)
{
    char *populated = mem_alloc_zeroed(sequence->partition_count + 1, 1);

    for (size_t i = 0; i < sequence->partition_count; i++)
        populated[i] = sequence->partitions[i].min_end_offset ? '1' : '0';
    if (!nullable_text_equals(populated, sequence->populated)) {
        struct schema_record *record = schema_record_new(SCHEMA_RECORD_POPULATED, entry_id);

        record->topic = mem_copy_text(sequence->topic);
        record->populated = mem_copy_text(populated);
        schema_writer_add(writer, record);
        producer_state_mark_dirty(state, sequence);
    }
    free(sequence->populated);
    sequence->populated = populated;
}

bool schema_writer_send(struct schema_writer *writer, struct txn_producer *producer,
                        struct topic_handle *topic, struct error *err)
{
    for (size_t i = 0; i < writer->count; i++) {
        writer->key.len = writer->value.len = 0;
        if (!schema_record_serialize(writer->records[i], &writer->key, &writer->value, err))
            return false;

        struct outgoing_record outgoing = {.topic = topic,
                                           .key = buf_get_span(&writer->key),
                                           .value = buf_get_span(&writer->value)};
        if (!txn_producer_send(producer, outgoing, err))
            return false;
    }
    schema_writer_clear(writer);
    return true;
}
