/* Encodes row changes as rows of a table's storage. */
#ifndef PGCDC_TARGET_CLICKHOUSE_ROW_WRITER_H
#define PGCDC_TARGET_CLICKHOUSE_ROW_WRITER_H

#include "target/clickhouse/migration.h"

/* Buffers the changes that `target_table` has in the current batch. */
bool clickhouse_add_changes(struct target_table *target_table, uint64_t transaction_number,
                            struct error *err);

#endif
