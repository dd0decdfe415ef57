/* Converts between rows and JSON documents, and formats their keys. */
#ifndef PGCDC_TARGET_KV_DOCUMENT_H
#define PGCDC_TARGET_KV_DOCUMENT_H

#include "model/change.h"
#include "model/table_schema.h"

/* The precomputed text and scratch space for the rows of one schema. */
struct document_codec {
    const struct table_schema *schema; /* borrowed */
    struct buf names;  /* for each column: a brace or comma, its JSON name, and a colon */
    size_t *name_ends; /* the end offset of each in `names` */
    struct value *row; /* the result of document_parse() */
    struct fields members;
    struct buf scratch;
};

/* Prepares `codec` for the rows of `schema`. */
void document_codec_init(struct document_codec *codec, const struct table_schema *schema);
void document_codec_release(struct document_codec *codec);

/*
 * Overwrites `out` with the key of a row. A key of one column is its text. A key of several has ":"
 * between them, and a backslash before each ":" and backslash within them.
 */
void document_format_key(struct document_codec *codec, const struct value *values, struct buf *out);
/* Overwrites `out` with the document of a complete row. */
void document_format(struct document_codec *codec, const struct value *values, struct buf *out);
/* Fills codec->row with values that point into `document`. Columns that it lacks are absent, and so
 * are all if it is not a JSON object. */
void document_parse(struct document_codec *codec, struct span document);

#endif
