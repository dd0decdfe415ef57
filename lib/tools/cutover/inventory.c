#include "tools/cutover/inventory.h"

#include <stdlib.h>

#include "pg/catalog.h"
#include "pg/publication.h"

/* The depth of a view is the length of the longest chain of views below it. */
static const char SQL_RELATIONS[] =
    "WITH RECURSIVE edge AS (SELECT DISTINCT w.ev_class reader, d.refobjid input FROM pg_rewrite w"
    "  JOIN pg_depend d ON d.classid = 'pg_rewrite'::regclass AND d.objid = w.oid"
    "  WHERE d.refclassid = 'pg_class'::regclass AND d.refobjid <> w.ev_class AND w.ev_type = '1'),"
    " chain(oid, depth) AS (SELECT oid, 1 FROM pg_class WHERE relkind = 'm' UNION"
    "  SELECT reader, depth + 1 FROM chain JOIN edge ON input = chain.oid WHERE depth < 100)"
    " SELECT c.oid, c.relkind, c.oid::regclass, r.oid::regclass, rn.nspname, r.relname, u.unlogged,"
    "  CASE WHEN u.unlogged THEN (SELECT string_agg(quote_ident(attname), ', ' ORDER BY attnum)"
    "   FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped"
    "   AND attgenerated = '') END,"
    "  CASE WHEN u.unlogged THEN pg_table_size(c.oid) END,"
    "  c.relispopulated, pg_has_role(c.relowner, 'USAGE'),"
    "  EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND tgname = '" WRITE_BLOCK_TRIGGER "'"
    "   AND tgenabled = 'A'),"
    "  EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND tgname <> '" WRITE_BLOCK_TRIGGER
    "')"
    ", concat_ws(' ', c.oid, c.relfilenode, c.relnatts, c.oid::regclass, r.oid)"
    " FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace"
    " JOIN pg_class r ON r.oid = CASE WHEN c.relispartition THEN pg_partition_root(c.oid)"
    "  ELSE c.oid END"
    " JOIN pg_namespace rn ON rn.oid = r.relnamespace"
    " LEFT JOIN (SELECT oid, max(depth) depth FROM chain GROUP BY 1) v ON v.oid = c.oid,"
    " LATERAL (SELECT c.relpersistence = 'u' AND NOT c.relispartition) u(unlogged)"
    " WHERE c.relkind IN ('r', 'p', 'm') AND c.relpersistence <> 't'"
    "  AND n.nspname NOT IN ('pg_catalog', 'information_schema', '" STATE_SCHEMA "')"
    "  AND (NOT " SQL_IS_INTERNAL_TABLE " OR r.oid IN (SELECT prrelid FROM pg_publication_rel))"
    " ORDER BY v.depth, n.nspname, c.relname";

/* The result columns of SQL_RELATIONS. */
enum {
    RELATION_OID,
    RELATION_KIND,
    RELATION_NAME,
    RELATION_ROOT_NAME,
    RELATION_ROOT_NSPNAME,
    RELATION_ROOT_RELNAME,
    RELATION_IS_UNLOGGED,
    RELATION_COLUMNS,
    RELATION_SIZE,
    RELATION_IS_POPULATED,
    RELATION_IS_OWNED,
    RELATION_HAS_WRITE_BLOCK,
    RELATION_HAS_OTHER_TRIGGERS,
    RELATION_SIGNATURE,
};

static const char SQL_LARGE_OBJECTS[] =
    "SELECT count(*), pg_table_size('pg_largeobject') FROM pg_largeobject_metadata";

static const char SQL_TABLE_OIDS[] =
    "SELECT ARRAY(SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace"
    " WHERE c.oid >= 16384 AND relkind IN ('r', 'p') AND relpersistence <> 't'"
    " AND nspname <> '" STATE_SCHEMA "')";

static struct inventory_relation parse_relation(const struct db_result *result, int row,
                                                const struct selection *selection)
{
    char relkind = *db_get_text(result, row, RELATION_KIND);

    return (struct inventory_relation){
        .oid = db_get_oid(result, row, RELATION_OID),
        .kind = relkind == 'm'   ? INVENTORY_MATERIALIZED_VIEW
                : relkind == 'p' ? INVENTORY_PARTITIONED_TABLE
                                 : INVENTORY_TABLE,
        .name = db_get_text(result, row, RELATION_NAME),
        .root_name = db_get_text(result, row, RELATION_ROOT_NAME),
        .signature = db_get_text(result, row, RELATION_SIGNATURE),
        .columns = db_get_text(result, row, RELATION_COLUMNS),
        .size = db_get_int(result, row, RELATION_SIZE),
        .is_unlogged = db_get_bool(result, row, RELATION_IS_UNLOGGED),
        .is_populated = db_get_bool(result, row, RELATION_IS_POPULATED),
        .is_owned = db_get_bool(result, row, RELATION_IS_OWNED),
        .has_write_block = db_get_bool(result, row, RELATION_HAS_WRITE_BLOCK),
        .has_other_triggers = db_get_bool(result, row, RELATION_HAS_OTHER_TRIGGERS),
        .is_excluded =
            !selection_matches(selection, db_get_text(result, row, RELATION_ROOT_NSPNAME),
                               db_get_text(result, row, RELATION_ROOT_RELNAME)),
    };
}

bool inventory_read(struct inventory *inventory, struct db *db, const struct selection *selection,
                    struct error *err)
{
    inventory_release(inventory);
    inventory->result = db_query(db, SQL_RELATIONS, DB_NO_ARGS, err);

    struct db_result *large_objects =
        inventory->result ? db_query_row(db, SQL_LARGE_OBJECTS, DB_NO_ARGS, err) : NULL;

    if (!large_objects)
        return error_context(err, "could not list the tables");
    inventory->large_object_count = db_get_int(large_objects, 0, 0);
    inventory->large_object_size =
        inventory->large_object_count ? db_get_int(large_objects, 0, 1) : 0;
    db_result_free(large_objects);
    inventory->count = (size_t)db_get_row_count(inventory->result);
    inventory->relations = mem_alloc_zeroed(inventory->count, sizeof *inventory->relations);
    for (size_t i = 0; i < inventory->count; i++) {
        struct inventory_relation *relation = &inventory->relations[i];

        *relation = parse_relation(inventory->result, (int)i, selection);
        *map_put(&inventory->relations_by_name, span_from_text(relation->name)) = relation;
    }
    return true;
}

void inventory_restrict(struct inventory *inventory, const struct inventory *source)
{
    for (size_t i = 0; i < inventory->count; i++) {
        struct inventory_relation *relation = &inventory->relations[i];
        const struct inventory_relation *source_root = inventory_find(source, relation->root_name);

        relation->is_excluded = !source_root || source_root->is_excluded;
    }
}

const struct inventory_relation *inventory_find(const struct inventory *inventory, const char *name)
{
    return map_get(&inventory->relations_by_name, span_from_text(name));
}

void inventory_release(struct inventory *inventory)
{
    free(inventory->relations);
    map_release(&inventory->relations_by_name);
    db_result_free(inventory->result);
    *inventory = (struct inventory){0};
}

bool inventory_read_fingerprint(struct db *db, int64_t *fingerprint, struct error *err)
{
    struct db_result *oids = db_query_row(db, SQL_TABLE_OIDS, DB_NO_ARGS, err);
    bool ok = oids && catalog_read_table_fingerprint(db, db_get_text(oids, 0, 0), fingerprint, err);

    db_result_free(oids);
    return ok;
}
