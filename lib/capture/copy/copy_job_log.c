/* The log messages of a copy. */
#include "base/log.h"
#include "capture/copy/copy_job.h"

static void log_reason(struct copy_job *copy)
{
    const char *label = copy->schema->label;

    if (!copy->needs_marker)
        log_notice("resuming the copy of table %s after %" PRId64 " rows", label, copy->row_count);
    else if (copy->leaf_count)
        log_notice("copying %zu partition%s of table %s, which %s", copy->leaf_count,
                   copy->leaf_count == 1 ? "" : "s", label, copy->reason);
    else
        log_notice("copying table %s, which %s", label, copy->reason);
    copy->log.is_start_logged = true;
}

/* The estimate is that of the whole table, so a copy of partitions has none. */
static int64_t get_estimated_row_count(const struct copy_job *copy)
{
    return copy->leaf_count ? 0 : copy->estimated_row_count;
}

void copy_job_log_start(struct copy_job *copy, bool is_quiet)
{
    bool is_large = copy_log_start(&copy->log, copy->schema->label, get_estimated_row_count(copy));

    if (is_large || !is_quiet || log_is_verbose)
        log_reason(copy);
}

void copy_job_log_progress(struct copy_job *copy)
{
    const char *label = copy->schema->label;

    if (!copy_log_update(&copy->log, label, copy->row_count, get_estimated_row_count(copy)))
        return;
    if (!copy->log.is_start_logged)
        log_reason(copy);
    copy_log_write_progress(label, copy->row_count, get_estimated_row_count(copy));
}

void copy_job_log_end(const struct copy_job *copy)
{
    copy_log_write_end(&copy->log, copy->schema->label, copy->row_count);
}
