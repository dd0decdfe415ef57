/* The output formats of pgcdc-lag. Each function appends a whole report to `out`. No I/O. */
#ifndef PGCDC_TOOLS_LAG_FORMAT_H
#define PGCDC_TOOLS_LAG_FORMAT_H

#include "tools/lag/lag.h"
#include "tools/lag/report.h"

/* The retained WAL of each slot in the last reports. Starts zeroed. */
struct lag_trends {
    struct lag_trend *items;
    size_t count;
};

void lag_trends_release(struct lag_trends *trends);

/* Formats a table. Unless `trends` is NULL, adds the report to it, and shows a trend column. */
void lag_format_table(struct buf *out, const struct lag_report *report, struct lag_trends *trends);
/* Formats the part of the table that shows the stages, of which there is at least one. */
void lag_format_stages(struct buf *out, const struct lag_report *report);
/* Formats one line of JSON. */
void lag_format_json(struct buf *out, const struct lag_report *report);
/* Formats Prometheus metrics. `report` is NULL if the source could not be read. */
void lag_format_metrics(struct buf *out, const struct lag_report *report,
                        const struct lag_options *options);
/*
 * Formats the line of a Nagios plugin, and returns its exit status. `report` is NULL if the source
 * could not be read. `failure` says why the source or the target could not be read, or is NULL.
 */
enum lag_check_status lag_format_check(struct buf *out, const struct lag_report *report,
                                       const char *failure, const struct lag_options *options);

#endif
