/*
 * The messages that a sink sends to its producer. pgcdc-events(5) describes the members. Ownership
 * is as for struct event.
 */
#ifndef PGCDC_MODEL_CHANNEL_MESSAGE_H
#define PGCDC_MODEL_CHANNEL_MESSAGE_H

#include "model/event.h"

/* What a sink knows about the history of its source. Strings are NULL, and numbers 0, if unknown.
 */
struct source_history {
    char *system_id;
    int64_t server_start_ms; /* no server that started later wrote any of the stored positions */
    char *publication;       /* under which `last_commit` and `idle_from` were recorded */
    struct commit_id last_commit;
    lsn_t idle_from; /* the slot has no transaction from here to the stored position */
    lsn_t upgrade_lsn;
    lsn_t reset_lsn;
    char *divergence; /* why the source no longer has the stored history */
};

/* Frees the strings of a history that owns each of them, as a ledger's does, and zeroes it. */
void source_history_release(struct source_history *history);

/* A table that a sink has. */
struct sink_table {
    const char *nspname;
    const char *relname;
    uint32_t oid;
    uint32_t membership;
    lsn_t snapshot_lsn; /* of its last complete copy */
    bool is_copied;
    bool is_stale;
    const uint32_t *leaves; /* the oids of the partitions whose changes may still arrive */
    size_t leaf_count;
    bool follows_drop;            /* the sink asks to be told when the table is dropped */
    const uint32_t *stale_leaves; /* unless `is_stale`: the partitions that need a new copy */
    size_t stale_leaf_count;
    const char *stale_reason; /* completes "table T ..."; NULL if the sink gives none */
    const char *wire_layout;
};

struct sink_table_list {
    const struct sink_table *items;
    size_t count;
};

/* A table without an oid that a sink has, such as one from a Debezium topic. */
struct sink_foreign_table {
    const char *nspname;
    const char *relname;
    const struct first_record *first_record; /* NULL if the sink has not stored one */
    const char *wire_layout;
};

/* The answer to a `describe` event: the columns of the sink's own table. */
struct table_description {
    const char *nspname;
    const char *relname;
    bool has_columns;             /* false if the table does not exist */
    const struct column *columns; /* with name, type, base, base_oid and typmod only */
    size_t column_count;
    const char *wire_layout;
};

/* The members of a hello that other messages lack: the rest of the sink's ledger. */
struct hello_message {
    int ledger_version;
    lsn_t first_lsn;
    int64_t timeline;
    bool has_backfill;
    struct backfill_list backfill;
    struct filter_list filters;
    struct source_history source;
    const char *alias_of;
    const struct sink_foreign_table *foreign_tables;
    size_t foreign_table_count;
    bool accepts_chunked_copies;
};

enum channel_message_kind { CHANNEL_UNKNOWN, CHANNEL_KNOCK, CHANNEL_HELLO, CHANNEL_ACK };

struct channel_message {
    enum channel_message_kind kind;
    const char *unknown_name; /* for CHANNEL_UNKNOWN; NULL if the object has no "msg" */
    const char *channel;
    lsn_t lsn;      /* hello: the durable position; ack: that of the checkpoint */
    int64_t serial; /* ack: of the checkpoint */
    bool has_tables;
    struct sink_table_list tables;
    struct sink_table_list changed_tables; /* ack: they replace or extend the earlier `tables` */
    const struct table_description *described; /* or NULL */
    struct hello_message hello;                /* for CHANNEL_HELLO */
    const char *wire_layout;
};

/* Returns a deep copy of `message`. */
struct channel_message *channel_message_copy(const struct channel_message *message);
/* Frees a result of channel_message_copy() or of the parser. Accepts NULL. */
void channel_message_free(struct channel_message *message);

/* Returns a deep copy of `list`, which sink_table_list_release() frees and zeroes. */
struct sink_table_list sink_table_list_copy(struct sink_table_list list);
void sink_table_list_release(struct sink_table_list *list);
/* Returns a deep copy of `description`, which the caller passes to free(). Accepts NULL. */
struct table_description *table_description_copy(const struct table_description *description);

#endif
