/* Translates a row predicate to SQL. Bound values appear only as quoted literals. */
#ifndef PGCDC_PG_PREDICATE_SQL_H
#define PGCDC_PG_PREDICATE_SQL_H

#include "model/row_predicate.h"

/*
 * Appends a condition in parentheses that is never null. `columns` has an SQL expression for each
 * column of the predicate's schema; if it is NULL, the columns' own names are used.
 */
void predicate_sql_add_condition(struct buf *sql, const struct row_predicate *predicate,
                                 const char *const *columns);
/* Returns true if the planner can exclude other partitions by the condition of `predicate`. */
bool predicate_sql_allows_pruning(const struct row_predicate *predicate);

#endif
