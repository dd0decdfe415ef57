/* Rewrites a schema so that it describes the filtered rows and shows no protected value. */
#ifndef PGCDC_TOOLS_FILTER_SCHEMA_REWRITER_H
#define PGCDC_TOOLS_FILTER_SCHEMA_REWRITER_H

#include "tools/filter/table_plan.h"

/* Returns a new reference to the filtered form of `schema`. Temporary data goes into `arena`. */
struct table_schema *schema_rewriter_filter(struct filter_context *context,
                                            const struct table_plan *plan,
                                            const struct table_schema *schema, struct arena *arena);

#endif
