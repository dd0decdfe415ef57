#include "target/sqlite/dialect.h"

#include <stdlib.h>

#include "target/sqlite/anchor.h"
#include "target/sqlite/state_tables.h"
#include "target/sqlite/statements.h"
#include "target/sqlite/value_binding.h"

/* SQLite keeps this comment in the table's definition, also if a user has run the statement. */
#define CREATED_BY_PGCDC "/* made by pgcdc */"
#define TEMPORARY_TABLE "pgcdc_new"

static void add_table_name(struct buf *sql, struct table_name name)
{
    char *name_in_file = sqlite_format_table_name(name);

    buf_add_identifier(sql, name_in_file);
    free(name_in_file);
}

static char *map_type(void *context, const struct migration_plan *plan, size_t column_index,
                      struct ddl_script *script, struct error *err)
{
    (void)context, (void)script, (void)err;
    return mem_copy_text(storage_class_get_type(
        storage_class_from_column(&plan->request.schema->columns[column_index])));
}

static bool needs_other_type(const struct column_definition *existing, const struct column *column)
{
    const char *required_type = storage_class_get_type(storage_class_from_column(column));

    return *existing->type &&
           affinity_from_type(existing->type) != affinity_from_type(required_type);
}

static struct table_definition *build_definition(const char *create_sql,
                                                 const struct query_rows *columns)
{
    enum { NAME, TYPE, DEFAULT, KEY_POSITION, NOT_NULL, HIDDEN };
    struct sqlite_definition *definition = mem_alloc_zeroed(1, sizeof *definition);
    const char *table_options = strrchr(create_sql, ')');

    definition->is_strict = table_options && strcasestr(table_options, "STRICT");
    definition->base.is_created_by_pgcdc = strstr(create_sql, CREATED_BY_PGCDC) != NULL;
    definition->base.column_count = columns->row_count;
    definition->base.columns =
        mem_alloc_zeroed(columns->row_count, sizeof(struct column_definition));
    for (size_t i = 0; i < columns->row_count; i++)
        definition->base.columns[i] = (struct column_definition){
            .name = mem_copy_text(query_rows_get_text(columns, i, NAME)),
            .type = mem_copy_text(query_rows_get_text(columns, i, TYPE)),
            .default_expression = mem_copy_text(query_rows_get_text(columns, i, DEFAULT)),
            .is_in_primary_key = query_rows_get_int(columns, i, KEY_POSITION) > 0,
            .is_not_null = query_rows_get_int(columns, i, NOT_NULL) != 0,
            .is_generated = query_rows_get_int(columns, i, HIDDEN) != 0,
        };
    return &definition->base;
}

static bool read_definition(void *context, struct table_name name,
                            struct table_definition **definition, struct error *err)
{
    struct sqlite_target *sqlite = context;
    char *name_in_file = sqlite_format_table_name(name);
    struct query_rows tables;
    struct query_rows columns = {0};
    bool ok = database_query(
                  &sqlite->db,
                  "SELECT sql FROM sqlite_schema WHERE type = 'table' AND name = ? COLLATE NOCASE",
                  SQL_ARGS(name_in_file), &tables, err) &&
              database_query(&sqlite->db,
                             "SELECT name, type, dflt_value, pk, \"notnull\", hidden FROM "
                             "pragma_table_xinfo(?, 'main')",
                             SQL_ARGS(name_in_file), &columns, err);
    const char *create_sql = query_rows_get_text(&tables, 0, 0);

    *definition = ok && create_sql ? build_definition(create_sql, &columns) : NULL;
    query_rows_release(&columns);
    query_rows_release(&tables);
    free(name_in_file);
    return ok;
}

/* The plan that is being rendered, and the statement that is being built. */
struct sqlite_renderer {
    struct sqlite_target *sqlite;
    const struct migration_plan *plan;
    struct ddl_script *script;
    char *table_name; /* in the file */
    struct buf sql;
};

/* Appends `prefix` and the quoted `name` to the current statement. */
static void add_name(struct sqlite_renderer *renderer, const char *prefix, const char *name)
{
    buf_add_text(&renderer->sql, prefix);
    buf_add_identifier(&renderer->sql, name);
}

static void end_statement(struct sqlite_renderer *renderer)
{
    ddl_script_add(renderer->script, buf_detach(&renderer->sql));
}

static bool is_retyped(const struct migration_plan *plan, size_t index)
{
    const struct column_definition *existing = plan->columns[index].existing;

    return existing && !plan->request.schema->is_inferred &&
           needs_other_type(existing, &plan->request.schema->columns[index]);
}

static void add_column_definition(struct sqlite_renderer *renderer, const char *prefix,
                                  size_t index)
{
    const struct migration_plan *plan = renderer->plan;
    const struct column *column = &plan->request.schema->columns[index];
    const struct column_definition *existing = plan->columns[index].existing;
    const char *type = storage_class_get_type(storage_class_from_column(column));

    /* A column without a type keeps the values of every type that it ever had. */
    if (existing && (plan->request.policy->appends_changes || !*existing->type))
        type = is_retyped(plan, index) ? "" : existing->type;
    add_name(renderer, prefix, column->name);
    buf_printf(&renderer->sql, "%s%s%s", *type ? " " : "", type,
               column->is_metadata && column->fill ? " NOT NULL DEFAULT 0" : "");
}

/* Returns the next column that only the target has, from *index on; or NULL. Advances *index. */
static const struct column_definition *find_next_unrelated_column(const struct migration_plan *plan,
                                                                  size_t *index)
{
    const struct table_definition *definition = plan->request.definition;

    for (; definition && *index < definition->column_count; ++*index)
        if (plan->existing_roles[*index] == EXISTING_COLUMN_UNRELATED)
            return &definition->columns[(*index)++];
    return NULL;
}

static void render_create_table(struct sqlite_renderer *renderer, const char *name)
{
    const struct table_schema *schema = renderer->plan->request.schema;
    const struct column_definition *column;

    add_name(renderer, "CREATE TABLE ", name);
    for (size_t i = 0; i < schema->column_count; i++)
        add_column_definition(renderer, i ? ", " : " (" CREATED_BY_PGCDC " ", i);
    for (size_t i = 0; (column = find_next_unrelated_column(renderer->plan, &i));) {
        add_name(renderer, ", ", column->name);
        buf_printf(&renderer->sql, " %s%s", column->type, column->is_not_null ? " NOT NULL" : "");
        if (column->default_expression)
            buf_printf(&renderer->sql, " DEFAULT (%s)", column->default_expression);
    }
    if (schema->key_count) {
        buf_add_text(&renderer->sql, ", PRIMARY KEY ");
        sqlite_add_columns(&renderer->sql, schema, true, "");
    }
    buf_add_char(&renderer->sql, ')');
    end_statement(renderer);
}

static void render_drop_row_index(struct sqlite_renderer *renderer, const char *table_name)
{
    char *index_name = sqlite_format_row_index_name(table_name);

    if (renderer->plan->request.policy->runs_ddl) {
        add_name(renderer, "DROP INDEX IF EXISTS ", index_name);
        end_statement(renderer);
    }
    free(index_name);
}

static void add_rename_statement(struct sqlite_renderer *renderer, const char *old_name,
                                 const char *new_name)
{
    add_name(renderer, "ALTER TABLE ", old_name);
    add_name(renderer, " RENAME TO ", new_name);
    end_statement(renderer);
}

static void render_rename_table(struct sqlite_renderer *renderer, struct table_name previous_name)
{
    char *old_name = sqlite_format_table_name(previous_name);
    /* SQLite rejects a new name that differs only in case, as being in use. */
    bool needs_two_steps = sqlite3_stricmp(old_name, renderer->table_name) == 0;

    render_drop_row_index(renderer, old_name);
    if (needs_two_steps)
        add_rename_statement(renderer, old_name, TEMPORARY_TABLE);
    add_rename_statement(renderer, needs_two_steps ? TEMPORARY_TABLE : old_name,
                         renderer->table_name);
    free(old_name);
}

static void render_key_index(struct sqlite_renderer *renderer)
{
    char *index_name = mem_format("pgcdc_key:%s", renderer->table_name);

    add_name(renderer, "DROP INDEX IF EXISTS ", index_name);
    end_statement(renderer);
    add_name(renderer, "CREATE UNIQUE INDEX ", index_name);
    add_name(renderer, " ON ", renderer->table_name);
    buf_add_char(&renderer->sql, ' ');
    sqlite_add_columns(&renderer->sql, renderer->plan->request.schema, true, "");
    end_statement(renderer);
    free(index_name);
}

/* Appends the columns that a rebuild copies, under their old or their new names. */
static void add_copied_columns(struct sqlite_renderer *renderer, bool uses_old_names)
{
    const struct migration_plan *plan = renderer->plan;
    const struct column_definition *column;
    const char *separator = "";

    for (size_t i = 0; i < plan->request.schema->column_count; i++) {
        if (!(column = plan->columns[i].existing))
            continue;
        add_name(renderer, separator,
                 uses_old_names ? column->name : plan->request.schema->columns[i].name);
        separator = ", ";
    }
    for (size_t i = 0; (column = find_next_unrelated_column(plan, &i));)
        add_name(renderer, ", ", column->name);
}

static bool should_copy_rows(const struct migration_plan *plan)
{
    bool has_common_column = false;
    bool has_same_key = plan->has_same_primary_key;

    for (size_t i = 0; i < plan->request.schema->column_count; i++) {
        has_common_column |= plan->columns[i].existing != NULL;
        has_same_key &= !plan->request.schema->columns[i].in_key || !is_retyped(plan, i);
    }
    /* Rows that a snapshot is about to replace need not fit a new key. */
    return has_common_column && (has_same_key || !plan->request.is_replaced);
}

/* Renders the procedure that SQLite's manual gives for "other kinds of table schema changes". */
static bool render_rebuild(struct sqlite_renderer *renderer, struct error *err)
{
    const struct column_definition *column;
    struct query_rows dependents;

    for (size_t i = 0; (column = find_next_unrelated_column(renderer->plan, &i));)
        if (column->is_generated)
            return error_set(err, STATUS_PERMANENT,
                             "cannot rebuild table %s for its new key or types: drop its generated "
                             "column \"%s\" first",
                             renderer->plan->request.label, column->name);
    render_create_table(renderer, TEMPORARY_TABLE);
    if (should_copy_rows(renderer->plan)) {
        buf_add_text(&renderer->sql, "INSERT INTO " TEMPORARY_TABLE " (");
        add_copied_columns(renderer, false);
        buf_add_text(&renderer->sql, ") SELECT ");
        add_copied_columns(renderer, true);
        add_name(renderer, " FROM ", renderer->table_name);
        end_statement(renderer);
    }
    add_name(renderer, "DROP TABLE ", renderer->table_name);
    end_statement(renderer);
    ddl_script_add(renderer->script, mem_copy_text("PRAGMA legacy_alter_table = ON"));
    add_rename_statement(renderer, TEMPORARY_TABLE, renderer->table_name);
    ddl_script_add(renderer->script, mem_copy_text("PRAGMA legacy_alter_table = OFF"));
    /* The script moves the anchor, so that a user who runs it by hand causes no resync. */
    ddl_script_add(renderer->script, mem_copy_text(SQL_MOVE_ANCHOR));

    bool ok = database_query(
        &renderer->sqlite->db,
        "SELECT sql FROM sqlite_schema WHERE tbl_name = ? COLLATE NOCASE AND sql IS NOT NULL"
        " AND type IN ('index', 'trigger') AND name NOT GLOB 'pgcdc_*:*'",
        SQL_ARGS(renderer->table_name), &dependents, err);
    for (size_t i = 0; i < dependents.row_count; i++)
        ddl_script_add(renderer->script, mem_copy_text(query_rows_get_text(&dependents, i, 0)));
    query_rows_release(&dependents);
    return ok;
}

static bool render_step(void *context, const struct migration_plan *plan,
                        const struct ddl_step *step, struct ddl_script *script, struct error *err)
{
    struct sqlite_renderer renderer = {
        context, plan, script, sqlite_format_table_name(plan->request.name), {0}};
    bool ok = true;

    switch (step->kind) {
    case DDL_CREATE_TABLE:
        render_create_table(&renderer, renderer.table_name);
        break;
    case DDL_RENAME_TABLE:
        render_rename_table(&renderer, step->previous_name);
        break;
    case DDL_ADD_COLUMN:
        add_name(&renderer, "ALTER TABLE ", renderer.table_name);
        add_column_definition(&renderer, " ADD COLUMN ", step->column_index);
        end_statement(&renderer);
        break;
    case DDL_DROP_COLUMN:
        render_drop_row_index(&renderer, renderer.table_name);
        ok = sql_render_standard_step(context, plan, step, script, err);
        break;
    case DDL_ADD_KEY:
        render_key_index(&renderer);
        break;
    case DDL_REBUILD_TABLE:
        ok = render_rebuild(&renderer, err);
        break;
    default:
        ok = sql_render_standard_step(context, plan, step, script, err);
    }
    free(renderer.table_name);
    return ok;
}

static bool run_script(void *context, const struct ddl_script *script, const char *label,
                       struct error *err)
{
    struct sqlite_target *sqlite = context;
    char *sql = ddl_script_format(script);
    bool ok = database_exec(&sqlite->db, sql, err);

    if (!ok && err->status == STATUS_PERMANENT)
        error_hint(err, "Make this change on the target, then start again:%s", sql);
    free(sql);
    return ok || error_context(err, "could not create or alter table %s", label);
}

const struct sql_dialect SQLITE_DIALECT = {
    .ignores_case = true,
    .add_identifier = buf_add_identifier,
    .add_table_name = add_table_name,
    .map_type = map_type,
    .needs_other_type = needs_other_type,
    .read_definition = read_definition,
    .render_step = render_step,
    .run_script = run_script,
};
