/*
 * Carries foreign keys across a table swap without a scan under its locks.
 *
 * The swap suspends them, and they are restored as NOT VALID. Those that were valid are recorded in
 * pgcdc.unvalidated_constraints, and validated in the background once no table is being copied.
 */
#ifndef PGCDC_TARGET_POSTGRES_FOREIGN_KEYS_H
#define PGCDC_TARGET_POSTGRES_FOREIGN_KEYS_H

#include "target/postgres/background_task.h"
#include "target/postgres/bound_table.h"
#include "target/postgres/session.h"

/* Suspends the foreign keys from and to `table`. */
bool foreign_keys_suspend(const struct postgres_session *session, const struct bound_table *table,
                          struct error *err);

/* The caller sets the first two members, which are borrowed, and zeroes the others. */
struct foreign_key_validator {
    const struct postgres_session *session;
    const struct postgres_options *options;
    struct db_result *statements; /* of the current pass; or NULL */
    int next_row;
    struct background_task *task;
    int64_t next_pass_ms;
    int64_t retry_delay_ms;
};

/* Starts or polls a validation, or cancels it if a table of `ledger` lacks its rows. */
bool foreign_key_validator_advance(struct foreign_key_validator *validator,
                                   const struct ledger *ledger, struct error *err);
/* Makes one attempt at each pending validation, and waits for it. Call it after the last commit. */
bool foreign_key_validator_finish(struct foreign_key_validator *validator, struct error *err);
/* Cancels the current pass. `validator` remains usable. */
void foreign_key_validator_release(struct foreign_key_validator *validator);

#endif
