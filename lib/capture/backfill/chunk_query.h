/* The queries that read a chunk: the rows after a key, or the rows with given keys. */
#ifndef PGCDC_CAPTURE_BACKFILL_CHUNK_QUERY_H
#define PGCDC_CAPTURE_BACKFILL_CHUNK_QUERY_H

#include "capture/backfill/chunk.h"
#include "capture/table_reader.h"
#include "pg/catalog.h"

/* What the queries need to know about a table that has a key. Everything is borrowed. */
struct chunk_source {
    struct db *db; /* inside the chunk's transaction */
    const struct table_schema *schema;
    const struct table_reader *reader;
    const struct row_filters *row_filters;
    struct text_list operator_schemas; /* from chunk_query_read_operator_schemas() */
    const char *encoding;              /* of --encoding, or NULL */
};

/* Reads, for each key column of `table`, the schema of its comparison operators into `arena`. */
bool chunk_query_read_operator_schemas(struct db *db, const struct table_schema *table,
                                       struct arena *arena, struct text_list *schemas,
                                       struct error *err);

/*
 * Adds to the empty `chunk` up to `limit` rows in key order, and sets chunk->is_last. The rows
 * follow `after_key`, or begin with the first if that has no items.
 */
bool chunk_query_read_range(const struct chunk_source *source, struct text_list after_key,
                            size_t limit, struct chunk *chunk, struct error *err);
/* Adds the published rows that have one of `keys`, of which there must be at least one. */
bool chunk_query_read_rows(const struct chunk_source *source, const struct text_list *keys,
                           size_t key_count, struct chunk *chunk, struct error *err);
/* Adds a delete for each of `keys` that no published row has. There must be at least one key. */
bool chunk_query_read_missing_keys(const struct chunk_source *source, const struct text_list *keys,
                                   size_t key_count, struct chunk *chunk, struct error *err);

#endif
