/* Writes and recognizes the placeholders for unchanged TOAST values. */
#include "kafka/debezium/convert.h"

#define PLACEHOLDER "__debezium_unavailable_value"
#define QUOTED_BASE64 "\"X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==\""

static const char PLACEHOLDER_TEXT[] = "\"" PLACEHOLDER "\"";
static const char PLACEHOLDER_BYTES[] = QUOTED_BASE64;
static const char PLACEHOLDER_HEX[] =
    "\"5f5f646562657a69756d5f756e617661696c61626c655f76616c7565\"";
static const char PLACEHOLDER_UUID[] = "\"b68a35a7-17ad-35b3-af2a-ae46edb4545a\"";
static const char PLACEHOLDER_HSTORE[] = "\"{\\\"" PLACEHOLDER "\\\":\\\"" PLACEHOLDER "\\\"}\"";
static const char PLACEHOLDER_NUMBERS[] =
    "95,95,100,101,98,101,122,105,117,109,95,117,110,97,118,97,105,"
    "108,97,98,108,101,95,118,97,108,117,101";

/* Debezium has none for these types, but a record with a schema needs a value of the type. */
static const char PLACEHOLDER_DECIMAL[] = "{\"scale\":0,\"value\":" QUOTED_BASE64 "}";
static const char PLACEHOLDER_POINT[] = "{\"x\":0,\"y\":0,\"wkb\":" QUOTED_BASE64 ",\"srid\":null}";
#define FOUR_TIMES(text) text "," text "," text "," text
static const char PLACEHOLDER_BOOLEANS[] = FOUR_TIMES(FOUR_TIMES("true,null,false,null,null"));

/* Returns the placeholder of a type for which PLACEHOLDER_TEXT does not match a schema; or NULL. */
static const char *find_declared_placeholder(const struct debezium_type *type, int decimal_mode)
{
    switch (type->kind) {
    case DEBEZIUM_BITS:
        return type->size == 1 ? PLACEHOLDER_BOOLEANS : NULL;
    case DEBEZIUM_BOOL:
        return PLACEHOLDER_BOOLEANS;
    case DEBEZIUM_POINT:
        return PLACEHOLDER_POINT;
    case DEBEZIUM_INTERVAL:
        return type->in_iso ? NULL : PLACEHOLDER_NUMBERS;
    case DEBEZIUM_DECIMAL:
    case DEBEZIUM_MONEY:
        if (decimal_mode > DECIMAL_PRECISE)
            return decimal_mode == DECIMAL_DOUBLE && type->is_array ? PLACEHOLDER_NUMBERS : NULL;
        return type->has_scale ? PLACEHOLDER_BYTES : PLACEHOLDER_DECIMAL;
    default:
        return NULL;
    }
}

void debezium_encode_placeholder(const struct debezium_type *type, int decimal_mode,
                                 struct buf *out)
{
    enum debezium_kind kind = type->kind;
    bool is_numeric = kind == DEBEZIUM_INTEGER || kind == DEBEZIUM_FLOAT || kind == DEBEZIUM_DATE ||
                      kind == DEBEZIUM_TIME || kind == DEBEZIUM_TIMESTAMP;
    const char *declared = type->is_declared ? find_declared_placeholder(type, decimal_mode) : NULL;

    if (type->is_array)
        buf_add_char(out, '[');
    buf_add_text(out, declared                                          ? declared
                      : is_numeric && type->is_array && !type->in_iso   ? PLACEHOLDER_NUMBERS
                      : kind == DEBEZIUM_UUID                           ? PLACEHOLDER_UUID
                      : kind == DEBEZIUM_HSTORE                         ? PLACEHOLDER_HSTORE
                      : type->in_hex                                    ? PLACEHOLDER_TEXT
                      : kind == DEBEZIUM_BYTES || kind == DEBEZIUM_BITS ? PLACEHOLDER_BYTES
                                                                        : PLACEHOLDER_TEXT);
    if (type->is_array)
        buf_add_char(out, ']');
}

/* Returns true if `json` equals `compact` once its whitespace is removed. */
static bool equals_ignoring_whitespace(struct span json, const char *compact)
{
    for (size_t i = 0; i < json.len; i++)
        if ((unsigned char)json.data[i] > ' ' && json.data[i] != *compact++)
            return false;
    return !*compact;
}

bool debezium_is_placeholder(struct value value)
{
    struct span json = value_json(value);

    if (value.kind == VALUE_STRING)
        return span_equals_text(json, PLACEHOLDER_TEXT) ||
               span_equals_text(json, PLACEHOLDER_BYTES) ||
               span_equals_text(json, PLACEHOLDER_HEX) ||
               span_equals_text(json, PLACEHOLDER_HSTORE);
    if (value.kind != VALUE_ARRAY)
        return span_equals_text(json, PLACEHOLDER_DECIMAL);
    json = (struct span){value.data + 1, value.len - 2};
    return equals_ignoring_whitespace(json, PLACEHOLDER_TEXT) ||
           equals_ignoring_whitespace(json, PLACEHOLDER_BYTES) ||
           equals_ignoring_whitespace(json, PLACEHOLDER_HEX) ||
           equals_ignoring_whitespace(json, PLACEHOLDER_UUID) ||
           equals_ignoring_whitespace(json, PLACEHOLDER_DECIMAL) ||
           equals_ignoring_whitespace(json, PLACEHOLDER_POINT) ||
           equals_ignoring_whitespace(json, PLACEHOLDER_BOOLEANS) ||
           equals_ignoring_whitespace(json, PLACEHOLDER_NUMBERS);
}
