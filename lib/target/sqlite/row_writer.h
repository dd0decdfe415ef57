/* Writes row changes in source order. SQLite has no round trips, so only inserts are grouped. */
#ifndef PGCDC_TARGET_SQLITE_ROW_WRITER_H
#define PGCDC_TARGET_SQLITE_ROW_WRITER_H

#include "target/sqlite/sqlite_target.h"

/* Returns the statement with the values of `operation` bound, which the caller resets; or NULL. */
sqlite3_stmt *sqlite_bind_operation(struct sqlite_target *sqlite, struct sqlite_table *table_data,
                                    enum statement_kind kind, const struct row_operation *operation,
                                    struct error *err);
/* Writes one change. Sets *lacks_row if it is partial and the table has no such row. */
bool sqlite_write_change(struct sqlite_target *sqlite, const struct row_change *change,
                         bool *lacks_row, struct error *err);
/* Implements table_ops.write. */
bool sqlite_write_batch(struct target *target, const struct change_batch *batch, struct error *err);

#endif
