/* Starts and ends the target's transactions, and tags them with the origin of --origin. */
#ifndef PGCDC_TARGET_POSTGRES_ORIGIN_H
#define PGCDC_TARGET_POSTGRES_ORIGIN_H

#include "target/postgres/connection.h"

/* Creates and reserves the replication origin `name`, and sets connection->origin. */
bool origin_acquire(struct target_connection *connection, const char *name, struct error *err);

/* Queues BEGIN. With --origin, the transaction is tagged. */
void origin_queue_begin(struct target_connection *connection);
/* Queues COMMIT. With --origin, the transaction gets its commit timestamp. */
void origin_queue_commit(struct target_connection *connection);
/* Rolls back as db_reset_transaction() does, and leaves no origin in a pooler's backend. */
bool origin_roll_back(struct target_connection *connection, struct error *err);

#endif
