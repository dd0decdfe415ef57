/*
 * pg_publication_tables and pg_partition_tree() would give much of the tree, but they lock each
 * table and ignore the transaction's snapshot. So one recursive query reads it.
 */
#include "pg/catalog_tree.h"

#include <stdlib.h>

#include "pg/catalog.h"
#include "pg/publication.h"
#include "pg/row_probe.h"

/* $1 is the publication's name or null, and $2 a table's oid or 0. */
static const char SQL_PUBLICATION_CTE[] =
    "WITH RECURSIVE pub AS (SELECT * FROM pg_publication WHERE pubname = $1),"
    "predecessor(oids) AS MATERIALIZED (SELECT " SQL_PUBLICATION_PREDECESSOR " FROM pub p),";

static const char SQL_ENTRY_CTES_14[] =
    "entry AS NOT MATERIALIZED (SELECT oid, prrelid, NULL::int2[] AS attrs,"
    "  NULL::pg_node_tree AS qual FROM pg_publication_rel WHERE prpubid = (SELECT oid FROM pub)),"
    "schema_entry AS (SELECT 0::oid AS oid, 0::oid AS pnnspid WHERE false),";

static const char SQL_ENTRY_CTES[] =
    "entry AS NOT MATERIALIZED (SELECT oid, prrelid, prattrs::int2[] AS attrs, prqual AS qual"
    "  FROM pg_publication_rel WHERE prpubid = (SELECT oid FROM pub)),"
    "schema_entry AS NOT MATERIALIZED (SELECT oid, pnnspid FROM pg_publication_namespace"
    "  WHERE pnpubid = (SELECT oid FROM pub)),";

/* The oid of the catalog row by which the publication includes pg_class c, or null. */
#define MEMBERSHIP                                                                         \
    "coalesce((SELECT CASE WHEN oid BETWEEN oids[2] AND oids[3] THEN oids[1] ELSE oid END" \
    "  FROM entry, predecessor WHERE prrelid = c.oid),"                                    \
    " (SELECT oid FROM schema_entry WHERE pnnspid = c.relnamespace),"                      \
    " (SELECT oid FROM pub WHERE puballtables))"

/*
 * Each table and partition, with what it inherits from its ancestors:
 * - top and member: the highest table that is published, and its MEMBERSHIP;
 * - never_attached: see SQL_IS_CREATED_AS_PARTITION;
 * - routing_columns: the partition key columns of its ancestors, with a null for an expression;
 * - names: its own, and before it those of its ancestors below the root.
 * A default partition's rows depend on its siblings' bounds, so its bound includes a hash of them.
 */
static const char SQL_TREE_CTES[] =
    "tree AS ("
    " SELECT c.oid AS root, c.oid, CASE WHEN m.oid IS NOT NULL THEN c.oid END AS top,"
    "  m.oid AS member, '' AS link, true AS never_attached, '' COLLATE \"C\" AS bound,"
    "  '{}'::name[] AS routing_columns, '{}'::name[] AS names"
    " FROM pg_class c, LATERAL (SELECT " MEMBERSHIP " OFFSET 0) m(oid)"
    " WHERE c.relkind IN ('r', 'p') AND NOT c.relispartition AND c.oid >= 16384"
    "  AND c.relpersistence <> 't'"
    "  AND ($2::oid = 0 OR c.oid = coalesce(pg_partition_root($2::oid), $2::oid))";

static const char SQL_TREE_CTES_TAIL[] =
    " UNION ALL"
    " SELECT t.root, c.oid, coalesce(t.top, CASE WHEN m.oid IS NOT NULL THEN c.oid END),"
    "  coalesce(t.member, m.oid), t.link || '/' || i.xmin::text,"
    "  t.never_attached AND " SQL_IS_CREATED_AS_PARTITION ","
    "  t.bound || format('/%s%s %s', k.names,"
    "   regexp_replace(p.partexprs::text, ' :location -?\\d+', '', 'g'),"
    "   CASE WHEN p.partdefid <> c.oid THEN pg_get_expr(c.relpartbound, 0) ELSE"
    "    (SELECT 'DEFAULT ' || encode(sha256(textsend(string_agg(b, ',' ORDER BY b))), 'hex')"
    "     FROM (SELECT pg_get_expr(o.relpartbound, 0) COLLATE \"C\" AS b FROM pg_inherits j"
    "      JOIN pg_class o ON o.oid = j.inhrelid WHERE j.inhparent = t.oid) siblings) END),"
    "  t.routing_columns || k.names, t.names || c.relname"
    " FROM tree t JOIN pg_partitioned_table p ON p.partrelid = t.oid"
    "  CROSS JOIN LATERAL (SELECT ARRAY(SELECT a.attname"
    "   FROM unnest(p.partattrs::int2[]) WITH ORDINALITY u(attnum, n) LEFT JOIN pg_attribute a"
    "    ON a.attrelid = t.oid AND a.attnum = u.attnum ORDER BY u.n) OFFSET 0) k(names)"
    "  JOIN pg_inherits i ON i.inhparent = t.oid JOIN pg_class c ON c.oid = i.inhrelid,"
    "  LATERAL (SELECT " MEMBERSHIP " OFFSET 0) m(oid)),"
    /* filter_table: the table whose column list and row filter apply. */
    "node AS (SELECT t.*, n.nspname, c.relname, c.relkind, c.relfilenode, c.relnatts,"
    "  c.reltoastrelid, c.relreplident,"
    "  CASE WHEN (SELECT pubviaroot FROM pub) THEN t.top ELSE t.oid END AS filter_table,"
    "  CASE WHEN $1 IS NOT NULL THEN t.member IS NOT NULL ELSE true END AND (c.relkind = 'p'"
    "   OR c.relkind = 'r' AND (c.relpersistence = 'p' OR $1 IS NULL AND NOT pg_is_in_recovery()))"
    "   AS published"
    " FROM tree t JOIN pg_class c ON c.oid = t.oid JOIN pg_namespace n ON n.oid = c.relnamespace)";

static const char SQL_SELECT_BOUNDS[] =
    " SELECT oid, nspname, relname, bound, relkind = 'p' FROM node"
    " WHERE root = $2::oid AND oid <> root";

struct db_result *catalog_tree_query(const struct catalog *catalog, const char *select,
                                     uint32_t oid, const char *oid_array, struct error *err)
{
    bool has_schema_entries = db_get_server_version(catalog->db) >= 150000;
    struct db_oid_text oid_text = db_format_oid(oid);
    const char *const args[] = {catalog->publication, oid_text.text, oid_array};
    struct buf sql = {0};

    buf_printf(&sql, "%s%s%s", SQL_PUBLICATION_CTE,
               has_schema_entries ? SQL_ENTRY_CTES : SQL_ENTRY_CTES_14, SQL_TREE_CTES);
    selection_add_name_condition(catalog->selection, &sql);
    buf_printf(&sql, "%s%s", SQL_TREE_CTES_TAIL, select);

    struct db_result *result =
        db_query(catalog->db, buf_get_text(&sql), oid_array ? 3 : 2, args, err);

    buf_release(&sql);
    return result;
}

bool catalog_read_partition_bounds(struct db *db, uint32_t root_oid,
                                   struct partition_bound_list *list, struct error *err)
{
    struct db_result *result =
        catalog_tree_query(&(struct catalog){.db = db}, SQL_SELECT_BOUNDS, root_oid, NULL, err);

    *list = (struct partition_bound_list){.result = result};
    if (!result)
        return false;
    list->count = (size_t)db_get_row_count(result);
    list->items = mem_alloc_zeroed(list->count + 1, sizeof *list->items);
    for (int row = 0; row < db_get_row_count(result); row++)
        list->items[row] = (struct partition_bound){
            .oid = db_get_oid(result, row, 0),
            .nspname = db_get_text(result, row, 1),
            .relname = db_get_text(result, row, 2),
            .bound = db_get_text(result, row, 3),
            .is_partitioned = db_get_bool(result, row, 4),
        };
    return true;
}

void partition_bound_list_release(struct partition_bound_list *list)
{
    free(list->items);
    db_result_free(list->result);
    *list = (struct partition_bound_list){0};
}
