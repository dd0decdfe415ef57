/*
 * Reads and writes the notes of a key-value server. A write is one put() of the adapter, which the
 * caller flushes. A note that is not JSON is STATUS_PERMANENT.
 */
#ifndef PGCDC_TARGET_KV_NOTES_H
#define PGCDC_TARGET_KV_NOTES_H

#include "state/table_state.h"
#include "target/kv/adapter.h"
#include "target/kv/state_record.h"

/* Sets *feed_id, which the caller frees, to the owner of `keyspace`; to NULL if it has none. */
bool kv_note_read_owner(struct kv_adapter *adapter, const struct keyspace *keyspace, char **feed_id,
                        struct error *err);
/* Records `feed_id` as the owner of `keyspace`. NULL deletes the note. */
bool kv_note_write_owner(struct kv_adapter *adapter, const struct keyspace *keyspace,
                         const char *feed_id, struct error *err);

/* Asks the process of a feed to pause, and to read its tables again. Zeroed means none. */
struct kv_yield_request {
    struct kv_process_id sender;
    int64_t ts_ms;
};

/* Reads the last yield request to `feed_id`. */
bool kv_note_read_yield_request(struct kv_adapter *adapter, const char *feed_id,
                                struct kv_yield_request *request, struct error *err);
/* Replaces the yield request to `feed_id`. */
bool kv_note_write_yield_request(struct kv_adapter *adapter, const char *feed_id,
                                 const struct kv_yield_request *request, struct error *err);

/* Sets *text, which the caller frees, to the ledger's table record `index`; to NULL if it is lost.
 */
bool kv_note_read_table(struct kv_adapter *adapter, const char *feed_id, size_t index, char **text,
                        struct error *err);
/* Replaces the ledger's table record `index`. */
bool kv_note_write_table(struct kv_adapter *adapter, const char *feed_id, size_t index,
                         const char *text, struct error *err);

/* Receives a journal entry. item->keyspace is unset, and all is valid only during the call. */
typedef bool kv_journal_entry_fn(void *context, const char *keyspace_name, struct kv_item item,
                                 struct error *err);

/* Adds `item` to the journal page that is being built in `page`, which starts empty. */
void kv_journal_page_append(struct buf *page, const struct kv_item *item);
/* Writes `page` as page `number` of the feed's journal, and empties it. NULL deletes the note. */
bool kv_note_write_journal_page(struct kv_adapter *adapter, const char *feed_id, int64_t number,
                                struct buf *page, struct error *err);
/* Calls `on_entry` for each entry of the page. A missing page has no entries. */
bool kv_note_read_journal_page(struct kv_adapter *adapter, const char *feed_id, int64_t number,
                               kv_journal_entry_fn *on_entry, void *context, struct error *err);

/* Identifies a key page; see chunked_copy.h. */
struct kv_key_page_id {
    int64_t table_id;
    int64_t copy_id;
    int64_t number;
};

/* Appends the bytes of a key page to `hashes`. A missing page has none. */
bool kv_note_read_key_page(struct kv_adapter *adapter, const char *feed_id,
                           struct kv_key_page_id id, struct buf *hashes, struct error *err);
/* Replaces a key page. If `hashes` is empty, it deletes the note. */
bool kv_note_write_key_page(struct kv_adapter *adapter, const char *feed_id,
                            struct kv_key_page_id id, struct span hashes, struct error *err);

/* What this target stores in a table's state. It owns its members. */
struct kv_table_notes {
    char *identity;         /* of the keyspace, from get_identity(); or NULL */
    char **outdated_fields; /* the columns for which the keyspace must be recreated */
    size_t outdated_field_count;
};

/* Returns the notes of `table`, which kv_table_notes_release() frees. */
struct kv_table_notes kv_table_notes_parse(const struct table_state *table);
/* Replaces the notes of `table`. */
void kv_table_notes_save(const struct kv_table_notes *notes, struct table_state *table);
void kv_table_notes_release(struct kv_table_notes *notes);
/* Returns true if `name` is among the outdated fields. */
bool kv_table_notes_is_outdated(const struct kv_table_notes *notes, const char *name);
/* Adds `name` to the outdated fields, or removes it. */
void kv_table_notes_set_outdated(struct kv_table_notes *notes, const char *name, bool is_outdated);
/* Removes all outdated fields. */
void kv_table_notes_clear_outdated(struct kv_table_notes *notes);

#endif
