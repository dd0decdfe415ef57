/* Reads the row filters of a publication. */
#include <stdlib.h>

#include "pg/catalog.h"
#include "pg/catalog_tree.h"

/* The server ignores a table's filter if the publication also has the table's whole schema. */
static const char SQL_SELECT_ROW_FILTERS[] =
    " SELECT t.oid, pg_get_expr(e.qual, e.prrelid)"
    " FROM node t JOIN entry e ON e.prrelid = t.filter_table"
    "  JOIN pg_class c ON c.oid = t.filter_table"
    " WHERE t.published AND t.relkind = 'r' AND e.qual IS NOT NULL AND t.root = ANY ($3::oid[])"
    "  AND c.relnamespace NOT IN (SELECT pnnspid FROM schema_entry)";

bool catalog_read_row_filters(const struct catalog *catalog, struct table_schema *const *tables,
                              size_t table_count, struct row_filters *filters, struct error *err)
{
    row_filters_release(filters);
    if (!catalog->publication)
        return true;

    uint32_t *oids = mem_alloc_zeroed(table_count + 1, sizeof *oids);

    for (size_t i = 0; i < table_count; i++)
        oids[i] = tables[i]->oid;

    char *oid_array = db_format_oid_array(oids, table_count);

    filters->result = catalog_tree_query(
        &(struct catalog){.db = catalog->db, .publication = catalog->publication},
        SQL_SELECT_ROW_FILTERS, catalog_get_scope(tables, table_count), oid_array, err);
    free(oid_array);
    free(oids);
    if (!filters->result)
        return false;
    for (int row = 0; row < db_get_row_count(filters->result); row++) {
        uint32_t oid = db_get_oid(filters->result, row, 0);

        *map_put(&filters->sql_by_oid, MAP_KEY(oid)) = (char *)db_get_text(filters->result, row, 1);
    }
    return true;
}

const char *row_filters_find(const struct row_filters *filters, uint32_t oid)
{
    return map_get(&filters->sql_by_oid, MAP_KEY(oid));
}

void row_filters_release(struct row_filters *filters)
{
    map_release(&filters->sql_by_oid);
    db_result_free(filters->result);
    *filters = (struct row_filters){0};
}
