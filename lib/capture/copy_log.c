#include "capture/copy_log.h"

#include "base/log.h"
#include "base/metrics/metrics.h"
#include "base/units.h"
#include "base/wait.h"

enum {
    FIRST_PROGRESS_DELAY_MS = 1000,
    MAX_PROGRESS_INTERVAL_MS = 30000,
    /* A smaller table is logged only if it is slow, so that many tables do not flood the log. */
    LARGE_TABLE_ROW_COUNT = 25000,
    ROW_COUNT_GROWTH_FACTOR = 4,
};

bool copy_log_start(struct copy_log *log, const char *label, int64_t estimated_row_count)
{
    log->started_ms = log->logged_ms = clock_get_monotonic_ms();
    log->logged_row_count = 0;
    metrics_set_copy_estimate(label, estimated_row_count);
    return estimated_row_count >= LARGE_TABLE_ROW_COUNT;
}

/* The interval doubles with each message, up to its limit. A fast copy is logged by its rows. */
bool copy_log_update(struct copy_log *log, const char *label, int64_t row_count,
                     int64_t estimated_row_count)
{
    int64_t now_ms = clock_get_monotonic_ms();
    int64_t interval_ms = FIRST_PROGRESS_DELAY_MS + log->logged_ms - log->started_ms;
    bool has_grown = row_count >= LARGE_TABLE_ROW_COUNT &&
                     row_count / ROW_COUNT_GROWTH_FACTOR >= log->logged_row_count;

    metrics_set_copy_estimate(label, estimated_row_count);
    metrics_set_copy(label, row_count);
    if (!has_grown &&
        now_ms - log->logged_ms <
            (interval_ms < MAX_PROGRESS_INTERVAL_MS ? interval_ms : MAX_PROGRESS_INTERVAL_MS))
        return false;
    log->logged_ms = now_ms;
    log->logged_row_count = row_count;
    return true;
}

void copy_log_write_progress(const char *label, int64_t row_count, int64_t estimated_row_count)
{
    if (estimated_row_count > row_count)
        log_notice("copying table %s: %" PRId64 " of about %" PRId64 " rows", label, row_count,
                   estimated_row_count);
    else
        log_notice("copying table %s: %" PRId64 " rows", label, row_count);
}

void copy_log_write_end(const struct copy_log *log, const char *label, int64_t row_count)
{
    if (log->is_start_logged)
        log_notice("copied table %s: %" PRId64 " rows in %s", label, row_count,
                   format_duration(clock_get_monotonic_ms() - log->started_ms).text);
}
