/*
 * What the codec files share, and nothing else may include.
 *
 * A type's `print` turns its binary form into the very text that the server would have sent. One
 * step then makes JSON of that text, wherever it came from, so the two formats cannot disagree.
 */
#ifndef PGCDC_TYPES_CODEC_INTERNAL_H
#define PGCDC_TYPES_CODEC_INTERNAL_H

#include "base/bytes.h"
#include "types/codec.h"
#include "types/text.h"
#include "types/text_put.h"
#include "types/type_oid.h"

#define UNUSED __attribute__((unused))

/* How the server's text becomes JSON. */
enum json_form {
    FORM_TEXT,  /* a string */
    FORM_PLAIN, /* a string that needs no escapes */
    FORM_BYTEA,
    FORM_TIMESTAMP,
    FORM_BOOL,
    FORM_INTEGER,
    FORM_BIGINT,
    FORM_FLOAT,
    FORM_JSON,
    FORM_ARRAY,
    FORM_ARRAY_TEXT, /* an array that stays a string */
};

/* Binary form to the server's text. On failure the caller cuts `out` back. */
typedef bool print_fn(struct span bytes, const struct value_style *style, struct buf *out);
/* A line's text, without quotes or escapes, to binary form. The same on failure. */
typedef bool parse_fn(struct span text, struct buf *out);

struct codec {
    enum json_form form;
    print_fn *print; /* NULL if the type does not read binary */
    parse_fn *parse; /* NULL if it does not write binary */
    uint32_t oid;
    const struct codec *element;
};

enum { JSONB_VERSION = 1 };

/* codec_integer.c */
print_fn print_int2, print_int4, print_int8, print_oid, print_numeric;
parse_fn parse_int2, parse_int4, parse_int8, parse_oid, parse_numeric;
/* codec_float.c */
print_fn print_float4, print_float8;
parse_fn parse_float4, parse_float8;
/* codec_time.c */
print_fn print_date, print_time, print_timetz, print_timestamp, print_timestamptz, print_interval;
parse_fn parse_date, parse_time, parse_timestamp, parse_timestamptz, parse_interval;
/* codec_bytes.c */
print_fn print_bool, print_text, print_jsonb, print_bytea, print_uuid, print_inet, print_cidr;
parse_fn parse_bool, parse_text, parse_bytea, parse_uuid, parse_inet, parse_cidr;

/* codec_array.c. `element` is the codec of the elements; the rest is as in codec.h. */
void array_text_to_json(const struct codec *element, struct span text,
                        const struct value_style *style, struct buf *out);
bool array_binary_to_json(const struct codec *c, struct span bytes, const struct value_style *style,
                          struct buf *out);
void array_json_to_text(const struct codec *element, struct value v, struct buf *out);
bool array_json_to_binary(const struct codec *element, struct value v, struct buf *out);

/* The bytes that were added to `out` since its length was `start`. */
static inline struct span buf_get_suffix(const struct buf *out, size_t start)
{
    return (struct span){out->data + start, out->len - start};
}

/* jsonb's binary form is a version byte, then its text. */
static inline bool jsonb_unwrap(struct span *bytes)
{
    if (bytes->len == 0 || bytes->data[0] != JSONB_VERSION)
        return false;
    *bytes = (struct span){bytes->data + 1, bytes->len - 1};
    return true;
}

static inline bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static inline const char *skip_digits(const char *p, const char *end)
{
    while (p < end && is_digit(*p))
        p++;
    return p;
}

#endif
