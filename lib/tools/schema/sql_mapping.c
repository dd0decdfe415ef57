/* Finds the qualified names in SQL text, and replaces those that --map renames. */
#include "tools/schema/sql_mapping.h"

#include <ctype.h>
#include <stdlib.h>

#include "apply/name_mapping.h"
#include "base/identifier.h"
#include "tools/schema/object_kind.h"

/* Returns a schema and a name, and the table whose schema the object must share, if any. */
static const char SQL_NAMES[] =
    "SELECT nspname, name, table_name, quote_ident(name)"
    " FROM (SELECT relnamespace, relname, (SELECT t.relname"
    "  FROM pg_depend JOIN pg_class t ON t.oid = refobjid WHERE classid = c.tableoid"
    "  AND objid = c.oid AND refclassid = classid AND deptype IN ('a', 'i') AND c.relkind = 'S'"
    "  UNION ALL SELECT t.relname FROM pg_index JOIN pg_class t ON t.oid = indrelid"
    "  WHERE indexrelid = c.oid LIMIT 1), tableoid, oid FROM pg_class c WHERE relkind <> 'c'"
    " UNION ALL SELECT pronamespace, proname, '', tableoid, oid FROM pg_proc WHERE prokind <> 'a'"
    " UNION ALL SELECT stxnamespace, stxname, '', tableoid, oid FROM pg_statistic_ext)"
    " o(schema_oid, name, table_name, class_oid, oid) JOIN nsp ON nsp.oid = schema_oid"
    " WHERE NOT EXISTS (SELECT FROM pg_depend WHERE classid = class_oid AND objid = o.oid"
    " AND (deptype = 'e' OR deptype = 'i' AND classid = 'pg_proc'::regclass))";

/* Returns each schema, and whether it has objects that are not renamed. */
static const char SQL_SCHEMAS[] =
    "SELECT nspname, quote_ident(nspname), EXISTS (SELECT FROM pg_depend"
    " LEFT JOIN pg_proc p ON p.tableoid = classid AND p.oid = objid"
    " WHERE refclassid = 'pg_namespace'::regclass AND refobjid = nsp.oid AND (prokind = 'a'"
    " OR classid NOT IN ('pg_class'::regclass, 'pg_proc'::regclass, 'pg_default_acl'::regclass,"
    " 'pg_statistic_ext'::regclass))) FROM nsp";

struct mapped_name {
    const char *qualified_name;
    bool is_renamed; /* not only moved to another schema */
};

static const char *copy_text(struct sql_mapping *mapping, const char *text)
{
    return arena_copy(&mapping->arena, (struct span){text, strlen(text) + 1}).data;
}

/* Returns `name` as the server quotes it, or NULL on failure. */
static const char *quote_name(struct sql_mapping *mapping, struct db *db, const char *name,
                              struct error *err)
{
    const char *quoted = map_get(&mapping->quoted_names, span_from_text(name));
    struct db_result *result =
        quoted ? NULL : db_query_row(db, "SELECT quote_ident($1)", DB_ARGS(name), err);

    if (result) {
        quoted = copy_text(mapping, db_get_text(result, 0, 0));
        *map_put(&mapping->quoted_names, span_from_text(name)) = (void *)quoted;
    }
    db_result_free(result);
    return quoted;
}

static void require_schema(struct sql_mapping *mapping, const char *quoted_name)
{
    struct text_list *list = &mapping->required_schemas;

    for (size_t i = 0; i < list->count; i++)
        if (strcmp(list->items[i], quoted_name) == 0)
            return;
    list->items = mem_grow(list->items, &mapping->required_schema_capacity, list->count + 1,
                           sizeof *list->items);
    list->items[list->count++] = copy_text(mapping, quoted_name);
}

static struct span build_name_key(struct buf *key, const char *schema_name, const char *name)
{
    buf_add(key, schema_name, strlen(schema_name) + 1);
    buf_add_text(key, name);
    return buf_get_span(key);
}

/* Adds the object in `row` of SQL_NAMES to mapping->names, if `rules` rename it. */
static bool add_name(struct sql_mapping *mapping, struct db *db, const struct name_mapping *rules,
                     const struct db_result *result, int row, struct error *err)
{
    const char *schema_name = db_get_text(result, row, 0);
    const char *name = db_get_text(result, row, 1);
    const char *table_name = db_get_text(result, row, 2);
    struct table_name mapped =
        name_mapping_map_table(rules, schema_name, table_name ? table_name : name);
    bool is_renamed = !table_name && strcmp(mapped.relname, name) != 0;
    bool ok = true;

    if (is_renamed || strcmp(mapped.nspname, schema_name) != 0) {
        const char *quoted_schema = quote_name(mapping, db, mapped.nspname, err);
        const char *quoted = !quoted_schema ? NULL
                             : is_renamed   ? quote_name(mapping, db, mapped.relname, err)
                                            : db_get_text(result, row, 3);

        ok = quoted != NULL;
        if (ok) {
            struct mapped_name *entry = arena_alloc(&mapping->arena, sizeof *entry);
            char *qualified_name = mem_format("%s.%s", quoted_schema, quoted);
            struct buf key = {0};

            *entry = (struct mapped_name){copy_text(mapping, qualified_name), is_renamed};
            *map_put(&mapping->names, build_name_key(&key, schema_name, name)) = entry;
            require_schema(mapping, quoted_schema);
            buf_release(&key);
            free(qualified_name);
        }
    }
    table_name_release(&mapped);
    return ok;
}

/* Adds the schema in `row` of SQL_SCHEMAS to mapping->schemas. */
static bool add_schema(struct sql_mapping *mapping, struct db *db, const struct name_mapping *rules,
                       const struct db_result *result, int row, struct error *err)
{
    struct table_name mapped = name_mapping_map_table(rules, db_get_text(result, row, 0), "");
    const char *quoted = quote_name(mapping, db, mapped.nspname, err);

    *map_put(&mapping->schemas, span_from_text(db_get_text(result, row, 1))) = (void *)quoted;
    if (db_get_bool(result, row, 2))
        require_schema(mapping, db_get_text(result, row, 1));
    table_name_release(&mapped);
    return quoted != NULL;
}

static struct db_result *run_query(struct db *db, const char *query, struct error *err)
{
    char *sql = mem_format("%s%s", OBJECT_QUERY_PREFIX, query);
    struct db_result *result = db_query(db, sql, DB_NO_ARGS, err);

    free(sql);
    return result;
}

bool sql_mapping_read(struct sql_mapping *mapping, struct db *source, struct text_list rules,
                      struct error *err)
{
    if (!rules.count)
        return true;

    struct name_mapping parsed = {0};
    struct db_result *names =
        name_mapping_parse(&parsed, rules, err) ? run_query(source, SQL_NAMES, err) : NULL;
    struct db_result *schemas = names ? run_query(source, SQL_SCHEMAS, err) : NULL;
    bool ok = schemas != NULL;

    for (int row = 0; ok && row < db_get_row_count(names); row++)
        ok = add_name(mapping, source, &parsed, names, row, err);
    for (int row = 0; ok && row < db_get_row_count(schemas); row++)
        ok = add_schema(mapping, source, &parsed, schemas, row, err);
    db_result_free(schemas);
    db_result_free(names);
    name_mapping_release(&parsed);
    return ok;
}

void sql_mapping_release(struct sql_mapping *mapping)
{
    map_release(&mapping->names);
    map_release(&mapping->schemas);
    map_release(&mapping->quoted_names);
    free(mapping->required_schemas.items);
    arena_release(&mapping->arena);
    *mapping = (struct sql_mapping){0};
}

const char *sql_mapping_map_schema(const struct sql_mapping *mapping, const char *schema_name)
{
    const char *mapped = map_get(&mapping->schemas, span_from_text(schema_name));

    return mapped ? mapped : schema_name;
}

/* The lexer. A dollar-quoted function body is read as SQL too. */

static bool is_identifier_char(char c)
{
    return isalnum((unsigned char)c) || c == '_' || (unsigned char)c >= 0x80;
}

/* Returns the end of the literal or quoted identifier that starts at `start`. */
static const char *skip_quoted(const char *start, bool has_escapes)
{
    const char *next = start + 1;

    for (; *next; next++) {
        if ((has_escapes && *next == '\\' && next[1]) || (*next == *start && next[1] == *start))
            next++;
        else if (*next == *start)
            return next + 1;
    }
    return next;
}

/* Returns the end of the identifier at `start`, which is `start` if there is none. */
static const char *skip_identifier(const char *start)
{
    const char *next = start;

    if (*start == '"')
        return skip_quoted(start, false);
    /* pg_get_functiondef() ends a body with one of these two tags. */
    while (is_identifier_char(*next) ||
           (*next == '$' && next > start && strncmp(next, "$function", 9) != 0 &&
            strncmp(next, "$procedure", 10) != 0))
        next++;
    return next;
}

static char *parse_identifier(const char *start, const char *end)
{
    char *text = mem_copy_span(start, (size_t)(end - start));
    const char *next = text;
    char *name = identifier_parse(&next, "", IDENTIFIER_FOLD_CASE);

    free(text);
    return name;
}

static const struct mapped_name *find_name(const struct sql_mapping *mapping, const char *start,
                                           const char *dot, const char *end)
{
    char *schema_name = parse_identifier(start, dot);
    char *name = parse_identifier(dot + 1, end);
    struct buf key = {0};
    const struct mapped_name *mapped =
        schema_name && name ? map_get(&mapping->names, build_name_key(&key, schema_name, name))
                            : NULL;

    buf_release(&key);
    free(name);
    free(schema_name);
    return mapped;
}

static bool has_suffix(struct span text, const char *suffix)
{
    size_t len = strlen(suffix);

    return text.len >= len && memcmp(text.data + text.len - len, suffix, len) == 0;
}

/* Returns true for a table without an alias. The server prints keywords in upper case. */
static bool needs_alias(struct span before, const char *after)
{
    bool has_alias = after[0] == ' ' && skip_identifier(after + 1) > after + 1 &&
                     !isupper((unsigned char)after[1]);

    return !has_alias && !has_suffix(before, "::") && !has_suffix(before, "INTO ") &&
           *after != '(' && *after != '.';
}

/* Copies the identifier or qualified name at `start` to `out`, and returns its end. */
static const char *rewrite_name(const struct sql_mapping *mapping, const char *start, bool is_query,
                                struct buf *out)
{
    const char *dot = skip_identifier(start);
    const char *end = *dot == '.' ? skip_identifier(dot + 1) : dot;
    const struct mapped_name *mapped = end > dot ? find_name(mapping, start, dot, end) : NULL;

    if (!mapped) {
        buf_add(out, start, (size_t)(end - start));
        return end;
    }

    bool adds_alias = is_query && mapped->is_renamed && needs_alias(buf_get_span(out), end);

    buf_add_text(out, mapped->qualified_name);
    if (adds_alias)
        buf_printf(out, " %.*s", (int)(end - dot - 1), dot + 1);
    return end;
}

/* Copies the string literal at `start` to `out`, and returns its end. */
static const char *rewrite_literal(const struct sql_mapping *mapping, const char *start,
                                   struct buf *out)
{
    const char *end = skip_quoted(start, has_suffix(buf_get_span(out), "E") ||
                                             has_suffix(buf_get_span(out), "e"));

    if (strncmp(end, "::reg", 5) != 0 && strncmp(end, "::\"reg", 6) != 0) {
        buf_add(out, start, (size_t)(end - start));
        return end;
    }

    /* The content of a regclass or regproc literal is a name. */
    struct buf name = {0};
    struct buf mapped = {0};

    for (const char *next = start + 1; next < end - 1; next += *next == '\'' ? 2 : 1)
        buf_add_char(&name, *next);
    buf_add_text(&mapped, rewrite_name(mapping, buf_get_text(&name), false, &mapped));
    buf_add_char(out, '\'');
    for (size_t i = 0; i < mapped.len; i++)
        buf_printf(out, "%c%s", mapped.data[i], mapped.data[i] == '\'' ? "'" : "");
    buf_add_char(out, '\'');
    buf_release(&mapped);
    buf_release(&name);
    return end;
}

/* Returns the length of the comment at `text`, or else 1. */
static size_t get_other_token_length(const char *text)
{
    const char *comment_end = strncmp(text, "/*", 2) == 0 ? strstr(text, "*/") : NULL;

    if (comment_end)
        return (size_t)(comment_end - text) + 2;
    return strncmp(text, "--", 2) == 0 ? strcspn(text, "\n") : 1;
}

void sql_mapping_rewrite(const struct sql_mapping *mapping, const char *sql, bool is_query,
                         struct buf *out)
{
    if (!mapping->names.count) {
        buf_add_text(out, sql);
        return;
    }
    while (*sql) {
        if (*sql == '\'') {
            sql = rewrite_literal(mapping, sql, out);
        } else if (*sql == '"' || is_identifier_char(*sql)) {
            sql = rewrite_name(mapping, sql, is_query, out);
        } else {
            size_t len = get_other_token_length(sql);

            buf_add(out, sql, len);
            sql += len;
        }
    }
}
