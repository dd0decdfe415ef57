/* Converts rows of pg_constraint into struct constraint. */
#include "pg/constraints.h"

#include <stdlib.h>

/*
 * pg_get_constraintdef() would lock the table, so a stamp hashes the stored form of pg_constraint
 * k. That of an exclusion constraint is spread over its index, so its oid serves instead.
 */
#define STAMP                                                                                    \
    "CASE contype WHEN 'x' THEN k.oid::int8 ELSE hashtext(concat_ws(' ', conrelid, conkey,"      \
    " confrelid, confkey, confupdtype, confdeltype, confmatchtype, condeferrable, connoinherit," \
    " regexp_replace(conbin::text, ' :\\w*(location|list_start|list_end) -?\\d+', '', 'g'),"     \
    " CASE WHEN NOT convalidated THEN nullif(to_jsonb(k) ->> 'conenforced', 'true') END)) END"

/* The rows with a conparentid are the server's copies for partitions. */
#define SELECT_CONSTRAINTS(owner)                                                             \
    "SELECT " owner ", conname, contype, " STAMP ", conkey, NOT convalidated"                 \
    " FROM pg_constraint k WHERE " owner " IN (SELECT unnest($1::oid[])) AND conparentid = 0" \
    " AND contype IN ('c', 'f', 'x')"

static const char SQL_CONSTRAINTS[] =
    SELECT_CONSTRAINTS("conrelid") " UNION ALL " SELECT_CONSTRAINTS("contypid") " ORDER BY 1, 2";

enum { FIELD_OWNER, FIELD_NAME, FIELD_KIND, FIELD_STAMP, FIELD_COLUMNS, FIELD_IS_NOT_VALID };

/* `above` has each table, and the views that use it directly or through other views. */
/* clang-format off */
static const char SQL_DEPENDENTS[] =
    "WITH RECURSIVE listed AS (SELECT unnest($1::oid[]) AS oid),"
    "above(root, oid) AS (SELECT oid, oid FROM listed UNION"
    " SELECT a.root, r.ev_class FROM above a, LATERAL (SELECT objid FROM pg_depend"
    "  WHERE refclassid = 'pg_class'::regclass AND refobjid = a.oid"
    "  AND classid = 'pg_rewrite'::regclass OFFSET 0) d, LATERAL (SELECT ev_class FROM pg_rewrite"
    "  WHERE oid = d.objid AND ev_type = '1' OFFSET 0) r)"
    "SELECT o.root, " SQL_DEPENDENT_DIGEST("o.kind", "o.name") ", o.stamp FROM ("
    " SELECT root, oid, 'view', ''::name, 0::int8 FROM above WHERE oid <> root"
    " UNION ALL SELECT tgrelid, tgrelid, 'trigger', tgname, 0 FROM pg_trigger"
    "  WHERE NOT tgisinternal AND tgrelid IN (TABLE listed)"
    " UNION ALL SELECT adrelid, adrelid, 'column', attname, 0 FROM pg_attrdef JOIN pg_attribute"
    "  ON attrelid = adrelid AND attnum = adnum WHERE attgenerated <> ''"
    "  AND adrelid IN (TABLE listed)"
    " UNION ALL SELECT polrelid, polrelid, 'policy', polname, 0 FROM pg_policy"
    "  WHERE polrelid IN (TABLE listed)"
    " UNION ALL SELECT ev_class, ev_class, 'rule', rulename, 0 FROM pg_rewrite"
    "  WHERE ev_class IN (TABLE listed)"
    " UNION ALL SELECT confrelid, conrelid, 'constraint', conname, " STAMP " FROM pg_constraint k"
    "  WHERE contype = 'f' AND conparentid = 0 AND confrelid IN (TABLE listed)"
    ") o(root, oid, kind, name, stamp) JOIN pg_class c ON c.oid = o.oid"
    " WHERE c.relpersistence <> 't' ORDER BY 1, 2";
/* clang-format on */

enum { DEPENDENT_TABLE, DEPENDENT_DIGEST, DEPENDENT_STAMP };

/* The adjacent array elements of one table or domain. */
struct owned_items {
    const void *items;
    size_t count;
};

static struct constraint parse_constraint(const struct db_result *result, int row,
                                          struct arena *arena)
{
    struct text_list texts = db_get_array(result, row, FIELD_COLUMNS, arena);
    int *numbers = arena_alloc(arena, (texts.count + 1) * sizeof *numbers);
    char contype = *db_get_text(result, row, FIELD_KIND);

    for (size_t i = 0; i < texts.count; i++)
        numbers[i] = (int)strtol(texts.items[i], NULL, 10);
    return (struct constraint){
        .name = db_get_text(result, row, FIELD_NAME),
        .kind = contype == 'c'   ? CONSTRAINT_CHECK
                : contype == 'f' ? CONSTRAINT_FOREIGN_KEY
                                 : CONSTRAINT_EXCLUSION,
        .stamp = db_get_int(result, row, FIELD_STAMP),
        .numbers = numbers,
        .number_count = texts.count,
        .is_not_valid = db_get_bool(result, row, FIELD_IS_NOT_VALID),
    };
}

/* Adds `item`, which directly follows the previous item of `owner`, to `lists`. */
static void index_item(struct map *lists, uint32_t owner, const void *item, struct arena *arena)
{
    void **slot = map_put(lists, MAP_KEY(owner));
    struct owned_items *list = *slot;

    if (!list) {
        list = *slot = arena_alloc(arena, sizeof *list);
        *list = (struct owned_items){.items = item};
    }
    list->count++;
}

static const void *find_items(const struct map *lists, uint32_t owner, size_t *count)
{
    const struct owned_items *list = map_get(lists, MAP_KEY(owner));

    *count = list ? list->count : 0;
    return list ? list->items : NULL;
}

static bool read_dependents(struct constraint_catalog *catalog, struct db *db,
                            const char *oid_array, struct error *err)
{
    struct db_result *result = db_query(db, SQL_DEPENDENTS, DB_ARGS(oid_array), err);

    if (!result)
        return false;

    int row_count = db_get_row_count(result);
    struct dependent_object *items =
        arena_alloc(&catalog->arena, ((size_t)row_count + 1) * sizeof *items);

    for (int row = 0; row < row_count; row++) {
        items[row] = (struct dependent_object){.digest = db_get_int(result, row, DEPENDENT_DIGEST),
                                               .stamp = db_get_int(result, row, DEPENDENT_STAMP)};
        index_item(&catalog->dependents_by_table, db_get_oid(result, row, DEPENDENT_TABLE),
                   &items[row], &catalog->arena);
    }
    db_result_free(result);
    return true;
}

bool constraint_catalog_read(struct constraint_catalog *catalog, struct db *db,
                             const char *oid_array, struct error *err)
{
    catalog->result = db_query(db, SQL_CONSTRAINTS, DB_ARGS(oid_array), err);
    if (!catalog->result)
        return false;

    int row_count = db_get_row_count(catalog->result);
    struct constraint *items =
        arena_alloc(&catalog->arena, ((size_t)row_count + 1) * sizeof *items);

    for (int row = 0; row < row_count; row++) {
        items[row] = parse_constraint(catalog->result, row, &catalog->arena);
        index_item(&catalog->lists_by_owner, db_get_oid(catalog->result, row, FIELD_OWNER),
                   &items[row], &catalog->arena);
    }
    return read_dependents(catalog, db, oid_array, err);
}

const struct constraint *constraint_catalog_find(const struct constraint_catalog *catalog,
                                                 uint32_t oid, size_t *count)
{
    return find_items(&catalog->lists_by_owner, oid, count);
}

const struct dependent_object *
constraint_catalog_find_dependents(const struct constraint_catalog *catalog, uint32_t oid,
                                   size_t *count)
{
    return find_items(&catalog->dependents_by_table, oid, count);
}

void constraint_catalog_release(struct constraint_catalog *catalog)
{
    map_release(&catalog->lists_by_owner);
    map_release(&catalog->dependents_by_table);
    arena_release(&catalog->arena);
    db_result_free(catalog->result);
    *catalog = (struct constraint_catalog){0};
}
