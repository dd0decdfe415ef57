/*
 * Tracks the former leaves of a partitioned table: those that were dropped, detached or
 * unpublished. The target has their rows, and the backlog may still have changes of them. No I/O.
 */
#ifndef PGCDC_STATE_FORMER_PARTITIONS_H
#define PGCDC_STATE_FORMER_PARTITIONS_H

#include "state/ledger.h"

/* Updates the leaf records of `table` for `new_schema`. Call it before ledger_set_schema(). */
void partitions_record_changes(struct ledger *ledger, struct table_state *table,
                               const struct table_schema *new_schema);
/* Returns the table of which `leaf`, a schema without a catalog, was a leaf; or NULL. */
struct table_state *partitions_find_root(const struct ledger *ledger,
                                         const struct table_schema *leaf);
/* Returns the oids of the leaves whose changes may still arrive, allocated in `arena`. */
const uint32_t *partitions_list_oids(const struct ledger *ledger, const struct table_state *table,
                                     struct arena *arena, size_t *count);
/* Returns the position by which the former leaf `leaf` of `table` was gone. */
lsn_t partitions_get_removal_lsn(const struct table_state *table, const struct leaf_record *leaf);
/* Returns true if `new_leaf` is `old_leaf` with the same place in the tree. Accepts NULL. */
bool partitions_is_same_leaf(const struct table_storage *old_leaf,
                             const struct table_storage *new_leaf);

/* The bounds of the leaves that are gone, and whose rows are still on the target. */
struct former_bounds {
    const struct table_schema *schema;
    struct buf bounds; /* an array of struct leaf_bound */
    struct arena arena;
};

/* Collects the bounds of the leaves that `table` has or had, and `new_schema` lacks. */
void former_bounds_init(struct former_bounds *former, const struct table_state *table,
                        const struct table_schema *new_schema);
/* Returns true if `leaf`, a leaf of the new schema, overlaps one of them. */
bool former_bounds_overlap_leaf(struct former_bounds *former, const struct table_storage *leaf);
/* Frees the members of `former`. */
void former_bounds_release(struct former_bounds *former);

#endif
