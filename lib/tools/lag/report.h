/* The samples and the report of pgcdc-lag. A number is SLOT_UNKNOWN, and a string NULL, if unknown.
 */
#ifndef PGCDC_TOOLS_LAG_REPORT_H
#define PGCDC_TOOLS_LAG_REPORT_H

#include "base/metrics/status_file.h"
#include "tools/slot_report.h"

/* How long a failed stage is reported if nothing shows whether it has been replaced. */
enum { LAG_RECENT_FAILURE_MS = 3600 * 1000 };

/* What the server's statistics views show about a slot and its walsender. */
struct slot_activity {
    int64_t spill_txns;
    int64_t spill_count;
    int64_t spill_bytes;
    const char *user;
    const char *client_address;
    const char *application;
    const char *wait_event;
    lsn_t sent_lsn;
    int64_t flush_lag_ms;
    int64_t segment_age_ms; /* a lower bound of the age of the WAL at the slot's position */
};

/* A slot at one moment. */
struct slot_sample {
    const struct slot *slot; /* NULL if the slot did not exist */
    struct slot_activity activity;
};

/* A running or prepared transaction that has an xid. */
struct open_transaction {
    int64_t pid;     /* unknown if it is prepared */
    const char *gid; /* NULL unless it is prepared */
    int64_t xid_age;
    int64_t age_ms;
    const char *user;
    const char *database;
    const char *application;
    const char *state;
};

/* Ordered from the worst to the best. */
enum lag_state {
    LAG_STATE_MISSING,
    LAG_STATE_LOST,
    LAG_STATE_AT_RISK,
    LAG_STATE_STALLED,
    LAG_STATE_INACTIVE,
    LAG_STATE_STREAMING,
    LAG_STATE_COUNT,
};

/* A table that matches the recorded selection of a slot's publication, but is not published. */
struct lag_unpublished_table {
    char *name;
    char *reason;
    char *message;
};

/* One slot of a report. It owns `cause` and `unpublished_tables`. */
struct lag_row {
    const char *slot_name;
    enum lag_state state;
    char *cause;               /* sentences that explain the state; or NULL */
    struct slot_report common; /* its slot is NULL in LAG_STATE_MISSING */
    struct slot_activity activity;
    int64_t lag_ms;
    int64_t downtime_ms; /* how long its pipeline has been stopped or stalled; 0 while it streams */
    const struct stage_status *failed_stage; /* which has stopped its pipeline; or NULL */
    int64_t time_left_ms;                    /* until the slot is lost or the disk is full */
    bool has_growth_rate;
    int64_t growth_bytes_per_second;

    lsn_t target_lsn;
    int64_t target_lag_bytes;
    int64_t heartbeat_age_ms;

    /* Unknown for a slot of another database, or whose publication has no recorded selection. */
    int64_t unpublished_table_count;
    struct lag_unpublished_table *unpublished_tables;
};

enum lag_target_status { LAG_TARGET_NOT_GIVEN, LAG_TARGET_DOWN, LAG_TARGET_UP };

struct lag_report {
    struct lag_row *rows; /* by state, then by descending retained WAL */
    size_t row_count;
    int64_t timestamp_ms; /* by the source's clock */
    int64_t total_retained_bytes;
    int64_t max_slot_wal_keep_bytes; /* unknown if there is no limit */
    bool is_standby;
    const struct open_transaction *oldest_transaction; /* NULL if there is none */
    enum lag_target_status target_status;
    struct stage_list stages; /* borrowed */
};

/* Returns the name of `state` in all output formats. */
static inline const char *lag_state_get_name(enum lag_state state)
{
    static const char *const NAMES[LAG_STATE_COUNT] = {"missing", "lost",     "at risk",
                                                       "stalled", "inactive", "streaming"};

    return NAMES[state];
}

/* Returns `number`, or 0 if it is unknown. */
static inline int64_t lag_get_or_zero(int64_t number)
{
    return number > 0 ? number : 0;
}

#endif
