/* The Avro schema parser and decoder. The first line is a schema, and the rest a value of it. */
#include "fuzz.h"
#include "kafka/avro/binary.h"
#include "kafka/avro/schema.h"

/* Used if the first line is no schema. It has every type that the decoder supports. */
static const char DEFAULT_SCHEMA[] =
    "{\"type\":\"record\",\"name\":\"R\",\"fields\":["
    "{\"name\":\"i\",\"type\":[\"null\",\"long\"]},"
    "{\"name\":\"s\",\"type\":[\"string\",\"null\"]},"
    "{\"name\":\"m\",\"type\":{\"type\":\"map\",\"values\":\"bytes\"}},"
    "{\"name\":\"a\",\"type\":{\"type\":\"array\",\"items\":{\"type\":\"record\",\"name\":\"E\","
    "\"fields\":[{\"name\":\"b\",\"type\":\"boolean\"},{\"name\":\"f\",\"type\":\"float\"},"
    "{\"name\":\"d\",\"type\":\"double\"}]}}},"
    "{\"name\":\"e\",\"type\":[\"null\",\"E\"]}]}";

int LLVMFuzzerTestOneInput(const char *data, size_t size)
{
    struct span bytes = {data, size};
    struct connect_type type;
    struct arena arena = {0};
    struct error err = {0};
    struct buf json = {0};

    if (!size)
        return 0;
    if (!avro_schema_parse(&type, next_line(&bytes), &arena, &err))
        REQUIRE(avro_schema_parse(&type, span_from_text(DEFAULT_SCHEMA), &arena, &err));
    connect_type_write_json(&type, &json);
    REQUIRE(fields_are_valid(buf_get_span(&json)));
    json.len = 0;
    if (avro_decode_to_json(&type, bytes, &json))
        REQUIRE(fields_are_valid(buf_get_span(&json)));
    buf_release(&json);
    error_clear(&err);
    arena_release(&arena);
    return 0;
}
