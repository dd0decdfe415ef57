/* Reads the servers for pgcdc-lag. It needs no more privileges than pg_monitor. */
#ifndef PGCDC_TOOLS_LAG_COLLECTOR_H
#define PGCDC_TOOLS_LAG_COLLECTOR_H

#include "tools/lag/lag.h"
#include "tools/lag/report.h"

struct lag_collector;

/* Returns a collector without connections. It borrows `options`. */
struct lag_collector *lag_collector_new(const struct lag_options *options);
void lag_collector_free(struct lag_collector *collector);

/* Opens the connections that are not open. Fails only if the source cannot be reached. */
bool lag_collector_connect(struct lag_collector *collector, struct error *err);
/* Returns true if the last attempt to read a sample succeeded. */
bool lag_collector_has_sample(const struct lag_collector *collector);
/*
 * Reads a sample for the next one to be compared with, and sets *slot_count. A failure closes the
 * connection to the source.
 */
bool lag_collector_read_sample(struct lag_collector *collector, size_t *slot_count,
                               struct error *err);
/*
 * Reads a sample and classifies the slots. Returns a report that is valid until the next sample, or
 * NULL on failure. If only the target could not be read, returns a report and also sets `err`.
 */
const struct lag_report *lag_collector_read_report(struct lag_collector *collector,
                                                   struct error *err);

#endif
