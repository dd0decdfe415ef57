/* Runs statements that need strong locks, so that the target's readers never wait long for them. */
#ifndef PGCDC_TARGET_POSTGRES_LOCKS_H
#define PGCDC_TARGET_POSTGRES_LOCKS_H

#include "target/postgres/connection.h"

/*
 * Runs `sql` in a savepoint, waits for each lock only briefly, and retries until it is granted. If
 * another session meanwhile waits for a lock of this transaction, it fails with SQLSTATE 55P03, so
 * that the transaction is rolled back. `label` is the table's name as SQL spells it.
 */
bool locks_run_ddl(struct target_connection *connection, const char *sql, const char *label,
                   struct error *err);
/*
 * Makes one attempt of locks_run_ddl(), and sets *is_granted. *timeout_count counts the attempts
 * that have timed out.
 */
bool locks_try_ddl(struct target_connection *connection, const char *sql, const char *label,
                   unsigned *timeout_count, bool *is_granted, struct error *err);
/* Records a strong lock, and limits the lock waits of the rest of the transaction. */
void locks_record_strong_lock(struct target_connection *connection);

#endif
