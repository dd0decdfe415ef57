/*
 * Replays a sink's dead letters as a backfill of their keys. The stream sends each row as the
 * source has it now, in order with its other changes, so no newer row is overwritten.
 */
#ifndef PGCDC_CAPTURE_BACKFILL_DEAD_LETTER_REPLAY_H
#define PGCDC_CAPTURE_BACKFILL_DEAD_LETTER_REPLAY_H

#include "capture/backfill/request_client.h"
#include "pg/catalog.h"

/* Requests the rows of `tables` that the file `path` names. `options` has no targets. */
bool dead_letter_replay_request(struct db *db, const char *path,
                                const struct catalog_snapshot *tables,
                                struct backfill_client_options options, struct error *err);

#endif
