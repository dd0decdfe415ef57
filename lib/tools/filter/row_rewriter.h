/* Rewrites a change line by copying the bytes between its protected values. */
#ifndef PGCDC_TOOLS_FILTER_ROW_REWRITER_H
#define PGCDC_TOOLS_FILTER_ROW_REWRITER_H

#include "tools/filter/table_plan.h"

/* Appends the line of `change` with the columns of `plan` dropped, masked, hashed or renamed. */
bool row_rewriter_write_change(struct filter_context *context, struct table_plan *plan,
                               const struct change *change, struct buf *out, struct error *err);

#endif
