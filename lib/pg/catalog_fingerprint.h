/* Detects DDL without reading the schemas, by hashes of the system catalogs. */
#ifndef PGCDC_PG_CATALOG_FINGERPRINT_H
#define PGCDC_PG_CATALOG_FINGERPRINT_H

#include "pg/db.h"

/* One of the hashes changes with any DDL that a catalog snapshot shows. */
struct catalog_fingerprint {
    int64_t definitions;
    /* If only this one changes, as by TRUNCATE, only the tables of the query below can differ. */
    int64_t files;
};

/* Reads the fingerprint of the whole database. It is cheap to poll. */
bool catalog_read_fingerprint(struct db *db, struct catalog_fingerprint *fingerprint,
                              struct error *err);
/*
 * Returns a row with the oid of each table or partition whose pg_class row, or that of one of its
 * sequences, was written by the transaction `first_xid` or a later one. Returns NULL on failure.
 */
struct db_result *catalog_list_updated_tables(struct db *db, uint32_t first_xid, struct error *err);

#endif
