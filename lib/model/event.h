/*
 * The events of a stream. pgcdc-events(5) describes the members.
 *
 * An event is a plain struct whose pointers are borrowed: a producer fills one on the stack, and a
 * rewriter modifies a shallow copy. Only the results of event_copy() and of the parser own their
 * memory. Strings are NULL, and numbers 0, if the line does not have them. model/table_schema.h
 * explains `wire_layout`, by which unknown members pass through.
 */
#ifndef PGCDC_MODEL_EVENT_H
#define PGCDC_MODEL_EVENT_H

#include "model/change.h"
#include "model/filter_rules.h"
#include "model/table_schema.h"

enum { EVENT_MAX_TABLES = 100000 };

/* A table's name, and the oids that show whether it has missed changes. */
struct table_identity {
    const char *nspname;
    const char *relname;
    uint32_t oid;
    uint32_t membership; /* 0 outside a publication */
    const char *wire_layout;
};

struct table_identity_list {
    const struct table_identity *items;
    size_t count;
};

/* The tables of a run, as in a `start` or `tables` line. */
struct table_listing {
    struct table_identity_list tables;
    struct table_identity_list omitted; /* removed from `tables` by a filter */
    lsn_t seen_at;
    const uint32_t *dropped_oids; /* the tables with sink_table.follows_drop that no longer exist */
    size_t dropped_count;
};

/* Identifies a transaction across restores of the source. `lsn` is LSN_NONE for none. */
struct commit_id {
    lsn_t lsn;
    uint32_t xid;
    int64_t ts_ms;
};

/* How far a chunked copy has got. Zeroed for an incremental backfill. */
struct copy_cursor {
    int64_t id; /* of the snapshot marker that began the copy */
    /* The rows of leaves with a lower oid, and of this leaf below `block`, have been written. */
    uint32_t leaf;
    uint32_t file; /* the relfilenode of `leaf` */
    int64_t block;
    lsn_t lsn;              /* of the checkpoint; it is invalid once the sink has a later one */
    const uint32_t *leaves; /* as in the marker */
    size_t leaf_count;
    const char *wire_layout;
};

/*
 * A running incremental backfill or chunked copy. A sink reads only `oid`, `is_copied` and
 * `copy.id`, and stores the rest.
 */
struct backfill_entry {
    uint32_t oid;
    const char *nspname;
    const char *relname;
    const char *request_id; /* NULL for a repair, which is not resumed */
    int64_t row_count;
    int64_t chunk_rows;
    int64_t rows_per_s;
    bool is_copied;          /* a first copy or a chunked copy is complete */
    const char *cursor_json; /* a JSON value that only the producer parses; holds key values */
    struct copy_cursor copy;
    const char *wire_layout;
};

struct backfill_list {
    const struct backfill_entry *items;
    size_t count;
};

/* Where an earlier timeline of the source ended. */
struct timeline_switch {
    int64_t timeline;
    lsn_t lsn;
    const char *wire_layout;
};

/* When the source's server started, and an upper bound of its WAL then. Zeroed if unknown. */
struct server_start {
    int64_t ts_ms;
    lsn_t lsn;
    const char *wire_layout;
};

/* From --upgraded-from. `system_id` is NULL without an upgrade. */
struct source_upgrade {
    const char *system_id; /* of the old cluster */
    lsn_t old_lsn;         /* where the output file ended */
    lsn_t lsn;             /* where the preserved slot resumes */
    const char *wire_layout;
};

/* The format version is implicit: the writer adds it, and the parser rejects any other. */
struct start_event {
    const char *system_id;
    const char *database;
    const char *slot;
    const char *publication;
    const char *channel;
    lsn_t lsn;
    lsn_t wal_end;
    int64_t timeline;
    bool has_history; /* false if the producer cannot read the timeline history */
    const struct timeline_switch *history;
    size_t history_count;
    struct server_start server_start;
    struct source_upgrade upgrade;
    struct table_listing listing;
    struct filter_list filters;
    bool snapshots;              /* the producer copies the tables that a sink lacks */
    bool follows;                /* the run has no end of its own */
    bool accepts_changed_tables; /* an ack may list only the tables that have changed */
    int64_t part;                /* in a rotated file: its sequence number */
    const char *ledger_json;     /* in a rotated file: the serialized ledger of the earlier files */
};

enum snapshot_phase { SNAPSHOT_PHASE_BEGIN = 1, SNAPSHOT_PHASE_END };

struct snapshot_event {
    enum snapshot_phase phase;
    const char *nspname;
    const char *relname;
    lsn_t lsn;
    lsn_t row_lsn;
    int64_t id;
    bool merge;        /* it only adds and overwrites rows */
    bool complete;     /* with `merge`: it still has every row */
    int64_t row_count; /* written only for SNAPSHOT_PHASE_END */
    /* It is empty, and its rows follow until a checkpoint's backfill entry has `is_copied`. */
    bool is_chunked;
    const uint32_t *leaves; /* with `is_chunked` and `merge`: the partitions that are copied */
    size_t leaf_count;
};

/* The column that draws from a sequence. Zeroed if there is none. */
struct sequence_owner {
    const char *nspname;
    const char *relname;
    const char *column;
    const char *wire_layout;
};

struct sequence_event {
    const char *nspname;
    const char *name;
    const char *value;
    bool is_called;
    struct sequence_owner owner;
};

struct describe_event {
    const char *nspname;
    const char *relname;
};

struct table_change_count {
    const char *nspname;
    const char *relname;
    int64_t change_count;
    const char *wire_layout;
};

/* A `begin` or `commit` line. Only a commit has the counts. */
struct transaction_event {
    uint32_t xid;
    lsn_t commit_lsn;
    int64_t ts_ms;
    int64_t change_count;
    const struct table_change_count *tables;
    size_t table_count;
};

struct checkpoint_event {
    lsn_t lsn;      /* LSN_NONE after snapshot rows */
    int64_t serial; /* counts the checkpoints of a run from 1 */
    int64_t ts_ms;
    bool is_awaited;

    /* These let a sink detect a restored source. */
    struct commit_id last_commit;
    lsn_t idle_from;
    bool has_commits;
    lsn_t commits_from;
    const struct commit_id *commits;
    size_t commit_count;
    const char *diverged;

    bool has_backfill; /* false leaves the stored list unchanged */
    struct backfill_list backfill;
};

struct end_event {
    const char *padding; /* pushes the line through a filter that buffers */
};

struct error_event {
    int status;
    const char *message;
    const char *detail;
    const char *hint;
    int64_t log_id; /* of the stderr that has the cause; 0 if unknown */
    int64_t ts_ms;
};

enum event_kind {
    EVENT_UNKNOWN, /* a control line of a later version, which readers skip or pass through */
    EVENT_CHANGE,
    EVENT_START,
    EVENT_TABLES,
    EVENT_SCHEMA,
    EVENT_SNAPSHOT,
    EVENT_SEQUENCE,
    EVENT_DESCRIBE,
    EVENT_BEGIN,
    EVENT_COMMIT,
    EVENT_CHECKPOINT,
    EVENT_END,
    EVENT_ERROR,
};

struct event {
    enum event_kind kind;
    struct span line; /* what it was parsed from, borrowed from the parser's input; or empty */
    union {
        struct start_event start; /* first and largest, so that an initializer zeroes the union */
        const char *unknown_name; /* EVENT_UNKNOWN */
        const struct change *change;
        struct table_listing tables;
        struct table_schema *schema;
        struct snapshot_event snapshot;
        struct sequence_event sequence;
        struct describe_event describe;
        struct transaction_event transaction; /* EVENT_BEGIN and EVENT_COMMIT */
        struct checkpoint_event checkpoint;
        struct end_event end;
        struct error_event error;
    };
    const char *wire_layout;
};

/* Returns a deep copy of a control event, without `line`. It has its own reference to a schema. */
struct event *event_copy(const struct event *event);
/* Frees a result of event_copy() or of the parser. Accepts NULL. */
void event_free(struct event *event);
/* Returns the listing of a `start` or `tables` event; NULL for any other. */
const struct table_listing *event_get_listing(const struct event *event);

/* Returns an `error` event that borrows the texts of `failure`. */
struct event event_from_error(const struct error *failure);
/* Sets `err` to the producer's failure that `event` reports. Returns false. */
bool error_event_raise(const struct error_event *event, struct error *err);

/* Returns true if `position`, stored on `timeline`, is in the history that `start` describes. */
bool start_event_includes_position(const struct start_event *start, int64_t timeline,
                                   lsn_t position);
/* Returns true if the snapshot has only some rows of its table. */
bool snapshot_event_is_partial(const struct snapshot_event *snapshot);

/* Returns the identity of `schema`, which borrows its names. */
struct table_identity table_identity_from_schema(const struct table_schema *schema);
/* Returns the entry with this oid, or NULL. */
const struct table_identity *table_identity_list_find(struct table_identity_list list,
                                                      uint32_t oid);
const struct backfill_entry *backfill_list_find(struct backfill_list list, uint32_t oid);

/* Each _copy() returns a deep copy, which the matching _release() frees and zeroes. */
struct table_identity_list table_identity_list_copy(struct table_identity_list list);
void table_identity_list_release(struct table_identity_list *list);
struct backfill_list backfill_list_copy(struct backfill_list list);
void backfill_list_release(struct backfill_list *list);

/* These return true if the lists have equal entries in the same order. */
bool table_identity_list_equals(struct table_identity_list a, struct table_identity_list b);
bool backfill_list_equals(struct backfill_list a, struct backfill_list b);

#endif
