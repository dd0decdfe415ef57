/*
 * Decides which tables an ack lists. A long list that was repeated after each change would make a
 * first copy quadratic, so a producer that accepts `changed_tables` gets only those.
 */
#ifndef PGCDC_PIPE_TABLE_REPORT_H
#define PGCDC_PIPE_TABLE_REPORT_H

#include "state/ledger.h"

/* What the producer was last told. A zeroed one is ready. */
struct table_report {
    bool accepts_changed_tables; /* set by the caller, from the `start` event */
    uint64_t revision;           /* of the ledger */
    uint32_t omitted_hash;
};

/*
 * Sets the `tables` of `message` to all of `ledger`, followed by those of `omitted` as copied. They
 * borrow from both, and are allocated in `arena`.
 */
void table_report_add_all(struct table_report *report, const struct ledger *ledger,
                          struct table_identity_list omitted, struct channel_message *message,
                          struct arena *arena);
/* Does nothing unless `ledger` has changed. Then sets `changed_tables`, or does the above. */
void table_report_add_changes(struct table_report *report, const struct ledger *ledger,
                              struct table_identity_list omitted, struct channel_message *message,
                              struct arena *arena);

#endif
