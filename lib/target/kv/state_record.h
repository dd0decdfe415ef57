/* A feed's state record: its lock, and the head of its ledger. pgcdc-apply-redis(1) lists the
 * members. */
#ifndef PGCDC_TARGET_KV_STATE_RECORD_H
#define PGCDC_TARGET_KV_STATE_RECORD_H

#include "base/buf.h"
#include "base/error.h"

/* Identifies a process. Zeroed means none. */
struct kv_process_id {
    char machine[64]; /* its boot and its pid namespace; empty if unknown */
    int64_t pid;
};

/* A table record that is newer than its note. */
struct kv_recent_table {
    size_t index;
    char *text;
};

/* Owns its members. Zeroed is the record of a feed that has none. */
struct kv_state_record {
    int64_t revision;                 /* increases with every write */
    struct kv_process_id holder;      /* of the lock */
    struct kv_process_id stream_sink; /* of the last stream that acquired the slot */
    char *template;                   /* with `only_evicts`, the options that wrote the documents */
    bool only_evicts;
    char *ledger_head;
    size_t table_count;
    int64_t tables_revision;               /* changes whenever a table record does */
    struct kv_recent_table *recent_tables; /* by ascending index */
    size_t recent_table_count;
    int64_t journal_page_count;
    char *unknown_members; /* a JSON object with the stored members that this version lacks */
};

/* Replaces `record` with the one that `text` serializes. Leaves it unchanged on failure. */
bool kv_state_record_parse(struct kv_state_record *record, struct span text, struct error *err);
/* Appends `record` as compact JSON. */
void kv_state_record_write(const struct kv_state_record *record, struct buf *out);
/* Prints the line of --show-positions for the serialized record `text`, if it has a ledger. */
bool kv_state_record_print_position(struct span feed_id, struct span text, struct error *err);
/* Frees the members of `record`, and zeroes it. */
void kv_state_record_release(struct kv_state_record *record);

/* Returns the recent record of the table at `index`, or NULL. */
const char *kv_state_record_find_recent(const struct kv_state_record *record, size_t index);
/* Makes a copy of `text` the recent record of the table at `index`. */
void kv_state_record_set_recent(struct kv_state_record *record, size_t index, const char *text);
/* Removes all recent table records. */
void kv_state_record_clear_recent(struct kv_state_record *record);

#endif
