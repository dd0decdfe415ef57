/* Resolves domains, arrays, enums and composites in the catalog, and caches the results. */
#include "pg/type_cache.h"

#include <stdlib.h>

#include "base/map.h"
#include "pg/user_types.h"
#include "types/type_oid.h"

/*
 * `unwrapped` resolves domains and one level of array. An array of a domain over an array has no
 * base type of its own, and its text is that of text[]. `contained` finds the composites within a
 * type, and `nested` the enums. format_type() ignores the transaction's snapshot, and returns
 * question marks for a type that has been dropped since.
 */
static const char SQL_TYPES[] =
    "WITH RECURSIVE unwrapped AS ("
    " SELECT type, mod, type AS base, mod AS basemod, false AS is_array, 0 AS depth"
    " FROM unnest($1::oid[], $2::int4[]) u(type, mod)"
    " UNION ALL"
    " SELECT w.type, w.mod, CASE t.typtype WHEN 'd' THEN t.typbasetype ELSE t.typelem END,"
    "  CASE t.typtype WHEN 'd' THEN t.typtypmod ELSE w.basemod END,"
    "  w.is_array OR t.typtype <> 'd', w.depth + 1"
    " FROM unwrapped w JOIN pg_type t ON t.oid = w.base WHERE t.typtype = 'd'"
    "  OR NOT w.is_array AND t.oid = (SELECT e.typarray FROM pg_type e WHERE e.oid = t.typelem))"
    "SELECT w.type, w.mod, coalesce(nullif(format_type(w.type, w.mod), repeat('?', 3)), f.name),"
    " f.name, b.oid, b.mod,"
    " n.nspname, t.typname, CASE t.typtype WHEN 'e' THEN"
    "  ARRAY(SELECT enumlabel FROM pg_enum WHERE enumtypid = t.oid ORDER BY enumsortorder) END,"
    " CASE t.typtype WHEN 'c' THEN (WITH RECURSIVE contained(oid) AS (SELECT t.oid UNION"
    "   SELECT unnest(ARRAY[p.typbasetype, p.typelem] || ARRAY(SELECT atttypid FROM pg_attribute"
    "    WHERE attrelid = p.typrelid AND attnum > 0)) FROM contained r JOIN pg_type p ON p.oid = "
    "r.oid)"
    "  SELECT coalesce(string_agg(format('%s:%s', a.attnum, a.atttypid), ','"
    "   ORDER BY p.oid, a.attnum), '') FROM contained r JOIN pg_type p ON p.oid = r.oid"
    "   JOIN pg_attribute a ON a.attrelid = p.typrelid AND a.attnum > 0 AND NOT a.attisdropped) "
    "END,"
    " CASE WHEN t.oid >= 16384 THEN (WITH RECURSIVE nested(oid) AS (SELECT t.oid UNION"
    "   SELECT unnest(ARRAY[p.typbasetype, p.typelem] || ARRAY(SELECT atttypid FROM pg_attribute"
    "    WHERE attrelid = p.typrelid AND attnum > 0) || ARRAY(SELECT rngsubtype FROM pg_range"
    "    WHERE p.oid IN (rngtypid, rngmultitypid))) FROM nested r JOIN pg_type p ON p.oid = r.oid)"
    "  SELECT string_agg(format('%s %s', e.oid, e.xmin), ' '"
    "    ORDER BY e.enumtypid, e.enumsortorder) FROM nested r"
    "   JOIN pg_enum e ON e.enumtypid = r.oid) END"
    " FROM (SELECT DISTINCT ON (type, mod) * FROM unwrapped ORDER BY type, mod, depth DESC) w"
    " JOIN pg_type t ON t.oid = w.base JOIN pg_namespace n ON n.oid = t.typnamespace,"
    " LATERAL (SELECT CASE WHEN NOT w.is_array THEN t.oid WHEN t.typarray <> 0 THEN t.typarray"
    "   ELSE 'text[]'::regtype::oid END,"
    "  CASE WHEN w.is_array AND t.typarray = 0 THEN -1 ELSE w.basemod END) b(oid, mod),"
    " coalesce(nullif(format_type(b.oid, b.mod), repeat('?', 3)), 'text') f(name)";

enum {
    TYPE_OID,
    TYPE_TYPMOD,
    TYPE_NAME,
    TYPE_BASE,
    TYPE_BASE_OID,
    TYPE_BASE_TYPMOD,
    TYPE_ENUM_SCHEMA,
    TYPE_ENUM_NAME,
    TYPE_ENUM_LABELS, /* null unless the type is an enum */
    TYPE_FIELDS,
    TYPE_LABEL_STAMPS, /* the oid and xmin of each label, all separated by spaces */
};

struct type_cache_key {
    uint32_t oid;
    int32_t typmod;
};

struct type_cache_entry {
    struct cached_type type;
    struct enum_type enum_type;
    struct user_type_catalog *user_types; /* owns type.user_types; may be NULL */
    void **allocations;                   /* what `type` and `enum_type` point to */
    size_t allocation_count;
    size_t allocation_capacity;
    bool is_loaded;
    bool is_requested;
    struct type_cache_key key;
};

struct type_cache {
    struct map entries_by_key;
    struct type_cache_entry **entries;
    size_t entry_count;
    size_t entry_capacity;
};

struct type_cache *type_cache_new(void)
{
    return mem_alloc_zeroed(1, sizeof(struct type_cache));
}

/* Makes `entry` the owner of the heap block `block`, and returns the block. */
static void *adopt_allocation(struct type_cache_entry *entry, void *block)
{
    entry->allocations = mem_grow(entry->allocations, &entry->allocation_capacity,
                                  entry->allocation_count + 1, sizeof *entry->allocations);
    return entry->allocations[entry->allocation_count++] = block;
}

static void free_allocations(struct type_cache_entry *entry)
{
    while (entry->allocation_count > 0)
        free(entry->allocations[--entry->allocation_count]);
    user_type_catalog_unref(entry->user_types);
    entry->user_types = NULL;
}

void type_cache_free(struct type_cache *cache)
{
    if (!cache)
        return;
    for (size_t i = 0; i < cache->entry_count; i++) {
        free_allocations(cache->entries[i]);
        free(cache->entries[i]->allocations);
        free(cache->entries[i]);
    }
    free(cache->entries);
    map_release(&cache->entries_by_key);
    free(cache);
}

static struct type_cache_entry *find_entry(const struct type_cache *cache, uint32_t oid,
                                           int32_t typmod)
{
    struct type_cache_key key = {oid, typmod};

    return map_get(&cache->entries_by_key, MAP_KEY(key));
}

const struct cached_type *type_cache_find(const struct type_cache *cache, uint32_t oid,
                                          int32_t typmod)
{
    const struct type_cache_entry *entry = find_entry(cache, oid, typmod);

    return entry && entry->is_loaded ? &entry->type : NULL;
}

void type_cache_request(struct type_cache *cache, uint32_t oid, int32_t typmod)
{
    struct type_cache_entry *entry = find_entry(cache, oid, typmod);

    if (!entry) {
        entry = mem_alloc_zeroed(1, sizeof *entry);
        entry->key = (struct type_cache_key){oid, typmod};
        cache->entries = mem_grow(cache->entries, &cache->entry_capacity, cache->entry_count + 1,
                                  sizeof(struct type_cache_entry *));
        cache->entries[cache->entry_count++] = entry;
        *map_put(&cache->entries_by_key, MAP_KEY(entry->key)) = entry;
    }
    entry->is_requested = true;
}

/* Returns a copy of `text` that `entry` owns, or NULL if `text` is NULL. */
static const char *copy_text(struct type_cache_entry *entry, const char *text)
{
    return adopt_allocation(entry, mem_copy_text(text));
}

static void parse_enum_type(struct type_cache_entry *entry, const struct db_result *result, int row)
{
    struct arena arena = {0};
    struct text_list labels = db_get_array(result, row, TYPE_ENUM_LABELS, &arena);
    const char **items = adopt_allocation(entry, mem_alloc_zeroed(labels.count + 1, sizeof *items));

    for (size_t i = 0; i < labels.count; i++)
        items[i] = copy_text(entry, labels.items[i]);
    entry->enum_type = (struct enum_type){
        .nspname = copy_text(entry, db_get_text(result, row, TYPE_ENUM_SCHEMA)),
        .name = copy_text(entry, db_get_text(result, row, TYPE_ENUM_NAME)),
        .labels = {items, labels.count},
    };
    entry->type.enum_type = &entry->enum_type;
    arena_release(&arena);
}

static void parse_label_stamps(struct type_cache_entry *entry, const char *text)
{
    struct label_stamp *stamps = NULL;
    size_t count = 0;
    size_t capacity = 0;

    for (char *end; *text; text = end, count++) {
        stamps = mem_grow(stamps, &capacity, count + 1, sizeof *stamps);
        stamps[count].oid = (uint32_t)strtoul(text, &end, 10);
        stamps[count].stamp = strtoll(end, &end, 10);
        if (end == text)
            break;
    }
    entry->type.label_stamps = adopt_allocation(entry, stamps);
    entry->type.label_stamp_count = count;
}

/* Sets entry->type.user_types, unless its `enum_type` already describes the whole type. */
static void attach_user_types(struct type_cache_entry *entry, struct user_type_catalog *catalog)
{
    size_t count;
    const struct user_type *types = user_type_catalog_find(catalog, entry->key.oid, &count);

    if (!count || (count == 1 && entry->type.enum_type && types[0].kind == USER_TYPE_ENUM))
        return;
    entry->user_types = user_type_catalog_ref(catalog);
    entry->type.user_types = types;
    entry->type.user_type_count = count;
}

/* Replaces the cached entry of the type in `row`. `user_types` may be NULL. */
static void parse_type(const struct type_cache *cache, const struct db_result *result, int row,
                       struct user_type_catalog *user_types)
{
    struct type_cache_entry *entry = find_entry(cache, db_get_oid(result, row, TYPE_OID),
                                                (int32_t)db_get_int(result, row, TYPE_TYPMOD));

    if (!entry)
        return;
    free_allocations(entry);
    entry->is_loaded = true;
    entry->type = (struct cached_type){
        .base_oid = db_get_oid(result, row, TYPE_BASE_OID),
        .base_typmod = (int32_t)db_get_int(result, row, TYPE_BASE_TYPMOD),
    };
    entry->type.name = copy_text(entry, db_get_text(result, row, TYPE_NAME));
    entry->type.base = copy_text(entry, db_get_text(result, row, TYPE_BASE));
    entry->type.fields = copy_text(entry, db_get_text(result, row, TYPE_FIELDS));
    if (db_get_text(result, row, TYPE_ENUM_LABELS))
        parse_enum_type(entry, result, row);
    if (db_get_text(result, row, TYPE_LABEL_STAMPS))
        parse_label_stamps(entry, db_get_text(result, row, TYPE_LABEL_STAMPS));
    if (user_types)
        attach_user_types(entry, user_types);
}

static bool has_user_type(const struct db_result *result)
{
    for (int row = 0; row < db_get_row_count(result); row++)
        if (db_get_oid(result, row, TYPE_OID) >= OID_FIRST_USER)
            return true;
    return false;
}

/* Adds the requested keys as the texts of two parallel SQL arrays, and clears the requests. */
static void add_requested_keys(struct type_cache *cache, struct buf *oids, struct buf *typmods)
{
    const char *separator = "";

    buf_add_char(oids, '{');
    buf_add_char(typmods, '{');
    for (size_t i = 0; i < cache->entry_count; i++) {
        struct type_cache_entry *entry = cache->entries[i];

        if (!entry->is_requested)
            continue;
        entry->is_requested = false;
        buf_printf(oids, "%s%" PRIu32, separator, entry->key.oid);
        buf_printf(typmods, "%s%" PRId32, separator, entry->key.typmod);
        separator = ",";
    }
    buf_add_char(oids, '}');
    buf_add_char(typmods, '}');
}

bool type_cache_load(struct type_cache *cache, struct db *db, struct error *err)
{
    struct buf oids = {0};
    struct buf typmods = {0};

    add_requested_keys(cache, &oids, &typmods);

    struct db_result *result =
        db_query(db, SQL_TYPES, DB_ARGS(buf_get_text(&oids), buf_get_text(&typmods)), err);
    struct user_type_catalog *user_types = NULL;
    bool ok = result != NULL;

    if (ok && has_user_type(result)) {
        user_types = user_type_catalog_read(db, buf_get_text(&oids), err);
        ok = user_types != NULL;
    }
    for (int row = 0; ok && row < db_get_row_count(result); row++)
        parse_type(cache, result, row, user_types);
    user_type_catalog_unref(user_types);
    db_result_free(result);
    buf_release(&oids);
    buf_release(&typmods);
    return ok;
}
