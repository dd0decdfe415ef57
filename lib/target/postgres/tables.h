/* Inspects, opens and describes the target's tables, and keeps their bindings current. */
#ifndef PGCDC_TARGET_POSTGRES_TABLES_H
#define PGCDC_TARGET_POSTGRES_TABLES_H

#include "target/postgres/bound_table.h"
#include "target/postgres/session.h"

/* These implement the operations of the same names in struct table_ops. */
bool tables_inspect(struct postgres_session *session, const struct target_table *table,
                    struct table_status *status, struct error *err);
bool tables_open(struct postgres_session *session, struct target_table *table,
                 const struct table_transition *transition, struct error *err);
void tables_close(struct postgres_session *session, struct target_table *table);
struct table_description *tables_describe(struct postgres_session *session, struct table_name name,
                                          struct error *err);

/* Sets *is_empty for the table with the quoted `name`. `only` is "ONLY " or "". */
bool tables_check_empty(struct db *db, const char *only, const char *name, bool *is_empty,
                        struct error *err);
/*
 * Locks the tables of `batch` against DDL, and verifies that their bindings are current. It rebinds
 * a table that has changed, and may set its `resync_reason`. An optimistic transaction fails
 * instead.
 */
bool tables_verify_bindings(struct postgres_session *session, const struct change_batch *batch,
                            struct error *err);

#endif
