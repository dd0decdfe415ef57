/* Applies masks to the JSON values of a line: scalars, arrays, and the documents in JSON columns.
 */
#ifndef PGCDC_TOOLS_FILTER_VALUE_MASKER_H
#define PGCDC_TOOLS_FILTER_VALUE_MASKER_H

#include "model/change.h"
#include "tools/filter/mask.h"

/* The masks of one column: one for its whole value, or any number with JSON paths. */
struct column_masks {
    const struct mask **items;
    size_t count;
    const struct codec *codec;
    bool is_embedded; /* its JSON documents are nested in the line */
    bool is_decimal;
};

/* Set format.hasher, and zero the rest, which is reused from value to value. */
struct value_masker {
    struct format_masker format;
    struct fields *levels; /* the members of the container at each depth */
    struct buf unescaped;
    struct buf masked;
    struct buf documents[2];
};

/* Appends the JSON of the masked `value`, which is not null. An invalid one is STATUS_PERMANENT. */
bool value_masker_write(struct value_masker *masker, const struct column_masks *masks,
                        struct value value, struct buf *out, struct error *err);
void value_masker_release(struct value_masker *masker);

#endif
