#include "capture/snapshot/plan.h"

#include <stdlib.h>

#include "capture/table_query.h"

static const char SQL_FOREIGN_KEYS[] =
    "SELECT DISTINCT conrelid, confrelid FROM pg_constraint WHERE contype = 'f' ORDER BY 1, 2";

struct foreign_key_edge {
    struct foreign_key_edge *next;
    struct table_schema *referenced;
};

/* The state of a topological sort by foreign keys. */
struct table_sort {
    struct map edges_by_oid; /* from a referencing table's oid to its list of edges */
    struct map unvisited;    /* the oids of the requested tables that are not in the plan yet */
    struct arena arena;
    struct snapshot_plan *plan;
};

/* Appends to the plan the tables that `table` references, and then `table`. */
static void visit_table(struct table_sort *sort, struct table_schema *table)
{
    struct snapshot_plan *plan = sort->plan;

    if (!map_get(&sort->unvisited, MAP_KEY(table->oid)))
        return;
    *map_put(&sort->unvisited, MAP_KEY(table->oid)) = NULL;
    for (const struct foreign_key_edge *edge = map_get(&sort->edges_by_oid, MAP_KEY(table->oid));
         edge; edge = edge->next)
        visit_table(sort, edge->referenced);
    plan->schemas[plan->table_count++] = table;
}

static void prepend_edge(struct table_sort *sort, uint32_t referencing_oid,
                         struct table_schema *referenced)
{
    struct foreign_key_edge *edge = arena_alloc(&sort->arena, sizeof *edge);
    void **first = map_put(&sort->edges_by_oid, MAP_KEY(referencing_oid));

    *edge = (struct foreign_key_edge){*first, referenced};
    *first = edge;
}

bool snapshot_plan_order_tables(struct snapshot_plan *plan, struct db *db,
                                const struct catalog_snapshot *catalog, const uint32_t *table_oids,
                                size_t table_oid_count, struct error *err)
{
    struct db_result *result = db_query(db, SQL_FOREIGN_KEYS, DB_NO_ARGS, err);
    struct table_sort sort = {.plan = plan};

    if (!result)
        return false;
    for (int row = db_get_row_count(result) - 1; row >= 0; row--) {
        struct table_schema *referencing =
            catalog_snapshot_find_table(catalog, db_get_oid(result, row, 0));
        struct table_schema *referenced =
            catalog_snapshot_find_table(catalog, db_get_oid(result, row, 1));

        if (referencing && referenced)
            prepend_edge(&sort, referencing->oid, referenced);
    }
    for (size_t i = 0; i < (table_oids ? table_oid_count : catalog->table_count); i++) {
        uint32_t oid = table_oids ? table_oids[i] : catalog->tables[i]->oid;

        *map_put(&sort.unvisited, MAP_KEY(oid)) = plan;
    }
    plan->schemas = mem_alloc_zeroed(catalog->table_count, sizeof(struct table_schema *));
    for (size_t i = 0; i < catalog->table_count; i++)
        visit_table(&sort, catalog->tables[i]);
    map_release(&sort.edges_by_oid);
    map_release(&sort.unvisited);
    arena_release(&sort.arena);
    db_result_free(result);
    return true;
}

bool snapshot_plan_scans(struct snapshot_plan *plan, struct db *db, struct error *err)
{
    plan->tables = mem_alloc_zeroed(plan->table_count, sizeof *plan->tables);
    for (size_t i = 0; i < plan->table_count; i++)
        plan->tables[i] = table_query_get_scan_table(plan->schemas[i], &plan->arena);
    if (!scan_plan_tables(db, plan->tables, plan->table_count, &plan->arena, err))
        return false;
    for (size_t i = 0; i < plan->table_count; i++)
        if (plan->tables[i].access != SCAN_ALLOWED)
            return table_query_set_access_error(
                plan->schemas[i], plan->tables[i].access == SCAN_HAS_ROW_SECURITY, err);
    return true;
}

void snapshot_plan_release(struct snapshot_plan *plan)
{
    arena_release(&plan->arena);
    free(plan->tables);
    free(plan->schemas);
    *plan = (struct snapshot_plan){0};
}
