/*
 * Applies --where to changes. A row that enters the condition is inserted, and one that leaves it
 * is deleted. If a line lacks the old row, the result is right whether the target has it or not: an
 * update is an upsert, and a delete has only the key. A key with text needs a rule for that.
 */
#ifndef PGCDC_TOOLS_FILTER_ROW_SELECTOR_H
#define PGCDC_TOOLS_FILTER_ROW_SELECTOR_H

#include "tools/filter/table_plan.h"

/* Set `context`, and zero the rest. */
struct row_selector {
    struct filter_context *context;
    struct condition_scratch scratch;
    struct buf edited_line;
    struct change edited;
    /* The delete of a key change, which depends on the insert that follows it. */
    struct table_plan *pending_plan; /* NULL if there is none */
    struct buf pending_line;
    struct change pending;
};

/* Appends the filtered lines for `change`, a row of a table with conditions, if there are any. */
bool row_selector_write_change(struct row_selector *selector, struct table_plan *plan,
                               const struct change *change, struct buf *out, struct error *err);
/* Appends a pending delete whose insert has not followed. Call it before any other line. */
bool row_selector_flush(struct row_selector *selector, struct buf *out, struct error *err);
void row_selector_release(struct row_selector *selector);

#endif
