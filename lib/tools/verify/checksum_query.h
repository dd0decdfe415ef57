/*
 * Builds the SQL that gives equal rows equal hashes on the source and the target.
 *
 * A row's identity is its key, or the whole row if the table has no key. Nothing here sorts or
 * compares text, so collations do not matter. A type whose text output is slow is hashed in binary,
 * if both sides have that type and its hash function distinguishes all values.
 */
#ifndef PGCDC_TOOLS_VERIFY_CHECKSUM_QUERY_H
#define PGCDC_TOOLS_VERIFY_CHECKSUM_QUERY_H

#include "apply/name_mapping.h"
#include "pg/catalog.h"
#include "pg/scan_plan.h"

enum verify_side { SIDE_SOURCE, SIDE_TARGET, SIDE_COUNT };

/* The SQL fragments for one table. Starts zeroed. */
struct checksum_query {
    const struct table_schema *schema; /* borrowed */
    char *schema_mismatch; /* why the rows cannot be compared; then the rest is not set */
    int64_t page_count;    /* on the source */

    const struct row_filters *row_filters; /* borrowed */
    struct scan_table tables[SIDE_COUNT];
    struct text_list column_names;
    struct arena arena;

    struct buf kept_row_exclusion; /* continues each WHERE clause */
    struct buf identity_hash;
    struct buf identity_text; /* a JSON array of the server's texts */
    struct buf value_hash;    /* of the columns outside the identity */
    struct buf column_hashes; /* a list with the hash of each of those, in the table's order */
};

/*
 * Reads the columns of the table `target_name`, and fills `query` for comparing it with `schema`.
 * Release `query` after a failure too.
 */
bool checksum_query_build(struct checksum_query *query, struct db *const dbs[SIDE_COUNT],
                          const struct table_schema *schema, const struct row_filters *row_filters,
                          struct table_name target_name, struct error *err);
/* Appends the FROM and WHERE clauses for `relation`, an element of query->tables[side]. */
void checksum_query_add_relation(const struct checksum_query *query, enum verify_side side,
                                 const struct scan_relation *relation, struct buf *sql);
/* Frees the contents of `query`, and zeroes it. */
void checksum_query_release(struct checksum_query *query);
/* Fails if the hash functions of the two servers give different results. */
bool checksum_query_check_servers(struct db *const dbs[SIDE_COUNT], struct error *err);

/* Returns the number of columns in the identity of a row of `schema`. */
size_t row_identity_get_column_count(const struct table_schema *schema);
/* Returns the index in schema->columns of the identity's column at `identity_index`. */
size_t row_identity_get_column_index(const struct table_schema *schema, size_t identity_index);
/* Returns true if `type_oid` is smallint, integer or bigint. */
bool checksum_query_is_integer_type(uint32_t type_oid);

#endif
