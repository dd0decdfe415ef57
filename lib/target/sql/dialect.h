/*
 * What a SQL target implements so that it can use the migration planner, and the functions that run
 * a plan through it. `context` is the target's own pointer, and is passed on unchanged.
 *
 * A target migrates a table with read_definition(), migration_plan_table() and sql_run_plan().
 */
#ifndef PGCDC_TARGET_SQL_DIALECT_H
#define PGCDC_TARGET_SQL_DIALECT_H

#include "target/sql/ddl_script.h"
#include "target/sql/migration_planner.h"

struct sql_dialect {
    bool ignores_case; /* column names that differ only in case are the same name */
    /*
     * Columns have ids that survive a rename. Without them columns are matched by name, and a
     * column that the source has dropped and added again is kept and refilled.
     */
    bool has_column_ids;
    /* ALTER TABLE can change types, constraints and keys. Otherwise the table is rebuilt. */
    bool can_alter_columns;
    bool has_replica_identity; /* a table without a key needs REPLICA IDENTITY FULL */

    /* Appends `name` as a quoted identifier. */
    void (*add_identifier)(struct buf *sql, const char *name);
    /* Appends the quoted name that the table has on the target. */
    void (*add_table_name)(struct buf *sql, struct table_name name);
    /*
     * Returns the SQL type of a column of the plan's schema, which the caller frees; or NULL on
     * failure. It may add statements to `script` that create the type.
     */
    char *(*map_type)(void *context, const struct migration_plan *plan, size_t column_index,
                      struct ddl_script *script, struct error *err);
    /*
     * Only without `can_alter_columns`: returns true if `existing` would change the values of
     * `column`, so that the table must be rebuilt. It does no I/O.
     */
    bool (*needs_other_type)(const struct column_definition *existing, const struct column *column);

    /* Sets *definition to that of the table `name`, or to NULL if it does not exist. */
    bool (*read_definition)(void *context, struct table_name name,
                            struct table_definition **definition, struct error *err);
    /*
     * Adds the statements of `step`, if it needs any, to `script`. It may query the target, but
     * must not change it. It can pass a step to sql_render_standard_step().
     */
    bool (*render_step)(void *context, const struct migration_plan *plan,
                        const struct ddl_step *step, struct ddl_script *script, struct error *err);
    /* Runs a script that is not empty, in the open transaction. `label` names the table. */
    bool (*run_script)(void *context, const struct ddl_script *script, const char *label,
                       struct error *err);
};

/*
 * Renders `step` in standard SQL. Its kind must be DDL_CREATE_TABLE, DDL_ADD_COLUMN,
 * DDL_DROP_COLUMN, DDL_RENAME_COLUMN, DDL_DROP_NOT_NULL, DDL_DROP_EXPRESSION, DDL_ADD_KEY or
 * DDL_DELETE_TOMBSTONES.
 */
bool sql_render_standard_step(void *context, const struct migration_plan *plan,
                              const struct ddl_step *step, struct ddl_script *script,
                              struct error *err);
/* Appends the key columns of `schema` as ("a", "b"). */
void sql_add_key_columns(const struct sql_dialect *dialect, const struct table_schema *schema,
                         struct buf *sql);

/*
 * Runs `script`, unless it is empty. With --on-schema-change=stop it fails instead, with the script
 * in the hint. `label` names the table in messages.
 */
bool sql_run_script(const struct sql_dialect *dialect, void *context,
                    const struct apply_policy *policy, const struct ddl_script *script,
                    const char *label, struct error *err);
/*
 * Renders `plan` and passes it to sql_run_script(). Sets *new_definition, which the caller frees,
 * to the table's definition afterwards; or to NULL if no statement was needed.
 */
bool sql_run_plan(const struct migration_plan *plan, void *context,
                  struct table_definition **new_definition, struct error *err);

#endif
