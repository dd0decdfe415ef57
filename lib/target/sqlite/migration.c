#include "target/sqlite/migration.h"

#include <stdlib.h>

#include "apply/values.h"
#include "target/sqlite/dialect.h"
#include "target/sqlite/statements.h"
#include "target/sqlite/value_binding.h"

static void free_definition(struct table_definition *definition)
{
    if (definition)
        table_definition_release(definition);
    free(definition);
}

static bool check_column_names(const struct table_schema *schema, struct error *err)
{
    if (!schema->column_count) {
        error_set(err, STATUS_PERMANENT, "table %s has no columns, which SQLite needs",
                  schema->label);
        return error_hint(err, "Leave it out with -T.");
    }
    for (size_t i = 0; i < schema->column_count; i++) {
        for (size_t j = 0; j < i; j++) {
            if (sqlite3_stricmp(schema->columns[i].name, schema->columns[j].name) != 0)
                continue;
            error_set(
                err, STATUS_PERMANENT,
                "the names of columns \"%s\" and \"%s\" of table %s collide: SQLite ignores case",
                schema->columns[j].name, schema->columns[i].name, schema->label);
            return error_hint(err, "Rename one on the source, or drop it with pgcdc-filter.");
        }
    }
    return true;
}

static bool run_and_release_plan(struct sqlite_target *sqlite, struct migration_plan *plan,
                                 struct error *err)
{
    struct table_definition *new_definition = NULL;
    bool ok = sql_run_plan(plan, sqlite, &new_definition, err);

    free_definition(new_definition);
    migration_plan_release(plan);
    return ok;
}

static bool rename_table(struct sqlite_target *sqlite, const struct migration_request *request,
                         const struct table_transition *transition, struct error *err)
{
    struct migration_plan plan;

    if (!transition->old_schema || table_name_equal(transition->old_name, request->name))
        return true;
    migration_plan_rename(&plan, request, transition->old_name);
    return run_and_release_plan(sqlite, &plan, err);
}

/* SQLite prepares an upsert only if a unique index covers exactly its conflict columns. */
static bool has_key_index(struct sqlite_target *sqlite, const struct sqlite_table *table_data)
{
    const struct table_schema *schema = table_data->extended_schema;
    struct error ignored = {0};
    struct buf sql = {0};

    buf_printf(&sql, "INSERT INTO %s ", table_data->quoted_name);
    sqlite_add_columns(&sql, schema, true, "");
    buf_add_text(&sql, " SELECT * FROM (SELECT NULL");
    for (size_t i = 1; i < schema->key_count; i++)
        buf_add_text(&sql, ", NULL");
    buf_add_text(&sql, ") WHERE 0 ON CONFLICT ");
    sqlite_add_columns(&sql, schema, true, "");
    buf_add_text(&sql, " DO NOTHING");

    sqlite3_stmt *statement = database_prepare(&sqlite->db, &sql, &ignored);
    bool has_index = statement != NULL;

    sqlite3_finalize(statement);
    error_clear(&ignored);
    return has_index;
}

static bool ensure_key_index(struct sqlite_target *sqlite, const struct sqlite_table *table_data,
                             const struct migration_request *request, struct error *err)
{
    struct migration_plan plan;

    if (!request->schema->key_count || has_key_index(sqlite, table_data))
        return true;
    migration_plan_key(&plan, request, false);
    return run_and_release_plan(sqlite, &plan, err);
}

static void bind_columns(struct sqlite_table *table_data, const struct table_definition *definition)
{
    static const char *const ROWID_NAMES[] = {"rowid", "_rowid_", "oid"};
    const struct table_schema *schema = table_data->extended_schema;
    bool is_strict = ((const struct sqlite_definition *)definition)->is_strict;

    table_data->is_created_by_pgcdc = definition->is_created_by_pgcdc;
    for (size_t i = 0; i < schema->column_count; i++) {
        const struct column_definition *column =
            table_definition_find_column(definition, schema->columns[i].name, true);
        /* Only a STRICT table stores the values of an ANY column unconverted. */
        bool is_untyped = !column || (is_strict && sqlite3_stricmp(column->type, "ANY") == 0);

        table_data->bindings[i] = value_binding_new(table_data->table, &schema->columns[i],
                                                    is_untyped ? "" : column->type);
    }
    for (size_t i = 0; !table_data->rowid && i < COUNT_OF(ROWID_NAMES); i++)
        table_data->rowid =
            table_definition_find_column(definition, ROWID_NAMES[i], true) ? NULL : ROWID_NAMES[i];
}

/* Sets a new column to the value that it has in the source's older rows. */
static bool fill_new_column(struct sqlite_target *sqlite, const struct sqlite_table *table_data,
                            const struct migration_plan *plan, size_t index, struct error *err)
{
    const struct column *column = &table_data->extended_schema->columns[index];
    struct buf text = {0};
    struct buf sql = {0};
    struct value fill = column_get_missing_value(table_data->extended_schema, column, &text);
    /* A column that the source dropped and added again still has its old values here. */
    bool has_old_values = plan->columns[index].existing &&
                          table_schema_find_column(plan->baseline, column->name_span) >= 0;
    bool ok = true;

    if (value_is_set(fill) || has_old_values) {
        buf_printf(&sql, "UPDATE %s SET ", table_data->quoted_name);
        buf_add_identifier(&sql, column->name);
        buf_printf(&sql, " = ?%s",
                   sqlite->base.policy.versions_rows ? " WHERE NOT _cdc_deleted" : "");

        sqlite3_stmt *statement = database_prepare(&sqlite->db, &sql, err);
        ok = statement &&
             sqlite_bind_value(sqlite, statement, 1, table_data->bindings[index], fill, err) &&
             (sqlite3_step(statement) == SQLITE_DONE || database_fail(&sqlite->db, err));
        sqlite3_finalize(statement);
    }
    buf_release(&text);
    return ok;
}

static bool append_utc_suffix(struct sqlite_target *sqlite, const struct sqlite_table *table_data,
                              const struct column *column, struct error *err)
{
    struct buf name = {0};
    struct buf sql = {0};

    buf_add_identifier(&name, column->name);
    buf_printf(&sql, "UPDATE %s SET %s = %s || 'Z' WHERE %s GLOB '?\??\?-?\?-?\?T*[0-9]'",
               table_data->quoted_name, buf_get_text(&name), buf_get_text(&name),
               buf_get_text(&name));
    buf_release(&name);
    return database_exec_built(&sqlite->db, &sql, err);
}

/* Updates the existing rows. This is not DDL, so it also runs under --on-schema-change=stop. */
static bool update_existing_rows(struct sqlite_target *sqlite,
                                 const struct sqlite_table *table_data,
                                 const struct migration_plan *plan, struct error *err)
{
    const struct table_schema *schema = table_data->table->schema;

    if (!plan->baseline || plan->request.is_replaced || plan->request.policy->shares_tables)
        return true;
    for (size_t i = 0; i < schema->column_count; i++) {
        const struct column *previous = plan->columns[i].previous;

        if (!previous && !fill_new_column(sqlite, table_data, plan, i, err))
            return false;
        if (previous && column_gains_time_zone(previous, &schema->columns[i]) &&
            !append_utc_suffix(sqlite, table_data, &schema->columns[i], err))
            return false;
    }
    return true;
}

bool sqlite_migrate_table(struct sqlite_target *sqlite, struct sqlite_table *table_data,
                          const struct table_transition *transition, struct error *err)
{
    struct target_table *table = table_data->table;
    struct migration_request request = {
        .dialect = &SQLITE_DIALECT,
        .policy = table->policy,
        .name = table->name,
        .label = table->label,
        .schema = table_data->extended_schema,
        .previous_schema = transition->old_schema,
        .is_replaced = transition->is_replacing,
    };
    struct table_definition *old_definition = NULL;
    struct table_definition *new_definition = NULL;
    struct migration_plan plan;

    if (!check_column_names(request.schema, err) ||
        !rename_table(sqlite, &request, transition, err) ||
        !SQLITE_DIALECT.read_definition(sqlite, table->name, &old_definition, err))
        return false;
    request.definition = old_definition;
    migration_plan_table(&plan, &request);
    if (plan.resync_reason)
        table->resync_reason = plan.resync_reason;

    bool ok = sql_run_plan(&plan, sqlite, &new_definition, err) &&
              ensure_key_index(sqlite, table_data, &request, err);
    if (ok)
        bind_columns(table_data, new_definition ? new_definition : old_definition);
    ok = ok && update_existing_rows(sqlite, table_data, &plan, err);
    migration_plan_release(&plan);
    free_definition(new_definition);
    free_definition(old_definition);
    return ok;
}
