/* Accessors for consumed Kafka records, and the __pgcdc header of a table's records. */
#ifndef PGCDC_KAFKA_RECORD_H
#define PGCDC_KAFKA_RECORD_H

#include <librdkafka/rdkafka.h>

#include "format/scanner.h"

#define PGCDC_HEADER_NAME "__pgcdc"
#define NEW_KEY_HEADER_NAME "__debezium.newkey"
#define OLD_KEY_HEADER_NAME "__debezium.oldkey"

/* The contents of the __pgcdc header. Zeroed for a record without one. */
struct record_header {
    struct span entry_id;    /* of the table's schema in the schema topic */
    int64_t sequence_number; /* counts the feed's records in the partition, from 1 */
    struct change_position position;
    bool is_partial; /* the row lacks unchanged TOAST columns */
    /* These two are 0 in the headers of pgcdc 1.0.0. */
    int64_t feed_tag;       /* a hash of the feed's id */
    int64_t last_tombstone; /* no earlier tombstone has a higher sequence number */
};

/* Appends `header` as JSON. */
void record_header_write(const struct record_header *header, struct buf *out);
/* Parses `text` into `header`, whose entry_id then points into `text`. */
bool record_header_parse(struct record_header *header, struct span text, struct fields *scratch,
                         struct error *err);

/* Returns the key of `record`. Its data is NULL for a null key. */
static inline struct span record_get_key(const rd_kafka_message_t *record)
{
    return (struct span){record->key, record->key_len};
}

/* Returns the value of `record`. Its data is NULL for a tombstone. */
static inline struct span record_get_value(const rd_kafka_message_t *record)
{
    return (struct span){record->payload, record->len};
}

/* Returns the value of the header `name`, borrowed from `record`. Its data is NULL if absent. */
struct span record_find_header(const rd_kafka_message_t *record, const char *name);
/* Prefixes a permanent error with the record's topic, partition and offset. Returns false. */
bool record_add_error_context(const rd_kafka_message_t *record, struct error *err);

#endif
