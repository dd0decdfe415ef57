/* Tests which migrations need a new snapshot, and how attnums are resolved after several of them.
 */
#include "state/schema_evolution.h"
#include "check.h"
#include "source_table.h"

/* Returns the schema that a sink stores for a snapshot of `table`. */
static struct table_schema *resolve_snapshot(const struct source_table *table)
{
    struct table_schema *received = source_build_schema(NULL, table);
    struct table_schema *resolved = schema_evolution_resolve(received);

    table_schema_unref(received);
    return resolved;
}

/*
 * Advances *stored to `received`, which it steals. Returns the columns with their attnums, such as
 * "id1 a2", or else the resync reason. The caller frees it.
 */
static char *advance_schema(struct table_schema **stored, struct table_schema *received)
{
    struct buf text = {0};
    char *resync_reason;
    struct table_schema *resolved = schema_evolution_advance(*stored, received, &resync_reason);

    table_schema_unref(received);
    if (!resolved)
        return resync_reason;
    table_schema_unref(*stored);
    *stored = resolved;
    for (size_t i = 0; i < resolved->column_count; i++)
        buf_printf(&text, "%s%s%d", i ? " " : "", resolved->columns[i].name,
                   resolved->columns[i].number);
    return buf_detach(&text);
}

/* Checks the result of advance_schema() from the snapshot of a new table. Steals `received`. */
static void check_first_migration(struct table_schema *received, const char *expected)
{
    struct source_table initial = source_create_table("t", 1);
    struct table_schema *stored = resolve_snapshot(&initial);
    char *actual = advance_schema(&stored, received);

    CHECK_TEXT(actual, expected);
    free(actual);
    table_schema_unref(stored);
}

static void test_harmless_migrations(void)
{
    struct source_table table = source_create_table("t", 1);

    table.file++; /* VACUUM FULL */
    check_first_migration(source_build_schema(&table, &table), "id1 a2 b3");
    table = source_create_table("t", 1);
    source_rename_column(&table, 2, "b2");
    source_rename_column(&table, 3, "a");
    source_alter_type(&table, 3, "character varying", false);
    check_first_migration(source_build_schema(&table, &table), "id1 b22 a3");
    source_add_column(&table, "c", "date");

    struct source_table earlier = table;
    source_rename_column(&table, 4, "d");
    source_drop_column(&table, 2);
    check_first_migration(source_build_schema(&earlier, &table), "id1 b22 a3 c4");
    check_first_migration(source_build_schema(&table, &table), "id1 a3 d4");
    check_first_migration(source_build_schema(NULL, &table), "id1 a3 d4");
}

static void test_migrations_that_need_a_snapshot(void)
{
    struct source_table table = source_create_table("t", 1);

    source_alter_type(&table, 2, "text", true);
    check_first_migration(source_build_schema(&table, &table),
                          "was rewritten, and column \"a\" was altered");
    table = source_create_table("t", 1);
    source_add_column(&table, "c", "uuid");
    table.file++;
    check_first_migration(source_build_schema(&table, &table),
                          "was rewritten when or after column \"c\" was added");
    table = source_create_table("t", 1);
    table.membership++;
    check_first_migration(source_build_schema(&table, &table),
                          "was taken out of the publication and put back");
    table = source_create_table("t", 1);

    /* The column "x" of the change could be either of the two dropped columns. */
    source_drop_column(&table, 2);
    source_rename_column(&table, 3, "x");

    struct source_table earlier = table;
    source_drop_column(&table, 3);
    check_first_migration(source_build_schema(&earlier, &table),
                          "had columns dropped and added in a way that cannot be retraced");
}

/* Returns the schema of a snapshot of `table` in which column "a" is an enum with `labels`. */
static struct table_schema *build_schema_with_enum(const struct source_table *table,
                                                   struct text_list labels)
{
    struct table_schema *original = source_build_schema(NULL, table);
    struct column *columns = table_schema_copy_columns(original, 0);
    struct enum_type type = {.labels = labels};
    struct table_schema draft = *original;

    columns[1].enum_type = &type;
    draft.columns = columns;

    struct table_schema *schema = table_schema_derive(&draft);
    free(columns);
    table_schema_unref(original);
    return schema;
}

static void test_enum_labels(void)
{
    const struct {
        struct text_list labels;
        const char *expected;
    } steps[] = {
        {{(const char *[]){"x", "z"}, 2}, "id1 a2 b3"},
        {{(const char *[]){"w", "x", "y", "z"}, 4}, "id1 a2 b3"},
        {{(const char *[]){"w", "y", "x", "z"}, 4}, "has a renamed enum label in column \"a\""},
    };
    struct source_table table = source_create_table("t", 1);
    struct table_schema *stored = resolve_snapshot(&table);

    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        char *actual = advance_schema(&stored, build_schema_with_enum(&table, steps[i].labels));

        CHECK_TEXT(actual, steps[i].expected);
        free(actual);
    }
    table_schema_unref(stored);
}

static bool has_column(const struct source_table *table, const char *name)
{
    for (int attnum = 1; attnum <= table->width; attnum++)
        if (!table->columns[attnum].drop_xid && strcmp(table->columns[attnum].name, name) == 0)
            return true;
    return false;
}

/* Adds, drops or renames a column. There are only six names, so that they are reused. */
static void run_random_ddl(struct source_table *table)
{
    char name[] = {(char)('a' + lrand48() % 6), '\0'};
    int attnum = 2 + (int)(lrand48() % (table->width - 1));
    long kind = lrand48() % 3;

    if (kind == 0 && !has_column(table, name))
        source_add_column(table, name, lrand48() % 2 ? "text" : "date");
    else if (kind == 1 && !table->columns[attnum].drop_xid)
        source_drop_column(table, attnum);
    else if (!table->columns[attnum].drop_xid && !has_column(table, name))
        source_rename_column(table, attnum, name);
}

static bool has_correct_attnums(const struct table_schema *resolved,
                                const struct source_table *table)
{
    for (size_t i = 0; i < resolved->column_count; i++) {
        const struct source_column *column = &table->columns[resolved->columns[i].number];

        if (column->drop_xid || strcmp(column->name, resolved->columns[i].name) != 0)
            return false;
    }
    return true;
}

/*
 * Replays changes between some of a series of random migrations, all with the final catalog.
 * Returns true if every schema was resolved.
 */
static bool replay_backlog(long seed)
{
    struct source_table versions[8] = {source_create_table("t", 1)};
    const size_t last = COUNT_OF(versions) - 1;
    struct table_schema *stored = resolve_snapshot(&versions[0]);
    bool is_resolved = true;

    srand48(seed);
    for (size_t i = 1; i <= last; i++) {
        versions[i] = versions[i - 1];
        run_random_ddl(&versions[i]);
    }
    for (size_t i = 0; is_resolved && i <= last; i++) {
        if (i < last && lrand48() % 2)
            continue;

        char *actual = advance_schema(&stored, source_build_schema(&versions[i], &versions[last]));
        is_resolved = strncmp(actual, "id1", 3) == 0;
        if (is_resolved && !has_correct_attnums(stored, &versions[i])) {
            fprintf(stderr, "seed %ld, version %zu: ", seed, i);
            CHECK_TEXT(actual, "the attnums that the columns had");
            is_resolved = false;
        }
        free(actual);
    }
    table_schema_unref(stored);
    return is_resolved;
}

/* An ambiguous backlog may need a new snapshot, but no column may get a wrong attnum. */
static void test_random_backlogs(void)
{
    enum { BACKLOG_COUNT = 3000 };
    int resolved_count = 0;

    for (long seed = 0; seed < BACKLOG_COUNT; seed++)
        resolved_count += replay_backlog(seed);
    CHECK(resolved_count > BACKLOG_COUNT * 2 / 3);
}

int main(void)
{
    test_harmless_migrations();
    test_migrations_that_need_a_snapshot();
    test_enum_labels();
    test_random_backlogs();
    return CHECK_STATUS();
}
