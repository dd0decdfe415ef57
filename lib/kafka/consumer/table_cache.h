/* The decoders of the table schemas that a consumer has encountered. */
#ifndef PGCDC_KAFKA_CONSUMER_TABLE_CACHE_H
#define PGCDC_KAFKA_CONSUMER_TABLE_CACHE_H

#include "kafka/consumer/context.h"

/* One table with one schema. It is valid until table_cache_free(). */
struct cached_table {
    struct table_decoder decoder;
    const struct schema_entry *entry;   /* NULL for a topic that Debezium wrote */
    const struct record_format *format; /* of the entry; NULL if this release lacks it */
    bool is_selected;                   /* by -t, -T and -n */
    struct cached_table *next;
};

struct table_cache;

/* Returns an empty cache with a copy of `context`. */
struct table_cache *table_cache_new(const struct consumer_context *context);
/* Frees the cache and its tables. */
void table_cache_free(struct table_cache *cache);

/* Returns the table of an entry, and waits if the schema topic lacks it. Returns NULL on failure.
 */
struct cached_table *table_cache_get_by_entry_id(struct table_cache *cache, struct span entry_id,
                                                 struct error *err);
/* Returns the table of a Debezium topic that was added under `signature`, or NULL. */
struct cached_table *table_cache_find_foreign(const struct table_cache *cache,
                                              struct span signature);
/* Adds the table of a Debezium topic with `schema` under `signature`, and returns it. */
struct cached_table *table_cache_add_foreign(struct table_cache *cache, struct span signature,
                                             const struct table_schema *schema);

#endif
