/* A sink's transactions on its target, each under the lock of one feed, and their acknowledgements.
 */
#ifndef PGCDC_APPLY_SESSION_H
#define PGCDC_APPLY_SESSION_H

#include "apply/input.h"
#include "apply/target.h"

struct session;

/* Returns a session that borrows `target` and `options`; NULL if --map is invalid. */
struct session *session_new(struct target *target, const struct sink_options *options,
                            struct error *err);
void session_free(struct session *session);
/* Tells the producer the error with which this sink ends. */
void session_send_failure(struct session *session, const struct error *failure);

/* Selects the feed of the event `start`, and sends a hello to its producer if `may_reply`. */
bool session_start_run(struct session *session, const struct event *start, bool may_reply,
                       struct error *err);
/* Selects a feed for input that has no `start` line, unless one is selected already. */
bool session_select_default_feed(struct session *session, struct error *err);
/* Returns true if the current run has no end of its own, so that a signal ends it cleanly. */
bool session_is_following(const struct session *session);

/* Applies items `from` to `to` of `batch`. Begins a transaction first, unless one is open. */
bool session_apply_items(struct session *session, struct input_batch *batch, size_t from, size_t to,
                         bool is_optimistic, struct error *err);
/* Returns true if those items could form an optimistic transaction; see struct begin_options. */
bool session_can_be_optimistic(const struct session *session, const struct input_batch *batch,
                               size_t from, size_t to);
/* Writes the pending changes, so that the open transaction no longer refers to their batch. */
bool session_flush(struct session *session, struct error *err);
/* Commits the open transaction. `checkpoint` is the one to acknowledge, or NULL. */
bool session_commit(struct session *session, const struct checkpoint_event *checkpoint,
                    struct error *err);
/* Rolls back the open transaction, if there is one. */
void session_rollback(struct session *session);
/* Returns true from a begin, even a failed one, until a successful commit or a rollback. */
bool session_is_in_transaction(const struct session *session);
/* Returns true if the open transaction has received a change. */
bool session_has_uncommitted_changes(const struct session *session);

/* Saves the state of the run before items that may have to be applied again. */
void session_set_retry_point(struct session *session);
/* Rolls back, and restores the state of the run at the retry point. */
void session_rollback_to_retry_point(struct session *session);

/* Returns how long an idle sink may wait before session_sync(); WAIT_FOREVER if none is due. */
int64_t session_get_sync_delay_ms(const struct session *session);
/* Makes the commits durable, and acknowledges them. No transaction may be open. */
bool session_sync(struct session *session, struct error *err);

/* Returns the time until session_advance_copies() is due; WAIT_FOREVER if no copy needs it. */
int64_t session_get_copy_delay_ms(const struct session *session);
/* Takes a step in replacing old rows with a complete copy, in a transaction of its own. */
bool session_advance_copies(struct session *session, struct error *err);
/* Returns true if the producer copies a table again once the sink reports it as stale. */
bool session_can_request_copies(const struct session *session);

/* Makes the final checks after an input that is complete. */
bool session_finish_input(struct session *session, struct error *err);
/*
 * Rolls back, acknowledges what was committed, and stores a refusal of the source. Call it last,
 * also after a failure. Returns false if the commits could not be made durable.
 */
bool session_shut_down(struct session *session, struct error *err);

/* Implements --purge: removes old tombstones from the tables of each feed with these options. */
bool session_purge_tombstones(struct session *session, struct error *err);

#endif
