/* The results of the queries in catalog.c, and their conversion to schemas. Private to lib/pg. */
#ifndef PGCDC_PG_CATALOG_RESULTS_H
#define PGCDC_PG_CATALOG_RESULTS_H

#include "pg/catalog.h"
#include "pg/constraints.h"
#include "pg/row_probe.h"
#include "pg/type_cache.h"

/* The columns of SQL_PUBLICATION. */
enum {
    PUBLICATION_MVCC_SNAPSHOT,
    PUBLICATION_DATABASE,
    PUBLICATION_OID,
    PUBLICATION_HAS_GENERATED, /* it sends stored generated columns without a column list */
    PUBLICATION_XMIN,
    PUBLICATION_OWNER,
    PUBLICATION_OPTIONS,
    PUBLICATION_ITEM,
    PUBLICATION_DEAD_ITEMS,
};

/* The columns of SQL_SELECT_DEFINITIONS. SQL_SELECT_IDENTITIES ends after NODE_PUBLICATION. */
enum {
    NODE_OID,
    NODE_IS_ROOT,
    NODE_SCHEMA,
    NODE_TABLE,
    NODE_IS_LEAF,
    NODE_IS_PUBLISHED,
    NODE_MEMBERSHIP,
    NODE_PUBLICATION,
    NODE_FILE,
    NODE_WIDTH,
    NODE_TOAST,
    NODE_REPLICA_IDENTITY,
    NODE_KEY,
    NODE_COLUMN_LIST,
    NODE_LINK,
    NODE_BOUND,
    NODE_IS_FRESH,
    NODE_UNIQUE_INDEXES, /* an array; each element has attnums separated by spaces */
    NODE_IS_ATTACHED,
    NODE_IS_IMPLICIT,
    NODE_IS_VIA_ROOT,
    NODE_SCOPE,
    NODE_REWRITE,
    NODE_INHERITS,
    NODE_SEQUENCE_FILE,
    NODE_PARENTS,
    NODE_KEY_ORDER,
};

enum key_order { KEY_ORDER_CUSTOM, KEY_ORDER_COLLATED, KEY_ORDER_BYTEWISE };

/* The columns of SQL_COLUMNS. */
enum {
    COLUMN_TABLE_INDEX,
    COLUMN_NAME,
    COLUMN_NUMBER,
    COLUMN_TYPE,
    COLUMN_TYPMOD,
    COLUMN_IS_NOT_NULL,
    COLUMN_IS_DROPPED,
    COLUMN_GENERATED,
    COLUMN_XMIN,
    COLUMN_DEFAULT,
    COLUMN_FILL,
};

/* The half-open range [begin, end) of a result's rows. */
struct catalog_row_range {
    int begin;
    int end;
};

/* The query results from which one catalog snapshot is built. */
struct catalog_results {
    struct db_result *publication;
    struct db_result *nodes;
    struct db_result *columns; /* NULL if only identities are read */
    struct constraint_catalog constraints;
    struct row_probes probes;
    /* For each selected table, its rows in `nodes`: the root, then the partitions. */
    struct catalog_row_range *tables;
    size_t table_count;
    size_t table_capacity;
};

/* Returns the identity of the table at `root_row`, which borrows its names from `nodes`. */
struct table_identity catalog_results_parse_identity(const struct db_result *nodes, int root_row);
/* Sets snapshot->tables. The snapshot's `seen_at` is set already. */
bool catalog_results_build_schemas(const struct catalog *catalog,
                                   const struct catalog_results *results,
                                   struct catalog_snapshot *snapshot, struct error *err);

/* Returns a column for a schema draft, which borrows `name` and from `type`. */
struct column catalog_build_column(const struct catalog *catalog, const char *name,
                                   const struct cached_type *type);
/* Fails with STATUS_RETRY, because the type of a column no longer exists. */
bool catalog_fail_missing_type(const char *column_name, struct error *err);

#endif
