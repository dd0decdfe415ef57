/* Serializes and parses the metadata string of a committed offset. */
#include "base/json_util.h"
#include "kafka/consumer/offset_metadata.h"

struct offset_metadata offset_metadata_parse(struct span text)
{
    json_t *json = json_loadb(text.data, text.len, 0, NULL);
    struct offset_metadata metadata = {
        .sequence_number = json_get_int(json, "n"),
        .gap_end_offset = json_get_int(json, "suspect_until"),
        .max_position = {json_get_lsn(json, "commit_lsn"), json_get_lsn(json, "lsn"), 0},
        .is_max_position_exact = json_get_flag(json, "exact"),
        .feed_tag = json_get_int(json, "feed"),
        .skipped_count = json_get_int(json, "skipped"),
        .complete_ms = json_get_int(json, "complete_ms"),
        .verified_offset = json_get_int(json, "verified"),
        .min_snapshot_offset = json_get_int(json, "min_mark"),
    };

    json_decref(json);
    return metadata;
}

char *offset_metadata_format(const struct offset_metadata *metadata)
{
    return mem_format(
        "{\"n\":%" PRId64 ",\"suspect_until\":%" PRId64 ",\"commit_lsn\":%" PRIu64
        ",\"lsn\":%" PRIu64 ",\"exact\":%s,\"feed\":%" PRId64 ",\"skipped\":%" PRId64
        ",\"complete_ms\":%" PRId64 ",\"verified\":%" PRId64 ",\"min_mark\":%" PRId64 "}",
        metadata->sequence_number, metadata->gap_end_offset, metadata->max_position.commit_lsn,
        metadata->max_position.lsn, metadata->is_max_position_exact ? "true" : "false",
        metadata->feed_tag, metadata->skipped_count, metadata->complete_ms,
        metadata->verified_offset, metadata->min_snapshot_offset);
}
