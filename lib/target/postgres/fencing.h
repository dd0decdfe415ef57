/*
 * Ends the sessions of a sink whose stream has lost the slot. If that sink or its stream is frozen,
 * they would keep their locks, and could commit later.
 *
 * Each session of a continuous stream's sink holds two shared advisory locks, which name its feed
 * and its channel. A slot has one reader, so a session with the feed of the current stream and
 * another channel belongs to a former one. Snapshots and replays take neither lock.
 */
#ifndef PGCDC_TARGET_POSTGRES_FENCING_H
#define PGCDC_TARGET_POSTGRES_FENCING_H

#include "target/postgres/connection.h"

/* Implements transaction_ops.take_over(). */
bool fencing_take_over(struct target_connection *connection, const struct takeover *takeover,
                       struct error *err);
/* Makes `db` one of the sessions that a successor ends together with `connection`. */
bool fencing_register_session(const struct target_connection *connection, struct db *db,
                              struct error *err);

#endif
