/*
 * Drives the incremental backfill for the stream: provides it with the source's SQL connection and
 * the sinks' state, and runs its steps only when it may have work.
 */
#ifndef PGCDC_CAPTURE_STREAM_BACKFILL_HOOKS_H
#define PGCDC_CAPTURE_STREAM_BACKFILL_HOOKS_H

#include "capture/stream/sinks.h"

struct backfill_hooks;

/* Returns hooks that have no backfill yet. They borrow the arguments. */
struct backfill_hooks *backfill_hooks_new(const struct stream_options *options,
                                          struct source *source, struct sinks *sinks,
                                          struct event_output *output);
/* Frees the hooks and their backfill. */
void backfill_hooks_free(struct backfill_hooks *hooks);

/* Creates the backfill, on the first connection. Returns it, borrowed, or NULL on failure. */
struct backfill *backfill_hooks_create_backfill(struct backfill_hooks *hooks, struct error *err);

/* Resumes the backfills that the sinks have stored, unless a hello is outstanding or it is done. */
void backfill_hooks_try_resume(struct backfill_hooks *hooks);
/* Returns true once the stored backfills have been resumed. */
bool backfill_hooks_is_resumed(const struct backfill_hooks *hooks);

/* Passes on an insert, which may be into the signal table. */
bool backfill_hooks_handle_insert(struct backfill_hooks *hooks,
                                  const struct pgoutput_message *message, lsn_t commit_lsn,
                                  struct error *err);
/* Passes on a logical message whose prefix starts with OWN_MESSAGE_PREFIX. */
bool backfill_hooks_handle_message(struct backfill_hooks *hooks,
                                   const struct pgoutput_message *message, lsn_t commit_lsn,
                                   struct error *err);
/* Schedules the first copy of `table`. Sets *is_scheduled to false if it needs a plain snapshot. */
bool backfill_hooks_schedule_first_copy(struct backfill_hooks *hooks,
                                        const struct table_schema *table, bool *is_scheduled,
                                        struct error *err);
/* Between transactions: runs a step of the backfill at `position`, if it may have work. */
bool backfill_hooks_run_step(struct backfill_hooks *hooks, lsn_t position, struct error *err);

#endif
