/* The prepared statements of a table with N columns. Parameters 1 to N are the new values, the next
 * N match the row, and the last N say which columns keep their value. */
#ifndef PGCDC_TARGET_SQLITE_STATEMENTS_H
#define PGCDC_TARGET_SQLITE_STATEMENTS_H

#include "target/sqlite/sqlite_target.h"

/* The rows of one STATEMENT_INSERT_MANY, and the most columns that fit SQLite's parameter limit. */
enum { ROWS_PER_INSERT = 32, MULTI_ROW_MAX_COLUMNS = 32766 / ROWS_PER_INSERT };

/* Returns the table's statement of this kind, which is prepared on first use; NULL on failure. */
sqlite3_stmt *statements_get(struct sqlite_target *sqlite, struct sqlite_table *table_data,
                             enum statement_kind kind, struct error *err);
/* Makes the statements match rows by the key; without one, by the values that `match` has. */
void statements_set_match_columns(struct sqlite_table *table_data, const struct value *match);
/* Appends the quoted names of the key columns or of all columns, each after `prefix`, in
 * parentheses. */
void sqlite_add_columns(struct buf *sql, const struct table_schema *schema, bool only_key,
                        const char *prefix);
/* Returns the name of the index that matches the rows of a keyless table. The caller frees it. */
char *sqlite_format_row_index_name(const char *table);

#endif
