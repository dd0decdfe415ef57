/* Helpers for targets that store values in their JSON encoding. */
#ifndef PGCDC_APPLY_VALUES_H
#define PGCDC_APPLY_VALUES_H

#include "model/table_schema.h"

/* Appends the canonical JSON of `value`, without the spaces and escapes that a filter may add. */
void value_append_canonical(struct buf *out, struct value value, struct buf *scratch);
/*
 * Returns the value of `column` in rows that are older than the column (attmissingval), or null.
 * It is borrowed from `out`, which it overwrites.
 */
struct value column_get_missing_value(const struct table_schema *schema,
                                      const struct column *column, struct buf *out);
/* Returns true for timestamp to timestamptz, which rewrites no row but appends Z to each value. */
bool column_gains_time_zone(const struct column *old_column, const struct column *new_column);
/* Counts the digits of a decimal literal from the first nonzero one to the last nonzero one. */
int value_count_significant_digits(struct span number);

#endif
