/*
 * Keeps unfiltered input out of a filtered target. The ledger records the `filters` of the feed's
 * `start` line, and later input must have rules that are at least as strict. No I/O.
 */
#ifndef PGCDC_APPLY_FILTER_GUARD_H
#define PGCDC_APPLY_FILTER_GUARD_H

#include "apply/options.h"
#include "state/ledger.h"

/*
 * Refuses the run that `start` opens (zeroed for input without a `start` line) if it lacks a rule
 * in `ledger`; otherwise records its rules there. Sets *retains_rows if a filter drops deletes or
 * truncates.
 */
bool filter_guard_check_run(struct ledger *ledger, const struct start_event *start,
                            const struct sink_options *options, bool *retains_rows,
                            struct error *err);

/*
 * Refuses `received` if it lacks the row filter of `stored`, or protects a masked or hashed column
 * less. This covers input that carries no rules, such as a Kafka topic, and state stored by 1.0.0.
 */
bool filter_guard_check_table(const struct table_schema *stored,
                              const struct table_schema *received,
                              const struct sink_options *options, struct error *err);

#endif
