#include "pg/scan_plan.h"

#include <stdlib.h>

/* The functions return null for a relation that has been dropped since the MVCC snapshot. */
static const char SQL_RELATION_INFO[] =
    "SELECT s.nspname, c.relname, c.relfilenode,"
    " NOT has_any_column_privilege(c.oid, 'SELECT')"
    "  OR NOT has_schema_privilege(c.relnamespace, 'USAGE'),"
    " row_security_active(c.oid), has_table_privilege(c.oid, 'SELECT'),"
    " has_column_privilege(c.oid, (-1)::int2, 'SELECT'),"
    " c.relam = (SELECT oid FROM pg_am WHERE amname = 'heap'), blocks,"
    " blocks * current_setting('block_size')::int8"
    "  + coalesce(pg_relation_size(c.reltoastrelid), 0), " SQL_ESTIMATED_ROW_COUNT ","
    " " SQL_LOCK_BUDGET
    " FROM unnest($1::oid[]) WITH ORDINALITY u(oid, n) JOIN pg_class c ON c.oid = u.oid"
    " JOIN pg_namespace s ON s.oid = c.relnamespace,"
    " LATERAL (SELECT pg_relation_size(c.oid) / current_setting('block_size')::int8 OFFSET 0)"
    "  b(blocks) ORDER BY u.n";

/* The result columns of SQL_RELATION_INFO. */
enum {
    INFO_SCHEMA,
    INFO_NAME,
    INFO_FILE,
    INFO_IS_DENIED,
    INFO_HAS_ROW_SECURITY,
    INFO_HAS_TABLE_PRIVILEGE,
    INFO_HAS_CTID_PRIVILEGE,
    INFO_IS_HEAP,
    INFO_BLOCK_COUNT,
    INFO_BYTE_COUNT,
    INFO_ROW_COUNT,
    INFO_MAX_LOCKED_PARTITIONS,
};

enum access_level { ACCESS_NONE, ACCESS_COLUMNS, ACCESS_TABLE };

/* A dropped relation counts as readable, so that the scan reports the concurrent DDL. */
static enum access_level get_access_level(const struct db_result *info, int row)
{
    if (!db_get_text(info, row, INFO_HAS_TABLE_PRIVILEGE))
        return ACCESS_TABLE;
    if (db_get_bool(info, row, INFO_IS_DENIED) || db_get_bool(info, row, INFO_HAS_ROW_SECURITY))
        return ACCESS_NONE;
    return db_get_bool(info, row, INFO_HAS_TABLE_PRIVILEGE) ? ACCESS_TABLE : ACCESS_COLUMNS;
}

static const char *copy_text(struct arena *arena, const char *text)
{
    return arena_copy(arena, (struct span){text, strlen(text) + 1}).data;
}

static struct scan_relation parse_relation(const struct db_result *info, int row, uint32_t oid,
                                           struct arena *arena)
{
    return (struct scan_relation){
        .oid = oid,
        .file = db_get_oid(info, row, INFO_FILE),
        .nspname = copy_text(arena, db_get_text(info, row, INFO_SCHEMA)),
        .relname = copy_text(arena, db_get_text(info, row, INFO_NAME)),
        .has_tids =
            db_get_bool(info, row, INFO_HAS_CTID_PRIVILEGE) && db_get_bool(info, row, INFO_IS_HEAP),
        .block_count = db_get_int(info, row, INFO_BLOCK_COUNT),
        .byte_count = db_get_int(info, row, INFO_BYTE_COUNT),
    };
}

/* A query on the root locks every leaf and its indexes, which must fit the server's lock table. */
static bool plan_scan_via_root(struct scan_table *table, const struct db_result *info, int root_row,
                               struct arena *arena, struct error *err)
{
    struct scan_relation *root = arena_alloc(arena, sizeof *root);

    *root = parse_relation(info, root_row, table->oid, arena);
    if ((int64_t)table->leaf_count > db_get_int(info, root_row, INFO_MAX_LOCKED_PARTITIONS)) {
        error_set(err, STATUS_PERMANENT,
                  "cannot read table %s.%s through its root: its %zu partitions would fill the "
                  "server's lock table",
                  root->nspname, root->relname, table->leaf_count);
        return error_hint(err, "Grant the role SELECT on the partitions, or raise "
                               "max_locks_per_transaction.");
    }

    char *leaf_oids = db_format_oid_array(table->leaf_oids, table->leaf_count);

    root->leaf_oids = copy_text(arena, leaf_oids);
    free(leaf_oids);
    root->has_tids = db_get_bool(info, root_row, INFO_HAS_CTID_PRIVILEGE);
    for (int row = root_row + 1; row <= root_row + (int)table->leaf_count; row++) {
        root->has_tids &= db_get_bool(info, row, INFO_IS_HEAP);
        root->byte_count += db_get_int(info, row, INFO_BYTE_COUNT);
        if (db_get_int(info, row, INFO_BLOCK_COUNT) > root->block_count)
            root->block_count = db_get_int(info, row, INFO_BLOCK_COUNT);
    }
    table->relations = root;
    table->relation_count = 1;
    return true;
}

/*
 * Privileges and policies on a partitioned table do not apply to its leaves, so the table is read
 * through the root or through the leaves, whichever has more access. In `info`, the rows of the
 * leaves follow `root_row`.
 */
static bool plan_table(struct scan_table *table, const struct db_result *info, int root_row,
                       struct arena *arena, struct error *err)
{
    enum access_level leaf_access = ACCESS_TABLE;

    for (int row = root_row + 1; row <= root_row + (int)table->leaf_count; row++) {
        if (get_access_level(info, row) < leaf_access)
            leaf_access = get_access_level(info, row);
        table->block_count += db_get_int(info, row, INFO_BLOCK_COUNT);
        table->estimated_row_count += db_get_int(info, row, INFO_ROW_COUNT);
    }
    if (get_access_level(info, root_row) > leaf_access)
        return plan_scan_via_root(table, info, root_row, arena, err);
    if (leaf_access == ACCESS_NONE)
        table->access =
            db_get_bool(info, root_row, INFO_IS_DENIED) ? SCAN_DENIED : SCAN_HAS_ROW_SECURITY;
    table->relation_count = table->leaf_count;
    table->relations = arena_alloc(arena, (table->leaf_count + 1) * sizeof *table->relations);
    for (size_t i = 0; i < table->leaf_count; i++)
        table->relations[i] =
            parse_relation(info, root_row + 1 + (int)i, table->leaf_oids[i], arena);
    return true;
}

bool scan_plan_tables(struct db *db, struct scan_table *tables, size_t table_count,
                      struct arena *arena, struct error *err)
{
    struct buf oid_array = {0};

    buf_add_char(&oid_array, '{');
    for (size_t i = 0; i < table_count; i++) {
        buf_printf(&oid_array, "%s%" PRIu32, i ? "," : "", tables[i].oid);
        for (size_t leaf = 0; leaf < tables[i].leaf_count; leaf++)
            buf_printf(&oid_array, ",%" PRIu32, tables[i].leaf_oids[leaf]);
    }
    buf_add_char(&oid_array, '}');

    struct db_result *info =
        db_query(db, SQL_RELATION_INFO, DB_ARGS(buf_get_text(&oid_array)), err);
    bool ok = info != NULL;
    int root_row = 0;

    for (size_t i = 0; ok && i < table_count; i++) {
        ok = plan_table(&tables[i], info, root_row, arena, err);
        root_row += 1 + (int)tables[i].leaf_count;
    }
    db_result_free(info);
    buf_release(&oid_array);
    return ok;
}

int64_t scan_table_get_byte_count(const struct scan_table *table)
{
    int64_t byte_count = 0;

    for (size_t i = 0; i < table->relation_count; i++)
        byte_count += table->relations[i].byte_count;
    return byte_count;
}
