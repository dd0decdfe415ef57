/* Parses Debezium's keys and envelopes, in JSON or Avro, and decodes their rows. */
#ifndef PGCDC_KAFKA_DEBEZIUM_ENVELOPE_READER_H
#define PGCDC_KAFKA_DEBEZIUM_ENVELOPE_READER_H

#include "kafka/avro/registry.h"
#include "kafka/debezium/convert.h"
#include "kafka/record.h"
#include "kafka/row_builder.h"

/* How to decode the envelopes of one table with one schema. */
struct envelope_table {
    const struct table_schema *schema; /* borrowed */
    struct debezium_type *types;
    bool *is_encoding_known; /* for each column; see struct debezium_converter */
    int decimal_mode;        /* enum decimal_mode */
    bool is_keyed;           /* the record key consists of the table's key columns */
    bool is_foreign;         /* Debezium wrote the records, not pgcdc */
};

/* A record's key or value. */
struct connect_payload {
    struct fields members;
    struct value connect_schema; /* absent for JSON that was written with schemas.enable=false */
    struct buf decoded_avro;
};

/* The parts of the last parsed record, which point into it, and scratch space. Starts zeroed. */
struct envelope_reader {
    struct schema_registry *registry; /* borrowed; or NULL */
    struct connect_payload key;
    struct connect_payload value;
    struct fields source;
    struct fields before;
    struct fields after;

    struct fields sequence;
    struct debezium_converter converter;
    struct buf text;
};

/* The change that one record represents. */
struct decoded_change {
    struct captured_row row; /* row.op is 0 if the record represents no change */
    struct change_source source;
    const struct change *line; /* if set, it is the change, and `row` has only its `op` */
    bool is_partial;           /* the row lacks unchanged TOAST columns */
    bool may_change_key;       /* the record's key change header, if it has one, applies */
};

/* Frees the buffers of `reader`. */
void envelope_reader_release(struct envelope_reader *reader);

/* Parses `record`, and sets *op. A tombstone with a key is 'd'; one without, and a message, is 0.
 */
bool envelope_reader_parse(struct envelope_reader *reader, const rd_kafka_message_t *record,
                           char *op, struct error *err);
/* Replaces reader->key by the parsed `key`. */
bool envelope_reader_parse_key(struct envelope_reader *reader, struct span key, struct error *err);
/* Returns source.lsn of the parsed record, or LSN_NONE. */
lsn_t envelope_reader_get_lsn(const struct envelope_reader *reader);
/* Sets *lsn to the commit with which source.sequence begins. Returns false if it has none. */
bool envelope_reader_get_previous_commit(struct envelope_reader *reader, lsn_t *lsn);

/*
 * Decodes the parsed `record` into `change`, with cells from `rows`. The caller has set row.op,
 * source.position, is_partial and may_change_key.
 */
bool envelope_reader_decode(struct envelope_reader *reader, struct envelope_table *table,
                            const rd_kafka_message_t *record, struct row_builder *rows,
                            struct decoded_change *change, struct error *err);

#endif
