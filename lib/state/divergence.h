/*
 * Detects a source that was restored from a backup, cloned or failed over, and reuses LSNs that a
 * ledger already has. No I/O. There are four kinds of evidence:
 *
 *   - The timeline forked before the ledger's position.
 *   - The server has restarted, and its WAL then ended before that position.
 *   - The slot replays a range that the ledger has, and does not produce the ledger's last
 *     transaction there, or produces one after it.
 *   - A transaction before one of the ledger's snapshots committed after that snapshot was taken.
 *
 * The transactions come from checkpoint events, so filters that drop changes do not affect them.
 */
#ifndef PGCDC_STATE_DIVERGENCE_H
#define PGCDC_STATE_DIVERGENCE_H

#include "state/ledger.h"

#define DIVERGENCE_RESET_HINT                                                               \
    "To resync the tables, run the same pipeline once with --reset added to the sink, and " \
    "--snapshot=when-needed to pgcdc-stream."

/* The evidence that pgcdc-cutover stores to end a feed. */
#define DIVERGENCE_BY_CUTOVER "pgcdc-cutover has moved its writes to this database"

/* All transactions that a slot produced with a commit_lsn in [from, to), in commit order. */
struct commit_range {
    lsn_t from;
    lsn_t to;
    struct commit_id *commits;
    size_t count;
};

/*
 * Each of these returns the evidence that the source of `start` has diverged from `ledger`, or
 * NULL. The caller frees it. `is_live` means that the producer of `start` is still running. Here
 * and below, `start` may be NULL for input that has no `start` event.
 */
char *divergence_check_start(const struct ledger *ledger, const struct start_event *start,
                             bool is_live);
char *divergence_check_commits(const struct ledger *ledger, const struct start_event *start,
                               const struct commit_range *range);
char *divergence_check_checkpoint(const struct ledger *ledger, const struct start_event *start,
                                  const struct checkpoint_event *checkpoint);

/*
 * Returns true if `start` comes from a server or file that is older than `ledger`. Such input is
 * refused each time, and is no reason to stop accepting input from the current source.
 */
bool divergence_is_old_input(const struct ledger *ledger, const struct start_event *start,
                             bool is_live);

/* Records which server the events after `start` come from. Call it after the checks. */
void divergence_record_start(struct ledger *ledger, const struct start_event *start);
/* Records the last transaction before `checkpoint`. Call it before the ledger advances there. */
void divergence_record_checkpoint(struct ledger *ledger, const struct checkpoint_event *checkpoint);

/* Makes `checkpoint`, whose lsn is range->to, borrow the commits of `range`. */
void divergence_add_commits(struct checkpoint_event *checkpoint, const struct commit_range *range);
/* Sets `err` to the error for `evidence`, without a hint. Returns false. */
bool divergence_set_error(const char *evidence, struct error *err);

#endif
