/* Reads a table's rows as cells through binary COPY, for snapshots and backfills. */
#ifndef PGCDC_CAPTURE_TABLE_READER_H
#define PGCDC_CAPTURE_TABLE_READER_H

#include "format/writer.h"
#include "pg/db.h"

/* The COPY format of one table. Immutable, so threads may share it. */
struct table_reader;

enum table_reader_columns {
    READ_ALL_COLUMNS,
    READ_KEY_COLUMNS, /* the other cells are CELL_ABSENT */
};

/* Returns a reader that holds a reference to `table`. `writer` must be attached to the source. */
struct table_reader *table_reader_new(const struct table_schema *table,
                                      const struct writer *writer);
/* Frees `reader`, which may be NULL. */
void table_reader_free(struct table_reader *reader);

/* Appends "SELECT" and the select list. The columns must be in scope under their names. */
void table_reader_add_select(const struct table_reader *reader, enum table_reader_columns columns,
                             struct buf *sql);
/*
 * Parses a row of that select list, from db_copy_read_tuples(), into `cells` and *partition. They
 * are as for a table_row_fn.
 */
bool table_reader_parse_row(const struct table_reader *reader, enum table_reader_columns columns,
                            struct span tuple, struct cell *cells, const char **partition,
                            struct error *err);

/* Appends "COPY (", and calls table_reader_add_select(). */
void table_reader_begin_query(const struct table_reader *reader, enum table_reader_columns columns,
                              struct buf *sql);

/*
 * Receives one row. `cells` has an element for each column, and is borrowed for the call.
 * `partition` is the leaf as SCHEMA.TABLE, borrowed from the reader; or NULL.
 */
typedef bool table_row_fn(void *context, const struct cell *cells, const char *partition,
                          struct error *err);

/*
 * Completes and runs the statement that table_reader_begin_query() began in `sql`, then empties
 * `sql`. If `handle_row` fails, the connection can only be closed.
 */
bool table_reader_run_query(const struct table_reader *reader, enum table_reader_columns columns,
                            struct db *db, struct buf *sql, table_row_fn *handle_row, void *context,
                            struct error *err);

#endif
