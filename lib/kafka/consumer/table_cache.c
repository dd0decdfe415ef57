/* Creates and caches a decoder for each table schema. */
#include "kafka/consumer/table_cache.h"

#include <stdlib.h>

struct table_cache {
    struct consumer_context context;
    struct cached_table *tables;
    struct map by_entry_id;
    struct map by_signature;
};

struct table_cache *table_cache_new(const struct consumer_context *context)
{
    struct table_cache *cache = mem_alloc_zeroed(1, sizeof *cache);

    cache->context = *context;
    return cache;
}

void table_cache_free(struct table_cache *cache)
{
    for (struct cached_table *table = cache->tables, *next; table; table = next) {
        next = table->next;
        table_decoder_release(&table->decoder);
        free(table);
    }
    map_release(&cache->by_entry_id);
    map_release(&cache->by_signature);
    free(cache);
}

static struct cached_table *add_table(struct table_cache *cache, const struct table_schema *schema,
                                      const struct debezium_modes *modes, bool is_keyed)
{
    struct cached_table *table = mem_alloc_zeroed(1, sizeof *table);

    table_decoder_init(&table->decoder, schema, modes, is_keyed);
    table->is_selected =
        selection_matches(cache->context.selection, schema->nspname, schema->relname);
    table->next = cache->tables;
    cache->tables = table;
    return table;
}

/* Waits for the entry, since a transaction's records become visible partition by partition. */
static const struct schema_entry *wait_for_entry(const struct consumer_context *context,
                                                 struct span entry_id, struct error *err)
{
    struct kafka_retry retry = kafka_retry_start();
    const struct schema_entry *entry;

    while (!(entry = schema_topic_find_entry(context->schemas, entry_id))) {
        if (!kafka_client_should_retry(context->standalone_consumer, &retry,
                                       RD_KAFKA_RESP_ERR__NOENT)) {
            error_set(err, STATUS_PERMANENT, "topic \"%s\" does not describe this record's table",
                      schema_topic_get_name(context->schemas));
            error_hint(err,
                       "The record may belong to a longer --topic-prefix; -T excludes a table. "
                       "If the topics are mirrored, mirror that topic too.");
            return NULL;
        }
        if (!schema_topic_refresh(context->schemas, context->standalone_consumer, err))
            return NULL;
    }
    return entry;
}

struct cached_table *table_cache_get_by_entry_id(struct table_cache *cache, struct span entry_id,
                                                 struct error *err)
{
    struct cached_table *table = map_get(&cache->by_entry_id, entry_id);

    if (table)
        return table;

    const struct schema_entry *entry = wait_for_entry(&cache->context, entry_id, err);
    if (!entry)
        return NULL;

    struct debezium_modes modes = {.decimal = entry->record->decimal_mode};
    const struct record_format *format = record_format_find(entry->record->format_name, &modes);
    table = add_table(cache, entry->schema, &modes, entry->record->is_keyed);
    table->entry = entry;
    table->format = format;
    *map_put(&cache->by_entry_id, entry_id) = table;
    return table;
}

struct cached_table *table_cache_find_foreign(const struct table_cache *cache,
                                              struct span signature)
{
    return map_get(&cache->by_signature, signature);
}

/*
 * Applies --time-precision, --binary and --decimal to a column whose type comes from the target.
 * Returns true if they determine its encoding.
 */
static bool apply_connector_modes(const struct consumer_context *context,
                                  struct debezium_type *type)
{
    const struct kafka_options *options = context->kafka;

    switch (type->kind) {
    case DEBEZIUM_TIME:
    case DEBEZIUM_TIMESTAMP:
    case DEBEZIUM_ZONED_TIMESTAMP:
        debezium_apply_time_mode(type, (enum time_precision_mode)options->time_mode);
        return options->time_mode != 0;
    case DEBEZIUM_BYTES:
        type->in_hex = options->binary_mode == BINARY_HEX;
        type->in_url_base64 = options->binary_mode == BINARY_BASE64_URL_SAFE;
        return options->binary_mode != 0;
    default:
        return options->decimal_mode != 0;
    }
}

struct cached_table *table_cache_add_foreign(struct table_cache *cache, struct span signature,
                                             const struct table_schema *schema)
{
    const struct consumer_context *context = &cache->context;
    struct cached_table *table = add_table(
        cache, schema, &(struct debezium_modes){.decimal = context->kafka->decimal_mode}, true);
    struct envelope_table *envelope = &table->decoder.envelope;

    envelope->is_foreign = true;
    for (size_t i = 0; i < schema->column_count; i++)
        if (schema->columns[i].has_inferred_type)
            envelope->is_encoding_known[i] = apply_connector_modes(context, &envelope->types[i]);
    *map_put(&cache->by_signature, signature) = table;
    return table;
}
