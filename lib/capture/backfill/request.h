/*
 * The messages between a requester and the stream of a slot. request_json.h encodes them.
 *
 * A request is a transactional logical message. It has names and key values, never SQL, and is
 * valid only with a proof of its role; see pg/request_proof.h. The stream reports the request's
 * status by NOTIFY.
 *
 * Any role can notify any channel, so the channel's name contains the request's id. The id is
 * random, and a role that cannot read the WAL does not learn it.
 */
#ifndef PGCDC_CAPTURE_BACKFILL_REQUEST_H
#define PGCDC_CAPTURE_BACKFILL_REQUEST_H

#include "capture/backfill/key_list.h"
#include "capture/backfill/rate_limits.h"
#include "pg/server.h"

#define BACKFILL_MESSAGE_PREFIX OWN_MESSAGE_PREFIX "backfill"
#define BACKFILL_CHANNEL_PREFIX "pgcdc_backfill_"

enum {
    BACKFILL_MAX_REQUEST_SIZE = 4 * 1024 * 1024,
    BACKFILL_RANDOM_ID_LENGTH = 32, /* in hexadecimal digits */
    BACKFILL_MAX_ID_LENGTH = 100,
};

enum backfill_action { BACKFILL_START, BACKFILL_CANCEL };

enum backfill_method {
    BACKFILL_ALL_ROWS, /* reads the table in key order */
    BACKFILL_KEYS,     /* writes the source's row for each given key, or a delete if it has none */
    BACKFILL_SNAPSHOT, /* pauses the stream for a replacing snapshot, which needs no key */
};

struct requested_table {
    char *nspname; /* the names are NULL if the message lacks them */
    char *relname;
    enum backfill_method method;
    struct key_list keys; /* for BACKFILL_KEYS; a malformed key has no items */
};

/* Starts zeroed, and owns its pointers. */
struct backfill_request {
    char *slot;
    char *id;
    enum backfill_action action;
    bool has_table_list; /* BACKFILL_CANCEL without a list cancels all backfills */
    struct requested_table *tables;
    size_t table_count;
    size_t table_capacity;
    struct backfill_limits limits;
};

/* Appends a table with copies of the names, and returns it. Valid until the next call. */
struct requested_table *backfill_request_add_table(struct backfill_request *request,
                                                   const char *nspname, const char *relname,
                                                   enum backfill_method method);
/* Frees the contents of `request`, and zeroes it. */
void backfill_request_release(struct backfill_request *request);

enum backfill_state {
    BACKFILL_RUNNING,
    BACKFILL_SENT, /* the sinks have not acknowledged the last rows yet */
    BACKFILL_DONE,
    BACKFILL_CANCELLED,
    BACKFILL_FAILED,
    BACKFILL_STATE_UNKNOWN, /* from a later version */
};

/* What the stream reports about a request. The strings are borrowed. */
struct backfill_status {
    enum backfill_state state;
    int64_t row_count;
    const char *table_name;    /* of the table that is being read; or NULL */
    const char *error_message; /* or NULL */
};

/* Fails with STATUS_PERMANENT, and hints at a plain snapshot, if `table` has no key. */
bool backfill_require_key(const struct table_schema *table, const char *slot, struct error *err);
/* Sets the error for a table that the stream does not replicate. Returns false. */
bool backfill_set_unpublished_error(const char *nspname, const char *relname, struct error *err);

#endif
