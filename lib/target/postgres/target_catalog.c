/* Queries the target's system catalog, and converts the rows into struct target_relation. */
#include "target/postgres/target_catalog.h"

#include <stdlib.h>

#include "base/invariant.h"
#include "base/units.h"
#include "base/wait.h"
#include "pg/selection.h"

/*
 * A block is read after UNCACHED_LOOKUP_COUNT lookups of its tables have missed the cache. So small
 * feeds read no block, and lookups in random order do not read one each after the cache expires.
 */
enum { UNCACHED_LOOKUP_COUNT = 32, CACHE_BLOCK_SIZE = 256, CACHE_LIFETIME_MS = 5000 };

struct target_catalog {
    struct db *db;
    struct arena parse_arena;

    struct map miss_counts; /* from a block's first id to a size_t, since it was last read */
    struct arena miss_count_arena;
    int64_t cache_time_ms; /* when the first block was read */
    struct db_result **blocks;
    size_t block_count;
    size_t block_capacity;
    struct map blocks_by_first_id;
    struct map relations_by_id; /* from a table state's id to its struct cached_relation */
    struct arena cache_arena;
};

/*
 * The queries describe the table c. Columns, indexes and partitions each come as one text array, in
 * which the fields of each item follow those of the previous item.
 */
/* clang-format off */
enum {
    COLUMN_NAME, COLUMN_ATTNUM, COLUMN_QUOTED_NAME, COLUMN_TYPE, COLUMN_IS_NOT_NULL,
    COLUMN_IS_GENERATED, COLUMN_IS_IDENTITY_ALWAYS, COLUMN_IS_ARRAY, COLUMN_BASE, COLUMN_BASE_OID,
    COLUMN_TYPMOD, COLUMN_USER_BASE, COLUMN_IS_NESTED, COLUMN_EQUALITY_OPERATOR,
    COLUMN_INHERITED_FROM, COLUMN_ENUM_NSPNAME, COLUMN_ENUM_NAME, COLUMN_FIELD_COUNT
};

#define ELEMENT_TYPE " WHERE e.oid = coalesce(nullif(b.typelem, 0), b.oid)"

#define COLUMNS \
    "SELECT array_agg(ARRAY[a.attname::text, a.attnum::text, quote_ident(a.attname)," \
    " format_type(a.atttypid, a.atttypmod), a.attnotnull::text, (a.attgenerated <> '')::text," \
    " (a.attidentity = 'a')::text, (b.typcategory = 'A')::text, format_type(b.oid, -1)," \
    " b.oid::text, b.mod::text, CASE WHEN b.oid >= 16384 THEN format_type(b.oid, b.mod) END," \
    " CASE WHEN b.oid >= 16384 THEN (SELECT (e.typtype NOT IN ('b', 'e'))::text FROM pg_type e" \
    ELEMENT_TYPE ") END," \
    " CASE WHEN b.oid >= 16384 THEN (SELECT format('OPERATOR(%s.=)'," \
    "  o.oprnamespace::regnamespace) FROM pg_operator o WHERE o.oprname = '='" \
    "  AND o.oprleft = b.oid AND o.oprright = b.oid AND o.oprnamespace = b.typnamespace) END," \
    " CASE WHEN a.attinhcount > 0 THEN (WITH RECURSIVE up(oid, depth) AS (SELECT c.oid, 0" \
    "  UNION ALL SELECT i.inhparent, depth + 1 FROM up JOIN pg_inherits i ON i.inhrelid = up.oid" \
    "  JOIN pg_attribute p ON p.attrelid = i.inhparent AND p.attname = a.attname)" \
    "  SELECT oid::regclass::text FROM up ORDER BY depth DESC LIMIT 1) END]" \
    " || coalesce(CASE WHEN b.oid >= 16384 THEN (SELECT ARRAY[n.nspname::text, e.typname::text]" \
    "  FROM pg_type e JOIN pg_namespace n ON n.oid = e.typnamespace" \
    ELEMENT_TYPE " AND e.typtype = 'e') END, ARRAY[NULL, NULL]::text[]) ORDER BY a.attnum)" \
    " FROM pg_attribute a, LATERAL (WITH RECURSIVE down AS (" \
    "  SELECT oid, a.atttypmod AS mod, typbasetype, typtypmod, typelem, typcategory, typnamespace" \
    "  FROM pg_type WHERE oid = a.atttypid UNION ALL" \
    "  SELECT t.oid, d.typtypmod, t.typbasetype, t.typtypmod, t.typelem, t.typcategory," \
    "   t.typnamespace FROM down d, LATERAL (SELECT * FROM pg_type" \
    "   WHERE oid = d.typbasetype OFFSET 0) t)" \
    "  SELECT * FROM down WHERE typbasetype = 0) b" \
    " WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped"

enum {
    INDEX_ATTNUMS, INDEX_IS_PRIMARY, INDEX_IS_UNIQUE, INDEX_IS_IMMEDIATE, INDEX_IS_EXCLUSION,
    INDEX_IS_REPLICA_IDENTITY, INDEX_SUPPORTS_EQUALITY, INDEX_NAME, INDEX_CONSTRAINT_NAME,
    INDEX_FIELD_COUNT
};

/* An exclusion constraint that is also unique is a key WITHOUT OVERLAPS. */
#define INDEXES \
    "SELECT array_agg(ARRAY[array_to_string((i.indkey::int2[])[0:i.indnkeyatts - 1], ' ')," \
    " i.indisprimary::text, (i.indisunique OR i.indisexclusion)::text, i.indimmediate::text," \
    " i.indisexclusion::text, i.indisreplident::text," \
    " (i.indisvalid AND i.indpred IS NULL AND CASE WHEN i.indisexclusion" \
    "  THEN i.indisunique ELSE NOT EXISTS (" \
    "  SELECT FROM generate_series(0, i.indnkeyatts - 1) k" \
    "  WHERE i.indcollation[k] IS DISTINCT FROM (SELECT attcollation FROM pg_attribute" \
    "   WHERE attrelid = c.oid AND attnum = i.indkey[k])" \
    "  OR NOT (SELECT opcdefault AND opcmethod = (SELECT oid FROM pg_am WHERE amname = 'btree')" \
    "   FROM pg_opclass WHERE oid = i.indclass[k])) END)::text," \
    " CASE WHEN NOT i.indisprimary THEN i.indexrelid::regclass::text END," \
    " (SELECT conname::text FROM pg_constraint WHERE conrelid = c.oid" \
    "  AND conindid = i.indexrelid AND contype IN ('p', 'u', 'x'))] ORDER BY i.indisprimary DESC)" \
    " FROM pg_index i WHERE i.indrelid = c.oid"

enum {
    PARTITION_OID, PARTITION_RELNAME, PARTITION_NAME, PARTITION_REPLICA_IDENTITY,
    PARTITION_FIELD_COUNT
};

#define PARTITIONS \
    SQL_PARTITION_TREE \
    "SELECT array_agg(ARRAY[p.oid::text, p.relname::text," \
    " format('%s.%I', p.relnamespace::regnamespace, p.relname), p.relreplident::text])" \
    " FROM tree, LATERAL (SELECT * FROM pg_class WHERE oid = tree.oid OFFSET 0) p" \
    " WHERE p.relkind <> 'p' AND p.oid <> c.oid"

enum { TRIGGERS_ANY, TRIGGERS_USER_DEFINED, TRIGGERS_DEFAULT_TRIGGER, TRIGGERS_FIELD_COUNT };

#define TRIGGERS \
    SQL_PARTITION_TREE \
    "SELECT ARRAY[(count(*) > 0)::text, bool_or(is_user)::text," \
    "  min(name) FILTER (WHERE is_user AND state = 'O')]" \
    " FROM tree, LATERAL (SELECT format('trigger \"%s\"', tgname), tgenabled, NOT tgisinternal" \
    "  FROM pg_trigger WHERE tgrelid = tree.oid AND tgname <> '" WRITE_BLOCK_TRIGGER "' UNION ALL" \
    "  SELECT format('rule \"%s\"', rulename), ev_enabled, true FROM pg_rewrite" \
    "  WHERE ev_class = tree.oid) t(name, state, is_user) WHERE state::text IN ('A'," \
    "  CASE current_setting('session_replication_role') WHEN 'replica' THEN 'R' ELSE 'O' END)"

#define FLATTEN(query) "ARRAY(SELECT unnest((" query ")))"

/* The last two result columns come only with FROM_BLOCK. */
enum {
    RELATION_OID, RELATION_KIND, RELATION_NAME, RELATION_COLUMNS, RELATION_INDEXES,
    RELATION_TYPE_SIGNATURE, RELATION_FINGERPRINT, RELATION_PARTITIONS, RELATION_IS_PARTITION,
    RELATION_REPLICA_IDENTITY, RELATION_TRIGGERS, RELATION_STATE_ID, RELATION_OWNER
};

/* The select list has two parts, because ISO C limits the length of a string. */
static const char SELECT_LIST_START[] =
    "c.oid, c.relkind, format('%s.%I', c.relnamespace::regnamespace, c.relname), "
    FLATTEN(COLUMNS) ", ";
static const char SELECT_LIST_END[] =
    FLATTEN(INDEXES) ", " SQL_TYPE_SIGNATURE("c.oid") ", " SQL_FINGERPRINT ", "
    FLATTEN(PARTITIONS) ", c.relispartition, c.relreplident, (" TRIGGERS ")";

static const char FROM_NAME[] = " FROM pg_class c WHERE c.oid = " SQL_TABLE_OID;

static const char FROM_BLOCK[] =
    ", h.id, (SELECT feed FROM pgcdc.claims WHERE schema_name = h.nspname"
    "  AND table_name = h.relname)"
    " FROM (SELECT id, state #>> '{extra,into,schema}', state #>> '{extra,into,table}'"
    "  FROM pgcdc.holdings WHERE feed = $1 AND id BETWEEN $2 AND $3) h(id, nspname, relname),"
    " LATERAL (SELECT * FROM pg_class WHERE relname = h.relname::name AND relnamespace ="
    "  (SELECT oid FROM pg_namespace WHERE nspname = h.nspname::name) OFFSET 0) c";
/* clang-format on */

/* Returns false for NULL. */
static bool parse_bool(const char *text)
{
    return text && *text == 't';
}

static int64_t parse_integer(const char *text)
{
    return strtoll(text, NULL, 10);
}

static enum target_identity parse_replica_identity(const char *relreplident)
{
    switch (*relreplident) {
    case 'd':
        return TARGET_IDENTITY_DEFAULT;
    case 'f':
        return TARGET_IDENTITY_FULL;
    case 'i':
        return TARGET_IDENTITY_INDEX;
    default:
        return TARGET_IDENTITY_NOTHING;
    }
}

static void parse_columns(struct target_relation *relation, struct text_list fields)
{
    struct table_definition *definition = &relation->definition;

    definition->column_count = fields.count / COLUMN_FIELD_COUNT;
    definition->columns = mem_alloc_zeroed(definition->column_count, sizeof *definition->columns);
    relation->attributes = mem_alloc_zeroed(definition->column_count, sizeof *relation->attributes);
    for (size_t i = 0; i < definition->column_count; i++) {
        const char **field = fields.items + i * COLUMN_FIELD_COUNT;

        definition->columns[i] = (struct column_definition){
            .name = mem_copy_text(field[COLUMN_NAME]),
            .type = mem_copy_text(field[COLUMN_TYPE]),
            .inherited_from = mem_copy_text(field[COLUMN_INHERITED_FROM]),
            .id = (int)parse_integer(field[COLUMN_ATTNUM]),
            .is_not_null = parse_bool(field[COLUMN_IS_NOT_NULL]),
            .is_generated = parse_bool(field[COLUMN_IS_GENERATED]),
        };
        relation->attributes[i] = (struct target_attribute){
            .definition = &definition->columns[i],
            .quoted_name = mem_copy_text(field[COLUMN_QUOTED_NAME]),
            .base_type = {(uint32_t)parse_integer(field[COLUMN_BASE_OID]),
                          (int32_t)parse_integer(field[COLUMN_TYPMOD])},
            .base = mem_copy_text(field[COLUMN_BASE]),
            .user_base = mem_copy_text(field[COLUMN_USER_BASE]),
            .equality_operator = mem_copy_text(field[COLUMN_EQUALITY_OPERATOR]),
            .enum_nspname = mem_copy_text(field[COLUMN_ENUM_NSPNAME]),
            .enum_name = mem_copy_text(field[COLUMN_ENUM_NAME]),
            .is_nested = parse_bool(field[COLUMN_IS_NESTED]),
            .is_array = parse_bool(field[COLUMN_IS_ARRAY]),
            .is_identity_always = parse_bool(field[COLUMN_IS_IDENTITY_ALWAYS]),
        };
    }
}

/* Parses attnums that are separated by spaces. */
static struct column_id_list parse_attnums(const char *text)
{
    struct column_id_list list = {0};

    for (char *end; *text; text = end) {
        list.ids = mem_resize(list.ids, list.count + 1, sizeof *list.ids);
        list.ids[list.count++] = (int)strtol(text, &end, 10);
        ASSERT(end > text);
    }
    return list;
}

static void parse_indexes(struct table_definition *definition, struct text_list fields)
{
    definition->index_count = fields.count / INDEX_FIELD_COUNT;
    definition->indexes = mem_alloc_zeroed(definition->index_count, sizeof *definition->indexes);
    for (size_t i = 0; i < definition->index_count; i++) {
        const char **field = fields.items + i * INDEX_FIELD_COUNT;

        definition->indexes[i] = (struct index_definition){
            .name = mem_copy_text(field[INDEX_NAME]),
            .constraint_name = mem_copy_text(field[INDEX_CONSTRAINT_NAME]),
            .columns = parse_attnums(field[INDEX_ATTNUMS]),
            .is_primary = parse_bool(field[INDEX_IS_PRIMARY]),
            .is_unique = parse_bool(field[INDEX_IS_UNIQUE]),
            .is_immediate = parse_bool(field[INDEX_IS_IMMEDIATE]),
            .is_exclusion = parse_bool(field[INDEX_IS_EXCLUSION]),
            .supports_equality = parse_bool(field[INDEX_SUPPORTS_EQUALITY]),
            .is_replica_identity = parse_bool(field[INDEX_IS_REPLICA_IDENTITY]),
        };
    }
}

static void parse_partitions(struct target_relation *relation, struct text_list fields)
{
    relation->partition_count = fields.count / PARTITION_FIELD_COUNT;
    relation->partitions =
        mem_alloc_zeroed(relation->partition_count, sizeof *relation->partitions);
    for (size_t i = 0; i < relation->partition_count; i++) {
        const char **field = fields.items + i * PARTITION_FIELD_COUNT;

        relation->partitions[i] = (struct target_partition){
            .oid = (uint32_t)parse_integer(field[PARTITION_OID]),
            .name = mem_copy_text(field[PARTITION_NAME]),
            .relname = mem_copy_text(field[PARTITION_RELNAME]),
            .replica_identity = parse_replica_identity(field[PARTITION_REPLICA_IDENTITY]),
        };
    }
}

static void parse_triggers(struct target_relation *relation, struct text_list fields)
{
    ASSERT(fields.count == TRIGGERS_FIELD_COUNT);
    relation->has_triggers = parse_bool(fields.items[TRIGGERS_ANY]);
    relation->has_user_triggers = parse_bool(fields.items[TRIGGERS_USER_DEFINED]);
    relation->default_trigger = mem_copy_text(fields.items[TRIGGERS_DEFAULT_TRIGGER]);
}

static struct target_relation *parse_relation(const struct db_result *result, int row,
                                              struct arena *arena)
{
    struct target_relation *relation = mem_alloc_zeroed(1, sizeof *relation);
    char relkind = *db_get_text(result, row, RELATION_KIND);

    *relation = (struct target_relation){
        .definition = {.is_partitioned = relkind == 'p',
                       .replica_identity = parse_replica_identity(
                           db_get_text(result, row, RELATION_REPLICA_IDENTITY))},
        .oid = db_get_oid(result, row, RELATION_OID),
        .name = mem_copy_text(db_get_text(result, row, RELATION_NAME)),
        .type_signature = mem_copy_text(db_get_text(result, row, RELATION_TYPE_SIGNATURE)),
        .fingerprint = mem_copy_text(db_get_text(result, row, RELATION_FINGERPRINT)),
        .is_table = relkind == 'r' || relkind == 'p',
        .is_partition = db_get_bool(result, row, RELATION_IS_PARTITION),
    };
    parse_columns(relation, db_get_array(result, row, RELATION_COLUMNS, arena));
    parse_indexes(&relation->definition, db_get_array(result, row, RELATION_INDEXES, arena));
    parse_partitions(relation, db_get_array(result, row, RELATION_PARTITIONS, arena));
    parse_triggers(relation, db_get_array(result, row, RELATION_TRIGGERS, arena));
    arena_reset(arena);
    return relation;
}

void target_relation_free(struct target_relation *relation)
{
    if (!relation)
        return;
    for (size_t i = 0; i < relation->definition.column_count; i++) {
        struct target_attribute *attribute = &relation->attributes[i];

        free(attribute->quoted_name);
        free(attribute->base);
        free(attribute->user_base);
        free(attribute->equality_operator);
        free(attribute->enum_nspname);
        free(attribute->enum_name);
    }
    for (size_t i = 0; i < relation->partition_count; i++) {
        free(relation->partitions[i].name);
        free(relation->partitions[i].relname);
    }
    table_definition_release(&relation->definition);
    free(relation->attributes);
    free(relation->partitions);
    free(relation->name);
    free(relation->type_signature);
    free(relation->fingerprint);
    free(relation->default_trigger);
    free(relation);
}

/* Returns NULL if `column` is NULL. */
static const struct target_attribute *get_attribute(const struct target_relation *relation,
                                                    const struct column_definition *column)
{
    return column ? &relation->attributes[column - relation->definition.columns] : NULL;
}

const struct target_attribute *
target_relation_find_by_attnum(const struct target_relation *relation, int attnum)
{
    return get_attribute(relation,
                         table_definition_find_column_by_id(&relation->definition, attnum));
}

const struct target_attribute *target_relation_find_by_name(const struct target_relation *relation,
                                                            const char *name)
{
    return get_attribute(relation,
                         table_definition_find_column(&relation->definition, name, false));
}

const char *target_relation_get_only_keyword(const struct target_relation *relation)
{
    return relation->definition.is_partitioned ? "" : "ONLY ";
}

struct target_catalog *target_catalog_new(struct db *db)
{
    struct target_catalog *catalog = mem_alloc_zeroed(1, sizeof *catalog);

    catalog->db = db;
    return catalog;
}

void target_catalog_clear_cache(struct target_catalog *catalog)
{
    if (!catalog->block_count)
        return;
    while (catalog->block_count)
        db_result_free(catalog->blocks[--catalog->block_count]);
    map_clear(&catalog->blocks_by_first_id);
    map_clear(&catalog->relations_by_id);
    arena_reset(&catalog->cache_arena);
}

void target_catalog_expire_cache(struct target_catalog *catalog)
{
    if (clock_get_monotonic_ms() - catalog->cache_time_ms > CACHE_LIFETIME_MS)
        target_catalog_clear_cache(catalog);
}

void target_catalog_free(struct target_catalog *catalog)
{
    target_catalog_clear_cache(catalog);
    free(catalog->blocks);
    map_release(&catalog->blocks_by_first_id);
    map_release(&catalog->relations_by_id);
    map_release(&catalog->miss_counts);
    arena_release(&catalog->miss_count_arena);
    arena_release(&catalog->cache_arena);
    arena_release(&catalog->parse_arena);
    free(catalog);
}

/* Runs the select list, followed by FROM_NAME or FROM_BLOCK. The caller frees the result. */
static struct db_result *query_relations(struct db *db, const char *from_clause, int arg_count,
                                         const char *const *args, struct error *err)
{
    char *sql = mem_format("SELECT %s%s%s", SELECT_LIST_START, SELECT_LIST_END, from_clause);
    struct db_result *result = db_query_prepared(db, sql, arg_count, args, err);

    free(sql);
    return result;
}

bool target_catalog_read_relation(struct target_catalog *catalog, struct table_name name,
                                  uint32_t fallback_oid, struct target_relation **relation,
                                  struct error *err)
{
    struct db_result *result =
        query_relations(catalog->db, FROM_NAME,
                        DB_ARGS(name.nspname, name.relname, db_format_oid(fallback_oid).text), err);

    if (!result)
        return false;
    target_relation_free(*relation);
    *relation = db_get_row_count(result) ? parse_relation(result, 0, &catalog->parse_arena) : NULL;
    db_result_free(result);
    return true;
}

bool target_table_has_stored_name(const struct target_table *table)
{
    const struct table_state *state = table->state;

    return table_name_equal(table->name,
                            (struct table_name){state->target_nspname, state->target_relname});
}

/* Caches the relations of the CACHE_BLOCK_SIZE table states from `first_id` on. */
static bool read_block(struct target_catalog *catalog, const char *feed_id, int64_t first_id,
                       struct error *err)
{
    struct db_result *result =
        query_relations(catalog->db, FROM_BLOCK,
                        DB_ARGS(feed_id, format_i64(first_id).text,
                                format_i64(first_id + CACHE_BLOCK_SIZE - 1).text),
                        err);

    if (!result)
        return false;
    if (!catalog->block_count)
        catalog->cache_time_ms = clock_get_monotonic_ms();
    catalog->blocks = mem_grow(catalog->blocks, &catalog->block_capacity, catalog->block_count + 1,
                               sizeof(struct db_result *));
    catalog->blocks[catalog->block_count++] = result;
    *map_put(&catalog->blocks_by_first_id, MAP_KEY(first_id)) = result;
    for (int row = 0; row < db_get_row_count(result); row++) {
        struct cached_relation *cached = arena_alloc(&catalog->cache_arena, sizeof *cached);
        int64_t id = db_get_int(result, row, RELATION_STATE_ID);

        *cached = (struct cached_relation){db_get_text(result, row, RELATION_OWNER), result, row};
        *map_put(&catalog->relations_by_id, MAP_KEY(id)) = cached;
    }
    return true;
}

/* Counts a cache miss in the block from `first_id` on. Returns true if that should now be read. */
static bool count_cache_miss(struct target_catalog *catalog, int64_t first_id)
{
    void **entry = map_put(&catalog->miss_counts, MAP_KEY(first_id));
    size_t *miss_count = *entry;

    if (!miss_count) {
        *entry = miss_count = arena_alloc(&catalog->miss_count_arena, sizeof *miss_count);
        *miss_count = 0;
    }
    *miss_count = *miss_count == UNCACHED_LOOKUP_COUNT ? 0 : *miss_count + 1;
    return *miss_count == 0;
}

bool target_catalog_find_cached(struct target_catalog *catalog, const char *feed_id,
                                const struct target_table *table,
                                const struct cached_relation **cached, struct error *err)
{
    const struct table_state *state = table->state;
    int64_t first_id = state->id - state->id % CACHE_BLOCK_SIZE;

    *cached = NULL;
    if (state->applied_schema != table->schema || !target_table_has_stored_name(table))
        return true;
    if (!map_get(&catalog->blocks_by_first_id, MAP_KEY(first_id)) &&
        count_cache_miss(catalog, first_id) && !read_block(catalog, feed_id, first_id, err))
        return false;
    *cached = map_get(&catalog->relations_by_id, MAP_KEY(state->id));
    return true;
}

struct target_relation *target_catalog_copy_cached(struct target_catalog *catalog,
                                                   const struct cached_relation *cached)
{
    return parse_relation(cached->result, cached->row, &catalog->parse_arena);
}
