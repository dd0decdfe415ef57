/* Moves changes of type between a migration plan and the table's notes. */
#include "target/postgres/deferred_types.h"

#include <stdlib.h>

#include "target/postgres/replacement_sql.h"

static bool has_retype_step(const struct migration_plan *plan, size_t column_index)
{
    for (size_t i = 0; i < plan->step_count; i++)
        if (plan->steps[i].kind == DDL_ALTER_COLUMN_TYPE &&
            plan->steps[i].column_index == column_index)
            return true;
    return false;
}

void deferred_types_restore_steps(struct migration_plan *plan, const struct table_notes *notes)
{
    for (size_t n = 0; n < notes->column_count; n++) {
        const struct noted_column *noted = &notes->columns[n];

        for (size_t i = 0; noted->deferred_type && i < plan->request.schema->column_count; i++)
            if (plan->columns[i].existing && plan->columns[i].previous &&
                strcmp(plan->columns[i].previous->name, noted->name) == 0 &&
                !has_retype_step(plan, i))
                migration_plan_add_retype(plan, i);
    }
}

/* Sets *is_deferred if a staged copy of `table` begins or continues, and can replace the table. */
static bool check_deferral(struct db *db, const struct migration_plan *plan,
                           const struct bound_table *table, bool *is_deferred, struct error *err)
{
    const struct table_copy *copy = &table->engine_table->state->copy;
    const struct apply_policy *policy = plan->request.policy;
    bool has_retype = false;

    for (size_t i = 0; i < plan->step_count; i++)
        has_retype |= plan->steps[i].kind == DDL_ALTER_COLUMN_TYPE;
    *is_deferred = has_retype && !plan->request.is_replaced && copy->is_staged;
    if (!has_retype || !plan->request.is_replaced || copy->phase != COPY_LOADING ||
        plan->is_key_deferred || !policy->runs_ddl || policy->shares_tables ||
        policy->metadata_kind != METADATA_NONE)
        return true;

    const struct table_definition *definition = plan->request.definition;

    /* Only a key can match the values of the target's own columns with the new rows. */
    for (size_t i = 0; !table->schema->key_count && i < definition->column_count; i++)
        if (plan->existing_roles[i] == EXISTING_COLUMN_UNRELATED &&
            !definition->columns[i].is_generated)
            return true;
    /* The staging table lacks the generated columns. */
    for (size_t i = 0; i < plan->step_count; i++)
        if (plan->steps[i].kind == DDL_ALTER_COLUMN_TYPE && plan->steps[i].existing->is_generated)
            return true;
    return replacement_sql_check_table(db, table, is_deferred, err);
}

static bool note_type(struct postgres_ddl_context *context, const struct migration_plan *plan,
                      const struct ddl_step *step, struct table_notes *notes, struct error *err)
{
    struct ddl_script script = {0};
    char *type = POSTGRES_DIALECT.map_type(context, plan, step->column_index, &script, err);
    bool ok = type && sql_run_script(&POSTGRES_DIALECT, context, plan->request.policy, &script,
                                     plan->request.label, err);

    if (ok && strcmp(type, step->existing->type) != 0)
        notes->columns[step->column_index].deferred_type =
            arena_copy(&notes->arena, (struct span){type, strlen(type) + 1}).data;
    ddl_script_release(&script);
    free(type);
    return ok;
}

bool deferred_types_defer_steps(struct postgres_ddl_context *context, struct migration_plan *plan,
                                const struct bound_table *table, struct table_notes *notes,
                                struct error *err)
{
    bool is_deferred;
    bool ok = check_deferral(context->connection->db, plan, table, &is_deferred, err);

    for (size_t i = 0; ok && is_deferred && i < plan->step_count;) {
        if (plan->steps[i].kind != DDL_ALTER_COLUMN_TYPE) {
            i++;
            continue;
        }
        ok = note_type(context, plan, &plan->steps[i], notes, err);
        migration_plan_remove_step(plan, i);
    }
    return ok;
}

char *deferred_types_format_alter(const struct bound_table *table, const char *name)
{
    struct table_notes notes;
    struct buf sql = {0};

    table_notes_load(&notes, table->engine_table->state);
    for (size_t i = 0; i < notes.column_count; i++) {
        const struct noted_column *noted = &notes.columns[i];
        const struct target_attribute *attribute =
            target_relation_find_by_attnum(table->relation, noted->attnum);

        if (noted->deferred_type && attribute)
            buf_printf(&sql, "%s%s ALTER %s TYPE %s USING NULL", sql.len ? "," : "ALTER TABLE ",
                       sql.len ? "" : name, attribute->quoted_name, noted->deferred_type);
    }
    table_notes_release(&notes);
    return sql.len ? buf_detach(&sql) : NULL;
}

void deferred_types_add_cast(const struct bound_table *table, const struct bound_column *column,
                             struct buf *sql)
{
    struct table_notes notes;

    table_notes_load(&notes, table->engine_table->state);
    for (size_t i = 0; i < notes.column_count; i++)
        if (notes.columns[i].attnum == column->attnum && notes.columns[i].deferred_type)
            buf_printf(sql, "::%s", notes.columns[i].deferred_type);
    table_notes_release(&notes);
}

bool deferred_types_exist(const struct bound_table *table)
{
    char *sql = deferred_types_format_alter(table, table->name);
    bool exists = sql != NULL;

    free(sql);
    return exists;
}
