/* Follows the columns that --keep lets pass and leaves out, so that no rename moves one across. */
#ifndef PGCDC_TOOLS_FILTER_ALLOW_LIST_H
#define PGCDC_TOOLS_FILTER_ALLOW_LIST_H

#include "tools/filter/table_plan.h"

/*
 * Records which columns of the resolved `schema` the --keep rules of `plan` name. Fails if a column
 * has entered or left them through a rename.
 */
bool allow_list_check_table(struct filter_context *context, const struct table_plan *plan,
                            const struct filter_table *table, const struct table_schema *schema,
                            struct error *err);

#endif
