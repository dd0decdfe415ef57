/*
 * The encodings of Kafka records. Each is a struct record_format, so the producer and the consumer
 * do not depend on which one is in use. To add one, implement it and list it in record_format.c.
 */
#ifndef PGCDC_KAFKA_RECORD_FORMAT_H
#define PGCDC_KAFKA_RECORD_FORMAT_H

#include "kafka/avro/binary.h"
#include "kafka/client.h"
#include "kafka/debezium/envelope_reader.h"
#include "kafka/debezium/record_types.h"

/* The schemas of a topic's records, in a format that has schemas. Starts zeroed. */
struct declared_schemas {
    struct record_types types;
    /* The bytes with which each key and value begins: the schema or its id. */
    struct buf key_prefix;
    struct buf value_prefix;
    bool is_complete;
};

/* The producer's state for encoding. Starts zeroed. */
struct record_encoder {
    const char *prefix; /* borrowed */
    char *database;
    struct debezium_modes modes;
    struct envelope_writer envelope;
    struct avro_encoder avro;
    struct declared_schemas auxiliary[AUXILIARY_KIND_COUNT];
    struct row_builder rows;
    struct buf scratch;
};

/* The constant parts of the records of one table with one schema. */
struct table_encoder {
    const struct table_schema *schema; /* its key is that of the records */
    const char *topic;                 /* borrowed */
    struct envelope_layout layout;
    struct writer_table *lines;
    struct declared_schemas declared;
    bool *is_optional; /* for each column: its declared type allows null */
};

/* A change as one record. It may differ from its input line if --key splits an update. */
struct change_record {
    struct row_change change;
    const struct value *before;    /* or NULL */
    const struct value *after;     /* or NULL */
    const struct value *other_row; /* of a key change: has the key of its other half; or NULL */
    struct transaction_order order;
    bool is_synthesized; /* change.line does not describe it */
};

/* The consumer's state for decoding. Starts zeroed. */
struct record_decoder {
    struct envelope_reader envelope;
    struct row_builder rows;
    struct change scanned;
};

/* How to decode the records of one table with one schema. */
struct table_decoder {
    const struct table_schema *schema;
    struct envelope_table envelope;
    struct writer_table *lines;
};

/* The operations of a format whose records have schemas. */
struct schema_ops {
    /* Builds table->declared. */
    bool (*declare_table)(struct record_encoder *encoder, const struct kafka_options *options,
                          struct table_encoder *table, struct error *err);
    /* Sets the prefixes of `schemas` for its types. */
    bool (*declare_topic)(const struct kafka_options *options, const char *topic,
                          struct declared_schemas *schemas, struct error *err);
    /* Appends what follows the prefix of a key or value. Returns false if `json` is no `type`. */
    bool (*append_payload)(struct record_encoder *encoder, const struct connect_type *type,
                           struct value json, struct buf *out);
};

struct record_format {
    const char *name;                    /* in --format and in the schema topic */
    const char *truncate_key;            /* the record key of a truncate; NULL for a null key */
    bool needs_old_row;                  /* encode_change() reads `before` of an update */
    const struct schema_ops *schema_ops; /* or NULL */

    /* Returns true if a truncate gets a record. `is_requested` is --truncates. */
    bool (*has_truncate_record)(const struct row_change *truncate, bool is_requested);
    /* Appends the record key of `row`. */
    void (*encode_key)(struct record_encoder *encoder, const struct table_encoder *table,
                       const struct value *row, struct buf *out);
    /* Sets *value to the record value, which points into the input line or the empty `buffer`. */
    bool (*encode_change)(struct record_encoder *encoder, const struct table_encoder *table,
                          const struct change_record *record, struct buf *buffer,
                          struct span *value, struct error *err);
    /* Appends the record value of a logical message. */
    void (*encode_message)(struct record_encoder *encoder, const struct row_change *change,
                           const struct scanned_message *message, struct transaction_order order,
                           struct buf *out);
    /* Returns an outbox event's non-null key or payload, in `value` or in the empty `buffer`. */
    struct span (*encode_outbox_value)(struct record_encoder *encoder, struct value value,
                                       struct buf *buffer);

    /*
     * Decodes a record or tombstone that pgcdc wrote. The caller has filled `change` from the
     * record's header. The result is valid until the next call. A truncate gives no change, since
     * the schema topic has it too.
     */
    bool (*decode_change)(struct record_decoder *decoder, struct table_decoder *table,
                          const rd_kafka_message_t *record, struct decoded_change *change,
                          struct error *err);
};

/* The values are the change lines of pgcdc-events(5). The keys are Debezium's. */
extern const struct record_format LINE_RECORD_FORMAT;
/* The keys and values are those of Debezium with JsonConverter and schemas.enable=false. */
extern const struct record_format DEBEZIUM_RECORD_FORMAT;
/* The same with schemas.enable=true. */
extern const struct record_format DEBEZIUM_SCHEMAS_RECORD_FORMAT;
/* The keys and values are those of Debezium with Confluent's AvroConverter. */
extern const struct record_format AVRO_RECORD_FORMAT;

/* These implement the members of struct record_format that several formats share. */
bool debezium_format_has_truncate_record(const struct row_change *truncate, bool is_requested);
void debezium_format_encode_key(struct record_encoder *encoder, const struct table_encoder *table,
                                const struct value *row, struct buf *out);
void debezium_format_encode_message(struct record_encoder *encoder, const struct row_change *change,
                                    const struct scanned_message *message,
                                    struct transaction_order order, struct buf *out);
bool debezium_format_decode_change(struct record_decoder *decoder, struct table_decoder *table,
                                   const rd_kafka_message_t *record, struct decoded_change *change,
                                   struct error *err);
struct span line_format_encode_outbox_value(struct record_encoder *encoder, struct value value,
                                            struct buf *buffer);

/* The values of --format, in the order of record_format_get_by_option(). */
#define RECORD_FORMAT_NAMES "lines|debezium|debezium-schemas|avro"

/* Returns the format for the value that --format stores; 0 selects the default. */
const struct record_format *record_format_get_by_option(int option);
/*
 * Returns the format's name for the schema topic, which the caller frees. It includes the time,
 * binary and interval modes that are not the default, so that a release without them refuses it.
 */
char *record_format_describe(const struct record_format *format,
                             const struct debezium_modes *modes);
/* Returns the format of record_format_describe(), or NULL. Sets those three members of `modes`. */
const struct record_format *record_format_find(const char *description,
                                               struct debezium_modes *modes);

/*
 * Ensures that the schemas of `table` are declared, if `format` has any, and that they allow the
 * nulls of `record`, which may be NULL.
 */
bool record_format_declare_table(const struct record_format *format, struct record_encoder *encoder,
                                 const struct kafka_options *options, struct table_encoder *table,
                                 const struct change_record *record, struct error *err);
/* Converts the JSON `key` and `value` of a record of `kind` to `format`, if that has schemas. */
bool record_format_convert_auxiliary(const struct record_format *format,
                                     struct record_encoder *encoder,
                                     const struct kafka_options *options, enum auxiliary_kind kind,
                                     const char *topic, struct buf *key, struct buf *value,
                                     struct error *err);

/* Sets the topic prefix, modes and source database of the following records. */
void record_encoder_configure(struct record_encoder *encoder, const struct kafka_options *options,
                              const char *database);
/* Sets the processing time of the following records. */
void record_encoder_set_time(struct record_encoder *encoder, int64_t now_ms);
/* Sets whether the following `r` rows are from a snapshot, not from an incremental backfill. */
void record_encoder_set_in_snapshot(struct record_encoder *encoder, bool is_in_snapshot);
/* Frees the buffers of `encoder`. */
void record_encoder_release(struct record_encoder *encoder);

/* Initializes `table` for `schema`, to which it holds a reference. */
void table_encoder_init(struct table_encoder *table, const struct table_schema *schema,
                        const char *topic, const struct record_format *format,
                        const struct debezium_modes *modes);
/* Builds table->declared.types from table->is_optional. */
void table_encoder_build_types(struct table_encoder *table, struct record_encoder *encoder,
                               bool for_avro);
/* Frees the members of `table`. */
void table_encoder_release(struct table_encoder *table);

/* Frees the buffers of `decoder`. */
void record_decoder_release(struct record_decoder *decoder);

/* Initializes `table` for `schema`, to which it holds a reference. All encodings count as known. */
void table_decoder_init(struct table_decoder *table, const struct table_schema *schema,
                        const struct debezium_modes *modes, bool is_keyed);
/* Frees the members of `table`. */
void table_decoder_release(struct table_decoder *table);

#endif
