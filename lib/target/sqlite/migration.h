/* Gives a table the source's schema, and its existing rows the values that the migration implies.
 */
#ifndef PGCDC_TARGET_SQLITE_MIGRATION_H
#define PGCDC_TARGET_SQLITE_MIGRATION_H

#include "target/sqlite/sqlite_target.h"

/* Creates, renames or alters the table, and fills the bindings and the rowid of `table_data`. */
bool sqlite_migrate_table(struct sqlite_target *sqlite, struct sqlite_table *table_data,
                          const struct table_transition *transition, struct error *err);

#endif
