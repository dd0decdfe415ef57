/*
 * pgcdc-verify: checks that a target's tables equal the source's.
 *
 * Each table is read in one MVCC snapshot of the target and a later one of the source. They may
 * differ only by the changes between the target's stored position and the source's snapshot.
 * checksum_query.h defines how rows are hashed, ranges.h finds the rows that differ, and
 * in_flight_changes.h reads from the WAL which differences are only replication lag.
 */
#ifndef PGCDC_TOOLS_VERIFY_VERIFY_H
#define PGCDC_TOOLS_VERIFY_VERIFY_H

#include "tools/verify/options.h"

/* Prints a report on standard output. Fails with STATUS_PERMANENT if differences remain. */
bool verify_run(struct verify_options *options, struct error *err);

#endif
