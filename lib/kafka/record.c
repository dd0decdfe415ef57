/* Reads the headers of Kafka records, and writes and parses the __pgcdc header. */
#include "kafka/record.h"

#include "base/units.h"
#include "types/text_put.h"

struct span record_find_header(const rd_kafka_message_t *record, const char *name)
{
    rd_kafka_headers_t *headers;
    const void *value = NULL;
    size_t size = 0;

    if (!rd_kafka_message_headers(record, &headers))
        rd_kafka_header_get_last(headers, name, &value, &size);
    return (struct span){value, size};
}

bool record_add_error_context(const rd_kafka_message_t *record, struct error *err)
{
    return err->status == STATUS_PERMANENT &&
           error_context(err, "topic \"%s\", partition %d, offset %" PRId64,
                         rd_kafka_topic_name(record->rkt), record->partition, record->offset);
}

void record_header_write(const struct record_header *header, struct buf *out)
{
    buf_add_text(out, "{\"entry\":\"");
    buf_add_span(out, header->entry_id);

    char *to = put_i64(put_text(buf_reserve(out, 256), "\",\"n\":"), header->sequence_number);
    to = put_u64(put_text(to, ",\"commit_lsn\":"), header->position.commit_lsn);
    to = put_u64(put_text(to, ",\"lsn\":"), header->position.lsn);
    to = put_u64(put_text(to, ",\"seq\":"), header->position.seq);
    to = put_i64(put_text(to, ",\"feed\":"), header->feed_tag);
    to = put_i64(put_text(to, ",\"tombstone\":"), header->last_tombstone);
    buf_set_end(out, put_text(to, header->is_partial ? ",\"partial\":true}" : "}"));
}

bool record_header_parse(struct record_header *header, struct span text, struct fields *scratch,
                         struct error *err)
{
    if (!fields_scan(scratch, text, err))
        return error_context(err, "header \"" PGCDC_HEADER_NAME "\"");

    struct value entry_id = fields_get(scratch, "entry");
    if (entry_id.kind != VALUE_STRING ||
        !parse_i64(value_json(fields_get(scratch, "n")), &header->sequence_number) ||
        !parse_u64(value_json(fields_get(scratch, "commit_lsn")), &header->position.commit_lsn) ||
        !parse_u64(value_json(fields_get(scratch, "lsn")), &header->position.lsn) ||
        !parse_u64(value_json(fields_get(scratch, "seq")), &header->position.seq))
        return error_set(err, STATUS_PERMANENT, "header \"" PGCDC_HEADER_NAME "\" lacks a field");
    header->entry_id = (struct span){entry_id.data + 1, entry_id.len - 2};
    header->is_partial = value_is_set(fields_get(scratch, "partial"));
    if (!parse_i64(value_json(fields_get(scratch, "feed")), &header->feed_tag) ||
        !parse_i64(value_json(fields_get(scratch, "tombstone")), &header->last_tombstone))
        header->feed_tag = header->last_tombstone = 0;
    return true;
}
