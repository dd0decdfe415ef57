/*
 * Maintains the ledger of a sink that stores the lines themselves, such as a file. Such a sink
 * needs the ledger only to tell its producer which tables it lacks. No I/O.
 */
#ifndef PGCDC_STATE_LEDGER_RECORDER_H
#define PGCDC_STATE_LEDGER_RECORDER_H

#include "state/ledger.h"

/* A zeroed recorder is empty and ready. */
struct ledger_recorder {
    struct ledger ledger;

    /* Private: the last schema event of each table. */
    struct recorded_schema *schemas;
    struct map schemas_by_label;
};

/* Frees the members of `recorder`, which is then empty. */
void ledger_recorder_release(struct ledger_recorder *recorder);

/*
 * Updates the ledger for a control event that the sink has stored. A schema event from the WAL
 * counts as followed by a change.
 */
bool ledger_recorder_record_event(struct ledger_recorder *recorder, const struct event *event,
                                  struct error *err);
/* Marks the table `oid` stale for the truncate of one of its partitions at `commit_lsn`. */
void ledger_recorder_record_leaf_truncate(struct ledger_recorder *recorder, uint32_t oid,
                                          lsn_t commit_lsn);

#endif
