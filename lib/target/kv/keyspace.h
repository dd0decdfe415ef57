/* Maps tables to keyspaces, and tracks which feed owns each keyspace and whether it was replaced.
 */
#ifndef PGCDC_TARGET_KV_KEYSPACE_H
#define PGCDC_TARGET_KV_KEYSPACE_H

#include "apply/target.h"
#include "target/kv/lease.h"

#define NO_PENDING_WRITES UINT64_MAX

/* What the current transaction knows about a keyspace. */
struct keyspace_transaction_state {
    uint64_t first_write_offset; /* in the write set; or NO_PENDING_WRITES */
    bool is_fully_buffered;      /* every key that the server has in it is also in the write set */
    bool has_orphans; /* its keys are rows of the table, but the note of their owner is lost */
};

/* Owns the keyspaces, which last as long as it does. */
struct keyspace_registry;

/* Exits unless `template` has only {schema} and {table}, and {key} exactly if `needs_key`. */
void keyspace_validate_template(const char *option, const char *template, bool needs_key);

/* Returns an empty registry that borrows both arguments. */
struct keyspace_registry *keyspace_registry_new(struct kv_adapter *adapter, struct kv_lease *lease);
void keyspace_registry_free(struct keyspace_registry *registry);
/* Resets each keyspace's transaction state, and drops the pending changes of owner. */
void keyspace_registry_end_transaction(struct keyspace_registry *registry);

/* Returns the keyspace of the target table `name`. */
struct keyspace *keyspace_get_for_table(struct keyspace_registry *registry, struct table_name name);
/* Returns the keyspace `name`, which has no {key}. */
struct keyspace *keyspace_get_by_name(struct keyspace_registry *registry, const char *name);
/* Returns the state of `keyspace` in the current transaction. */
struct keyspace_transaction_state *keyspace_get_transaction_state(struct keyspace *keyspace);

/* Records that `table` uses `keyspace`. Fails if another table of the feed could have its keys. */
bool keyspace_reserve(struct keyspace *keyspace, const struct target_table *table,
                      struct error *err);
/* Records that the stored `table` uses `keyspace`, unless another table does already. */
void keyspace_restore_reservation(struct keyspace *keyspace, const struct table_state *table);
/* Implements table_ops.inspect(). */
bool keyspace_inspect(struct keyspace *keyspace, const struct target_table *table,
                      bool shares_tables, struct table_status *status, struct error *err);

/* Makes the feed the owner at the commit, if `keyspace` has no owner or `takes_over` is set. */
bool keyspace_claim(struct keyspace *keyspace, bool takes_over, struct error *err);
/* Deletes the note of the owner at the commit. */
void keyspace_disown(struct keyspace *keyspace);
/* Returns true if the transaction changes the owner of any keyspace. */
bool keyspace_registry_has_owner_changes(const struct keyspace_registry *registry);
/* Puts the notes for the changes of owner, and a yield request to each former owner. */
bool keyspace_registry_write_owners(struct keyspace_registry *registry, struct error *err);

/*
 * Compares the server's identity of `keyspace` with that in the stored `table`. Marks the table
 * stale if they differ, and records a missing one. Sets *is_modified if it changes `table`.
 */
bool keyspace_check_stored_identity(struct keyspace *keyspace, struct table_state *table,
                                    bool *is_modified, struct error *err);
/* Sets the identity that commits expect: the stored one if `keeps_stored`, else the server's, which
 * it also stores in `table`. */
bool keyspace_assign_identity(struct keyspace *keyspace, struct table_state *table,
                              bool keeps_stored, struct error *err);
/* Fails with STATUS_RETRY if a keyspace with pending writes is missing or has another identity. */
bool keyspace_registry_verify_identities(struct keyspace_registry *registry, struct error *err);

#endif
