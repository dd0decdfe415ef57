/* Evaluates a row predicate in this process, for those that ClickHouse's SQL cannot express. */
#ifndef PGCDC_TARGET_CLICKHOUSE_LOCAL_PREDICATE_H
#define PGCDC_TARGET_CLICKHOUSE_LOCAL_PREDICATE_H

#include "model/row_predicate.h"
#include "target/clickhouse/table.h"

/*
 * Reads the partition keys of the table's rows, and adds a condition that equals `predicate` for
 * those rows. The condition uses a scratch table, which the next clickhouse_reconcile() drops.
 */
bool clickhouse_add_evaluated_predicate(struct buf *sql, struct clickhouse_table *table,
                                        const struct row_predicate *predicate, struct error *err);

#endif
