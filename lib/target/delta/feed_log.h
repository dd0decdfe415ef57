/*
 * The write-ahead log of one feed, which makes the commits of several tables and the ledger atomic.
 *
 * A record is created only if its number is unused, which excludes a second writer. It holds the
 * ledger and the pending writes. Those are then made, and a marker says so; whoever finds a record
 * without a marker repeats them. Only the last record is kept.
 */
#ifndef PGCDC_TARGET_DELTA_FEED_LOG_H
#define PGCDC_TARGET_DELTA_FEED_LOG_H

#include "storage/object_store.h"

/* Commits version `version` of the log in `directory`; or for -1, replaces its staged copy, which
 * empty actions remove. */
struct pending_write {
    char *directory;
    int64_t version;
    char *actions;
};

enum { STAGED_COPY_VERSION = -1 };

/* Owns its items. Zeroed is empty. */
struct pending_write_list {
    struct pending_write *items;
    size_t count;
    size_t capacity;
};

/* Appends a write with copies of the strings. */
void pending_write_list_append(struct pending_write_list *list, const char *directory,
                               int64_t version, const char *actions);
void pending_write_list_release(struct pending_write_list *list);
/* These convert between a list and lines of JSON. Parsing returns false if they are invalid. */
void pending_write_list_format(const struct pending_write_list *list, struct buf *out);
bool pending_write_list_parse(struct pending_write_list *list, struct span lines);

struct feed_log {
    struct object_store *store;
    char *feed_id;
    char *directory;
    int64_t record_number; /* of the last record that was read or written; 0 for none */
    struct buf ledger;     /* of that record: one line */
};

void feed_log_init(struct feed_log *log, struct object_store *store, const char *feed_id);
/* Safe on a zeroed struct. */
void feed_log_release(struct feed_log *log);
/* Reads the last record and completes its writes, unless it is known. Sets *is_new if it was not.
 */
bool feed_log_read(struct feed_log *log, bool *is_new, struct error *err);
/* Appends a record with log->ledger and `writes`, and makes those. */
bool feed_log_append(struct feed_log *log, const struct pending_write_list *writes,
                     struct error *err);

typedef bool feed_ledger_fn(struct span feed_id, struct span ledger, struct error *err);
/* Passes the last ledger of each feed in `store` to `on_ledger`. It writes nothing. */
bool feed_log_visit_ledgers(struct object_store *store, feed_ledger_fn *on_ledger,
                            struct error *err);

#endif
