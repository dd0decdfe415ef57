/* Plans a snapshot: the order of its tables, and the relations to scan. */
#ifndef PGCDC_CAPTURE_SNAPSHOT_PLAN_H
#define PGCDC_CAPTURE_SNAPSHOT_PLAN_H

#include "pg/catalog.h"
#include "pg/scan_plan.h"

/* Starts zeroed. It borrows the schemas from a catalog snapshot. */
struct snapshot_plan {
    struct table_schema **schemas; /* in the order of copying */
    struct scan_table *tables;     /* one for each of `schemas`; NULL until the scans are planned */
    size_t table_count;
    struct arena arena; /* private */
};

/*
 * Fills plan->schemas with the tables of `catalog` so that a table precedes those that reference
 * it. Unless `table_oids` is NULL, it includes only those tables.
 */
bool snapshot_plan_order_tables(struct snapshot_plan *plan, struct db *db,
                                const struct catalog_snapshot *catalog, const uint32_t *table_oids,
                                size_t table_oid_count, struct error *err);
/* Fills plan->tables. Fails if the role cannot read all of a table. */
bool snapshot_plan_scans(struct snapshot_plan *plan, struct db *db, struct error *err);
/* Frees the contents of `plan`, and zeroes it. */
void snapshot_plan_release(struct snapshot_plan *plan);

#endif
