/* Compares the schemas of two databases: the library form of `pgcdc-schema diff`. */
#ifndef PGCDC_TOOLS_SCHEMA_COMPARE_H
#define PGCDC_TOOLS_SCHEMA_COMPARE_H

#include "pg/db.h"

/* The objects to compare. Zeroed is the whole database, without owners and grants. */
struct schema_scope {
    const char *publication;         /* only its tables, and no object that needs another table */
    struct text_list map;            /* the rules of --map */
    struct text_list excluded_kinds; /* the values of --exclude */
    bool has_owners;
    bool has_grants;
};

/*
 * Adds the statements that would give `target` the schema of `source` to `sql`, which stays empty
 * if there is no difference. Neither connection may be in a transaction. It changes neither
 * database, and does not compare the values of sequences.
 */
bool schema_compare_databases(struct db *source, struct db *target,
                              const struct schema_scope *scope, struct buf *sql, struct error *err);

#endif
