/* Turns the row changes, truncates and migrations of one transaction into buffered documents. */
#ifndef PGCDC_TARGET_KV_TRANSACTION_H
#define PGCDC_TARGET_KV_TRANSACTION_H

#include "apply/row_change.h"
#include "target/kv/chunked_copy.h"
#include "target/kv/document.h"
#include "target/kv/write_set.h"

/* The driver data of a target table. */
struct kv_table {
    struct keyspace *keyspace;
    struct table_schema *schema; /* the table's, with the column names that documents have */
    struct document_codec codec;
    bool must_recreate; /* its keyspace, once the snapshot is complete */
    bool was_empty;     /* open() has found the keyspace without keys */
};

/* Set `adapter` and `key_recorder`, and zero the rest. */
struct kv_transaction {
    struct kv_adapter *adapter;
    struct key_recorder *key_recorder;
    struct write_set write_set;
    bool has_changes; /* other than snapshot rows */
    bool has_deletes;
    bool has_merges;       /* a document was computed from a stored one */
    int64_t cleared_count; /* of the stored documents that truncates and snapshots have found */
    int64_t *replaced_table_ids; /* of the tables that a snapshot replaces */
    size_t replaced_table_count;
    size_t replaced_table_capacity;

    /* Scratch space. */
    struct buf key;
    struct buf document;
};

/* Empties `transaction` for the next one. */
void kv_transaction_reset(struct kv_transaction *transaction);
void kv_transaction_release(struct kv_transaction *transaction);

/* Buffers the documents of `batch`. Fetches the stored documents that partial changes need. */
bool kv_transaction_write_batch(struct kv_transaction *transaction,
                                const struct change_batch *batch, struct error *err);
/* Buffers deletes of `keys`, which a copy of `table` lacks, except for kept rows. */
bool kv_transaction_delete_keys(struct kv_transaction *transaction,
                                const struct target_table *table, const struct span *keys,
                                size_t count, struct error *err);
/* Buffers a delete for each key of `keyspace`. */
bool kv_transaction_clear_keyspace(struct kv_transaction *transaction, struct keyspace *keyspace,
                                   struct error *err);
/* Buffers a delete for each document of `table` that matches `predicate`; for all if it is NULL. */
bool kv_transaction_delete_rows(struct kv_transaction *transaction, struct kv_table *table,
                                const struct row_predicate *predicate, struct error *err);
/* Rewrites the documents of `old_keyspace` from `old_schema` to the schema and keyspace of `table`.
 */
bool kv_transaction_migrate_table(struct kv_transaction *transaction, struct keyspace *old_keyspace,
                                  const struct table_schema *old_schema,
                                  const struct target_table *table, struct error *err);
/* Records that a snapshot replaces the rows of the table `table_id`. */
void kv_transaction_add_replaced_table(struct kv_transaction *transaction, int64_t table_id);
/* Returns true if a snapshot replaces the rows of the table `table_id`. */
bool kv_transaction_replaces_table(const struct kv_transaction *transaction, int64_t table_id);

#endif
