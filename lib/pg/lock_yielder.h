/*
 * Cancels a slow statement when another session waits for one of its relation locks. A thread
 * watches the clock, and opens a second connection only while a statement is slow.
 */
#ifndef PGCDC_PG_LOCK_YIELDER_H
#define PGCDC_PG_LOCK_YIELDER_H

#include "pg/db.h"

struct lock_yielder;

/* Returns a yielder for the statements of `db`, which must outlive it; or NULL on failure. */
struct lock_yielder *lock_yielder_new(const struct db *db, struct error *err);
/* Stops the thread and frees `yielder`, which may be NULL. */
void lock_yielder_free(struct lock_yielder *yielder);

/* Allows the cancellation of the statements that follow. They then fail with SQLSTATE 57014. */
void lock_yielder_arm(struct lock_yielder *yielder);
/* Prevents further cancellations. Returns true if one was sent since lock_yielder_arm(). */
bool lock_yielder_disarm(struct lock_yielder *yielder);

#endif
