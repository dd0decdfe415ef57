/* Reports the copy of one table, in the log and in the metrics. */
#ifndef PGCDC_CAPTURE_COPY_LOG_H
#define PGCDC_CAPTURE_COPY_LOG_H

#include <stdbool.h>
#include <stdint.h>

struct copy_log {
    int64_t started_ms;
    int64_t logged_ms;
    int64_t logged_row_count;
    bool is_start_logged; /* the caller logs the start, and sets this */
};

/* Starts the clock. Returns true if the table is large enough for its start to be logged at once.
 */
bool copy_log_start(struct copy_log *log, const char *label, int64_t estimated_row_count);
/* Records the progress in the metrics. Returns true if copy_log_write_progress() is due. */
bool copy_log_update(struct copy_log *log, const char *label, int64_t row_count,
                     int64_t estimated_row_count);
/* Logs the progress. `estimated_row_count` is 0 if it is unknown. */
void copy_log_write_progress(const char *label, int64_t row_count, int64_t estimated_row_count);
/* Logs the end, if the start was logged. */
void copy_log_write_end(const struct copy_log *log, const char *label, int64_t row_count);

#endif
