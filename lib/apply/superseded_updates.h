/*
 * Finds the updates that a target which stores whole rows need not write. An update with unchanged
 * TOAST values costs such a target a read and a write of those values, however short its line is.
 */
#ifndef PGCDC_APPLY_SUPERSEDED_UPDATES_H
#define PGCDC_APPLY_SUPERSEDED_UPDATES_H

#include "apply/row_change.h"

/*
 * Sets is_superseded in each change of `table` in the current batch. It is true for a partial
 * update if the next change of its row is an update with at least the same columns, and neither
 * changes the key. It is never true for a history, or if that next change could become a dead
 * letter. Skipping such updates changes the order in which rows give up and take unique values.
 */
void mark_superseded_updates(const struct target_table *table);

#endif
