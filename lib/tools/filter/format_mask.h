/*
 * The masks that keep a text's format. Each is a keyed permutation that keeps the number of
 * characters, their case and the punctuation, and ignores the column. So a result fits wherever the
 * original did, distinct values stay distinct, and values that differ only in case or in trailing
 * spaces still do.
 */
#ifndef PGCDC_TOOLS_FILTER_FORMAT_MASK_H
#define PGCDC_TOOLS_FILTER_FORMAT_MASK_H

#include "tools/filter/hash.h"

/* Set `hasher`, and zero the rest, which is reused from value to value. */
struct format_masker {
    const struct hasher *hasher;
    struct character *characters;
    size_t character_capacity;
    uint16_t *digits; /* followed by their radices */
    size_t digit_capacity;
    struct buf previous;
};

/* Appends the masked form of `text`, which is not in `out`. */
typedef void format_mask_fn(struct format_masker *masker, struct span text, struct buf *out);

/* Replaces every letter and digit. */
format_mask_fn format_mask_name;
/* Does the same, but keeps the top-level domain, and gives equal domains equal masks. */
format_mask_fn format_mask_email;
/* Keeps the digits up to the first that is not zero. An integer stays in the range of its type. */
format_mask_fn format_mask_phone;
/* Moves a date back by 1 to 255 days, which vary with the date. Masks any other text as a name. */
format_mask_fn format_mask_date;
/* Moves every date back by the same 30 to 365 days, which keeps order and intervals. */
format_mask_fn format_mask_shift;

void format_masker_release(struct format_masker *masker);

#endif
