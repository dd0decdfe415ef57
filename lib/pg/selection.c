/* Matches tables against the patterns of -t, -T and --schema, under the role's search_path. */
#include "pg/selection.h"

#include <ctype.h>
#include <stdlib.h>

#include "base/identifier.h"
#include "base/table_pattern.h"

enum selection_option { OPTION_TABLE, OPTION_EXCLUDE_TABLE, OPTION_SCHEMA };

struct selection_pattern {
    enum selection_option option;
    struct table_pattern compiled;
};

/* This query runs under the role's own search_path, so every name in it is schema-qualified. */
static const char SQL_TABLES[] =
    "SET LOCAL search_path TO DEFAULT;"
    "SELECT n.nspname, c.relname, c.relispartition, pg_catalog.pg_table_is_visible(c.oid),"
    "  n.nspname OPERATOR(pg_catalog.=) ANY (pg_catalog.current_schemas(false)),"
    "  pg_catalog.format('%I.%I', n.nspname, c.relname)"
    " FROM pg_catalog.pg_class c, pg_catalog.pg_namespace n"
    " WHERE n.oid OPERATOR(pg_catalog.=) c.relnamespace"
    "  AND c.relkind OPERATOR(pg_catalog.=) ANY ('{r,p}')"
    "  AND c.relpersistence OPERATOR(pg_catalog.<>) 't'"
    "  AND c.oid OPERATOR(pg_catalog.>=) 16384::pg_catalog.oid";

enum {
    TABLE_SCHEMA,
    TABLE_NAME,
    TABLE_IS_PARTITION,
    TABLE_IS_VISIBLE,
    TABLE_IS_IN_SEARCH_PATH,
    TABLE_QUALIFIED_NAME,
};

static bool compile_patterns(struct selection *selection, enum selection_option option,
                             struct text_list texts, struct error *err)
{
    for (size_t i = 0; i < texts.count; i++) {
        struct selection_pattern *pattern = &selection->patterns[selection->pattern_count++];

        pattern->option = option;
        if (option == OPTION_SCHEMA
                ? !table_pattern_compile_schema(&pattern->compiled, texts.items[i], err)
                : !table_pattern_compile(&pattern->compiled, texts.items[i], err))
            return false;
    }
    return true;
}

bool selection_compile(struct selection *selection, struct error *err)
{
    size_t count = selection->tables.count + selection->excluded.count + selection->schemas.count;

    selection->patterns = mem_alloc_zeroed(count, sizeof *selection->patterns);
    return compile_patterns(selection, OPTION_TABLE, selection->tables, err) &&
           compile_patterns(selection, OPTION_EXCLUDE_TABLE, selection->excluded, err) &&
           compile_patterns(selection, OPTION_SCHEMA, selection->schemas, err);
}

void selection_release(struct selection *selection)
{
    for (size_t i = 0; i < selection->pattern_count; i++)
        table_pattern_release(&selection->patterns[i].compiled);
    free(selection->patterns);
    map_release(&selection->search_path_schemas);
    map_release(&selection->invisible_tables);
    *selection = (struct selection){0};
}

/* Adds the key of a table in selection->invisible_tables. */
static void add_table_key(struct buf *key, const char *nspname, const char *relname)
{
    buf_add(key, nspname, strlen(nspname) + 1);
    buf_add_text(key, relname);
}

/*
 * Returns true if a pattern without a schema can match the table. With --schema, such a pattern
 * applies to those schemas instead of the search_path.
 */
static bool is_table_visible(const struct selection *selection, const char *nspname,
                             const char *relname)
{
    if (!selection->is_bound || selection->schemas.count)
        return true;

    struct buf key = {0};

    add_table_key(&key, nspname, relname);

    bool is_visible = map_get(&selection->search_path_schemas, span_from_text(nspname)) &&
                      !map_get(&selection->invisible_tables, buf_get_span(&key));

    buf_release(&key);
    return is_visible;
}

static bool is_pattern_match(const struct selection *selection,
                             const struct selection_pattern *pattern, const char *nspname,
                             const char *relname)
{
    return table_pattern_matches(&pattern->compiled, nspname, relname) &&
           (pattern->compiled.has_schema || is_table_visible(selection, nspname, relname));
}

/* Returns true if some pattern of `option` matches the table. */
static bool has_matching_pattern(const struct selection *selection, enum selection_option option,
                                 const char *nspname, const char *relname)
{
    for (size_t i = 0; i < selection->pattern_count; i++)
        if (selection->patterns[i].option == option &&
            is_pattern_match(selection, &selection->patterns[i], nspname, relname))
            return true;
    return false;
}

bool selection_matches(const struct selection *selection, const char *nspname, const char *relname)
{
    if (strcmp(nspname, STATE_SCHEMA) == 0)
        return false;
    if (!selection)
        return true;
    return (!selection->tables.count ||
            has_matching_pattern(selection, OPTION_TABLE, nspname, relname)) &&
           (!selection->schemas.count ||
            has_matching_pattern(selection, OPTION_SCHEMA, nspname, relname)) &&
           !selection_excludes(selection, nspname, relname);
}

bool selection_excludes(const struct selection *selection, const char *nspname, const char *relname)
{
    return has_matching_pattern(selection, OPTION_EXCLUDE_TABLE, nspname, relname);
}

bool selection_is_unrestricted(const struct selection *selection)
{
    return !selection || selection->pattern_count == 0;
}

/* Names a table that `pattern` would match, were it a root table in a schema that is searched. */
static void add_no_match_hint(const struct table_pattern *pattern, const struct db_result *tables,
                              struct error *err)
{
    struct table_pattern in_any_schema = *pattern;

    in_any_schema.has_schema = false;
    for (int row = 0; pattern->has_name && row < db_get_row_count(tables); row++) {
        const char *nspname = db_get_text(tables, row, TABLE_SCHEMA);
        const char *qualified_name = db_get_text(tables, row, TABLE_QUALIFIED_NAME);

        if (!table_pattern_matches(&in_any_schema, nspname, db_get_text(tables, row, TABLE_NAME)))
            continue;
        if (db_get_bool(tables, row, TABLE_IS_PARTITION))
            error_hint(err, "%s is a partition. Name its root table.", qualified_name);
        else if (strcmp(nspname, STATE_SCHEMA) == 0)
            error_hint(err, "The schema " STATE_SCHEMA " holds a sink's state and is never read.");
        else
            error_hint(err, "There is a table %s.", qualified_name);
        return;
    }
    error_hint(err, "Check the spelling. A name with capitals needs double quotes, as in SQL.");
}

/* Fails if `pattern` matches none of `tables`. For a -T pattern that is only a warning. */
static bool check_pattern_has_match(const struct selection *selection,
                                    const struct selection_pattern *pattern,
                                    const struct db_result *tables, struct error *err)
{
    static const char *const DESCRIPTIONS[] = {[OPTION_TABLE] = "",
                                               [OPTION_EXCLUDE_TABLE] = "the exclusion ",
                                               [OPTION_SCHEMA] = "schema "};
    bool is_exclusion = pattern->option == OPTION_EXCLUDE_TABLE;

    for (int row = 0; row < db_get_row_count(tables); row++) {
        const char *nspname = db_get_text(tables, row, TABLE_SCHEMA);

        if (!db_get_bool(tables, row, TABLE_IS_PARTITION) &&
            (is_exclusion || strcmp(nspname, STATE_SCHEMA) != 0) &&
            is_pattern_match(selection, pattern, nspname, db_get_text(tables, row, TABLE_NAME)))
            return true;
    }
    error_set(err, STATUS_LOCAL, "no table matches %s\"%s\"", DESCRIPTIONS[pattern->option],
              pattern->compiled.text);
    add_no_match_hint(&pattern->compiled, tables, err);
    if (is_exclusion)
        error_warn(err);
    return is_exclusion;
}

static void record_table_visibility(struct selection *selection, const struct db_result *tables)
{
    struct buf key = {0};

    map_clear(&selection->search_path_schemas);
    map_clear(&selection->invisible_tables);
    for (int row = 0; row < db_get_row_count(tables); row++) {
        const char *nspname = db_get_text(tables, row, TABLE_SCHEMA);

        if (!db_get_bool(tables, row, TABLE_IS_VISIBLE)) {
            key.len = 0;
            add_table_key(&key, nspname, db_get_text(tables, row, TABLE_NAME));
            *map_put(&selection->invisible_tables, buf_get_span(&key)) = selection;
        }
        if (db_get_bool(tables, row, TABLE_IS_IN_SEARCH_PATH))
            *map_put(&selection->search_path_schemas, span_from_text(nspname)) = selection;
    }
    selection->is_bound = true;
    buf_release(&key);
}

/*
 * Returns the only table name that `pattern` matches, for free(); or NULL. Every encoding can
 * represent the name.
 */
static char *parse_literal_name(const struct table_pattern *pattern)
{
    const char *name = identifier_find_delimiter(pattern->text, ".");

    name = pattern->has_schema ? name + 1 : pattern->text;
    for (const char *c = name; *c; c++)
        if (!isalnum((unsigned char)*c) && *c != '_' && *c != '"')
            return NULL;
    return identifier_parse(&name, ".", IDENTIFIER_FOLD_CASE);
}

void selection_add_name_condition(const struct selection *selection, struct buf *sql)
{
    size_t count = selection && selection->pattern_count ? selection->tables.count : 0;
    size_t start_length = sql->len;

    /* The patterns of -t come first. */
    for (size_t i = 0; i < count; i++) {
        char *name = parse_literal_name(&selection->patterns[i].compiled);

        if (!name) {
            sql->len = start_length;
            return;
        }
        buf_add_text(sql, i ? ", " : " AND c.relname OPERATOR(pg_catalog.=) ANY (ARRAY[");
        db_add_literal(sql, name);
        buf_add_text(sql, i + 1 < count ? "" : "]::pg_catalog.name[])");
        free(name);
    }
}

bool selection_bind(struct selection *selection, struct db *db, struct error *err)
{
    if (selection_is_unrestricted(selection))
        return true;

    struct buf sql = {0};

    buf_add_text(&sql, SQL_TABLES);
    if (selection->pattern_count == selection->tables.count)
        selection_add_name_condition(selection, &sql);

    struct db_result *tables = db_query(db, buf_get_text(&sql), DB_NO_ARGS, err);
    bool ok = tables != NULL;

    buf_release(&sql);
    if (ok)
        record_table_visibility(selection, tables);
    for (size_t i = 0; ok && i < selection->pattern_count; i++)
        ok = check_pattern_has_match(selection, &selection->patterns[i], tables, err);
    db_result_free(tables);
    return ok;
}

static bool has_matching_table(const struct selection *selection,
                               const struct selection_pattern *pattern,
                               struct table_identity_list tables)
{
    for (size_t i = 0; i < tables.count; i++)
        if (is_pattern_match(selection, pattern, tables.items[i].nspname, tables.items[i].relname))
            return true;
    return false;
}

bool selection_check_published(const struct selection *selection, struct table_identity_list tables,
                               const char *publication, struct error *err)
{
    for (size_t i = 0; selection && i < selection->pattern_count; i++) {
        const struct selection_pattern *pattern = &selection->patterns[i];

        if (pattern->option == OPTION_TABLE && !has_matching_table(selection, pattern, tables)) {
            error_set(err, STATUS_LOCAL, "no table of publication \"%s\" matches \"%s\"",
                      publication, pattern->compiled.text);
            return error_hint(err, "Publish the table first, with pgcdc-slot add.");
        }
    }
    return true;
}
