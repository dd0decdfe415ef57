/* Runs a migration plan through a dialect, and renders the steps that standard SQL can express. */
#include "target/sql/dialect.h"

#include <stdlib.h>

#include "base/invariant.h"

void sql_add_key_columns(const struct sql_dialect *dialect, const struct table_schema *schema,
                         struct buf *sql)
{
    for (size_t k = 0; k < schema->key_count; k++) {
        buf_add_text(sql, k ? ", " : "(");
        dialect->add_identifier(sql, schema->columns[schema->key[k]].name);
    }
    buf_add_char(sql, ')');
}

/* Appends the name and type of a column of the plan's schema. */
static bool add_column_declaration(void *context, const struct migration_plan *plan,
                                   size_t column_index, struct ddl_script *script, struct buf *sql,
                                   struct error *err)
{
    const struct migration_request *request = &plan->request;
    char *type = request->dialect->map_type(context, plan, column_index, script, err);

    if (!type)
        return false;
    request->dialect->add_identifier(sql, request->schema->columns[column_index].name);
    buf_printf(sql, " %s", type);
    free(type);
    return true;
}

static bool add_create_table(void *context, const struct migration_plan *plan,
                             struct ddl_script *script, struct buf *sql, struct error *err)
{
    const struct sql_dialect *dialect = plan->request.dialect;
    const struct table_schema *schema = plan->request.schema;

    buf_add_text(sql, "CREATE TABLE ");
    dialect->add_table_name(sql, plan->request.name);
    buf_add_text(sql, " (");
    for (size_t i = 0; i < schema->column_count; i++) {
        buf_add_text(sql, i ? ", " : "");
        if (!add_column_declaration(context, plan, i, script, sql, err))
            return false;
        buf_add_text(sql, schema->columns[i].in_key ? " NOT NULL" : "");
    }
    if (schema->key_count && !plan->is_key_deferred) {
        buf_add_text(sql, ", PRIMARY KEY ");
        sql_add_key_columns(dialect, schema, sql);
    }
    buf_add_char(sql, ')');
    return true;
}

/* Appends "ALTER TABLE name action". An inherited column is altered in the table that defines it.
 */
static void add_alter_table(const struct migration_request *request, const struct ddl_step *step,
                            const char *action, struct buf *sql)
{
    buf_add_text(sql, "ALTER TABLE ");
    if (step->existing && step->existing->inherited_from)
        buf_add_text(sql, step->existing->inherited_from);
    else
        request->dialect->add_table_name(sql, request->name);
    buf_printf(sql, " %s ", action);
    if (step->column_name)
        request->dialect->add_identifier(sql, step->column_name);
}

bool sql_render_standard_step(void *context, const struct migration_plan *plan,
                              const struct ddl_step *step, struct ddl_script *script,
                              struct error *err)
{
    const struct migration_request *request = &plan->request;
    struct buf sql = {0};
    bool ok = true;

    switch (step->kind) {
    case DDL_CREATE_TABLE:
        ok = add_create_table(context, plan, script, &sql, err);
        break;
    case DDL_ADD_COLUMN:
        add_alter_table(request, step, "ADD COLUMN", &sql);
        ok = add_column_declaration(context, plan, step->column_index, script, &sql, err);
        break;
    case DDL_DROP_COLUMN:
        add_alter_table(request, step, "DROP COLUMN", &sql);
        break;
    case DDL_RENAME_COLUMN:
        add_alter_table(request, step, "RENAME COLUMN", &sql);
        buf_add_text(&sql, " TO ");
        request->dialect->add_identifier(&sql, step->new_column_name);
        break;
    case DDL_DROP_NOT_NULL:
    case DDL_DROP_EXPRESSION:
        add_alter_table(request, step, "ALTER COLUMN", &sql);
        buf_add_text(&sql, step->kind == DDL_DROP_NOT_NULL ? " DROP NOT NULL" : " DROP EXPRESSION");
        break;
    case DDL_ADD_KEY:
        add_alter_table(request, step, "ADD PRIMARY KEY", &sql);
        sql_add_key_columns(request->dialect, request->schema, &sql);
        break;
    default:
        ASSERT(step->kind == DDL_DELETE_TOMBSTONES);
        buf_add_text(&sql, "DELETE FROM ");
        request->dialect->add_table_name(&sql, request->name);
        buf_add_text(&sql, " WHERE _cdc_deleted");
    }
    if (ok)
        ddl_script_add(script, buf_detach(&sql));
    buf_release(&sql);
    return ok;
}

bool sql_run_script(const struct sql_dialect *dialect, void *context,
                    const struct apply_policy *policy, const struct ddl_script *script,
                    const char *label, struct error *err)
{
    if (!script->statement_count)
        return true;
    if (policy->runs_ddl)
        return dialect->run_script(context, script, label, err);

    char *text = ddl_script_format(script);
    error_set(err, STATUS_PERMANENT,
              "table %s needs a schema change, and --on-schema-change is stop", label);
    error_hint(err, "Run this on the target, then start again:%s", text);
    free(text);
    return false;
}

static bool render_plan(const struct migration_plan *plan, void *context, struct ddl_script *script,
                        struct error *err)
{
    const struct sql_dialect *dialect = plan->request.dialect;

    for (size_t i = 0; i < plan->step_count; i++) {
        size_t first_statement = script->statement_count;

        if (!dialect->render_step(context, plan, &plan->steps[i], script, err))
            return false;
        for (size_t k = first_statement; k < script->statement_count; k++) {
            script->statements[k].step = &plan->steps[i];
            script->statements[k].is_optional |= plan->steps[i].is_optional;
        }
    }
    return true;
}

bool sql_run_plan(const struct migration_plan *plan, void *context,
                  struct table_definition **new_definition, struct error *err)
{
    const struct migration_request *request = &plan->request;
    struct ddl_script script = {0};
    bool ok =
        render_plan(plan, context, &script, err) &&
        sql_run_script(request->dialect, context, request->policy, &script, request->label, err);

    *new_definition = NULL;
    if (ok && script.statement_count)
        ok = request->dialect->read_definition(context, request->name, new_definition, err) &&
             (*new_definition ||
              error_set(err, STATUS_PERMANENT,
                        "table %s does not exist on the target after its schema change",
                        request->label));
    ddl_script_release(&script);
    return ok;
}
