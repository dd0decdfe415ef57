/* Canonicalizes JSON values, and computes the values that a migration gives to existing rows. */
#include "apply/values.h"

#include "apply/row_change.h"
#include "format/scanner.h"
#include "types/text.h"
#include "types/type_oid.h"

/* Appends the JSON string that opens at `quote`, and returns the byte after its closing quote. */
static const char *append_canonical_string(struct buf *out, const char *quote, struct buf *scratch)
{
    const char *end = quote + 1;
    bool has_optional_escape = false;

    for (; *end != '"'; end++)
        if (*end == '\\')
            has_optional_escape |= *++end == 'u' || *end == '/';
    scratch->len = 0;
    if (has_optional_escape &&
        text_unescape(scratch, (struct span){quote + 1, (size_t)(end - quote - 1)}))
        text_quote(out, buf_get_span(scratch));
    else
        buf_add(out, quote, (size_t)(end + 1 - quote));
    return end + 1;
}

void value_append_canonical(struct buf *out, struct value value, struct buf *scratch)
{
    if (value.kind < VALUE_ARRAY && !value.escaped) {
        buf_add_span(out, value_json(value));
        return;
    }
    for (const char *p = value.data; p < value.data + value.len;) {
        if (*p == '"')
            p = append_canonical_string(out, p, scratch);
        else if ((unsigned char)*p++ > ' ')
            buf_add_char(out, p[-1]);
    }
}

struct value column_get_missing_value(const struct table_schema *schema,
                                      const struct column *column, struct buf *out)
{
    const struct catalog_column *catalog_column = table_schema_get_catalog_column(schema, column);
    struct value_style style = {.json = column->embedded ? JSON_NESTED : JSON_AS_STRING};
    struct value value = NULL_VALUE;
    struct fields elements = {0};
    struct error scan_error = {0};

    if (!catalog_column || !catalog_column->fill)
        return value;
    /* The scanner accepts only objects and arrays, so the value is wrapped in an array. */
    out->len = 0;
    buf_add_char(out, '[');
    codec_text_to_json(column->codec, span_from_text(catalog_column->fill), &style, out);
    buf_add_char(out, ']');
    if (fields_scan(&elements, buf_get_span(out), &scan_error) && elements.count == 1)
        value = elements.items[0].value;
    error_clear(&scan_error);
    fields_release(&elements);
    return value;
}

bool column_gains_time_zone(const struct column *old_column, const struct column *new_column)
{
    return old_column->base_oid == OID_TIMESTAMP && new_column->base_oid == OID_TIMESTAMPTZ;
}

int value_count_significant_digits(struct span number)
{
    int digit_count = 0;
    int seen_count = 0;

    for (size_t i = 0; i < number.len && number.data[i] != 'e' && number.data[i] != 'E'; i++) {
        bool is_nonzero = number.data[i] >= '1' && number.data[i] <= '9';

        seen_count += is_nonzero || (seen_count && number.data[i] == '0');
        digit_count = is_nonzero ? seen_count : digit_count;
    }
    return digit_count;
}
