/*
 * The records that pgcdc-kafka consumes, and claim-check references. The first line is a record's
 * key, and the second its value, which must decode as a valid change line or be refused.
 */
#include "fuzz.h"
#include "kafka/consumer/foreign_schema.h"
#include "kafka/consumer/offset_metadata.h"
#include "kafka/producer/topic_sequence.h"
#include "kafka/record_format.h"
#include "kafka/schema_record.h"
#include "table.h"
#include "tools/claim_check/reference.h"

/* These replace the functions of librdkafka, which need a message that it has allocated. */
const char *rd_kafka_topic_name(const rd_kafka_topic_t *rkt)
{
    (void)rkt;
    return "shop.public.items";
}

int64_t rd_kafka_message_timestamp(const rd_kafka_message_t *rkmessage,
                                   rd_kafka_timestamp_type_t *tstype)
{
    (void)rkmessage, (void)tstype;
    return 1;
}

rd_kafka_resp_err_t rd_kafka_message_headers(const rd_kafka_message_t *rkmessage,
                                             rd_kafka_headers_t **hdrsp)
{
    *hdrsp = (rd_kafka_headers_t *)rkmessage;
    return rkmessage->key_len % 2 ? RD_KAFKA_RESP_ERR__NOENT : RD_KAFKA_RESP_ERR_NO_ERROR;
}

/* Each header, such as that of a key change, has the record's key. */
rd_kafka_resp_err_t rd_kafka_header_get_last(const rd_kafka_headers_t *hdrs, const char *name,
                                             const void **valuep, size_t *sizep)
{
    const rd_kafka_message_t *record = (const rd_kafka_message_t *)hdrs;

    (void)name;
    *valuep = record->key;
    *sizep = record->key_len;
    return RD_KAFKA_RESP_ERR_NO_ERROR;
}

static void check_change(struct record_decoder *decoder, const rd_kafka_message_t *record, char op,
                         const struct table_schema *schema, const struct debezium_modes *modes,
                         struct error *err)
{
    struct decoded_change change = {
        .row.op = op, .source.position = {1, 1, 0}, .may_change_key = true};
    struct table_decoder table = {0};
    struct buf line = {0};

    table_decoder_init(&table, schema, modes, true);
    table.envelope.is_foreign = true;
    if (envelope_reader_decode(&decoder->envelope, &table.envelope, record, &decoder->rows, &change,
                               err) &&
        change.row.op &&
        row_builder_write_line(&decoder->rows, table.lines, &change.source, &change.row, &line,
                               err))
        REQUIRE(change_scan(&decoder->scanned, (struct span){line.data, line.len - 1}, err));
    buf_release(&line);
    table_decoder_release(&table);
}

/* Decodes a record with the schema that it implies, and with that of table.h. */
static void check_envelope(struct span key, struct span value, const struct debezium_modes *modes,
                           struct error *err)
{
    rd_kafka_message_t record = {.key = key.len ? (char *)key.data : NULL,
                                 .key_len = key.len,
                                 .payload = value.len ? (char *)value.data : NULL,
                                 .len = value.len};
    struct record_decoder decoder = {0};
    struct envelope_reader *envelope = &decoder.envelope;
    struct guessed_columns guesses = {0};
    char op = 0;

    if (envelope_reader_parse(envelope, &record, &op, err) && op) {
        const struct fields *row = op == 'd' ? &envelope->before : &envelope->after;
        const struct connect_payload *payload = row->count ? &envelope->value : &envelope->key;
        struct schema_sample sample = {.record = &record,
                                       .nspname = "public",
                                       .relname = "items",
                                       .row = row->count ? row : &envelope->key.members,
                                       .key = &envelope->key.members,
                                       .connect_schema = payload->connect_schema};
        struct table_schema *schema = foreign_schema_infer(&sample, &guesses, err);

        envelope_reader_get_previous_commit(envelope, &(lsn_t){0});
        if (schema)
            check_change(&decoder, &record, op, schema, modes, err);
        check_change(&decoder, &record, op, get_table(), modes, err);
        table_schema_unref(schema);
    }
    guessed_columns_release(&guesses);
    record_decoder_release(&decoder);
}

static void check_state_records(struct span first, struct span second, struct error *err)
{
    char *counts = mem_copy_span(first.data, first.len);
    char *details = mem_copy_span(second.data, second.len);
    struct snapshot_start start = snapshot_start_parse(counts);
    struct topic_sequence sequence = {0};
    struct fields scratch = {0};

    record_header_parse(&(struct record_header){0}, first, &scratch, err);
    offset_metadata_parse(first);
    schema_record_free(schema_record_parse(first, err));
    topic_sequence_parse(&sequence, counts, details);
    REQUIRE(sequence.partition_count);
    free(sequence.partitions);
    free(sequence.populated);
    fields_release(&scratch);
    snapshot_start_release(&start);
    free(details);
    free(counts);
}

/* Each member of `object` is tried as a reference, and must come back whole from its object. */
static void check_claims(struct span object, struct error *err)
{
    struct fields members = {0};
    struct buf bytes = {0};
    struct buf restored = {0};
    bool is_valid = fields_scan(&members, object, err);

    for (size_t i = 0; is_valid && i < members.count; i++) {
        struct value value = members.items[i].value;
        struct claim_reference reference = {0};
        enum object_encoding encoding =
            claim_object_from_value(value, i % 2 ? ENCODING_BASE64 : ENCODING_TEXT, &bytes);

        restored.len = 0;
        REQUIRE(claim_object_to_value(buf_get_span(&bytes), encoding, &restored, err));
        REQUIRE(span_equal(buf_get_span(&restored), value_json(value)));
        claim_reference_parse(&reference, value, err);
        free(reference.url);
    }
    buf_release(&restored);
    buf_release(&bytes);
    fields_release(&members);
}

int LLVMFuzzerTestOneInput(const char *data, size_t size)
{
    if (!size)
        return 0;

    struct span rest = {data, size};
    struct span key = next_line(&rest);
    struct span value = next_line(&rest);
    /* A byte after the second line chooses the connector's modes. */
    int choice = rest.len ? (unsigned char)*rest.data : 0;
    struct debezium_modes modes = {.decimal = DECIMAL_PRECISE + choice % 3,
                                   .time = choice % 7,
                                   .binary = choice % 5,
                                   .interval = choice % 2 * INTERVAL_STRING};
    struct error err = {0};

    check_envelope(key, value, &modes, &err);
    check_state_records(key, value, &err);
    check_claims(key, &err);
    error_clear(&err);
    return 0;
}
