/*
 * Finds copies of protected data that no rule names: a detached partition, an inheritance child,
 * a shadow table or a generated column. The catalog does not link them to the original, so they
 * are recognized by their column names, and the user decides with a rule or with --pass.
 */
#ifndef PGCDC_TOOLS_FILTER_COPY_DETECTION_H
#define PGCDC_TOOLS_FILTER_COPY_DETECTION_H

#include "tools/filter/table_plan.h"

/*
 * Refuses the table of `plan` if an unprotected column may be such a copy. `schema` has the
 * columns of `plan` in the same order; it is NULL for a table without a schema line.
 */
bool copy_detection_check_table(const struct filter_context *context, const struct table_plan *plan,
                                const struct filter_table *table, const struct table_schema *schema,
                                struct error *err);

/* Returns true if neither a rule nor --pass names `column` of `table`. */
bool copy_detection_is_undecided(const struct filter_context *context,
                                 const struct filter_table *table,
                                 const struct planned_column *column);

/*
 * Returns true if `schema` may describe a former partition of a table that --exclude-table drops,
 * or of one whose --keep or --where `plan` lacks.
 */
bool copy_detection_may_be_excluded(const struct filter_context *context,
                                    const struct table_plan *plan,
                                    const struct table_schema *schema);

#endif
