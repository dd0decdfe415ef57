/* Encodes row operations for the server: by column as array parameters, or by row for COPY. */
#ifndef PGCDC_TARGET_POSTGRES_ENCODE_H
#define PGCDC_TARGET_POSTGRES_ENCODE_H

#include "apply/compaction.h"
#include "target/postgres/bound_table.h"

/* Consecutive operations, borrowed from a list. */
struct operation_slice {
    const struct row_operation *items;
    size_t count;
};

/* Returns a slice of all operations in `list`. */
static inline struct operation_slice
operation_slice_from_list(const struct row_operation_list *list)
{
    return (struct operation_slice){list->items, list->count};
}

/* Which member of a row operation is encoded. */
enum operation_part { OPERATION_MATCH, OPERATION_VALUES };

/* The binary parameters of one statement. A zeroed struct is ready, and keeps its memory. */
struct column_arrays {
    struct buf data;
    struct buf select_list; /* turns the parameters back into rows */
    int *lengths;
    const char **args;
    size_t count;
    size_t capacity;
    bool is_scalar;
};

/* Removes all parameters. With `is_scalar` one row follows, and is sent as faster plain values. */
void column_arrays_reset(struct column_arrays *arrays, bool is_scalar);
/*
 * Adds an array of the column's values, and selects it as m<index> for OPERATION_MATCH or as
 * v<index> for OPERATION_VALUES. Returns true if the array has the column's type, false for text.
 */
bool column_arrays_add(struct column_arrays *arrays, const struct bound_column *column,
                       struct operation_slice operations, enum operation_part part);
/* Adds an array of whether each operation has a value for the column, selected as h<index>. */
void column_arrays_add_presence(struct column_arrays *arrays, const struct bound_column *column,
                                struct operation_slice operations);
/* Queues `statement` with these parameters. */
void column_arrays_queue(struct column_arrays *arrays, struct db *db,
                         struct db_statement statement);
void column_arrays_release(struct column_arrays *arrays);

/* Copies the values of `operations` into the table `destination`, which has the columns of `table`.
 */
bool encode_copy_rows(struct db *db, const struct bound_table *table, const char *destination,
                      struct operation_slice operations, struct error *err);

#endif
