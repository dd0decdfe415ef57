/* Gives a ClickHouse table the columns of its source table. */
#ifndef PGCDC_TARGET_CLICKHOUSE_MIGRATION_H
#define PGCDC_TARGET_CLICKHOUSE_MIGRATION_H

#include "apply/target.h"
#include "target/clickhouse/table.h"

/* The driver data of a target table. */
struct clickhouse_binding {
    struct clickhouse_table *table;
    struct table_schema *schema; /* with the metadata columns */
};

/* Migrates the bound table, which has the old layout. Its first columns are then the schema's. */
bool clickhouse_migrate_table(struct target_table *target_table,
                              const struct table_transition *transition, const char *owner,
                              struct error *err);
/* Changes the type of column `index` to String. */
bool clickhouse_widen_column(struct clickhouse_table *table, size_t index, struct error *err);

/* Switches to a storage without the rows for which `predicate` holds, or without any if it is NULL.
 */
bool clickhouse_remove_rows(struct clickhouse_table *table, const struct row_predicate *predicate,
                            struct error *err);

#endif
