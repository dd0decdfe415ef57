/*
 * Derives from partition bounds which of the target's rows a truncate, a drop or a copy affects.
 * No I/O.
 *
 * A row belongs to the current leaf whose bounds it is within; otherwise to a former leaf, and then
 * it is a kept row. A default partition does not take over the rows of its former siblings.
 */
#ifndef PGCDC_STATE_PARTITION_SCOPE_H
#define PGCDC_STATE_PARTITION_SCOPE_H

#include "model/row_predicate.h"
#include "state/ledger.h"

/* The rows of one leaf. It owns its members. */
struct partition_scope {
    struct row_predicate *predicate; /* NULL if the bounds are not evaluable */
    char *bound; /* if set, a partition of the target with this bound holds exactly these rows */
    struct buf name; /* as a JSON string */
};

/* Frees the members of `scope`. */
void partition_scope_release(struct partition_scope *scope);
/* Returns the name of the scope's leaf as the `partition` of a row change. */
struct value partition_scope_get_name(const struct partition_scope *scope);

/* Returns true if the rows of `leaf`, which `schema` has, can be told by their values. */
bool partition_scope_is_evaluable(const struct table_state *table,
                                  const struct table_schema *schema,
                                  const struct table_storage *leaf);

/* The TRUNCATE of one leaf. */
struct leaf_truncate {
    struct value partition; /* its name; absent if `oid` identifies it */
    uint32_t oid;
    lsn_t commit_lsn;
    bool begins_copy; /* the producer wrote it, and the leaf's rows follow */
};

/* Fills `scope` for `truncate`. Marks the leaves stale whose rows it may have removed too. */
void partition_scope_from_truncate(struct partition_scope *scope, struct ledger *ledger,
                                   struct table_state *table, struct leaf_truncate truncate);
/*
 * Implements --on-drop=follow: removes from `table` one former leaf whose changes have all been
 * applied, and fills `scope` with the rows to delete. Returns false if there is no such leaf.
 */
bool partition_scope_from_drop(struct partition_scope *scope, struct ledger *ledger,
                               struct table_state *table);

/* Returns the rows of `table` that are not kept rows, for row_predicate_free(); NULL for all. */
struct row_predicate *partitions_build_copy_scope(const struct table_state *table);

/*
 * Returns the rows that the source stores in `leaves`, which `table` has, for row_predicate_free().
 * Returns NULL if the list is empty, or if a bound is not evaluable.
 */
struct row_predicate *partitions_build_leaf_scope(const struct table_state *table,
                                                  const struct leaf_list *leaves);

/* Returns true if a copy of `table` spares kept rows. */
bool partitions_have_kept_rows(const struct table_state *table);

#endif
