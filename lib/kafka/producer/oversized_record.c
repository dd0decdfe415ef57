/* Compares the size of a record with the limits of its topic and of the client. */
#include "kafka/producer/oversized_record.h"

#include "apply/dead_letter_file.h"

bool oversized_record_divert(struct producer_context *context, const struct outgoing_record *record,
                             size_t header_bytes, const struct row_change *change, bool *is_stored,
                             struct error *err)
{
    struct dead_letter_file *dead_letters = context->policy->dead_letters;

    *is_stored = false;
    if (!dead_letters)
        return true;

    int64_t size = outgoing_record_estimate_batch_bytes(record) + (int64_t)header_bytes;
    int64_t limit = txn_producer_get_size_limit(&context->producer, record->topic);
    if (size <= limit)
        return true;
    error_set(err, STATUS_PERMANENT,
              "a record of %" PRId64 " bytes exceeds the limit of %" PRId64 " for topic \"%s\"",
              size, limit, rd_kafka_topic_name(record->topic->handle));
    row_change_add_error_context(change, err);
    *is_stored = dead_letter_file_add_change(dead_letters, change, err);
    return *is_stored;
}

bool oversized_record_add_error_context(const struct producer_context *context,
                                        struct outgoing_record record,
                                        const struct row_change *change, struct error *err)
{
    /* txn_producer_send() has freed the headers. */
    record.headers = NULL;
    return err->status == STATUS_PERMANENT &&
           outgoing_record_estimate_batch_bytes(&record) >
               txn_producer_get_size_limit(&context->producer, record.topic) &&
           row_change_add_error_context(change, err);
}
