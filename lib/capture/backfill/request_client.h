/* Sends a backfill request to the stream of a slot, and optionally waits for its end. */
#ifndef PGCDC_CAPTURE_BACKFILL_REQUEST_CLIENT_H
#define PGCDC_CAPTURE_BACKFILL_REQUEST_CLIENT_H

#include "capture/backfill/request.h"

/* A published table to backfill. The pointers are borrowed. */
struct backfill_target {
    const struct table_schema *schema;
    enum backfill_method method;
    const struct key_list *keys; /* for BACKFILL_KEYS */
};

/* The pointers are borrowed. */
struct backfill_client_options {
    const char *slot;
    const struct backfill_target *targets;
    size_t target_count;
    struct backfill_limits limits;
    bool wait; /* until the sinks have acknowledged all rows; shows progress on a terminal */
};

/*
 * Requests a backfill. `db` is an idle connection to the primary, of a role that may read slots. A
 * stopped stream executes the request when it restarts; waiting for one that does not start within
 * a timeout is STATUS_RETRY.
 */
bool backfill_client_start(struct db *db, const struct backfill_client_options *options,
                           struct error *err);
/* Cancels the backfills of `tables`, or all if it is NULL. Rows that were sent are not removed. */
bool backfill_client_cancel(struct db *db, const char *slot,
                            const struct table_identity_list *tables, struct error *err);

#endif
