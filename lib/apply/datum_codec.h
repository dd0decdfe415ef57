/* Chooses the native type of a column in a columnar target, and converts values to datums. */
#ifndef PGCDC_APPLY_DATUM_CODEC_H
#define PGCDC_APPLY_DATUM_CODEC_H

#include "model/table_schema.h"
#include "types/datum.h"

/* Returns the type of `column`. One without a native type that rounds nothing is a string. */
struct datum_type datum_type_for_column(const struct column *column);
/* Returns `new_type` if it holds every value of `old_type`, else `old_type` if that holds every
 * value of `new_type`, else a string. */
struct datum_type datum_type_merge(struct datum_type old_type, struct datum_type new_type);
/* Returns true if PostgreSQL has values for `type` that datum_encode() refuses: NaN in a decimal,
 * an infinite time, a year outside 1 to 9999, or an array with several dimensions or custom bounds.
 */
bool datum_type_is_partial(struct datum_type type);

/* Adds the datum of `value`, which is of `column`, as `type`. Any value fits a string. Returns
 * false, and adds nothing, if `type` cannot hold the value exactly. */
bool datum_encode(struct datum_type type, const struct column *column, struct value value,
                  struct buf *out);
/* Adds `datum`, which is of `from`, as `to`, a result of datum_type_merge() for `from`. */
void datum_convert(struct datum_type from, struct datum_type to, struct datum datum,
                   struct buf *out);
/* Adds `datum` as a JSON value in the encoding of pgcdc-events(5). */
void datum_format_json(struct datum_type type, struct datum datum, struct buf *out);

/* Returns that JSON value, which is borrowed from `scratch`. It overwrites `scratch`. */
struct value datum_to_value(struct datum_type type, struct datum datum, struct buf *scratch);

#endif
