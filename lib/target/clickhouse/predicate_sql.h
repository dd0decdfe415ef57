/* Translates a row predicate to ClickHouse's SQL. */
#ifndef PGCDC_TARGET_CLICKHOUSE_PREDICATE_SQL_H
#define PGCDC_TARGET_CLICKHOUSE_PREDICATE_SQL_H

#include "model/row_predicate.h"
#include "target/clickhouse/layout.h"

/*
 * Adds a condition on the stored columns of `layout` that is never NULL. Returns false if there is
 * none: for a hash partition, a bound outside its column's range, or a key that is not stored
 * natively.
 */
bool clickhouse_add_predicate(struct buf *sql, const struct row_predicate *predicate,
                              const struct clickhouse_layout *layout);

#endif
