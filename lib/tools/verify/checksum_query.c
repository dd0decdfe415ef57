#include "tools/verify/checksum_query.h"

#include <stdlib.h>

#include "capture/table_query.h"
#include "tools/verify/kept_rows.h"
#include "types/type_oid.h"

enum hash_method {
    HASH_OUTPUT_TEXT,
    HASH_INTEGER,
    HASH_BOOL,
    HASH_STRING,
    HASH_TEXT_CAST,
    HASH_FLOAT,
    HASH_UUID,
    HASH_NATIVE,
    HASH_AS_JSONB,
    HASH_AS_NUMERIC,
};

/* concat() calls the type's output function, which a cast to text does not always do. */
#define SQL_OUTPUT_TEXT "(CASE num_nulls(@) WHEN 0 THEN concat(@) END COLLATE \"C\")"

/*
 * In a template, @ is the column and # is a seed. An integer is passed as the seed argument,
 * because hashint8 combines its two halves. hashfloat8 does not distinguish -0 from 0. Some hash
 * functions can be called only through an array. A result of type text is hashed afterwards.
 */
static const struct {
    const char *sql_template;
    bool returns_text;
} HASH_METHODS[] = {
    [HASH_OUTPUT_TEXT] = {SQL_OUTPUT_TEXT, true},
    [HASH_INTEGER] = {"hashint4extended(#, @)", false},
    [HASH_BOOL] = {"hashint4extended(#, @::bool::int4)", false},
    [HASH_STRING] = {"(@::text COLLATE \"C\")", true},
    [HASH_TEXT_CAST] = {"@::text", true},
    [HASH_FLOAT] = {"CASE @ WHEN 0 THEN hashint4extended(#, length(@::text))"
                    " ELSE hashfloat8extended(@, #) END",
                    false},
    [HASH_UUID] = {"uuid_hash_extended(@, #)", false},
    [HASH_NATIVE] = {"hash_array_extended(ARRAY[@], #)", false},
    [HASH_AS_JSONB] = {"@::jsonb::text", true},
    [HASH_AS_NUMERIC] = {"trim_scale(@::numeric)::text", true},
};

/* Lists a relation's columns with their base types. Without columns it has one row of nulls. */
static const char SQL_TARGET_COLUMNS[] =
    "WITH RECURSIVE t AS (SELECT c.oid, relkind FROM pg_class c JOIN pg_namespace n"
    "  ON n.oid = relnamespace WHERE nspname = $1 AND relname = $2"
    "  AND relkind IN ('r', 'p', 'v', 'f')),"
    " a(name, type, typmod) AS (SELECT attname, atttypid, atttypmod FROM pg_attribute, t"
    "  WHERE attrelid = t.oid AND attnum > 0 AND NOT attisdropped UNION ALL"
    "  SELECT name, typbasetype, typtypmod FROM a JOIN pg_type ON oid = type AND typtype = 'd')"
    "SELECT t.oid, name, type, typmod"
    " FROM t LEFT JOIN (a JOIN pg_type y ON y.oid = a.type AND typtype <> 'd') ON true";

enum { TARGET_OID, TARGET_COLUMN_NAME, TARGET_COLUMN_TYPE, TARGET_COLUMN_TYPMOD };

/* An inheritance child is no leaf: it is compared as a table of its own. */
static const char SQL_LEAVES[] =
    "WITH RECURSIVE tree AS (SELECT oid, relkind FROM pg_class WHERE oid = $1 UNION ALL"
    "  SELECT inhrelid, (SELECT relkind FROM pg_class WHERE oid = inhrelid) FROM tree t, LATERAL"
    "   (SELECT inhrelid FROM pg_inherits WHERE inhparent = t.oid OFFSET 0) i WHERE relkind = 'p')"
    "SELECT oid FROM tree WHERE relkind <> 'p'";

/* The type that a source column has on the target. `oid` is 0 if the target lacks the column. */
struct checksum_target_type {
    uint32_t oid;
    int32_t typmod;
};

size_t row_identity_get_column_count(const struct table_schema *schema)
{
    return schema->key_count ? schema->key_count : schema->column_count;
}

size_t row_identity_get_column_index(const struct table_schema *schema, size_t identity_index)
{
    return schema->key_count ? schema->key[identity_index] : identity_index;
}

static enum hash_method get_default_method(uint32_t type_oid)
{
    switch (type_oid) {
    case OID_INT2:
    case OID_INT4:
    case OID_INT8:
        return HASH_INTEGER;
    case OID_BOOL:
        return HASH_BOOL;
    case OID_TEXT:
    case OID_VARCHAR:
        return HASH_STRING;
    case OID_FLOAT4:
    case OID_FLOAT8:
        return HASH_FLOAT;
    case OID_BYTEA:
    case OID_DATE:
    case OID_TIMESTAMP:
    case OID_TIMESTAMPTZ:
        return HASH_NATIVE;
    case OID_UUID:
        return HASH_UUID;
    case OID_NUMERIC:
    case OID_JSON:
    case OID_JSONB:
        return HASH_TEXT_CAST;
    default:
        return HASH_OUTPUT_TEXT;
    }
}

bool checksum_query_is_integer_type(uint32_t type_oid)
{
    return get_default_method(type_oid) == HASH_INTEGER;
}

static bool is_json_type(uint32_t type_oid)
{
    return type_oid == OID_JSON || type_oid == OID_JSONB;
}

static bool is_exact_numeric_type(uint32_t type_oid)
{
    return type_oid == OID_NUMERIC || checksum_query_is_integer_type(type_oid);
}

/* An identity is matched with the WAL by its text, so its columns are never compared by value. */
static enum hash_method choose_hash_method(const struct column *column,
                                           struct checksum_target_type target, bool in_identity)
{
    enum hash_method method = get_default_method(target.oid);

    if (method == get_default_method(column->base_oid) &&
        (method == HASH_INTEGER || method == HASH_STRING))
        return method;
    if (target.oid == column->base_oid &&
        (target.oid != OID_NUMERIC || target.typmod == column->typmod))
        return method;
    if (!in_identity && is_json_type(target.oid) && is_json_type(column->base_oid))
        return HASH_AS_JSONB;
    if (!in_identity && is_exact_numeric_type(target.oid) &&
        is_exact_numeric_type(column->base_oid))
        return HASH_AS_NUMERIC;
    return HASH_OUTPUT_TEXT;
}

static void expand_template(struct buf *sql, const char *sql_template, const struct column *column,
                            size_t seed)
{
    for (; *sql_template; sql_template++)
        if (*sql_template == '@')
            buf_add_identifier(sql, column->name);
        else if (*sql_template == '#')
            buf_add_u64(sql, seed);
        else
            buf_add_char(sql, *sql_template);
}

/* Each column has its own seed, so that swapping the values of two columns changes the checksum. */
static void add_column_hash(struct buf *sql, const struct column *column, size_t seed,
                            enum hash_method method, bool has_same_encoding)
{
    bool returns_text = HASH_METHODS[method].returns_text;

    buf_add_text(sql, "coalesce(");
    if (returns_text)
        buf_add_text(sql, has_same_encoding ? "hashtextextended("
                                            : "hash_record_extended(ROW(convert_to(");
    expand_template(sql, HASH_METHODS[method].sql_template, column, seed);
    if (returns_text)
        expand_template(sql, has_same_encoding ? ", #)" : ", 'UTF8')), #)", column, seed);
    buf_add_text(sql, ", 0)");
}

static void build_expressions(struct checksum_query *query,
                              const struct checksum_target_type *target_types,
                              bool has_same_encoding)
{
    const struct table_schema *schema = query->schema;

    buf_add_text(&query->identity_hash, "0::int8");
    buf_add_text(&query->value_hash, "0::int8");
    for (size_t i = 0; i < schema->column_count; i++) {
        const struct column *column = &schema->columns[i];
        bool in_identity = column->in_key || !schema->key_count;
        enum hash_method method = choose_hash_method(column, target_types[i], in_identity);
        struct buf *combined_hash = in_identity ? &query->identity_hash : &query->value_hash;

        buf_add_text(combined_hash, " # ");
        add_column_hash(combined_hash, column, i + 1, method, has_same_encoding);
        if (in_identity)
            continue;
        buf_add_text(&query->column_hashes, query->column_hashes.len ? ", " : "");
        add_column_hash(&query->column_hashes, column, i + 1, method, has_same_encoding);
    }
    buf_add_text(&query->identity_text, "array_to_json(ARRAY[");
    for (size_t i = 0; i < row_identity_get_column_count(schema); i++)
        expand_template(&query->identity_text, i ? ", " SQL_OUTPUT_TEXT : SQL_OUTPUT_TEXT,
                        &schema->columns[row_identity_get_column_index(schema, i)], 0);
    buf_add_text(&query->identity_text, "]::text[])::text");
}

/* Fills `target_types` from `target_columns`. Returns a new description of a mismatch, or NULL. */
static char *match_target_columns(const struct table_schema *schema,
                                  const struct db_result *target_columns,
                                  struct checksum_target_type *target_types)
{
    if (!db_get_row_count(target_columns))
        return mem_copy_text("is missing on the target");
    for (int row = 0; row < db_get_row_count(target_columns); row++) {
        const char *name = db_get_text(target_columns, row, TARGET_COLUMN_NAME);
        int index = name ? table_schema_find_column(schema, span_from_text(name)) : -1;

        if (index >= 0)
            target_types[index] = (struct checksum_target_type){
                db_get_oid(target_columns, row, TARGET_COLUMN_TYPE),
                (int32_t)db_get_int(target_columns, row, TARGET_COLUMN_TYPMOD)};
    }
    for (size_t i = 0; i < schema->column_count; i++)
        if (!target_types[i].oid)
            return mem_format("lacks column \"%s\" on the target", schema->columns[i].name);
    return NULL;
}

static bool plan_target_scan(struct checksum_query *query, struct db *target, uint32_t oid,
                             struct error *err)
{
    struct db_result *leaves = db_query(target, SQL_LEAVES, DB_ARGS(db_format_oid(oid).text), err);

    if (!leaves)
        return false;

    size_t leaf_count = (size_t)db_get_row_count(leaves);
    uint32_t *leaf_oids = arena_alloc(&query->arena, (leaf_count + 1) * sizeof *leaf_oids);

    for (size_t i = 0; i < leaf_count; i++)
        leaf_oids[i] = db_get_oid(leaves, (int)i, 0);
    db_result_free(leaves);
    query->tables[SIDE_TARGET] =
        (struct scan_table){.oid = oid, .leaf_oids = leaf_oids, .leaf_count = leaf_count};
    return scan_plan_tables(target, &query->tables[SIDE_TARGET], 1, &query->arena, err);
}

static bool plan_source_scan(struct checksum_query *query, struct db *source, struct error *err)
{
    struct scan_table *table = &query->tables[SIDE_SOURCE];

    *table = table_query_get_scan_table(query->schema, &query->arena);
    if (!scan_plan_tables(source, table, 1, &query->arena, err))
        return false;
    query->page_count = table->block_count;
    return true;
}

void checksum_query_add_relation(const struct checksum_query *query, enum verify_side side,
                                 const struct scan_relation *relation, struct buf *sql)
{
    if (side == SIDE_SOURCE) {
        table_query_add_relation(sql, query->schema, relation, query->row_filters);
    } else {
        buf_add_text(sql, relation->leaf_oids ? " FROM " : " FROM ONLY ");
        buf_add_qualified(sql, relation->nspname, relation->relname);
        buf_add_text(sql, " WHERE true");
    }
    buf_add_span(sql, buf_get_span(&query->kept_row_exclusion));
}

bool checksum_query_build(struct checksum_query *query, struct db *const dbs[SIDE_COUNT],
                          const struct table_schema *schema, const struct row_filters *row_filters,
                          struct table_name target_name, struct error *err)
{
    struct db_result *target_columns =
        db_query(dbs[SIDE_TARGET], SQL_TARGET_COLUMNS,
                 DB_ARGS(target_name.nspname, target_name.relname), err);

    if (!target_columns)
        return false;

    struct checksum_target_type *target_types =
        mem_alloc_zeroed(schema->column_count, sizeof *target_types);

    query->schema = schema;
    query->row_filters = row_filters;
    query->column_names = table_query_list_columns(schema, &query->arena);
    query->schema_mismatch = match_target_columns(schema, target_columns, target_types);
    if (!query->schema_mismatch)
        build_expressions(query, target_types,
                          strcmp(db_get_parameter(dbs[SIDE_SOURCE], "server_encoding"),
                                 db_get_parameter(dbs[SIDE_TARGET], "server_encoding")) == 0);

    bool ok =
        query->schema_mismatch ||
        (kept_rows_add_exclusion(&query->kept_row_exclusion, dbs[SIDE_TARGET], schema, target_name,
                                 err) &&
         plan_source_scan(query, dbs[SIDE_SOURCE], err) &&
         plan_target_scan(query, dbs[SIDE_TARGET], db_get_oid(target_columns, 0, TARGET_OID), err));

    free(target_types);
    db_result_free(target_columns);
    return ok;
}

void checksum_query_release(struct checksum_query *query)
{
    free(query->schema_mismatch);
    arena_release(&query->arena);
    buf_release(&query->kept_row_exclusion);
    buf_release(&query->identity_hash);
    buf_release(&query->identity_text);
    buf_release(&query->value_hash);
    buf_release(&query->column_hashes);
    *query = (struct checksum_query){0};
}

bool checksum_query_check_servers(struct db *const dbs[SIDE_COUNT], struct error *err)
{
    int64_t hashes[SIDE_COUNT];

    for (enum verify_side side = SIDE_SOURCE; side < SIDE_COUNT; side++) {
        struct db_result *result =
            db_query_row(dbs[side], "SELECT hashtext('pgcdc')", DB_NO_ARGS, err);

        if (!result)
            return false;
        hashes[side] = db_get_int(result, 0, 0);
        db_result_free(result);
    }
    return hashes[SIDE_SOURCE] == hashes[SIDE_TARGET] ||
           error_set(err, STATUS_LOCAL, "cannot compare servers of different byte orders");
}
