/*
 * Sorts characters into alphabets, within which a mask may exchange them. The table is fixed, so
 * that masked values depend on neither the locale nor the C library's version of Unicode.
 */
#ifndef PGCDC_TOOLS_FILTER_ALPHABET_H
#define PGCDC_TOOLS_FILTER_ALPHABET_H

#include "base/buf.h"

/* A character as an index into its alphabet. Both cases of a letter have the same index. */
struct character {
    uint32_t first;       /* the code point at index 0, in this character's case */
    int32_t upper_offset; /* 0 unless it is upper case: its distance from the lower-case letter */
    uint16_t index;
    uint16_t radix; /* the size of the alphabet; 1 for punctuation and spaces */
    uint8_t stride;
};

/* Removes the first character from `text`, which is UTF-8 and not empty, and classifies it. */
struct character character_consume(struct span *text);
/* Appends `character` as UTF-8. */
void character_write(struct character character, struct buf *out);
/* Appends `text` in lower case. */
void alphabet_fold_case(struct span text, struct buf *out);

#endif
