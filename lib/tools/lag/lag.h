/*
 * pgcdc-lag. The collector reads samples from the servers, the classifier turns them into a struct
 * lag_report, and each output format is written from that report alone.
 */
#ifndef PGCDC_TOOLS_LAG_LAG_H
#define PGCDC_TOOLS_LAG_LAG_H

#include "pg/db.h"
#include "tools/lag/target_helper.h"

enum lag_format { LAG_TABLE, LAG_JSON, LAG_PROMETHEUS, LAG_CHECK };

/* The exit statuses of a Nagios plugin. */
enum lag_check_status { CHECK_OK, CHECK_WARNING, CHECK_CRITICAL, CHECK_UNKNOWN };

/* The value of --warning or --critical. Each member is -1 if it is not set. */
struct lag_threshold {
    int64_t retained_bytes;
    int64_t lag_ms;
};

/* The command line. The strings are borrowed. */
struct lag_options {
    struct db_address source;
    struct db_address target;    /* its dbname is NULL without --target */
    struct target_helper helper; /* for a target other than PostgreSQL */
    struct text_list slots;
    enum lag_format format;
    const char *file;
    const char *status_directory; /* or NULL */
    bool watch;
    int64_t report_count; /* 0 for no limit */
    int64_t interval_ms;
    int64_t timeout_ms;
    int64_t stalled_after_ms;
    int64_t max_downtime_ms; /* 0 for no limit */
    int64_t disk_free_bytes; /* -1 if not given */
    struct lag_threshold warning;
    struct lag_threshold critical;
};

/* Writes one report, or with --watch one at each interval. Returns the exit status. */
int lag_run(struct lag_options *options);

#endif
