/* Reads from the target's catalog the SQL that builds a table's replacement, and swaps the two. */
#ifndef PGCDC_TARGET_POSTGRES_REPLACEMENT_SQL_H
#define PGCDC_TARGET_POSTGRES_REPLACEMENT_SQL_H

#include "target/postgres/bound_table.h"

/* Sets *is_replaceable if `table` is large, and its replacement would have all that it has. */
bool replacement_sql_check_table(struct db *db, const struct bound_table *table,
                                 bool *is_replaceable, struct error *err);

/* The result columns of replacement_sql_read_build(). */
enum {
    BUILD_CREATE,     /* creates the empty replacement, with the table's present types */
    BUILD_COMPLETE,   /* adds the indexes and constraints after the rows */
    BUILD_IS_CURRENT, /* the replacement exists, and was built from the present definition */
    BUILD_LOCK,       /* locks the dependent views, both tables, and those of its foreign keys */
};

/* In both functions, `replacement` is the name in the schema "pgcdc", which needs no quotes. */

/* Returns one row with the columns above, or NULL on failure. */
struct db_result *replacement_sql_read_build(struct db *db, const struct bound_table *table,
                                             const char *replacement, struct error *err);
/*
 * Returns one value: the script that drops `table`, and gives its name and properties to the
 * replacement. The objects that dependents.h suspends are not part of it.
 */
struct db_result *replacement_sql_read_swap(struct db *db, const struct bound_table *table,
                                            const char *replacement, struct error *err);

#endif
