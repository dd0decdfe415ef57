/*
 * The part of a cutover during which neither database accepts writes.
 *
 * One transaction on the source replaces its write block and stores the reverse ledger. Its commit
 * is the commit point of the cutover: if it aborts, the source's writers continue; once it has
 * committed, the target has all data durably, and only needs to be unblocked.
 */
#ifndef PGCDC_TOOLS_CUTOVER_SWITCHOVER_H
#define PGCDC_TOOLS_CUTOVER_SWITCHOVER_H

#include "tools/cutover/context.h"

/*
 * Makes one attempt to move the writes to the target. Sets *can_retry if it was aborted because of
 * --max-pause or of concurrent DDL. After any other failure, only the source's write block tells
 * whether the commit point was passed.
 */
bool switchover_run_attempt(struct cutover *cutover, bool *can_retry, struct error *err);
/* Allows writes on the target and retires the forward feed, after the commit point. */
bool switchover_unblock_target(struct cutover *cutover, struct error *err);
/* Prepares a new connection for the statements of a cutover. */
bool switchover_configure_session(struct db *db, struct error *err);

#endif
