/* Value codecs: conversions between the text or binary format of a PostgreSQL type and its JSON
 * encoding. */
#ifndef PGCDC_TYPES_CODEC_H
#define PGCDC_TYPES_CODEC_H

#include "types/value.h"

/* In the order of the options' words. 0 is the default. */
enum bigint_style { BIGINT_AUTO = 1, BIGINT_NUMBER, BIGINT_STRING };
enum json_style { JSON_AS_STRING = 1, JSON_NESTED };

struct value_style {
    int bigint;            /* enum bigint_style */
    int json;              /* enum json_style */
    bool finite_intervals; /* before PostgreSQL 17, whose infinities took over the extreme values */
};

/* What a type looks like in a line, for targets that have types of their own. */
enum codec_kind { CODEC_TEXT, CODEC_BOOL, CODEC_INTEGER, CODEC_FLOAT, CODEC_JSON, CODEC_ARRAY };

struct codec;

/* Returns the codec of a base type. A type without its own codec is encoded as the server's text.
 */
const struct codec *codec_get_by_oid(uint32_t type_oid);
/* Returns the codec of an enum or an array of one. Unlike other user types, they accept binary
 * input. */
const struct codec *codec_get_for_enum(bool array);
enum codec_kind codec_get_kind(const struct codec *c);
/* Returns the codec of the elements if `c` is an array codec, else NULL. */
const struct codec *codec_get_element(const struct codec *c);

/* Appends one JSON value for the text format of a value. codec_binary_to_json() gives the same
 * bytes. */
void codec_text_to_json(const struct codec *c, struct span text, const struct value_style *style,
                        struct buf *out);
bool codec_reads_binary(const struct codec *c);
/* Appends one JSON value for the binary format. Returns false if `bytes` is not a value of the
 * type. */
bool codec_binary_to_json(const struct codec *c, struct span bytes, const struct value_style *style,
                          struct buf *out);

/* Appends the text format of the non-null JSON value `v`. `embedded` says that a json column's
 * value is nested in the line, not a string. */
void codec_json_to_text(const struct codec *c, struct value v, bool embedded, struct buf *out);
bool codec_writes_binary(const struct codec *c);
/* Returns true if the server parses a short value's text format at least as fast as its binary
 * format. */
bool codec_parses_cheaply(const struct codec *c);
/* Appends the binary format of `v`, without a length. Returns false, and appends nothing, if it
 * cannot convert `v` exactly; the caller then sends text. */
bool codec_json_to_binary(const struct codec *c, struct value v, bool embedded, struct buf *out);

#endif
