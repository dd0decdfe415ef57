/* Finds the relations through which a role can read a table's rows, and measures them. */
#ifndef PGCDC_PG_SCAN_PLAN_H
#define PGCDC_PG_SCAN_PLAN_H

#include "pg/db.h"

/* An SQL expression: the estimated row count of pg_class row `c`, whose size is now `blocks`. */
#define SQL_ESTIMATED_ROW_COUNT                                                            \
    "(CASE WHEN c.reltuples > 0 AND c.relpages > 0 THEN c.reltuples / c.relpages * blocks" \
    " ELSE coalesce(nullif(pg_stat_get_live_tuples(c.oid), 0), 100 * blocks) END)::int8"

/* An SQL expression: half of the lock table, which one transaction or query may use. */
#define SQL_LOCK_BUDGET                                     \
    "current_setting('max_locks_per_transaction')::int8 * " \
    "current_setting('max_connections')::int8 / 2"

/* A relation that a query names in its FROM clause. The names are those in the MVCC snapshot. */
struct scan_relation {
    uint32_t oid;
    uint32_t file; /* relfilenode */
    const char *nspname;
    const char *relname;
    const char *leaf_oids; /* an SQL array for a table that is read through its root; else NULL */
    bool has_tids;         /* the role can select its rows by ctid */
    int64_t block_count;   /* with `leaf_oids`, that of the largest leaf */
    int64_t byte_count;    /* including TOAST */
};

enum scan_access { SCAN_ALLOWED, SCAN_DENIED, SCAN_HAS_ROW_SECURITY };

struct scan_table {
    /* The caller sets these. An unpartitioned table is its own leaf. */
    uint32_t oid;
    const uint32_t *leaf_oids;
    size_t leaf_count;

    enum scan_access access;
    struct scan_relation *relations; /* one for each leaf, in the same order; or only the root */
    size_t relation_count;
    int64_t block_count; /* the sum over the leaves */
    int64_t estimated_row_count;
};

/*
 * Completes `tables` with memory from `arena`. Call it inside the transaction that reads them. It
 * waits for each relation's lock, and keeps none.
 */
bool scan_plan_tables(struct db *db, struct scan_table *tables, size_t table_count,
                      struct arena *arena, struct error *err);
/* Returns the sum of the byte counts of table->relations. */
int64_t scan_table_get_byte_count(const struct scan_table *table);

#endif
