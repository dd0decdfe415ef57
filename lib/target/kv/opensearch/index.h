/* Creates indexes, keeps their mappings up to date, and makes the writes to them durable. */
#ifndef PGCDC_TARGET_KV_OPENSEARCH_INDEX_H
#define PGCDC_TARGET_KV_OPENSEARCH_INDEX_H

#include "http/client.h"
#include "target/kv/adapter.h"

/* The index of the state records and notes. */
#define OPENSEARCH_STATE_INDEX "pgcdc-state"

/* What this process knows about each index. A NULL keyspace means the state index. */
struct opensearch_indexes;

/* Returns an empty registry that borrows `http`. */
struct opensearch_indexes *index_registry_new(struct http_client *http);
void index_registry_free(struct opensearch_indexes *indexes);

/* Returns the name of the index of `keyspace`. */
const char *index_get_name(const struct keyspace *keyspace);
/* Returns the schema of its documents, or NULL if it was not prepared. */
const struct table_schema *index_get_schema(struct opensearch_indexes *indexes,
                                            const struct keyspace *keyspace);

/* Creates the state index if it is missing, and reads its durability setting. */
bool index_prepare_state(struct opensearch_indexes *indexes, struct error *err);

/* These implement the operations of struct kv_adapter_ops on keyspaces. */
bool index_get_identity(struct opensearch_indexes *indexes, const struct keyspace *keyspace,
                        char **identity, struct error *err);
bool index_prepare(struct opensearch_indexes *indexes, struct keyspace *keyspace,
                   struct keyspace_preparation *preparation, struct error *err);
bool index_recreate(struct opensearch_indexes *indexes, struct keyspace *keyspace,
                    struct kv_table_notes *notes, struct error *err);
bool index_check_row(struct opensearch_indexes *indexes, const struct keyspace *keyspace,
                     const struct value *row, struct error *err);

/* Records that documents are written to `keyspace`, for index_sync_written(). */
void index_mark_written(struct opensearch_indexes *indexes, const struct keyspace *keyspace);
/* Makes the documents in all marked indexes durable. */
bool index_sync_written(struct opensearch_indexes *indexes, struct error *err);
/* Makes the writes to the state index durable. */
bool index_sync_state(struct opensearch_indexes *indexes, struct error *err);

#endif
