/* SQL fragments and checks for reading a table's published rows. */
#ifndef PGCDC_CAPTURE_TABLE_QUERY_H
#define PGCDC_CAPTURE_TABLE_QUERY_H

#include "pg/catalog.h"
#include "pg/scan_plan.h"

/* The watermark flushes the WAL, and moves the stream past a chunk even in an idle database. */
#define SQL_EMIT_WATERMARK "SELECT pg_logical_emit_message(true, '" OWN_MESSAGE_PREFIX "chunk', '')"

/* Appends the FROM clause for `leaf`, or for all of `table` if `leaf` is NULL. The alias is the
 * table's name. */
void table_query_add_from(struct buf *sql, const struct table_schema *table,
                          const struct table_storage *leaf);
/* Appends the WHERE clause that selects the published rows of `leaf`, or of all of `table`. */
void table_query_add_where(struct buf *sql, const struct table_schema *table,
                           const struct table_storage *leaf, const struct row_filters *filters);

/* Appends the FROM and WHERE clauses for the published rows of `relation`, a part of `table`. */
void table_query_add_relation(struct buf *sql, const struct table_schema *table,
                              const struct scan_relation *relation,
                              const struct row_filters *filters);
/* Returns the input of scan_plan_tables() for `table`, with its leaves in ascending oid order. */
struct scan_table table_query_get_scan_table(const struct table_schema *table, struct arena *arena);
/* Returns the names of the columns of `table`, in an array from `arena`. */
struct text_list table_query_list_columns(const struct table_schema *table, struct arena *arena);

/* Appends `oid` to the comma-separated `oid_list`. */
void table_query_add_oid(struct buf *oid_list, uint32_t oid);
/* Appends to `oid_list` the oids of the leaves of `table`, or its own if it is not partitioned. */
void table_query_add_leaf_oids(struct buf *oid_list, const struct table_schema *table);
/* Releases `oid_list`, and returns it as the text of an SQL array, which the caller frees. */
char *table_query_finish_oid_array(struct buf *oid_list);

/* Sets the error for a table of which the role cannot read every row. Returns false. */
bool table_query_set_access_error(const struct table_schema *table, bool is_row_security,
                                  struct error *err);
/* Fails with STATUS_PERMANENT if `table` has no key. `verb` names the operation for the message. */
bool table_query_require_key(const struct table_schema *table, const char *verb, struct error *err);

#endif
