/*
 * A chunked copy overwrites a table's documents in place, so readers find every key throughout,
 * with its old document or its new one. The hashes of the keys that are written meanwhile are
 * stored in numbered notes, called key pages. At the end, a sweep deletes all other keys.
 */
#ifndef PGCDC_TARGET_KV_CHUNKED_COPY_H
#define PGCDC_TARGET_KV_CHUNKED_COPY_H

#include "state/table_state.h"
#include "target/kv/keyspace.h"

struct kv_transaction;

/* Records the keys that the copies of one feed have written. */
struct key_recorder;

/* Returns a recorder that borrows its arguments. */
struct key_recorder *key_recorder_new(struct kv_adapter *adapter, struct kv_lease *lease);
void key_recorder_free(struct key_recorder *recorder);

/* Records that `key` was written during the copy of `table`. */
void key_recorder_add(struct key_recorder *recorder, const struct table_state *table,
                      struct span key);
/* Deletes the key pages of a copy at the commit. */
void key_recorder_remove_copy(struct key_recorder *recorder, int64_t table_id, int64_t copy_id);
/* Reads what key_recorder_put_pages() needs. It precedes every put() of the commit. */
bool key_recorder_prepare(struct key_recorder *recorder, struct error *err);
/* Puts the key pages that the transaction has changed. */
bool key_recorder_put_pages(struct key_recorder *recorder, struct error *err);
/* Forgets all, after a rollback or when another process may have written pages. */
void key_recorder_reset(struct key_recorder *recorder);

struct key_sweep;

/* Returns the sweep for the copy of `table`. */
struct key_sweep *key_sweep_new(const struct table_state *table);
void key_sweep_free(struct key_sweep *sweep);
/* Buffers deletes of keys that the copy has not written, for at most COPY_STEP_MS. */
bool key_sweep_advance(struct key_sweep *sweep, struct key_recorder *recorder,
                       struct kv_transaction *transaction, const struct target_table *table,
                       bool *is_done, struct error *err);

#endif
