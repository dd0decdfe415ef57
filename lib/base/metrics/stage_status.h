/* The status of one stage of a pipeline, which is one long-running program. */
#ifndef PGCDC_BASE_METRICS_STAGE_STATUS_H
#define PGCDC_BASE_METRICS_STAGE_STATUS_H

#include "base/buf.h"
#include "base/error.h"
#include "base/lsn.h"

/* A qualified name has two PostgreSQL names, each up to 252 bytes in UTF-8, and their quotes. */
enum { STAGE_TEXT_SIZE = 512, STAGE_UNKNOWN = -1 };

enum stage_phase {
    STAGE_STARTING,
    STAGE_STANDBY,
    STAGE_COPYING,
    STAGE_STREAMING,
    STAGE_RECONNECTING,
    STAGE_UNRESPONSIVE, /* set by a reader: the process exists, but no longer reports */
    /* In the remaining phases the process has exited. */
    STAGE_STOPPED,
    STAGE_FAILED,
    STAGE_KILLED, /* set by a reader: the process has exited without a last report */
    STAGE_PHASE_COUNT,
};

/* In reverse pipeline order, so that a stage that has not read any input is listed last. */
enum stage_role { STAGE_SINK, STAGE_FILTER, STAGE_PRODUCER };

/* An error, without row values or secrets. Zeroed if there is none. */
struct stage_error {
    int64_t time_ms;
    enum status status;
    char sqlstate[6];
    char summary[STAGE_TEXT_SIZE];
};

/* It owns no memory. A text is empty if it is unknown. Times are milliseconds since 1970. */
struct stage_status {
    char name[STAGE_TEXT_SIZE]; /* of the program */
    char system_id[STAGE_TEXT_SIZE];
    char slot_name[STAGE_TEXT_SIZE];
    enum stage_role role;
    int64_t pid;
    int64_t process_group;
    int64_t log_id;      /* of failure_mark_get_log_id() */
    int64_t input_pipe;  /* the inode of standard input; 0 unless that is a pipe */
    int64_t output_pipe; /* the same for standard output */
    int64_t started_ms;
    int64_t updated_ms;
    int64_t advanced_ms; /* when `row_count` was last seen to have grown */

    enum stage_phase phase;
    int64_t row_count;
    int64_t rows_per_second; /* since the previous report */
    int64_t byte_count;
    int64_t transaction_count;
    lsn_t position;
    int64_t lag_ms; /* or STAGE_UNKNOWN */

    char copy_table[STAGE_TEXT_SIZE];
    int64_t copy_row_count;
    int64_t copy_estimated_row_count; /* 0 if unknown */

    int64_t error_count;
    struct stage_error last_error;
};

/* Returns the name of `phase` in all output formats. */
const char *stage_phase_get_name(enum stage_phase phase);

/* Returns true if the process of `status` has exited. */
static inline bool stage_has_exited(const struct stage_status *status)
{
    return status->phase >= STAGE_STOPPED;
}

/* Returns true if `status` may belong to the slot `slot_name` of the cluster `system_id`. */
bool stage_matches_slot(const struct stage_status *status, const char *system_id,
                        const char *slot_name);

/* Copies the UTF-8 `text`, which may be NULL, to `field`. Shortens it by whole characters. */
void stage_set_text(char field[static STAGE_TEXT_SIZE], const char *text);

/* Returns the parts of `err` that cannot contain row values or secrets. */
struct stage_error stage_error_summarize(const struct error *err);

/* Appends `status` as a JSON object. */
void stage_status_write_json(const struct stage_status *status, struct buf *out);
/* Parses what stage_status_write_json() has written. Returns false for any other text. */
bool stage_status_parse_json(struct span text, struct stage_status *status);

#endif
