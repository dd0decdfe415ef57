/*
 * Blocks the writes of every role to the tables of a database.
 *
 * Each table has a statement trigger that reads the view pgcdc.write_block, and fails unless its
 * `state` is null. A writer holds its lock on that view until its transaction ends. Replacing the
 * view therefore waits for the transactions that have written, suspends new writers, and takes
 * effect for all tables at its commit, whatever the writers' isolation level. If the replacing
 * transaction aborts, the suspended writers continue without an error.
 */
#ifndef PGCDC_TOOLS_CUTOVER_WRITE_BLOCK_H
#define PGCDC_TOOLS_CUTOVER_WRITE_BLOCK_H

#include "tools/cutover/inventory.h"

/* Sets *state, which the caller frees, to why writes are blocked, or to NULL if they are not. */
bool write_block_read_state(struct db *db, char **state, struct error *err);
/*
 * Creates the view unless it exists, and the trigger on each included table of `inventory`. This
 * does not change the state. It fails with STATUS_RETRY if a table stays locked for `timeout_ms`.
 */
bool write_block_install(struct db *db, const struct inventory *inventory, int64_t timeout_ms,
                         struct error *err);
/* Replaces the view of an installed block. A NULL `state` allows writes. */
bool write_block_set_state(struct db *db, const char *state, struct error *err);
/* Allows writes, and drops the triggers and the view, if they exist. */
bool write_block_remove(struct db *db, int64_t timeout_ms, struct error *err);

#endif
