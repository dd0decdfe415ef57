/*
 * The interface to a key-value server, which stores a JSON document under each key and can neither
 * roll back nor merge: Redis and OpenSearch. kv_target_run() buffers each transaction until its
 * commit, so an adapter receives only the final document of each key, in no particular order.
 *
 * Besides documents, a server stores one state record for each feed, which is replaced by
 * compare-and-swap, and notes: named JSON objects for the rest of pgcdc's own state.
 */
#ifndef PGCDC_TARGET_KV_ADAPTER_H
#define PGCDC_TARGET_KV_ADAPTER_H

#include "model/table_schema.h"

struct apply_policy;
struct kv_table_notes;
struct write_set;

/* The keys that hold one table's documents: a key pattern in Redis, an index in OpenSearch. */
struct keyspace {
    char *name;         /* the template, expanded except for {key} */
    struct span prefix; /* the part of `name` before {key}, or all of it */
    struct span suffix; /* the part after {key}; without data if there is no {key} */
    bool checks_rows;   /* set by prepare_keyspace() to have check_row() called */
};

/* A write of one document or note. */
struct kv_item {
    const struct keyspace *keyspace; /* NULL for a note */
    struct span key;
    struct span document; /* without data for a delete */
    lsn_t commit_lsn;     /* for messages; LSN_NONE if no single change caused it */
    bool is_unfenced;     /* other feeds write it too, so this feed's revision does not apply */
};

/* The arguments and the result of prepare_keyspace(). */
struct keyspace_preparation {
    const struct table_schema *schema;
    const struct table_schema *old_schema; /* of the feed's existing documents; or NULL */
    struct kv_table_notes *notes;          /* stored with the table's state */
    bool may_recreate;                     /* a snapshot can restore all that the keyspace holds */
    bool must_recreate; /* result: the keyspace needs recreate_keyspace() to accept `schema` */
};

/* How a transaction is sent. plan_delivery() may change the last two members. */
struct kv_delivery_plan {
    struct write_set *write_set;
    bool is_snapshot;   /* it has only snapshot rows */
    bool is_idempotent; /* its replay needs no stored document */
    int64_t
        replaced_count; /* a lower bound of the stored documents that it overwrites or deletes */
    bool is_chunked;    /* it is sent in several chunks, and not atomically */
    size_t chunk_size;  /* in bytes of keys and documents */
};

/* Receives a stored document. It must not call the adapter. The spans are valid during the call. */
typedef bool kv_document_fn(void *context, struct span key, struct span document,
                            struct error *err);

/* An adapter embeds this struct as its first member. */
struct kv_adapter {
    const struct kv_adapter_ops *ops;
    const char *template;     /* with {schema}, {table} and perhaps {key} */
    bool is_atomic;           /* all items since the last flush() take effect together, or none */
    bool is_volatile;         /* a restart of the server can erase its data */
    size_t max_document_size; /* for --dead-letter: the server's limit in bytes; 0 if unknown */
    const char *size_limit_name; /* the server's setting with that limit */
    bool only_evicts;            /* every change deletes its key */

    /* The revision of the state record. A server that is not atomic uses it as a fencing token. */
    int64_t revision;
    lsn_t skipped_lsn; /* from --skip: a rejected document of this commit only causes a warning */
    const struct apply_policy *policy; /* set by kv_target_run() */
};

struct kv_adapter_ops {
    /* Optional: turns an expanded template into a name that the server accepts. Steals `name`. */
    char *(*normalize_name)(char *name);
    /* Optional: turns a key into one that the server accepts, in place. */
    void (*normalize_key)(struct buf *key);
    /* Optional: returns a reference to `schema` with the column names of documents; or NULL. */
    struct table_schema *(*normalize_schema)(const struct table_schema *schema, struct error *err);

    /*
     * These four are optional, for a server on which a keyspace must be created. *identity, which
     * the caller frees, changes when the keyspace is recreated or restored, and is NULL if it does
     * not exist.
     */
    bool (*get_identity)(struct kv_adapter *adapter, const struct keyspace *keyspace,
                         char **identity, struct error *err);
    bool (*prepare_keyspace)(struct kv_adapter *adapter, struct keyspace *keyspace,
                             struct keyspace_preparation *preparation, struct error *err);
    /* Replaces the keyspace with an empty one that fits the prepared schema. */
    bool (*recreate_keyspace)(struct kv_adapter *adapter, struct keyspace *keyspace,
                              struct kv_table_notes *notes, struct error *err);
    /* Fails if the keyspace cannot hold a value of `row` exactly. */
    bool (*check_row)(struct kv_adapter *adapter, const struct keyspace *keyspace,
                      const struct value *row, struct error *err);

    /* Optional: fails if the server lacks memory for the transaction. Precedes every put(). */
    bool (*plan_delivery)(struct kv_adapter *adapter, struct kv_delivery_plan *plan,
                          struct error *err);
    /* Optional: sets *result if the server may have evicted pgcdc's own keys. */
    bool (*may_have_evicted)(struct kv_adapter *adapter, bool *result, struct error *err);

    /* Calls `on_document` for each of the keys that exists. `keyspace` is NULL for notes. */
    bool (*fetch)(struct kv_adapter *adapter, const struct keyspace *keyspace,
                  const struct span *keys, size_t count, kv_document_fn *on_document, void *context,
                  struct error *err);
    /* Calls `on_document` at least once for every key, until *is_done, which may be NULL, is set.
     */
    bool (*scan)(struct kv_adapter *adapter, const struct keyspace *keyspace, bool with_documents,
                 kv_document_fn *on_document, void *context, const bool *is_done,
                 struct error *err);

    /*
     * Continues a scan without documents by one page. `cursor` is empty before the first page and
     * after the last. Other operations may come between the pages.
     */
    bool (*scan_page)(struct kv_adapter *adapter, const struct keyspace *keyspace,
                      struct buf *cursor, kv_document_fn *on_document, void *context,
                      struct error *err);

    /* Appends the feed's state record to `record`, which stays empty if there is none. */
    bool (*read_state_record)(struct kv_adapter *adapter, const char *feed_id, struct buf *record,
                              struct error *err);
    /* Sends `item` now or later. Until flush() or discard(), only put() is called. */
    bool (*put)(struct kv_adapter *adapter, const struct kv_item *item, struct error *err);
    /*
     * Completes the items that were put. Then stores `record`, if it has data, provided that the
     * stored one is still what this process last read or stored, and sets *is_swapped accordingly.
     */
    bool (*flush)(struct kv_adapter *adapter, struct span record, bool *is_swapped,
                  struct error *err);
    /* Drops the items that were put and not yet sent. */
    void (*discard)(struct kv_adapter *adapter);

    /* Returns true while a request is in progress, during which no other may be sent. */
    bool (*is_busy)(struct kv_adapter *adapter);
    /* Returns true if the server did not answer the last request. */
    bool (*is_unreachable)(struct kv_adapter *adapter);
};

/* Completes the items that were put, without storing a state record. */
bool kv_adapter_flush_items(struct kv_adapter *adapter, struct error *err);
/* Sets the hint for a row that exceeds the server's `setting`. Returns false. */
bool kv_set_oversized_row_hint(const char *setting, lsn_t commit_lsn, struct error *err);

#endif
