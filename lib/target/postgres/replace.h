/* Replaces the rows of a table with those of a snapshot. */
#ifndef PGCDC_TARGET_POSTGRES_REPLACE_H
#define PGCDC_TARGET_POSTGRES_REPLACE_H

#include "target/postgres/bound_table.h"
#include "target/postgres/session.h"

struct table_replacer;

/* Returns a replacer that borrows `session`. */
struct table_replacer *table_replacer_new(struct postgres_session *session);
void table_replacer_free(struct table_replacer *replacer);

/* These implement table_ops.begin_replace and table_ops.end_replace. */
bool table_replacer_begin(struct table_replacer *replacer, struct bound_table *table,
                          struct error *err);
bool table_replacer_end(struct table_replacer *replacer, struct bound_table *table,
                        struct error *err);
/*
 * Writes the complete staged snapshots in one statement, as tables with active foreign keys
 * require. Call it before any statement that could see those tables.
 */
bool table_replacer_flush(struct table_replacer *replacer, struct error *err);
/* Discards the staged snapshot, if any, of a table that is being closed. */
void table_replacer_abandon_table(struct bound_table *table);
/* Forgets the staging tables, which the end of the transaction has dropped. */
void table_replacer_end_transaction(struct table_replacer *replacer);

#endif
