/* Serializes and parses the sequence numbers in a feed's state topic. */
#include "base/json_util.h"
#include "kafka/producer/topic_sequence.h"

static int64_t get_element(const json_t *array, size_t index, int64_t default_value)
{
    return index < json_array_size(array) ? json_integer_value(json_array_get(array, index))
                                          : default_value;
}

void topic_sequence_parse(struct topic_sequence *sequence, const char *counts, const char *details)
{
    json_t *counts_json = counts ? json_loads(counts, 0, NULL) : NULL;
    json_t *details_json = details ? json_loads(details, 0, NULL) : NULL;
    size_t stored_count = json_array_size(counts_json);

    sequence->populated = mem_copy_text(json_get_text(details_json, "populated"));
    sequence->partition_count = stored_count ? stored_count : 1;
    sequence->partitions =
        mem_alloc_zeroed(sequence->partition_count, sizeof *sequence->partitions);
    /* pgcdc 1.0.0 stored only the count, which is a safe bound for the other two. */
    for (size_t i = 0; i < stored_count; i++) {
        int64_t count = get_element(counts_json, i, 0);

        sequence->partitions[i] = (struct partition_sequence){
            .last_number = count,
            .last_tombstone = get_element(json_object_get(details_json, "tombstones"), i, count),
            .min_end_offset = get_element(json_object_get(details_json, "ends"), i, count),
        };
    }
    json_decref(counts_json);
    json_decref(details_json);
}

void topic_sequence_serialize(const struct topic_sequence *sequence, struct buf *counts,
                              struct buf *details)
{
    json_t *counts_json = json_array();
    json_t *tombstones = json_array();
    json_t *ends = json_array();

    for (size_t i = 0; i < sequence->partition_count; i++) {
        json_array_append_new(counts_json, json_integer(sequence->partitions[i].last_number));
        json_array_append_new(tombstones, json_integer(sequence->partitions[i].last_tombstone));
        json_array_append_new(ends, json_integer(sequence->partitions[i].min_end_offset));
    }

    json_t *details_json = json_pack("{so so ss?}", "tombstones", tombstones, "ends", ends,
                                     "populated", sequence->populated);
    json_util_write(counts, counts_json);
    json_util_write(details, details_json);
    json_decref(counts_json);
    json_decref(details_json);
}
