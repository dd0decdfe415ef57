/* Formats and parses documents and their keys. */
#include "target/kv/document.h"

#include <stdlib.h>

#include "apply/values.h"
#include "format/scanner.h"
#include "types/text.h"

void document_codec_init(struct document_codec *codec, const struct table_schema *schema)
{
    *codec = (struct document_codec){
        .schema = schema,
        .name_ends = mem_alloc_zeroed(schema->column_count, sizeof *codec->name_ends),
        .row = mem_alloc_zeroed(schema->column_count, sizeof *codec->row),
    };
    for (size_t i = 0; i < schema->column_count; i++) {
        buf_add_char(&codec->names, i ? ',' : '{');
        text_quote(&codec->names, schema->columns[i].name_span);
        buf_add_char(&codec->names, ':');
        codec->name_ends[i] = codec->names.len;
    }
}

void document_codec_release(struct document_codec *codec)
{
    buf_release(&codec->names);
    free(codec->name_ends);
    free(codec->row);
    fields_release(&codec->members);
    buf_release(&codec->scratch);
}

/* Escapes the colons and backslashes that `out` has from `start` on. */
static void escape_key_part(struct buf *out, size_t start, struct buf *scratch)
{
    scratch->len = 0;
    buf_add(scratch, out->data + start, out->len - start);
    out->len = start;
    for (size_t i = 0; i < scratch->len; i++) {
        if (scratch->data[i] == ':' || scratch->data[i] == '\\')
            buf_add_char(out, '\\');
        buf_add_char(out, scratch->data[i]);
    }
}

void document_format_key(struct document_codec *codec, const struct value *values, struct buf *out)
{
    const struct table_schema *schema = codec->schema;

    out->len = 0;
    for (size_t part = 0; part < schema->key_count; part++) {
        struct value value = values[schema->key[part]];

        if (part)
            buf_add_char(out, ':');

        size_t start = out->len;
        if (value.kind == VALUE_STRING)
            buf_add_span(out, value_text(value, &codec->scratch));
        else
            value_append_canonical(out, value, &codec->scratch);
        if (schema->key_count > 1)
            escape_key_part(out, start, &codec->scratch);
    }
}

void document_format(struct document_codec *codec, const struct value *values, struct buf *out)
{
    size_t start = 0;

    out->len = 0;
    for (size_t i = 0; i < codec->schema->column_count; start = codec->name_ends[i++]) {
        buf_add(out, codec->names.data + start, codec->name_ends[i] - start);
        value_append_canonical(out, values[i], &codec->scratch);
    }
    buf_add_char(out, '}');
}

void document_parse(struct document_codec *codec, struct span document)
{
    const struct table_schema *schema = codec->schema;
    struct error ignored = {0};

    memset(codec->row, 0, schema->column_count * sizeof *codec->row);
    if (document.len && fields_scan(&codec->members, document, &ignored) &&
        codec->members.whole.kind == VALUE_OBJECT) {
        for (size_t position = 0; position < codec->members.count; position++) {
            const struct field *member = &codec->members.items[position];
            bool is_in_order = position < schema->column_count &&
                               value_spells(member->name, schema->columns[position].name_span);
            int index =
                is_in_order
                    ? (int)position
                    : table_schema_find_column(schema, value_text(member->name, &codec->scratch));

            if (index >= 0)
                codec->row[index] = member->value;
        }
    }
    error_clear(&ignored);
}
