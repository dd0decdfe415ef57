/*
 * Applies changes that lack their unchanged TOAST columns under the row guard.
 *
 * The delete and the insert of a key change travel under different keys, so they arrive in either
 * order, and perhaps at different processes. Whichever is first is buffered on the target: the
 * delete stores the old row's values, and the insert waits for them, together with all later
 * partial changes of its key.
 */
#ifndef PGCDC_APPLY_KEY_CHANGE_BUFFER_H
#define PGCDC_APPLY_KEY_CHANGE_BUFFER_H

#include "apply/compaction.h"

/* The version that a table stores for one key. */
struct row_version {
    bool exists;
    bool is_tombstone;
    struct change_position position;
};

/*
 * The storage that a target provides. A record is opaque text. It is identified by its table and by
 * `key_change`, the commit_lsn and lsn of its key change. Each `key` has the table's columns.
 */
struct key_change_storage_ops {
    bool (*get_row_version)(void *context, struct target_table *table, const struct value *key,
                            struct row_version *version, struct error *err);
    /* Appends the values of the live row as a JSON array, in the order of the table's schema. */
    bool (*read_row)(void *context, struct target_table *table, const struct value *key,
                     struct buf *out, struct error *err);
    /* Writes a change that is newer than its row. A partial change comes only for a live row. */
    bool (*write_change)(void *context, const struct row_change *change, struct error *err);
    /*
     * Appends the record of `key_change` to `record`, if there is one. With `waiting_key`, appends
     * the latest record up to `key_change` that was stored with this `waiting_key`.
     */
    bool (*load_record)(void *context, struct target_table *table,
                        struct change_position key_change, const char *waiting_key,
                        struct buf *record, struct error *err);
    /*
     * Replaces a record, or deletes it if `record` is NULL. `waiting_key` is NULL unless the record
     * is an insert that waits for values.
     */
    bool (*store_record)(void *context, struct target_table *table,
                         struct change_position key_change, const char *waiting_key,
                         const char *record, struct error *err);
};

struct key_change_buffer;

/* Returns a buffer that passes `context` to each of `ops`. */
struct key_change_buffer *key_change_buffer_new(const struct key_change_storage_ops *ops,
                                                void *context);
/* Safe on NULL. */
void key_change_buffer_free(struct key_change_buffer *buffer);

/* Returns true if `change` cannot simply overwrite an older row, and so needs the buffer. */
static inline bool key_change_buffer_is_required(const struct row_change *change)
{
    return change->is_partial && (change->old_values || change->is_predecessor_lost);
}

/*
 * Applies any change. The target must pass it those that require it, and partial changes that find
 * no live row; each in order with the other changes of its key.
 */
bool key_change_buffer_apply(struct key_change_buffer *buffer, const struct row_change *change,
                             struct error *err);

/*
 * Reports a `record` that still has a waiting_key at the end of the input. Fails if the values can
 * never arrive, because this `is_only_process` of the feed and the old key is unknown; else warns.
 */
bool key_change_buffer_report_waiting(struct key_change_buffer *buffer, struct target_table *table,
                                      const char *record, bool is_only_process, struct error *err);

#endif
