/* Reads the state that pgcdc-apply stores in a PostgreSQL target. Never writes. */
#ifndef PGCDC_TOOLS_TARGET_STATE_H
#define PGCDC_TOOLS_TARGET_STATE_H

#include "pg/db.h"

/* Connects to the value of --target. Returns NULL on failure; STATUS_LOCAL if not PostgreSQL. */
struct db *target_state_connect(const struct db_address *address, struct error *err);

/* The progress of the feed of one slot. */
struct feed_progress {
    char *slot_name;
    lsn_t position;
    int64_t heartbeat_age_ms; /* -1 if the feed has no heartbeat */
};

struct feed_progress_list {
    struct feed_progress *items;
    size_t count;
};

/* Reads the progress of each feed that comes from a slot of the cluster of `source`. */
bool target_state_read_progress(struct db *source, struct db *target,
                                struct feed_progress_list *list, struct error *err);
/* Returns the progress of the feed that `slot_name` currently serves, or NULL. */
const struct feed_progress *feed_progress_list_find(const struct feed_progress_list *list,
                                                    const char *slot_name);
void feed_progress_list_release(struct feed_progress_list *list);

/* Identifies a feed by its source. The strings are borrowed. */
struct feed_source {
    const char *system_id;
    const char *database;
    const char *slot_name; /* NULL for the feed of snapshots without a slot */
};

/* The stored state of one table. Zeroed if the target has no state of the feed. */
struct stored_table_status {
    bool has_feed;
    bool has_table;
    bool is_shared;      /* written with --merge, so it may have rows from other writers */
    bool is_stale;       /* needs a new snapshot */
    bool is_backfilling; /* an incremental backfill or a chunked copy is running */
    lsn_t position;      /* the table has every transaction that committed before this LSN */
};

/* Reads the status of the source table `oid`, which has the given name on the target. */
bool target_state_read_table_status(struct db *target, const struct feed_source *feed, uint32_t oid,
                                    const char *schema_name, const char *table_name,
                                    struct stored_table_status *status, struct error *err);

/* The stored state of a whole feed. Zeroed if the target has none. */
struct stored_feed_status {
    char *feed_id; /* the caller frees it */
    lsn_t position;
    int64_t complete_table_count; /* those that are copied, not stale and not being backfilled */
};

/* Replaces `status` with that of `feed`. It counts only the tables in the SQL array `oid_array`. */
bool target_state_read_feed_status(struct db *target, const struct feed_source *feed,
                                   const char *oid_array, struct stored_feed_status *status,
                                   struct error *err);

/* A table of a feed, with its name and OID on the source. */
struct stored_table {
    char *schema_name;
    char *table_name;
    uint32_t oid;
};

struct stored_table_list {
    struct stored_table *items;
    size_t count;
};

/* Reads the tables that the target has for `feed`. */
bool target_state_read_tables(struct db *target, const struct feed_source *feed,
                              struct stored_table_list *list, struct error *err);
void stored_table_list_release(struct stored_table_list *list);

#endif
