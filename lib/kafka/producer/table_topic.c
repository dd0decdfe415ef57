/* Opens a table's topic, and describes it in the schema topic. */
#include "kafka/producer/table_topic.h"

#include <stdlib.h>

/* Returns a new entry for the schema topic, without an `lsn`. */
static struct schema_record *build_entry(const struct table_topic *topic,
                                         const struct producer_context *context)
{
    struct schema_record *entry = schema_record_new(SCHEMA_RECORD_ENTRY, topic->entry_id.data);

    entry->topic = mem_copy_text(topic->name);
    entry->schema = table_schema_ref(topic->entry_schema);
    entry->source = mem_copy_text(context->source);
    entry->format_name = record_format_describe(context->format, &topic->encoder.layout.modes);
    entry->decimal_mode = context->kafka->decimal_mode;
    entry->is_keyed = topic->entry_schema == topic->encoder.schema;
    return entry;
}

struct table_topic *table_topic_new(const struct producer_context *context, char *name,
                                    const struct table_schema *schema,
                                    const struct table_schema *keyed_schema)
{
    struct table_topic *topic = mem_alloc_zeroed(1, sizeof *topic);
    struct debezium_modes modes = kafka_options_get_modes(context->kafka);

    topic->name = name;
    table_encoder_init(&topic->encoder, keyed_schema, name, context->format, &modes);
    /* The type of a key must not depend on whether the input has the catalog's NOT NULL. */
    for (size_t k = 0; k < schema->key_count; k++)
        topic->encoder.is_optional[schema->key[k]] = false;
    /* If the table has no key, consumers use that of --key as its key. */
    topic->entry_schema = table_schema_ref(schema->key_count ? schema : keyed_schema);
    topic->collection = mem_format("%s.%s", schema->nspname, schema->relname);
    topic->has_custom_key = keyed_schema != schema;
    topic->old_row = mem_alloc_zeroed(schema->column_count, sizeof *topic->old_row);

    struct schema_record *entry = build_entry(topic, context);
    topic->entry_id = span_from_text(schema_record_compute_entry_id(entry));
    schema_record_free(entry);
    return topic;
}

void table_topic_free(struct table_topic *topic)
{
    if (!topic)
        return;
    table_encoder_release(&topic->encoder);
    table_schema_unref(topic->entry_schema);
    free((char *)topic->entry_id.data);
    free(topic->name);
    free(topic->collection);
    free(topic->old_row);
    free(topic);
}

static bool add_entry_if_missing(const struct table_topic *topic, struct producer_context *context,
                                 struct error *err)
{
    const struct schema_entry *last = schema_topic_find_last_entry(context->schemas, topic->name);

    if (last && strcmp(last->record->source, context->source) != 0 &&
        !context->options->takes_over_topics) {
        error_set(err, STATUS_PERMANENT, "topic \"%s\" holds the changes of another database",
                  topic->name);
        error_detail(err, "They come from %s, and this input from %s.", last->record->source,
                     context->source);
        return error_hint(err, "Choose another --topic-prefix, or pass --replace if this database "
                               "replaces the other one.");
    }
    if (!last || !span_equals_text(topic->entry_id, last->record->entry_id))
        schema_writer_add(context->schema_writer, build_entry(topic, context));
    return true;
}

bool table_topic_register_schema(struct table_topic *topic, struct producer_context *context,
                                 lsn_t lsn, struct error *err)
{
    if (!topic->is_registered && !add_entry_if_missing(topic, context, err))
        return false;
    if (!record_format_declare_table(context->format, &context->encoder, context->kafka,
                                     &topic->encoder, NULL, err))
        return false;
    topic->is_registered = true;
    schema_writer_lower_entry_lsn(context->schema_writer, topic->entry_id.data, lsn);
    return true;
}

bool table_topic_prepare_write(struct table_topic *topic, struct producer_context *context,
                               lsn_t lsn, struct error *err)
{
    if (!table_topic_register_schema(topic, context, lsn, err))
        return false;
    topic->sequence = producer_state_get_sequence(context->state, topic->name);
    topic->handle = txn_producer_get_topic(&context->producer, span_from_text(topic->name),
                                           &context->options->topic_spec, err);
    return topic->handle != NULL;
}

struct schema_record *table_topic_new_control_record(const struct table_topic *topic,
                                                     enum schema_record_kind kind)
{
    struct schema_record *record = schema_record_new(kind, topic->entry_id.data);

    record->table_label = mem_copy_text(topic->entry_schema->label);
    return record;
}

bool table_topic_fetch_snapshot_start(const struct table_topic *topic,
                                      struct producer_context *context,
                                      struct snapshot_start *start, struct error *err)
{
    const struct topic_sequence *sequence =
        producer_state_get_sequence(context->state, topic->name);
    int32_t partition_count;

    if (!topic_fetch_partition_count(&context->standalone_consumer, topic->name, &partition_count,
                                     err))
        return false;
    snapshot_start_release(start);
    *start = (struct snapshot_start){
        .feed_tag = context->feed_tag,
        .sequence_numbers = mem_alloc_zeroed(sequence->partition_count, sizeof(int64_t)),
        .sequence_number_count = sequence->partition_count,
        .cluster_id = mem_copy_text(context->cluster_id),
        .offsets = mem_alloc_zeroed((size_t)partition_count, sizeof(int64_t)),
        .offset_count = (size_t)partition_count,
    };
    for (size_t i = 0; i < sequence->partition_count; i++)
        start->sequence_numbers[i] = sequence->partitions[i].last_number;

    rd_kafka_topic_partition_list_t *ends = rd_kafka_topic_partition_list_new(0);
    rd_kafka_topic_partition_list_add_range(ends, topic->name, 0, partition_count - 1);
    bool ok = kafka_client_fetch_end_offsets(&context->producer.client, ends, err);
    for (int i = 0; i < ends->cnt; i++)
        start->offsets[i] = ends->elems[i].offset;
    rd_kafka_topic_partition_list_destroy(ends);
    return ok;
}
