/*
 * Loads the ledger from a key-value server, and commits a transaction there in one of three ways.
 *
 * Atomic: an atomic server applies the documents and the state record together.
 *
 * Chunked: first the documents, then the record. After a crash the changes are sent again, and
 * writing whole documents is idempotent. A snapshot is not sent again by itself, so its table is
 * marked stale meanwhile. An atomic server receives a very large snapshot this way too, and a
 * snapshot or deletes that it lacks the memory to queue.
 *
 * Journaled: if a document was computed from a stored one and some key is deleted, a crash could
 * remove what the replay needs. So the documents are first stored as notes, the record then commits
 * them, and the next holder of the lock completes an interrupted commit.
 *
 * The state record cannot hold thousands of tables, nor change atomically with notes. It carries
 * the changed table records as recent ones, until a later commit has copied them to their notes.
 */
#ifndef PGCDC_TARGET_KV_COMMIT_H
#define PGCDC_TARGET_KV_COMMIT_H

#include "target/kv/keyspace.h"
#include "target/kv/transaction.h"

struct kv_committer;

/* Returns a committer that borrows its arguments. `shares_tables` is that of the apply policy. */
struct kv_committer *kv_committer_new(struct kv_adapter *adapter, struct kv_lease *lease,
                                      struct keyspace_registry *keyspaces, bool shares_tables);
void kv_committer_free(struct kv_committer *committer);

/* Implements state_ops.load(), directly after kv_lease_acquire(). Replays a leftover journal. */
bool kv_committer_load(struct kv_committer *committer, bool must_reload,
                       struct stored_ledger *stored, struct error *err);
/* Writes the documents of `transaction` and the ledger `update`, and releases the lock. */
bool kv_committer_commit(struct kv_committer *committer, struct kv_transaction *transaction,
                         const struct ledger_update *update, struct error *err);

#endif
