/*
 * The JSON of backfill requests and status notifications. It is ASCII, which is valid in the
 * encoding of any database.
 *
 * A request is {slot, id, action, tables, chunk_rows, rows_per_s}, and each table is {schema,
 * table} with `keys` or `replace`. A status is {state, rows, table, message}.
 */
#ifndef PGCDC_CAPTURE_BACKFILL_REQUEST_JSON_H
#define PGCDC_CAPTURE_BACKFILL_REQUEST_JSON_H

#include "base/arena.h"
#include "capture/backfill/request.h"

/*
 * Returns the JSON of `request`, which the caller frees. If that would exceed
 * BACKFILL_MAX_REQUEST_SIZE, it requests BACKFILL_SNAPSHOT in place of BACKFILL_KEYS.
 */
char *request_json_encode(const struct backfill_request *request);
/* Fills the zeroed `request`. Returns false unless `json` has a slot, an id and a known action. */
bool request_json_decode(struct span json, struct backfill_request *request);

/* Returns the JSON of `status`, which the caller frees. */
char *request_json_encode_status(const struct backfill_status *status);
/* Fills `status`, with its strings in `arena`. Returns false if `json` is not JSON. */
bool request_json_decode_status(const char *json, struct arena *arena,
                                struct backfill_status *status);

#endif
