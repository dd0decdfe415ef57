/* JSON strings: the byte loops under the change line's writer and scanner. */
#ifndef PGCDC_TYPES_TEXT_H
#define PGCDC_TYPES_TEXT_H

#include "types/text_vector.h"

/* Adds `text`, which is UTF-8, as a JSON string with its quotes. */
void text_quote(struct buf *out, struct span text);
/* Adds `text` escaped but without quotes, for a string that is written in pieces. */
void text_escape(struct buf *out, struct span text);
/* Returns the most bytes that text_quote() reserves for `len` bytes of input. */
size_t text_get_quoted_size_bound(size_t len);

/* Returns the first quote, backslash, control character or byte above 127 in [p, end), or `end`. */
static inline const char *text_find_special(const char *p, const char *end)
{
    for (; end - p >= TEXT_BLOCK; p += TEXT_BLOCK) {
        size_t plain = block_find_special(p, true);

        if (plain < TEXT_BLOCK)
            return p + plain;
    }
    while (p < end && (signed char)*p >= ' ' && *p != '"' && *p != '\\')
        p++;
    return p;
}

/* Skips the inside of a JSON string. Returns its closing quote, the first invalid byte, or `end`.
 * Sets *escaped if it passed an escape, and *unicode for a \u escape. */
const char *text_skip_string(const char *p, const char *end, bool *escaped, bool *unicode);

/* Returns the length of the valid multibyte UTF-8 character at p, or 0. */
size_t text_get_character_length(const char *p, const char *end);
bool text_is_utf8(struct span text);

/*
 * Adds what the inside of a JSON string stands for. False on a malformed escape, a lone surrogate
 * or \u0000, which no PostgreSQL text can hold.
 */
bool text_unescape(struct buf *out, struct span inside);

/* Returns true if all of `text` is one JSON number. */
bool text_is_number(struct span text);

/* Adds two lower-case digits for each byte. */
void text_add_hex(struct buf *out, struct span bytes);
/* Adds the bytes. False, adding nothing, unless `digits` is pairs of hexadecimal digits. */
bool text_decode_hex(struct buf *out, struct span digits);

/* These encode and decode base64, with padding. */
void text_add_base64(struct buf *out, struct span bytes);
bool text_decode_base64(struct buf *out, struct span digits);

#endif
