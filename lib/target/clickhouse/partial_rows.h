/* Completes the rows that lack unchanged TOAST values, from earlier rows or from the storage. */
#ifndef PGCDC_TARGET_CLICKHOUSE_PARTIAL_ROWS_H
#define PGCDC_TARGET_CLICKHOUSE_PARTIAL_ROWS_H

#include "target/clickhouse/table.h"

/* Sends all buffered rows of `table`. If it fails, it removes those that it has sent. */
bool clickhouse_send_partial_rows(struct clickhouse_table *table, struct error *err);

#endif
