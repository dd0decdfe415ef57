/* Converts decimal text to and from an unscaled big-endian integer in two's complement. */
#ifndef PGCDC_TYPES_DECIMAL_H
#define PGCDC_TYPES_DECIMAL_H

#include "base/buf.h"

/* A parsed decimal, which points into its text. */
struct decimal_digits {
    bool is_negative;
    struct span integer_part;
    struct span fraction; /* without trailing zeros */
};

/* Parses [-]DIGITS[.DIGITS]. Returns false for any other text. */
bool decimal_parse(struct span text, struct decimal_digits *decimal);
/* Appends `decimal` * 10^scale in the fewest bytes. Returns false if that is not an integer. */
bool decimal_to_bytes(struct decimal_digits decimal, int scale, struct buf *out);
/* Appends the text with `scale` fractional digits. Returns false beyond the limits of numeric. */
bool decimal_from_bytes(struct span bytes, int64_t scale, struct buf *out);

#endif
