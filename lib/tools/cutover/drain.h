/* Waits for the forward pipeline. */
#ifndef PGCDC_TOOLS_CUTOVER_DRAIN_H
#define PGCDC_TOOLS_CUTOVER_DRAIN_H

#include "tools/cutover/context.h"

/*
 * Waits until the target has a complete copy of each published table, with every transaction that
 * the source has committed so far. It updates cutover->feed_status. Fails with STATUS_RETRY after
 * `timeout_ms`, or if no stream is running. Neither connection may be in a transaction.
 */
bool drain_wait_for_target(struct cutover *cutover, struct db *source, struct db *target,
                           int64_t timeout_ms, struct error *err);

#endif
