/* Removes the rows of a partition from a Delta table. */
#ifndef PGCDC_TARGET_DELTA_ROW_REMOVAL_H
#define PGCDC_TARGET_DELTA_ROW_REMOVAL_H

#include "model/row_predicate.h"
#include "target/delta/table.h"

/* Removes the rows for which `predicate` holds, or all rows if it is NULL. */
bool delta_remove_rows(struct delta_table *table, const struct row_predicate *predicate,
                       struct error *err);

#endif
