/*
 * Reads table schemas from the system catalog. Only catalog_read_row_filters() waits for a table's
 * lock, so a migration in progress does not block a catalog snapshot.
 *
 * A partitioned table is always represented by its root. Only its published leaves are listed.
 */
#ifndef PGCDC_PG_CATALOG_H
#define PGCDC_PG_CATALOG_H

#include "base/map.h"
#include "pg/mvcc_snapshot.h"
#include "pg/selection.h"
#include "pg/server.h"

#define SQL_BEGIN_SNAPSHOT "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"

/* A reader of the catalog. The caller sets the first four members, which are borrowed. */
struct catalog {
    struct db *db;                     /* an ordinary connection; may be replaced between calls */
    const char *publication;           /* NULL for the tables of the whole database */
    const struct selection *selection; /* NULL for all tables */
    bool embed_json;                   /* set column.embedded for json and jsonb */
    struct type_cache *type_cache;     /* private; starts as NULL */
};

/* Frees the type cache. `catalog` remains usable. */
void catalog_release(struct catalog *catalog);

/* The tables at one moment, ordered by schema and name. Starts zeroed. Callers only read it. */
struct catalog_snapshot {
    struct table_schema **tables; /* `table_count` references; NULL from catalog_list_tables() */
    size_t table_count;
    struct table_identity_list identities; /* of the same tables, in the same order */
    size_t relation_count;                 /* the tables and their partitions */
    lsn_t seen_at;                   /* every visible transaction has a commit_lsn below this */
    struct mvcc_snapshot visibility; /* the visible transactions; not meaningful on a standby */
    struct map identities_by_oid;    /* private */
    struct arena arena;              /* private */
};

enum { CATALOG_ALL_TABLES = 0 };

/*
 * Replaces `snapshot` with the schemas of all tables, or of the one that `oid` is or is a partition
 * of. A table that is dropped, unpublished or not selected is absent. A publication that does not
 * exist is STATUS_PERMANENT with SQLSTATE 42704. Call it outside a transaction. Release `snapshot`
 * after a failure too.
 */
bool catalog_read_snapshot(struct catalog *catalog, uint32_t oid, struct catalog_snapshot *snapshot,
                           struct error *err);
/*
 * Does the same as catalog_read_snapshot() inside the caller's REPEATABLE READ transaction, whose
 * snapshot is at `position`.
 */
bool catalog_read_snapshot_in_transaction(struct catalog *catalog, uint32_t oid, lsn_t position,
                                          struct catalog_snapshot *snapshot, struct error *err);
/* Replaces `snapshot` with only the identities of all tables, which is much cheaper. */
bool catalog_list_tables(struct catalog *catalog, struct catalog_snapshot *snapshot,
                         struct error *err);
/* Frees the contents of `snapshot`, and zeroes it. */
void catalog_snapshot_release(struct catalog_snapshot *snapshot);

/*
 * Returns the table that `oid` is, or is a published partition of at any depth; or NULL. Borrowed
 * from `snapshot`, which must not be from catalog_list_tables().
 */
struct table_schema *catalog_snapshot_find_table(const struct catalog_snapshot *snapshot,
                                                 uint32_t oid);
/* Returns the identity of the table that `oid` is or is a published partition of, or NULL. */
const struct table_identity *catalog_snapshot_find_identity(const struct catalog_snapshot *snapshot,
                                                            uint32_t oid);

/* A column of a Relation message. */
struct catalog_wire_column {
    const char *name;
    uint32_t type_oid;
    int32_t typmod;
    /* These are from the type's Type message, or NULL. They identify a type that was dropped. */
    const char *type_schema;
    const char *type_name;
};

/*
 * Fills *column, for a schema draft, as a catalog snapshot would for a column of that type. It
 * queries only for a type that is not cached, so enum labels are those of the last snapshot.
 * *column borrows wire_column->name, and the rest from `catalog` until that reads a snapshot.
 */
bool catalog_resolve_column(struct catalog *catalog, const struct catalog_wire_column *wire_column,
                            struct column *column, struct error *err);

/* The row filters of a publication. A zeroed struct has none. */
struct row_filters {
    struct map sql_by_oid;
    struct db_result *result;
};

/*
 * Replaces `filters` with the publication's row filters on `tables`. It waits for the lock of each
 * table that has a filter.
 */
bool catalog_read_row_filters(const struct catalog *catalog, struct table_schema *const *tables,
                              size_t table_count, struct row_filters *filters, struct error *err);
/* Returns the SQL condition of the table or leaf partition `oid`, or NULL if it has no filter. */
const char *row_filters_find(const struct row_filters *filters, uint32_t oid);
/* Frees the contents of `filters`, and zeroes it. */
void row_filters_release(struct row_filters *filters);

/* A partition. `bound` is comparable with table_storage.bound from any server. */
struct partition_bound {
    uint32_t oid;
    const char *nspname;
    const char *relname;
    const char *bound;
    bool is_partitioned;
};

/* Owns its items and their strings. */
struct partition_bound_list {
    struct partition_bound *items;
    size_t count;
    struct db_result *result;
};

/* Sets `list` to the partitions of the table `root_oid`, at all depths. */
bool catalog_read_partition_bounds(struct db *db, uint32_t root_oid,
                                   struct partition_bound_list *list, struct error *err);
/* Frees the contents of `list`, and zeroes it. */
void partition_bound_list_release(struct partition_bound_list *list);

/*
 * Reads a hash that changes with any DDL on the relations in `oid_array`, the text of an SQL array.
 * It ignores the columns, names and files of other relations.
 */
bool catalog_read_table_fingerprint(struct db *db, const char *oid_array, int64_t *fingerprint,
                                    struct error *err);

/* Returns the `oid` argument for the smallest catalog snapshot that covers `tables`. */
uint32_t catalog_get_scope(struct table_schema *const *tables, size_t table_count);

#endif
