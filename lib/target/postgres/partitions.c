/* Detaches and finds partitions on the target. */
#include "target/postgres/partitions.h"

#include <stdlib.h>

#include "pg/catalog.h"
#include "target/postgres/connection.h"

/* Joins the claim k on the table c. */
#define JOIN_CLAIM                                            \
    " JOIN pg_namespace n ON n.oid = c.relnamespace"          \
    " JOIN pgcdc.claims k ON k.schema_name = n.nspname::text" \
    " COLLATE \"default\" AND k.table_name = c.relname::text COLLATE \"default\""

#define DETACH_STATEMENT \
    "format('ALTER TABLE %s DETACH PARTITION %s', inhparent::regclass, inhrelid::regclass)"

#define ANCESTOR_OWNER                                                                 \
    "SELECT k.feed FROM pg_partition_ancestors($1::oid) a JOIN pg_class c ON c.oid = " \
    "a.relid" JOIN_CLAIM " WHERE c.oid <> $1::oid"

static const char FIND_OWNER[] =
    ANCESTOR_OWNER " UNION ALL SELECT feed FROM pgcdc.holdings WHERE feed = $2"
                   " AND jsonb_path_exists(state, '$.extra.target.partitions.* ? (@.oid == $oid)',"
                   " jsonb_build_object('oid', $1::oid::int8)) LIMIT 1";

/*
 * The source may have dropped or extended the root's key before the detach, while the root on the
 * target is migrated later. So the inherited key is dropped if the source's table has no unique
 * index, which is $2, or if its key $3 has further columns.
 */
static const char DETACH_TABLE[] =
    "SELECT concat(" DETACH_STATEMENT ", (SELECT format('; ALTER TABLE %s DROP CONSTRAINT %I',"
    "  conrelid::regclass, conname) FROM pg_constraint, LATERAL (SELECT ARRAY(SELECT attname::text"
    "  FROM pg_attribute WHERE attrelid = conrelid AND attnum = ANY (conkey))) k(names)"
    "  WHERE conrelid = inhrelid AND contype = 'p' AND conparentid <> 0"
    "  AND ($2::bool OR $3::text[] @> names AND NOT names @> $3::text[])))"
    " FROM pg_inherits WHERE inhrelid = $1::oid AND EXISTS (" ANCESTOR_OWNER ")";

/* $2 has the names of the source's leaves. */
static const char DETACH_PARTITIONS[] =
    "SELECT statement FROM pg_class c, LATERAL (" SQL_PARTITION_TREE "TABLE tree) t,"
    " LATERAL (SELECT " DETACH_STATEMENT
    " FROM pg_class c JOIN pg_inherits ON inhrelid = c.oid" JOIN_CLAIM
    " WHERE c.oid = t.oid AND NOT EXISTS (" SQL_PARTITION_TREE
    "  SELECT FROM tree p JOIN pg_class l ON l.oid = p.oid"
    "  WHERE l.relname::text IN (SELECT unnest($2::text[]))) OFFSET 0) d(statement)"
    " WHERE c.oid = $1::oid AND t.oid <> c.oid";

/* Adds the statement in each row of `result`, and frees that. Returns false if it is NULL. */
static bool add_result_statements(struct ddl_script *script, struct db_result *result)
{
    if (!result)
        return false;
    for (int row = 0; row < db_get_row_count(result); row++)
        ddl_script_add(script, mem_copy_text(db_get_text(result, row, 0)));
    db_result_free(result);
    return true;
}

/* Adds the statement that detaches the partition `oid`, which the source has as a table. */
static bool render_own_detach(struct db *db, const struct table_schema *schema, const char *oid,
                              struct ddl_script *script, struct error *err)
{
    const struct table_catalog *catalog = table_catalog_get_or_empty(schema->catalog);
    const char *lacks_unique_index = catalog->has_unique && !catalog->unique_count ? "t" : "f";
    struct buf key_names = {0};

    for (size_t k = 0; k < schema->key_count; k++)
        array_parameter_add(&key_names, schema->columns[schema->key[k]].name);

    const char *key_array = array_parameter_finish(&key_names);
    bool ok = add_result_statements(
        script,
        db_query_prepared(db, DETACH_TABLE, DB_ARGS(oid, lacks_unique_index, key_array), err));

    buf_release(&key_names);
    return ok;
}

bool partitions_render_detaches(struct db *db, const struct table_schema *schema,
                                const struct target_relation *relation, struct ddl_script *script,
                                struct error *err)
{
    const struct table_catalog *catalog = schema->catalog;
    struct db_oid_text oid = db_format_oid(relation->oid);

    if (relation->is_partition && !render_own_detach(db, schema, oid.text, script, err))
        return false;
    if (!relation->definition.is_partitioned || !catalog)
        return true;

    struct buf leaf_names = {0};
    for (size_t i = 0; i < catalog->storage_count; i++)
        array_parameter_add(&leaf_names, catalog->storage[i].relname);

    const char *leaf_array = array_parameter_finish(&leaf_names);
    bool ok = add_result_statements(
        script, db_query_prepared(db, DETACH_PARTITIONS, DB_ARGS(oid.text, leaf_array), err));
    buf_release(&leaf_names);
    return ok;
}

bool partitions_find_parent_owner(struct db *db, const char *feed_id, uint32_t oid, char **owner,
                                  struct error *err)
{
    struct db_result *result =
        db_query_prepared(db, FIND_OWNER, DB_ARGS(db_format_oid(oid).text, feed_id), err);

    if (!result)
        return false;
    *owner = db_get_row_count(result) ? mem_copy_text(db_get_text(result, 0, 0)) : NULL;
    db_result_free(result);
    return true;
}

bool partitions_find_by_bound(struct db *db, const struct target_relation *relation,
                              const char *bound, char **name, struct error *err)
{
    struct partition_bound_list partitions = {0};
    struct buf quoted = {0};
    bool ok = catalog_read_partition_bounds(db, relation->oid, &partitions, err);

    for (size_t i = 0; !quoted.len && i < partitions.count; i++)
        if (nullable_text_equals(bound, partitions.items[i].bound))
            buf_add_qualified(&quoted, partitions.items[i].nspname, partitions.items[i].relname);
    *name = quoted.len ? buf_detach(&quoted) : NULL;
    partition_bound_list_release(&partitions);
    return ok;
}
