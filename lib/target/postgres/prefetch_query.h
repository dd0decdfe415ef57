/* Builds the read-only queries that load the pages which row operations will need. */
#ifndef PGCDC_TARGET_POSTGRES_PREFETCH_QUERY_H
#define PGCDC_TARGET_POSTGRES_PREFETCH_QUERY_H

#include "target/postgres/encode.h"

/* A query with its parameters. It owns them, so that another thread can run it. */
struct prefetch_lookup {
    char *sql;
    struct column_arrays parameters;
    struct prefetch_lookup *next; /* in the pool's queue */
};

void prefetch_lookup_free(struct prefetch_lookup *lookup);

struct prefetch_query_builder;

/* Returns a builder that reads the catalog through the writer's `db`, which it borrows. */
struct prefetch_query_builder *prefetch_query_builder_new(struct db *db);
void prefetch_query_builder_free(struct prefetch_query_builder *builder);

/*
 * Sets *lookup to a query for `operations`, which are all of one kind, or to NULL if there is
 * nothing to prefetch. The query reads each matched row, and the B-tree leaf of each new index
 * entry.
 */
bool prefetch_query_build(struct prefetch_query_builder *builder, struct bound_table *table,
                          struct operation_slice operations, struct prefetch_lookup **lookup,
                          struct error *err);

#endif
