/* Adds the --where conditions to the plan of a table, and follows their columns through renames. */
#ifndef PGCDC_TOOLS_FILTER_CONDITION_PLAN_H
#define PGCDC_TOOLS_FILTER_CONDITION_PLAN_H

#include "tools/filter/table_plan.h"

/* Binds the --where rules of `plan` to the resolved `schema`, which may be NULL. */
bool condition_plan_bind_rules(struct filter_context *context, struct table_plan *plan,
                               const struct table_schema *schema, struct error *err);

#endif
