/*
 * The progress of a snapshot. A terminal gets a line with the rows so far, their rate, and the
 * remaining time. A log gets messages about each large or slow table.
 */
#ifndef PGCDC_CAPTURE_PROGRESS_H
#define PGCDC_CAPTURE_PROGRESS_H

#include <stdbool.h>
#include <stdint.h>

#include "capture/copy_log.h"

/* The caller updates `row_count` and `expected_row_count`. */
struct progress {
    int64_t row_count;
    int64_t expected_row_count; /* an estimate of the total, which may be too low */
    bool is_visible;
    int64_t started_ms;
    int64_t redraw_due_ms;

    /* The current table. */
    const char *label;
    int64_t table_row_count;
    int64_t table_estimated_row_count;
    bool logs_table;
    struct copy_log log;
};

/* Starts the clock. Nothing is printed unless `is_enabled` and standard error is a terminal. */
void progress_init(struct progress *progress, bool is_enabled);
/* Begins the table `label`, which it borrows. `may_log` is false if another process logs it. */
void progress_begin_table(struct progress *progress, const char *label, int64_t estimated_row_count,
                          bool may_log);
/* Counts and reports further rows of the current table. */
void progress_add_rows(struct progress *progress, int64_t row_count);
/* Logs the end of the current table. */
void progress_end_table(const struct progress *progress);
/* Redraws the line, with `table_name` at its end, if a redraw is due. */
void progress_redraw(struct progress *progress, const char *table_name);
/* Replaces the line with the totals, preceded by `verb`, such as "copied". */
void progress_print_totals(struct progress *progress, const char *verb);

#endif
