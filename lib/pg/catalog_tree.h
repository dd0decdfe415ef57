/* Queries the tree of tables and partitions. Private to lib/pg. */
#ifndef PGCDC_PG_CATALOG_TREE_H
#define PGCDC_PG_CATALOG_TREE_H

#include "pg/catalog.h"

/*
 * Runs `select` over the CTEs `pub`, `entry`, `schema_entry` and `node`, for the table that `oid`
 * is or is a partition of; for all tables if it is 0. `oid_array` is its $3, or NULL if it has
 * none. Tables that the catalog's selection cannot match may be left out.
 */
struct db_result *catalog_tree_query(const struct catalog *catalog, const char *select,
                                     uint32_t oid, const char *oid_array, struct error *err);

#endif
