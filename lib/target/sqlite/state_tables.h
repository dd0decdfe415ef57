/* Stores ledgers and the owners of tables, in tables of the target file. */
#ifndef PGCDC_TARGET_SQLITE_STATE_TABLES_H
#define PGCDC_TARGET_SQLITE_STATE_TABLES_H

#include "target/sqlite/sqlite_target.h"

extern const struct state_ops SQLITE_STATE_OPS;

/* Returns the table's name in the file, which has no schemas. The caller frees it. */
char *sqlite_format_table_name(struct table_name name);
/* Sets *has_rows to whether the table `name` has any row. */
bool sqlite_check_has_rows(struct sqlite_target *sqlite, const char *name, bool *has_rows,
                           struct error *err);
/* Implements table_ops.inspect. */
bool sqlite_inspect_table(struct target *target, const struct target_table *table,
                          struct table_status *status, struct error *err);
/* Records the table's name and owner. Fails if the name is reserved or collides with another. */
bool sqlite_claim_table(struct sqlite_target *sqlite, const struct sqlite_table *table_data,
                        const struct table_transition *transition, struct error *err);

#endif
