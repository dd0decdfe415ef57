/* The tables that are open on the target: their names, their owners and their pending changes. */
#ifndef PGCDC_APPLY_TABLE_SET_H
#define PGCDC_APPLY_TABLE_SET_H

#include "apply/target.h"

struct table_set;

/* Returns an empty set, which borrows all arguments. */
struct table_set *table_set_new(struct target *target, const struct feed *feed,
                                struct ledger *ledger, const struct name_mapping *name_mapping);
/* Closes all tables, and frees the set. */
void table_set_free(struct table_set *set);
/* Closes all tables, and discards the pending changes. Call it before the ledger is released. */
void table_set_close_all(struct table_set *set);

/* Describes the snapshot for which a table is opened, as in struct table_transition. */
struct table_open_options {
    bool is_replacing;
    bool is_copying;
};

/*
 * Migrates the target's table to the current name and schema of `state`, and sets *opened. If that
 * is impossible without a snapshot, marks `state` stale and sets *opened to NULL.
 */
bool table_set_open_table(struct table_set *set, struct table_state *state,
                          struct table_open_options options, struct target_table **opened,
                          struct error *err);
/* Marks stale each table of the ledger that no longer exists on the target. */
bool table_set_mark_missing_tables(struct table_set *set, struct error *err);

/* Appends `change` to the pending batch. `table` is NULL for a message. */
void table_set_add_change(struct table_set *set, struct target_table *table,
                          struct row_change *change);
/* Writes the pending batch to the target. */
bool table_set_flush(struct table_set *set, struct error *err);

/*
 * Appends `change` to the list of its table, if it has one. The table's first change also adds it
 * to batch->tables, which has room for *table_capacity.
 */
void change_batch_link_change(struct change_batch *batch, size_t *table_capacity,
                              struct row_change *change);

#endif
