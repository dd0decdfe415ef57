/*
 * Changes a publication's table list to match its recorded selection.
 *
 * ALTER PUBLICATION takes a SHARE UPDATE EXCLUSIVE lock on each table, which conflicts with DDL and
 * VACUUM but not with reads or writes. Each transaction locks a few tables, and it never waits for
 * one table while it holds another's lock.
 */
#ifndef PGCDC_PG_PUBLICATION_SYNC_H
#define PGCDC_PG_PUBLICATION_SYNC_H

#include "pg/publication_plan.h"

enum { SYNC_NO_WAIT = 1, SYNC_WAIT_FOREVER = 0 };

struct publication_sync_options {
    int64_t lock_timeout_ms;           /* for each table; or SYNC_NO_WAIT or SYNC_WAIT_FOREVER */
    bool is_drop_only;                 /* add no table that is not published yet */
    const struct selection *selection; /* add only these tables; NULL for all */
};

/*
 * Runs the plan's items. Sets is_done on each that succeeds, and clears the reason of an added
 * table. A table that is locked, or that the role may not add, is not an error: its item gets a
 * reason. If the selection has `sets_identity_full`, keyless tables are altered first.
 */
bool publication_sync_apply(struct db *db, const char *name, struct publication_plan *plan,
                            const struct publication_sync_options *options, struct error *err);

/* Begins a transaction that excludes other changes by pgcdc to the publication `name`. */
bool publication_sync_begin(struct db *db, const char *name, int64_t lock_timeout_ms,
                            struct error *err);
/*
 * Commits the transaction of publication_sync_begin() if `ok`, else rolls it back. Returns true if
 * it committed.
 */
bool publication_sync_end(struct db *db, bool ok, struct error *err);

/*
 * Creates the publication `name` for `slot`, records the bound selection `options` with it, and
 * adds the tables. A table that -t names must be publishable; the others are reported in `plan`.
 * After a failure, plan->publication.exists tells whether the publication was created.
 */
bool publication_sync_create(struct db *db, const char *name, const char *slot,
                             const struct selection *options, bool allow_no_identity,
                             struct publication_plan *plan, struct error *err);

#endif
