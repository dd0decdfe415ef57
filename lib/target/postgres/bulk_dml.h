/* Builds and queues the statements that write many row operations at once. */
#ifndef PGCDC_TARGET_POSTGRES_BULK_DML_H
#define PGCDC_TARGET_POSTGRES_BULK_DML_H

#include "target/postgres/prefetch.h"

/* The flags of a write mode. Each costs time, so it is set only after a write without it failed. */
enum {
    WRITE_LOOKUP = 1,  /* look up which keys exist first */
    WRITE_ORDERED = 2, /* keep the source's order, and do not compact */
    WRITE_SAFEST = WRITE_LOOKUP | WRITE_ORDERED,
};

/* A statement builder. The caller sets the first five members, and zeroes the rest. */
struct bulk_dml {
    struct target_connection *connection;
    const struct apply_policy *policy;
    struct prefetcher *prefetcher;
    struct bound_table *table; /* of the next statements */
    unsigned write_mode;

    struct column_arrays arrays;
    struct buf sql;
    struct buf where;       /* the condition that joins the table t and the operations s */
    struct buf expressions; /* a SET list or a select list */
};

/* In a table without a key, the `match` of an operation has the location of its row. */
enum { LOCATION_TABLEOID, LOCATION_CTID, LOCATION_VALUE_COUNT };

/*
 * Queues statements for consecutive operations of one kind, with the row counts that they must
 * have. No operation may depend on another one of the same statement.
 */
bool bulk_dml_send(struct bulk_dml *dml, struct operation_slice operations, struct error *err);

/* Starts a statement on the rows t that the operations s match: sets `arrays` and `where`. */
void bulk_dml_begin_match(struct bulk_dml *dml, struct operation_slice operations);
/* Appends the operations as a subquery s. If `is_numbered`, its column n counts them from 0. */
void bulk_dml_add_subquery(struct bulk_dml *dml, bool is_numbered);
/* After bulk_dml_begin_match(), selects `columns` of t and s. The caller frees the result. */
struct db_result *bulk_dml_select_matches(struct bulk_dml *dml, const char *columns,
                                          struct error *err);
/* Runs `sql` with `arrays`, and returns the result, which the caller frees; or NULL. */
struct db_result *bulk_dml_run_query(struct bulk_dml *dml, bool needs_scan, struct error *err);

void bulk_dml_release(struct bulk_dml *dml);

#endif
