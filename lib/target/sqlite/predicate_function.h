/* Evaluates a row predicate inside SQLite statements, as an application-defined function. */
#ifndef PGCDC_TARGET_SQLITE_PREDICATE_FUNCTION_H
#define PGCDC_TARGET_SQLITE_PREDICATE_FUNCTION_H

#include "target/sqlite/sqlite_target.h"

/* The names of the function. Each stands for one predicate at a time. */
#define PREDICATE_FOR_STATEMENT "pgcdc_matches"
#define PREDICATE_FOR_MERGE "pgcdc_matches_merge"

/*
 * Appends `predicate` as a condition on its columns, each after `prefix`; or "true" if it is NULL.
 * The statement must run before `predicate` is freed, and before the next call with this `name`.
 */
bool sqlite_add_predicate(struct sqlite_target *sqlite, const char *name,
                          const struct row_predicate *predicate, const char *prefix,
                          struct buf *sql, struct error *err);

#endif
