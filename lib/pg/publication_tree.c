/* Reads the partition trees of a database, with each table's membership and privileges. */
#include "pg/publication_tree.h"

#include <stdlib.h>

#include "base/map.h"
#include "pg/publication.h"
#include "pg/roles.h"

/* clang-format off */
/* These macros test whether the role `r` of pg_roles can read a table `c` of pg_class. */
#define BYPASSES_RLS(c) \
    "(NOT " c ".relrowsecurity OR r.rolbypassrls OR r.rolsuper OR NOT " c ".relforcerowsecurity" \
    " AND pg_has_role(r.oid, " c ".relowner, 'USAGE'))"
#define CAN_COPY(c, has_privilege) \
    "(has_schema_privilege(r.oid, " c ".relnamespace, 'USAGE')" \
    " AND " has_privilege "(r.oid, " c ".oid, 'SELECT') AND " BYPASSES_RLS(c) ")"
/* A snapshot reads a partition directly or through its root. */
#define CAN_COPY_NODE(has_privilege) \
    "(" CAN_COPY("c", has_privilege) " OR " CAN_COPY("root", has_privilege) ")"

/* Defines `reader`: the roles that must be able to read. $1 is the publication, $2 the role. */
static const char SQL_READERS[] =
    "WITH RECURSIVE entry AS NOT MATERIALIZED (SELECT * FROM pg_publication_rel"
    "  WHERE prpubid = (SELECT oid FROM pg_publication WHERE pubname = $1)),"
    " active AS (SELECT usesysid FROM pg_replication_slots s"
    "  JOIN pg_stat_activity ON pid = active_pid, pg_publication p WHERE pubname = $1"
    "  AND (slot_name = pubname OR slot_name = ANY (" SQL_PUBLICATION_SLOTS "))),"
    " reader AS MATERIALIZED (SELECT * FROM pg_roles r WHERE CASE"
    "  WHEN $2::text IS NOT NULL THEN rolname = coalesce(nullif($2, ''), current_user)"
    "  WHEN CASE WHEN EXISTS (SELECT FROM active) THEN r.oid IN (TABLE active)"
    "   ELSE EXISTS (SELECT FROM entry) AND rolcanlogin AND r.oid IN " SQL_SLOT_READERS " END"
    "  THEN NOT rolsuper AND NOT EXISTS (SELECT FROM entry JOIN pg_class c ON c.oid = prrelid"
    "   JOIN pg_class root ON root.oid = coalesce(pg_partition_root(c.oid), c.oid)"
    "   WHERE NOT " CAN_COPY_NODE("has_any_column_privilege") ") END),";

/* An index lookup for each row. With old statistics, a join may scan pg_class for each row. */
#define CLASS_BY_OID(oid) "LATERAL (SELECT * FROM pg_class WHERE oid = " oid " OFFSET 0)"

/*
 * pg_partition_tree() would lock every partition. The entries are hashed subqueries because a join
 * is planned as a nested loop while the catalog's statistics are old. to_jsonb() covers the columns
 * that PostgreSQL 14 lacks. With few distinct parents, each search for children scans pg_inherits,
 * so leaves are not searched.
 */
static const char SQL_NODES[] =
    " tree AS (SELECT oid AS root_oid, oid, 0::oid AS parent, 0 AS depth, relkind"
    "  FROM pg_class"
    "  WHERE relkind IN ('r', 'p') AND NOT relispartition AND relpersistence <> 't'"
    "   AND oid >= 16384"
    "  UNION ALL SELECT root_oid, c.oid, t.oid, depth + 1, c.relkind FROM tree t,"
    "   LATERAL (SELECT inhrelid FROM pg_inherits WHERE inhparent = t.oid AND t.relkind = 'p'"
    "    OFFSET 0) i,"
    "   " CLASS_BY_OID("inhrelid") " c"
    "  WHERE c.relispartition AND c.relkind IN ('r', 'p'))"
    " SELECT c.oid, parent, n.nspname, c.relname, format('%I.%I', n.nspname, c.relname),"
    "  c.relkind = 'r', c.relpersistence = 'u',"
    "  " SQL_IS_INTERNAL_TABLE ","
    "  pg_has_role(c.relowner, 'USAGE'),"
    "  c.oid IN (SELECT indrelid FROM pg_index WHERE indisprimary AND indisvalid AND indimmediate),"
    "  c.oid IN (SELECT prrelid FROM entry), c.oid IN (SELECT prrelid FROM entry e"
    "   WHERE coalesce(to_jsonb(e) ->> 'prattrs', to_jsonb(e) ->> 'prqual') IS NOT NULL), denied.*"
    " FROM tree t CROSS JOIN " CLASS_BY_OID("t.oid") " c"
    "  CROSS JOIN LATERAL (SELECT * FROM pg_namespace WHERE oid = c.relnamespace OFFSET 0) n"
    "  CROSS JOIN " CLASS_BY_OID("root_oid") " root"
    "  LEFT JOIN LATERAL (SELECT quote_ident(rolname), concat_ws(' ',"
    "   CASE WHEN NOT has_schema_privilege(r.oid, root.relnamespace, 'USAGE') THEN"
    "    format('GRANT USAGE ON SCHEMA %s TO %I;', root.relnamespace::regnamespace, rolname) END,"
    "   CASE WHEN NOT has_table_privilege(r.oid, root.oid, 'SELECT') THEN"
    "    format('GRANT SELECT ON %s TO %I;', root.oid::regclass, rolname) END,"
    "   CASE WHEN NOT " BYPASSES_RLS("root") " THEN"
    "    format('ALTER ROLE %I BYPASSRLS;', rolname) END)"
    "   FROM reader r WHERE NOT " CAN_COPY_NODE("has_table_privilege")
    "   ORDER BY rolname LIMIT 1) denied ON true"
    " ORDER BY root.relnamespace::regnamespace::text COLLATE \"C\", root.relname, root_oid, depth,"
    "  c.relname";
/* clang-format on */

enum {
    NODE_OID,
    NODE_PARENT,
    NODE_SCHEMA,
    NODE_TABLE,
    NODE_NAME,
    NODE_IS_LEAF,
    NODE_IS_UNLOGGED,
    NODE_IS_INTERNAL,
    NODE_IS_OWNED,
    NODE_HAS_PRIMARY_KEY,
    NODE_IS_LISTED,
    NODE_IS_FILTERED,
    NODE_DENIED_ROLE,
    NODE_PRIVILEGE_FIX,
};

static struct publication_tree_node parse_node(const struct db_result *result, int row,
                                               const struct map *by_oid)
{
    uint32_t parent_oid = db_get_oid(result, row, NODE_PARENT);
    struct publication_tree_node *parent = map_get(by_oid, MAP_KEY(parent_oid));
    bool is_listed = db_get_bool(result, row, NODE_IS_LISTED);

    return (struct publication_tree_node){
        .oid = db_get_oid(result, row, NODE_OID),
        .schema = db_get_text(result, row, NODE_SCHEMA),
        .table = db_get_text(result, row, NODE_TABLE),
        .name = db_get_text(result, row, NODE_NAME),
        .parent = parent,
        .is_leaf = db_get_bool(result, row, NODE_IS_LEAF),
        .is_unlogged = db_get_bool(result, row, NODE_IS_UNLOGGED),
        .is_internal = db_get_bool(result, row, NODE_IS_INTERNAL),
        .is_owned = db_get_bool(result, row, NODE_IS_OWNED),
        .has_primary_key = db_get_bool(result, row, NODE_HAS_PRIMARY_KEY),
        .is_listed = is_listed,
        .is_filtered = db_get_bool(result, row, NODE_IS_FILTERED),
        .is_published = is_listed || (parent && parent->is_published),
        .has_listed_node = is_listed,
        .denied_role = db_get_text(result, row, NODE_DENIED_ROLE),
        .privilege_fix = db_get_text(result, row, NODE_PRIVILEGE_FIX),
    };
}

void publication_tree_update_flags(struct publication_tree *tree)
{
    struct publication_tree_node *end = tree->nodes + tree->count;

    for (size_t i = 0; i < tree->count; i++)
        tree->nodes[i].has_keyless_leaf = false;
    for (size_t i = tree->count; i-- > 0;) {
        struct publication_tree_node *node = &tree->nodes[i];

        node->has_keyless_leaf |= node->identity_fix != NULL;
        if (node->parent) {
            node->parent->has_keyless_leaf |= node->has_keyless_leaf;
            node->parent->has_listed_node |= node->has_listed_node;
        } else {
            node->end = end;
            end = node;
        }
    }
}

static void build_nodes(struct publication_tree *tree)
{
    struct map by_oid = {0};

    tree->count = (size_t)db_get_row_count(tree->result);
    tree->nodes = mem_alloc_zeroed(tree->count + 1, sizeof *tree->nodes);
    for (int row = 0; row < db_get_row_count(tree->result); row++) {
        struct publication_tree_node *node = &tree->nodes[row];

        *node = parse_node(tree->result, row, &by_oid);
        *map_put(&by_oid, MAP_KEY(node->oid)) = node;
    }
    for (size_t i = 0; i < tree->keyless_tables.count; i++) {
        const struct keyless_table *keyless = &tree->keyless_tables.items[i];
        struct publication_tree_node *node = map_get(&by_oid, MAP_KEY(keyless->oid));

        if (node)
            node->identity_fix = keyless->fix_sql;
    }
    publication_tree_update_flags(tree);
    map_release(&by_oid);
}

bool publication_tree_read(struct db *db, const char *publication, const char *role,
                           struct publication_tree *tree, struct error *err)
{
    char *sql = mem_format("%s%s", SQL_READERS, SQL_NODES);

    publication_tree_release(tree);
    tree->result = db_query(db, sql, DB_ARGS(publication, role), err);
    free(sql);
    if (!tree->result ||
        !publication_find_keyless_tables(db, publication, NULL, &tree->keyless_tables, err))
        return false;
    build_nodes(tree);
    return true;
}

void publication_tree_release(struct publication_tree *tree)
{
    free(tree->nodes);
    db_result_free(tree->result);
    keyless_table_list_release(&tree->keyless_tables);
    *tree = (struct publication_tree){0};
}

uint32_t *publication_tree_match_roots(const struct publication_tree *tree,
                                       const struct selection *options, size_t *count)
{
    uint32_t *oids = mem_alloc_zeroed(tree->count + 1, sizeof *oids);

    *count = 0;
    FOR_EACH_ROOT (root, tree)
        if (selection_matches(options, root->schema, root->table))
            oids[(*count)++] = root->oid;
    return oids;
}
