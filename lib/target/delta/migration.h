/* Gives a Delta table the columns of its source table, and rewrites its files where they need it.
 */
#ifndef PGCDC_TARGET_DELTA_MIGRATION_H
#define PGCDC_TARGET_DELTA_MIGRATION_H

#include "apply/target.h"
#include "target/delta/table.h"

struct delta_migration {
    struct delta_table *table;
    struct delta_table *old_table; /* has the rows now; differs from `table` after a rename */
    struct target_table *target_table;
    const struct table_schema *schema; /* with the metadata columns */
    const struct table_transition *transition;
    const char *owner;
};

/* Migrates the working version. Its first columns are then those of the schema, in their order. */
bool delta_migrate_table(const struct delta_migration *migration, struct error *err);
/* Changes the type of column `index` to string. */
bool delta_widen_column(struct delta_table *table, size_t index, struct error *err);

#endif
