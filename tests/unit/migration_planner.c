/* Tests the migration planner: which steps it returns for a schema change and a target's table. */
#include "target/sql/migration_planner.h"

#include <stdlib.h>

#include "check.h"
#include "target/sql/dialect.h"

enum { MAX_COLUMNS = 8 };

static bool needs_other_type(const struct column_definition *existing, const struct column *column)
{
    return strcmp(existing->type, column->type) != 0;
}

/* The capabilities of PostgreSQL and of SQLite. Planning calls no other function of a dialect. */
static const struct sql_dialect ALTERING_DIALECT = {
    .has_column_ids = true, .can_alter_columns = true, .has_replica_identity = true};
static const struct sql_dialect REBUILDING_DIALECT = {.ignores_case = true,
                                                      .needs_other_type = needs_other_type};

/* One input of the planner. A test sets it up, changes some members, and calls format_plan(). */
struct planner_fixture {
    struct migration_request request;
    struct apply_policy policy;
    struct table_definition definition;
    struct column_definition columns[MAX_COLUMNS];
    struct index_definition indexes[2];
    int key_id;
    int previous_ids[MAX_COLUMNS];
    struct buf text;
};

static struct planner_fixture fixture;

#define COLUMN(attnum, column_name, column_type)                                       \
    {                                                                                  \
        .number = (attnum), .name = (column_name), .type = (column_type), .typmod = -1 \
    }
#define ID COLUMN(1, "id", "integer")
/* Creates a schema with the key column `key_name`, or without a key if that is NULL. */
#define SCHEMA(key_name, ...)                               \
    create_schema(key_name, (struct column[]){__VA_ARGS__}, \
                  COUNT_OF(((struct column[]){__VA_ARGS__})))

static struct table_schema *create_schema(const char *key_name, const struct column *columns,
                                          size_t column_count)
{
    return table_schema_derive(&(struct table_schema){.nspname = "public",
                                                      .relname = "t",
                                                      .oid = 16384,
                                                      .key_names = {&key_name, key_name != NULL},
                                                      .columns = columns,
                                                      .column_count = column_count});
}

/* Gives `schema` a catalog in which its second column has these properties. Steals `schema`. */
static struct table_schema *add_catalog(struct table_schema *schema, bool not_null, bool is_unique)
{
    static const int attnum = 2;
    const struct catalog_column column = {.number = attnum, .not_null = not_null};
    const struct unique_index unique = {&attnum, 1};
    const struct table_catalog catalog = {.columns = &column,
                                          .column_count = 1,
                                          .has_unique = true,
                                          .unique = &unique,
                                          .unique_count = is_unique};
    struct table_schema draft = *schema;

    draft.catalog = &catalog;

    struct table_schema *extended = table_schema_derive(&draft);
    table_schema_unref(schema);
    return extended;
}

static void release_fixture(void)
{
    table_schema_unref(fixture.request.previous_schema);
    table_schema_unref(fixture.request.schema);
    buf_release(&fixture.text);
}

/* Appends a column to the target's table. */
static struct column_definition *add_target_column(const char *name, const char *type)
{
    struct column_definition *column = &fixture.columns[fixture.definition.column_count++];

    *column = (struct column_definition){
        .name = (char *)name, .type = (char *)type, .id = (int)fixture.definition.column_count};
    return column;
}

/* Appends a unique index on the column with `*id` to the target's table. */
static struct index_definition *add_target_index(int *id)
{
    struct index_definition *index = &fixture.indexes[fixture.definition.index_count++];

    *index = (struct index_definition){
        .is_unique = true, .is_immediate = true, .supports_equality = true};
    index->columns.ids = id;
    index->columns.count = 1;
    return index;
}

/* Sets up the table that pgcdc created for `previous`, or none if that is NULL. Steals the schemas.
 */
static void set_up(const struct sql_dialect *dialect, struct table_schema *previous,
                   struct table_schema *schema)
{
    release_fixture();
    fixture = (struct planner_fixture){
        .request = {.dialect = dialect,
                    .policy = &fixture.policy,
                    .definition = previous ? &fixture.definition : NULL,
                    .schema = schema,
                    .previous_schema = previous,
                    .previous_column_ids = dialect->has_column_ids ? fixture.previous_ids : NULL},
        .policy = {.runs_ddl = true},
        .definition = {.columns = fixture.columns,
                       .indexes = fixture.indexes,
                       .replica_identity = dialect->has_replica_identity
                                               ? TARGET_IDENTITY_DEFAULT
                                               : TARGET_IDENTITY_UNSUPPORTED,
                       .is_created_by_pgcdc = true},
    };
    for (size_t i = 0; previous && i < previous->column_count; i++) {
        const struct column *source = &previous->columns[i];
        struct column_definition *column = add_target_column(source->name, source->type);

        fixture.previous_ids[i] = column->id;
        column->is_in_primary_key = source->in_key;
        if (source->in_key) {
            fixture.key_id = column->id;
            add_target_index(&fixture.key_id)->is_primary = true;
        }
    }
}

static void format_step(const struct ddl_step *step, struct buf *text)
{
    static const char *const names[] = {
        [DDL_CREATE_TABLE] = "create",
        [DDL_RENAME_TABLE] = "rename table",
        [DDL_ADD_COLUMN] = "add",
        [DDL_DROP_COLUMN] = "drop",
        [DDL_RENAME_COLUMN] = "rename",
        [DDL_ADD_KEY] = "add key",
        [DDL_REBUILD_TABLE] = "rebuild",
        [DDL_DROP_NOT_NULL] = "drop not null",
        [DDL_DROP_EXPRESSION] = "drop expression",
        [DDL_ADD_ENUM_LABELS] = "add labels",
        [DDL_ALTER_COLUMN_TYPE] = "retype",
        [DDL_WIDEN_COLUMN_TYPE] = "widen",
        [DDL_DROP_INDEX] = "drop index",
        [DDL_DELETE_TOMBSTONES] = "delete tombstones",
        [DDL_SET_REPLICA_IDENTITY] = "identity",
        [DDL_ADD_PARTITIONS] = "add partitions",
    };

    buf_printf(text, "%s%s", text->len ? "; " : "", names[step->kind]);
    if (step->kind == DDL_ADD_COLUMN)
        buf_printf(text, " %s", fixture.request.schema->columns[step->column_index].name);
    if (step->column_name)
        buf_printf(text, " %s", step->column_name);
    if (step->new_column_name)
        buf_printf(text, " to %s", step->new_column_name);
    if (step->index)
        buf_printf(text, " on %d", step->index->columns.ids[0]);
    if (step->replica_identity)
        buf_add_text(text, step->replica_identity == TARGET_IDENTITY_FULL ? " full" : " default");
    buf_add_text(text, step->is_optional ? "?" : "");
}

/* Plans the fixture. Returns the steps, with "?" after an optional one, and then the plan's flags.
 */
static const char *format_plan(void)
{
    const struct table_schema *schema = fixture.request.schema;
    struct buf *text = &fixture.text;
    struct migration_plan plan;

    migration_plan_table(&plan, &fixture.request);
    text->len = 0;
    for (size_t i = 0; i < plan.step_count; i++)
        format_step(&plan.steps[i], text);
    for (size_t i = 0; i < schema->column_count; i++) {
        if (plan.columns[i].needs_fill)
            buf_printf(text, "[fill %s]", schema->columns[i].name);
        if (plan.columns[i].is_omitted)
            buf_printf(text, "[omit %s]", schema->columns[i].name);
    }
    buf_add_text(text, plan.is_key_deferred ? "[deferred key]" : "");
    buf_add_text(text, plan.resync_reason ? "[resync]" : "");
    migration_plan_release(&plan);
    return buf_get_text(text);
}

static void test_creation(void)
{
    set_up(&ALTERING_DIALECT, NULL, SCHEMA("id", ID));
    CHECK_TEXT(format_plan(), "create");
    fixture.request.is_replaced = true;
    CHECK_TEXT(format_plan(), "create[deferred key]");
    fixture.policy.runs_ddl = false;
    CHECK_TEXT(format_plan(), "create");

    set_up(&ALTERING_DIALECT, NULL, SCHEMA(NULL, ID));
    CHECK_TEXT(format_plan(), "create; identity full");
    set_up(&REBUILDING_DIALECT, NULL, SCHEMA(NULL, ID));
    CHECK_TEXT(format_plan(), "create");
}

/* Both kinds of dialect get the same steps for these changes. */
static void test_column_changes(const struct sql_dialect *dialect)
{
    set_up(dialect, SCHEMA("id", ID, COLUMN(2, "a", "text")),
           SCHEMA("id", ID, COLUMN(2, "a", "text")));
    add_target_column("target_only", "text");
    CHECK_TEXT(format_plan(), "");

    set_up(dialect, SCHEMA("id", ID, COLUMN(2, "a", "text"), COLUMN(3, "b", "text")),
           SCHEMA("id", ID, COLUMN(3, "c", "text"), COLUMN(4, "d", "text")));
    CHECK_TEXT(format_plan(), "drop a; rename b to c; add d[fill d]");
    fixture.policy.shares_tables = true;
    CHECK_TEXT(format_plan(), "rename b to c; add d");
    fixture.policy = (struct apply_policy){.runs_ddl = true, .appends_changes = true};
    CHECK_TEXT(format_plan(), "add c; add d");

    /* A user has already run the migration. */
    set_up(dialect, SCHEMA("id", ID, COLUMN(2, "a", "text")),
           SCHEMA("id", ID, COLUMN(2, "b", "text")));
    fixture.columns[1].name = (char *)"b";
    CHECK_TEXT(format_plan(), "");

    set_up(dialect, SCHEMA("id", ID, COLUMN(2, "a", "text"), COLUMN(3, "b", "text")),
           SCHEMA("id", ID, COLUMN(2, "b", "text"), COLUMN(3, "a", "text")));
    CHECK_TEXT(format_plan(), "rename a to _cdc_renaming_1; rename b to _cdc_renaming_2; "
                              "rename _cdc_renaming_1 to b; rename _cdc_renaming_2 to a");

    /* A user has dropped a column that the source still has. */
    set_up(dialect, SCHEMA("id", ID, COLUMN(2, "a", "text")),
           SCHEMA("id", ID, COLUMN(2, "a", "text")));
    fixture.definition.column_count--;
    CHECK_TEXT(format_plan(), "add a[resync]");
    fixture.policy.runs_ddl = false;
    CHECK_TEXT(format_plan(), dialect->has_column_ids ? "[omit a]" : "add a[resync]");
    fixture.request.is_replaced = true;
    CHECK_TEXT(format_plan(), "add a");

    /* The source has dropped a column, and added another one with its name. */
    set_up(dialect, SCHEMA("id", ID, COLUMN(2, "a", "text")),
           SCHEMA("id", ID, COLUMN(3, "a", "text")));
    CHECK_TEXT(format_plan(), dialect->has_column_ids ? "drop a; add a[fill a]" : "[fill a]");
}

static void test_type_changes(void)
{
    set_up(&ALTERING_DIALECT, SCHEMA("id", ID, COLUMN(2, "a", "integer")),
           SCHEMA("id", ID, COLUMN(2, "b", "bigint")));
    CHECK_TEXT(format_plan(), "rename a to b; retype b");
    fixture.policy.shares_tables = true;
    CHECK_TEXT(format_plan(), "rename a to b; widen b");

    /* The name and the type that a user chose stay. */
    fixture.policy.shares_tables = false;
    fixture.columns[1].name = (char *)"custom";
    CHECK_TEXT(format_plan(), "retype custom");
    fixture.columns[1].type = (char *)"text";
    CHECK_TEXT(format_plan(), "");

    set_up(&REBUILDING_DIALECT, SCHEMA("id", ID, COLUMN(2, "a", "integer")),
           SCHEMA("id", ID, COLUMN(2, "a", "text")));
    CHECK_TEXT(format_plan(), "rebuild");
    fixture.definition.is_created_by_pgcdc = false;
    CHECK_TEXT(format_plan(), "");
}

static void test_constraint_changes(void)
{
    int unique_id = 2;

    set_up(&ALTERING_DIALECT, add_catalog(SCHEMA("id", ID, COLUMN(2, "a", "text")), true, true),
           add_catalog(SCHEMA("id", ID, COLUMN(2, "a", "text")), false, false));
    fixture.columns[1].is_not_null = true;
    add_target_index(&unique_id);
    CHECK_TEXT(format_plan(), "drop index on 2?; drop not null a");

    /* Constraints that only the target has stay, unless tombstones would violate them. */
    set_up(&ALTERING_DIALECT, add_catalog(SCHEMA("id", ID, COLUMN(2, "a", "text")), false, false),
           add_catalog(SCHEMA("id", ID, COLUMN(2, "a", "text")), false, false));
    fixture.columns[1].is_not_null = true;
    add_target_index(&unique_id);
    CHECK_TEXT(format_plan(), "");
    fixture.policy.versions_rows = true;
    fixture.policy.metadata_kind = METADATA_ROW_VERSION;
    fixture.indexes[0].is_exclusion = true;
    CHECK_TEXT(format_plan(),
               "drop index on 1; identity full; drop not null a; add key; identity default");
}

static void test_key_changes(void)
{
    set_up(&ALTERING_DIALECT, SCHEMA("id", ID, COLUMN(2, "a", "text")),
           SCHEMA("a", ID, COLUMN(2, "a", "text")));
    CHECK_TEXT(format_plan(), "drop index on 1?; identity full; add key; identity default");
    fixture.request.is_replaced = true;
    CHECK_TEXT(format_plan(), "drop index on 1?; identity full[deferred key]");
    fixture.policy.versions_rows = true;
    fixture.policy.metadata_kind = METADATA_ROW_VERSION;
    add_target_column("_cdc_deleted", "boolean");
    CHECK_TEXT(format_plan(),
               "drop index on 1?; identity full; delete tombstones; add key; identity default");

    set_up(&REBUILDING_DIALECT, SCHEMA("id", ID, COLUMN(2, "a", "text")),
           SCHEMA("a", ID, COLUMN(2, "a", "text")));
    CHECK_TEXT(format_plan(), "rebuild");

    set_up(&ALTERING_DIALECT, SCHEMA(NULL, ID), SCHEMA(NULL, ID));
    CHECK_TEXT(format_plan(), "identity full?");
    fixture.definition.is_created_by_pgcdc = false;
    CHECK_TEXT(format_plan(), "");
}

static void test_script_format(void)
{
    struct ddl_script script = {0};

    ddl_script_add(&script, mem_copy_text("A"));
    ddl_script_add_alternative(&script, mem_copy_text("B"));
    ddl_script_add_prerequisite(&script, mem_copy_text("C"));
    ddl_script_add_prerequisite(&script, mem_copy_text("C"));

    char *text = ddl_script_format(&script);
    CHECK_TEXT(text, "\n  C;\n  A;");
    free(text);
    ddl_script_release(&script);
}

int main(void)
{
    test_creation();
    test_column_changes(&ALTERING_DIALECT);
    test_column_changes(&REBUILDING_DIALECT);
    test_type_changes();
    test_constraint_changes();
    test_key_changes();
    test_script_format();
    release_fixture();
    return CHECK_STATUS();
}
