/* Verifies that the target's column types store the source's values exactly. */
#ifndef PGCDC_TARGET_POSTGRES_CONVERSION_H
#define PGCDC_TARGET_POSTGRES_CONVERSION_H

#include "target/postgres/bulk_dml.h"

/* A value does not fit the type of its column on the target. */
#define SQLSTATE_INEXACT_VALUE "22000"

/*
 * Asks the server whether dml->table stores each value of `changes` exactly. If not, `err` is a
 * rejection that names the table, the column and both types.
 */
bool conversion_check_values(struct bulk_dml *dml, const struct row_change *const *changes,
                             size_t change_count, struct error *err);

#endif
