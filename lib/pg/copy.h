/* COPY in both directions. db_execute() with the COPY statement starts one. */
#ifndef PGCDC_PG_COPY_H
#define PGCDC_PG_COPY_H

#include "base/bytes.h"
#include "pg/db.h"

/* Sends `data` to a COPY FROM STDIN. */
bool db_copy_put_data(struct db *db, struct span data, struct error *err);
/* Ends a COPY FROM STDIN. The server reports invalid rows only here. */
bool db_copy_end(struct db *db, struct error *err);
/* Makes a COPY FROM STDIN fail, which aborts its transaction. */
void db_copy_abort(struct db *db);

/* Receives one row of a COPY TO STDOUT. `data` is borrowed for the call, and may be modified. */
typedef bool db_copy_row_fn(void *context, char *data, size_t len, struct error *err);
/* Reads a COPY TO STDOUT to its end. If `handle_row` fails, the connection can only be closed. */
bool db_copy_read_rows(struct db *db, db_copy_row_fn *handle_row, void *context, struct error *err);
/*
 * Does the same as db_copy_read_rows() for the binary format. `handle_tuple` receives only the
 * fields of each row, which db_copy_parse_field() takes apart.
 */
bool db_copy_read_tuples(struct db *db, db_copy_row_fn *handle_tuple, void *context,
                         struct error *err);

/*
 * Sets *field to the binary field at *next, and advances *next. SQL's NULL has no `data`. Returns
 * false if the field extends past `end`.
 */
static inline bool db_copy_parse_field(const char **next, const char *end, struct span *field)
{
    if (end - *next < 4)
        return false;

    uint32_t len = load_be32(*next);

    *next += 4;
    *field = len == UINT32_MAX ? (struct span){0} : (struct span){*next, len};
    if (field->len > (size_t)(end - *next))
        return false;
    *next += field->len;
    return true;
}

#endif
