/* Converts values to Debezium's JSON and back. tests/peers compares with Debezium itself. */
#include <stdlib.h>

#include "check.h"
#include "kafka/debezium/convert.h"
#include "types/decimal.h"

#define NUMERIC(precision, scale) OID_NUMERIC, (precision)*0x10000 + ((scale)&0x7FF) + 4

/* `decoded` is NULL if it equals `line`; `encoded` is NULL if Debezium cannot represent it. */
static const struct conversion_sample {
    const char *type;
    uint32_t oid;
    int typmod;
    const char *line;
    const char *encoded;
    const char *decoded;
} SAMPLES[] = {
    {"bigint", OID_INT8, -1, "\"9007199254740993\"", "9007199254740993", "9007199254740993"},
    {"float8", OID_FLOAT8, -1, "12345678", "1.2345678E7", "1.2345678E7"},
    {"float8", OID_FLOAT8, -1, "0.001", "0.001", NULL},
    {"float8", OID_FLOAT8, -1, "-1e-05", "-1.0E-5", "-1.0E-5"},
    {"text", OID_TEXT, -1, "\"\\u001f\xF0\x9F\x98\x80\"", "\"\\u001F\\uD83D\\uDE00\"",
     "\"\\u001F\\uD83D\\uDE00\""},
    {"numeric", NUMERIC(10, 2), "\"1.10\"", "\"bg==\"", NULL},
    {"numeric", NUMERIC(10, 2), "\"-1.28\"", "\"gA==\"", NULL},
    {"numeric", NUMERIC(5, -2), "\"12800\"", "\"AIA=\"", NULL},
    {"numeric", NUMERIC(10, 2), "\"NaN\"", NULL, NULL},
    {"numeric", OID_NUMERIC, -1, "\"22.22220\"", "{\"scale\":4,\"value\":\"A2QO\"}", "\"22.2222\""},
    {"money", OID_MONEY, -1, "\"$1,234.11\"", "\"AeIT\"", "\"1234.11\""},
    {"bytea", OID_BYTEA, -1, "\"\\\\x00ff10\"", "\"AP8Q\"", NULL},
    {"date", OID_DATE, -1, "\"0044-03-15 BC\"", "-735160", NULL},
    {"date", OID_DATE, -1, "\"infinity\"", "2146033979", NULL},
    {"time", OID_TIME, 3, "\"13:51:30.123\"", "49890123", NULL},
    {"timetz", OID_TIMETZ, -1, "\"01:00:00.5+02\"", "\"23:00:00.5Z\"", "\"23:00:00.5Z\""},
    {"timestamp", OID_TIMESTAMP, -1, "\"2016-11-04T13:51:30.123456\"", "1478267490123456", NULL},
    {"timestamp", OID_TIMESTAMP, 0, "\"1969-12-31T23:00:00\"", "-3600000", NULL},
    {"timestamp", OID_TIMESTAMP, -1, "\"294276-12-31 23:59:59\"", NULL, NULL},
    {"timestamptz", OID_TIMESTAMPTZ, 3, "\"0044-03-15 10:00:00+00 BC\"",
     "\"-0043-03-15T10:00:00.000Z\"", "\"0044-03-15T10:00:00.000Z BC\""},
    {"interval", OID_INTERVAL, -1, "\"1 mon 00:00:01\"", "2629801000000", "\"730:30:01\""},
    {"bit", OID_BIT, 10, "\"0100000011\"", "\"AwE=\"", NULL},
    {"public.hstore", 0, -1, "\"\\\"a\\\"=>NULL\"", "\"{\\\"a\\\":null}\"", NULL},
    {"date[]", OID_DATE_ARRAY, -1, "\"[0:1]={1970-01-02,NULL}\"", "[1,null]",
     "[\"1970-01-02\",null]"},
};

typedef bool conversion_fn(struct debezium_converter *, const struct debezium_type *, struct value,
                           struct buf *);

static void check_conversion(conversion_fn *convert, const struct debezium_type *type,
                             const char *input, const char *expected)
{
    char *list = mem_format("[%s]", input);
    struct debezium_converter converter = {0};
    struct fields fields = {0};
    struct error err = {0};
    struct buf actual = {0};

    if (!fields_scan(&fields, span_from_text(list), &err))
        abort();
    CHECK(convert(&converter, type, fields.items[0].value, &actual) == (expected != NULL));
    if (expected)
        CHECK_SPAN(buf_get_span(&actual), expected);
    debezium_converter_release(&converter);
    fields_release(&fields);
    buf_release(&actual);
    free(list);
}

static void check_sample(const struct conversion_sample *sample)
{
    struct column column = {
        .name = "c", .type = sample->type, .base_oid = sample->oid, .typmod = sample->typmod};
    struct table_schema *schema = table_schema_derive(&(struct table_schema){
        .nspname = "s", .relname = "t", .columns = &column, .column_count = 1});
    struct debezium_type *type = debezium_get_column_types(schema);

    check_conversion(debezium_encode_value, type, sample->line, sample->encoded);
    if (sample->encoded)
        check_conversion(debezium_decode_value, type, sample->encoded,
                         sample->decoded ? sample->decoded : sample->line);
    free(type);
    table_schema_unref(schema);
}

/* Checks that random integers of minimal length round-trip through their decimal text. */
static void check_random_decimals(void)
{
    unsigned seed = 1;
    struct buf text = {0};
    struct buf round_trip = {0};

    for (int iteration = 0; iteration < 20000; iteration++) {
        char bytes[40];
        struct span number = {bytes, 1 + (size_t)rand_r(&seed) % sizeof bytes};
        int scale = rand_r(&seed) % 60 - 10;
        struct decimal_digits decimal;

        for (size_t i = 0; i < number.len; i++)
            bytes[i] = (char)(rand_r(&seed) % 3 ? -(rand_r(&seed) % 2) : rand_r(&seed));
        while (number.len > 1 && number.data[0] == (char)(number.data[1] & 0x80 ? -1 : 0))
            number = (struct span){number.data + 1, number.len - 1};
        text.len = round_trip.len = 0;
        CHECK(decimal_from_bytes(number, scale, &text) &&
              decimal_parse(buf_get_span(&text), &decimal) &&
              decimal_to_bytes(decimal, scale, &round_trip) &&
              span_equal(buf_get_span(&round_trip), number));
    }
    buf_release(&text);
    buf_release(&round_trip);
}

int main(void)
{
    for (size_t i = 0; i < COUNT_OF(SAMPLES); i++)
        check_sample(&SAMPLES[i]);
    check_random_decimals();
    return CHECK_STATUS();
}
