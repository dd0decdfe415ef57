/* Converts column values between the line format and Debezium's JSON. */
#ifndef PGCDC_KAFKA_DEBEZIUM_CONVERT_H
#define PGCDC_KAFKA_DEBEZIUM_CONVERT_H

#include "format/scanner.h"
#include "kafka/debezium/modes.h"
#include "model/table_schema.h"
#include "types/type_oid.h"

/* The encodings that Debezium uses for column values. */
enum debezium_kind {
    DEBEZIUM_TEXT,
    DEBEZIUM_BOOL,
    DEBEZIUM_INTEGER,
    DEBEZIUM_FLOAT,
    DEBEZIUM_DECIMAL,
    DEBEZIUM_MONEY,
    DEBEZIUM_BYTES,
    DEBEZIUM_DATE,
    DEBEZIUM_TIME,
    DEBEZIUM_ZONED_TIME,
    DEBEZIUM_TIMESTAMP,
    DEBEZIUM_ZONED_TIMESTAMP,
    DEBEZIUM_INTERVAL,
    DEBEZIUM_BITS,
    DEBEZIUM_POINT,
    DEBEZIUM_HSTORE,
    DEBEZIUM_UUID,
};

#define MICROS_PER_DAY INT64_C(86400000000)
/* The days from the Unix epoch, which Debezium uses, to PostgreSQL's, 2000-01-01. */
#define POSTGRES_EPOCH_UNIX_DAYS 10957
/* Debezium's values for infinity, where they are not INT64_MAX and INT64_MIN. */
#define INFINITY_MILLIS INT64_C(9223372036825200000)
#define MINUS_INFINITY_MILLIS INT64_C(-9223372036832400000)
#define INFINITY_DAYS 2146033979
#define MINUS_INFINITY_DAYS (-2147472691)

/* Returns Debezium's infinity for a date or timestamp under time.precision.mode=isostring. */
static inline const char *debezium_get_iso_infinity(enum debezium_kind kind, bool is_negative)
{
    if (kind == DEBEZIUM_DATE)
        return is_negative ? "-5877611-06-22Z" : "+5877611-06-21Z";
    return is_negative ? "-292275055-05-16T23:00:00Z" : "+292278994-08-16T23:00:00Z";
}

/* The encoding of a column, or of the elements of an array column. */
struct debezium_type {
    enum debezium_kind kind;
    bool is_array;
    bool is_varying;
    bool is_embedded;
    bool not_null;
    bool has_scale;
    bool in_nanos;
    bool in_iso;      /* a date, time, timestamp or interval is an ISO 8601 string */
    bool is_declared; /* the records have a schema, which every value must match */
    bool in_hex;
    bool in_url_base64;
    int size; /* a decimal's scale, a time's precision, or the length of bits; else 0 */
    const struct codec *temporal_codec; /* for a date, time or interval */
};

/* Returns an array with the encoding of each column of `schema`. The caller frees it. */
struct debezium_type *debezium_get_column_types(const struct table_schema *schema);
/* Returns the encoding that Debezium uses for the base type of `column`. */
enum debezium_kind debezium_get_column_kind(const struct column *column);

/* Returns true if the base type of `column` is an extension's type `name`, in any schema. */
bool debezium_has_extension_type(const struct column *column, const char *name);
/* Sets the unit of a time or timestamp for `mode`. */
void debezium_apply_time_mode(struct debezium_type *type, enum time_precision_mode mode);
/* Changes `type` from the default encoding to that of `modes`. */
void debezium_apply_modes(struct debezium_type *type, const struct debezium_modes *modes);
/* Appends `name` as the name adjustment mode "avro" makes it a valid Avro name. */
void debezium_adjust_name(struct span name, struct buf *out);
/* Returns the JSON value that is all of `json`, which it terminates with a NUL. */
struct value debezium_get_json_value(struct buf *json);

/* Returns true if Debezium writes a time or timestamp of this precision in milliseconds. */
static inline bool debezium_is_in_millis(const struct debezium_type *type)
{
    return type->size <= 3;
}

/* The options and the scratch space of conversions. Starts zeroed. */
struct debezium_converter {
    int decimal_mode; /* enum decimal_mode */
    /*
     * Without a schema, a value may be valid in several of Debezium's modes. While a column's
     * encoding is unconfirmed, debezium_decode_value() rejects such a value and sets
     * `is_ambiguous`; a value that only the assumed mode explains confirms it.
     */
    bool is_unconfirmed;
    bool is_ambiguous;
    struct buf text;
    struct buf bytes;
    struct buf array;
    struct fields members;
    struct fields dimensions[6]; /* an array has at most six */
};

/* Frees the scratch buffers. */
void debezium_converter_release(struct debezium_converter *converter);
/* Scans `object` into converter->members. Returns false if it is not a JSON object. */
bool debezium_scan_object(struct debezium_converter *converter, struct value object);

typedef bool debezium_element_fn(struct debezium_converter *converter,
                                 const struct debezium_type *type, struct value value,
                                 struct buf *out);

/* Appends the array `value`, with `convert` applied to each non-null element. */
bool debezium_convert_array(struct debezium_converter *converter, const struct debezium_type *type,
                            struct value value, debezium_element_fn *convert, struct buf *out);

/* Appends a line's `value` in Debezium's encoding. Returns false, with `out` in any state, if that
 * encoding cannot represent it. */
bool debezium_encode_value(struct debezium_converter *converter, const struct debezium_type *type,
                           struct value value, struct buf *out);
/* Appends a JSON string with the escapes of Kafka's JsonConverter, so that keys match Debezium's.
 */
void debezium_encode_string(struct span text, struct buf *out);
/* Appends Debezium's placeholder for an unchanged TOAST value. */
void debezium_encode_placeholder(const struct debezium_type *type, int decimal_mode,
                                 struct buf *out);
/* Appends `bytes` as a JSON string, in the binary mode of `type`. */
void debezium_encode_binary(const struct debezium_type *type, struct span bytes, struct buf *out);
/* Appends the value that `before` has for a column that the server did not send. */
void debezium_encode_default(struct debezium_converter *converter, const struct debezium_type *type,
                             struct buf *out);
/* Implements debezium_encode_value() for dates, times and intervals. */
bool debezium_encode_temporal(struct debezium_converter *converter,
                              const struct debezium_type *type, struct span text, struct buf *out);

/* Converts Debezium's `value` to JSON in the line format, and appends it. Returns false, with `out`
 * in any state, if it is not a value of `type`. */
bool debezium_decode_value(struct debezium_converter *converter, const struct debezium_type *type,
                           struct value value, struct buf *out);
/* Returns true if `value` is Debezium's placeholder for an unchanged TOAST value. */
bool debezium_is_placeholder(struct value value);

#endif
