/* Projects a change onto the columns of a table that was already migrated to a later schema. */
#ifndef PGCDC_APPLY_ROW_PROJECTION_H
#define PGCDC_APPLY_ROW_PROJECTION_H

#include "apply/binder.h"

/*
 * Returns, for each column of `target_schema`, its index in `input_schema` or -1. Returns NULL if
 * both have the same columns and key, so that no projection is needed. The caller frees it.
 */
int *row_projection_plan(const struct table_schema *input_schema,
                         const struct table_schema *target_schema);

/*
 * Returns a copy of `bound`, in `arena`, with the columns of `target_schema`. Returns NULL if the
 * change lacks the values that identify a row in that schema.
 */
struct row_change *row_projection_apply(const struct bound_change *bound,
                                        const struct table_schema *target_schema,
                                        const int *projection, struct arena *arena);

#endif
