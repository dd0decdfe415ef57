#include "target/postgres/many_partitions.h"

#include <stdlib.h>

#include "target/postgres/target_catalog.h"

/* Returns the number of leaves, and those that may have rows. pg_relation_size() keeps no lock. */
static const char SQL_LEAVES[] =
    "SELECT leaves.* FROM pg_class c, LATERAL (" SQL_PARTITION_TREE
    " SELECT count(*), array_agg(p.oid::regclass::text)"
    "  FILTER (WHERE p.relkind = 'f' OR pg_relation_size(p.oid) > 0)"
    " FROM tree, LATERAL (SELECT oid, relkind FROM pg_class WHERE oid = tree.oid OFFSET 0) p"
    " WHERE p.relkind <> 'p') leaves WHERE c.oid = $1::regclass";

static bool check_leaf_empty(struct db *db, const char *name, bool *is_empty, struct error *err)
{
    char *sql = mem_format("SAVEPOINT leaf; SELECT FROM %s LIMIT 1", name);
    struct db_result *result = db_query(db, sql, DB_NO_ARGS, err);
    bool ok = result && db_execute(db, "ROLLBACK TO leaf; RELEASE leaf", DB_NO_ARGS, err);

    *is_empty = ok && !db_get_row_count(result);
    db_result_free(result);
    free(sql);
    return ok;
}

bool many_partitions_check_empty(struct db *db, const char *name, bool *is_checked, bool *is_empty,
                                 struct error *err)
{
    struct db_result *result = db_query_row(db, SQL_LEAVES, DB_ARGS(name), err);

    if (!result)
        return false;

    struct arena arena = {0};
    struct text_list leaves = db_get_array(result, 0, 1, &arena);
    bool ok = true;

    *is_checked = db_get_int(result, 0, 0) > MAX_LOCKED_PARTITIONS;
    *is_empty = *is_checked;
    for (size_t i = 0; ok && *is_empty && i < leaves.count; i++)
        ok = check_leaf_empty(db, leaves.items[i], is_empty, err);
    arena_release(&arena);
    db_result_free(result);
    return ok;
}
