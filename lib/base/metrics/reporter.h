/*
 * Publishes what metrics.h has recorded: in the status file, in --metrics-file and on
 * --metrics-listen. It has its own thread, so that it goes on while the program is blocked.
 */
#ifndef PGCDC_BASE_METRICS_REPORTER_H
#define PGCDC_BASE_METRICS_REPORTER_H

#include "base/cli.h"

/* The `shared_options` of a stage. With them, the reporter runs from cli_parse() to cli_finish().
 */
extern const struct cli_option METRICS_OPTIONS[];

/* Starts the thread, once METRICS_OPTIONS have been parsed. */
bool metrics_reporter_start(struct error *err);
/* Publishes the exit, with `failure` unless it is NULL, and ends the thread if there is one. */
void metrics_reporter_stop(const struct error *failure);

#endif
