#include "capture/progress.h"

#include <inttypes.h>
#include <unistd.h>

#include "base/log.h"
#include "base/metrics/metrics.h"
#include "base/units.h"
#include "base/wait.h"

/* The rate of the first moments mostly shows the start of the copy, and predicts nothing. */
enum { REDRAW_INTERVAL_MS = 200, MIN_ESTIMATE_MS = 1000 };

void progress_init(struct progress *progress, bool is_enabled)
{
    *progress = (struct progress){.is_visible = is_enabled && log_is_interactive(),
                                  .started_ms = clock_get_monotonic_ms()};
}

static int64_t get_elapsed_ms(const struct progress *progress)
{
    return clock_get_monotonic_ms() - progress->started_ms + 1;
}

static int64_t get_rows_per_second(const struct progress *progress)
{
    return progress->row_count * 1000 / get_elapsed_ms(progress);
}

void progress_redraw(struct progress *progress, const char *table_name)
{
    if (!progress->is_visible || !progress->row_count ||
        clock_get_monotonic_ms() < progress->redraw_due_ms)
        return;

    int64_t rate = get_rows_per_second(progress);
    int64_t remaining_rows = progress->expected_row_count - progress->row_count;
    struct buf line = {0};

    progress->redraw_due_ms = clock_get_monotonic_ms() + REDRAW_INTERVAL_MS;
    buf_printf(&line, "%" PRId64 " row%s, %" PRId64 " rows/s", progress->row_count,
               progress->row_count == 1 ? "" : "s", rate);
    if (remaining_rows > 0)
        buf_printf(&line, ", %" PRId64 "%%",
                   progress->row_count * 100 / progress->expected_row_count);
    if (remaining_rows > 0 && get_elapsed_ms(progress) >= MIN_ESTIMATE_MS)
        buf_printf(&line, ", %s left",
                   format_duration((remaining_rows / (rate + 1) + 1) * 1000).text);
    buf_add_text(&line, ": ");
    for (const char *c = table_name; *c; c++)
        buf_add_char(&line, (unsigned char)*c < ' ' ? '?' : *c);
    /* Line wrapping is turned off, so that a long table name cannot scroll the terminal. */
    fprintf(stderr, "\r\033[K\033[?7l%s\033[?7h", buf_get_text(&line));
    buf_release(&line);
}

static void log_table_start(struct progress *progress)
{
    if (!progress->log.is_start_logged)
        log_notice("copying table %s", progress->label);
    progress->log.is_start_logged = true;
}

void progress_begin_table(struct progress *progress, const char *label, int64_t estimated_row_count,
                          bool may_log)
{
    progress->label = label;
    progress->table_row_count = 0;
    progress->table_estimated_row_count = estimated_row_count;
    progress->logs_table = may_log && !progress->is_visible;
    progress->log = (struct copy_log){0};
    if (copy_log_start(&progress->log, label, estimated_row_count) && progress->logs_table)
        log_table_start(progress);
}

void progress_add_rows(struct progress *progress, int64_t row_count)
{
    const char *label = progress->label;

    progress->row_count += row_count;
    progress->table_row_count += row_count;
    metrics_add_totals(row_count, 0, 0);
    progress_redraw(progress, label);
    if (copy_log_update(&progress->log, label, progress->table_row_count,
                        progress->table_estimated_row_count) &&
        progress->logs_table) {
        log_table_start(progress);
        copy_log_write_progress(label, progress->table_row_count,
                                progress->table_estimated_row_count);
    }
}

void progress_end_table(const struct progress *progress)
{
    copy_log_write_end(&progress->log, progress->label, progress->table_row_count);
    if (!progress->log.is_start_logged)
        log_verbose("copied table %s: %" PRId64 " rows", progress->label,
                    progress->table_row_count);
}

void progress_print_totals(struct progress *progress, const char *verb)
{
    if (progress->is_visible)
        log_notice("%s %" PRId64 " row%s in %s, %" PRId64 " rows/s", verb, progress->row_count,
                   progress->row_count == 1 ? "" : "s",
                   format_duration(get_elapsed_ms(progress)).text, get_rows_per_second(progress));
    progress->is_visible = false;
}
