/* Reads a compacted partition, and finds the first retained record of each key. */
#include "kafka/consumer/key_history.h"

#include <stdlib.h>

#include "base/map.h"
#include "kafka/record.h"
#include "kafka/standalone_consumer.h"
#include "kafka/topic_config.h"

struct retained_record {
    int64_t offset;
    bool is_first_of_key;
};

struct key_history {
    bool is_compacted;    /* if not, the other members are empty */
    struct map seen_keys; /* only while the partition is read */
    int64_t end_offset;
    struct retained_record *records; /* by ascending offset */
    size_t count;
    size_t capacity;
};

static bool add_retained_record(void *context, const rd_kafka_message_t *record, struct error *err)
{
    struct key_history *history = context;
    void **seen = map_put(&history->seen_keys, record_get_key(record));

    (void)err;
    history->records = mem_grow(history->records, &history->capacity, history->count + 1,
                                sizeof *history->records);
    history->records[history->count++] = (struct retained_record){record->offset, !*seen};
    *seen = history;
    return true;
}

struct key_history *key_history_read(struct kafka_client *standalone_consumer, const char *topic,
                                     int32_t partition, struct error *err)
{
    struct key_history *history = mem_alloc_zeroed(1, sizeof *history);

    history->is_compacted = topic_may_be_compacted(standalone_consumer, topic);
    history->end_offset = RD_KAFKA_OFFSET_BEGINNING;

    bool ok = !history->is_compacted ||
              standalone_consumer_read(standalone_consumer, topic, partition, &history->end_offset,
                                       add_retained_record, history, err);
    map_release(&history->seen_keys);
    if (ok)
        return history;
    key_history_free(history);
    return NULL;
}

void key_history_free(struct key_history *history)
{
    if (history)
        free(history->records);
    free(history);
}

/* Returns the first record at or after `offset`, or NULL. */
static const struct retained_record *find_record_from(const struct key_history *history,
                                                      int64_t offset)
{
    size_t low = 0;

    for (size_t high = history->count; low < high;) {
        size_t middle = low + (high - low) / 2;

        if (history->records[middle].offset < offset)
            low = middle + 1;
        else
            high = middle;
    }
    return low < history->count ? &history->records[low] : NULL;
}

int64_t key_history_get_end_offset(const struct key_history *history)
{
    return history->is_compacted ? history->end_offset : INT64_MAX;
}

bool key_history_includes_gap(const struct key_history *history, int64_t from, int64_t to)
{
    const struct retained_record *next = find_record_from(history, from);

    return !history->is_compacted || (next && next->offset == to);
}

bool key_history_is_first_of_key(const struct key_history *history, int64_t offset)
{
    const struct retained_record *record = find_record_from(history, offset);

    return record && record->offset == offset && record->is_first_of_key;
}
