/* A fair file lock: a holder that releases it cannot reacquire it ahead of a waiter, so a busy
 * pipeline cannot starve a backfill. */
#ifndef PGCDC_BASE_FILE_LOCK_H
#define PGCDC_BASE_FILE_LOCK_H

#include "base/error.h"

/* Blocks until it has the lock, which uses the first three bytes of `fd` and ends with the process.
 */
bool file_lock_acquire(int fd, const char *path, struct error *err);
/* Releases the lock. Does nothing if it is not held. */
void file_lock_release(int fd);
/* Returns true if no other process that has requested the lock still has the file open. */
bool file_lock_is_sole_user(int fd);

#endif
