/* The main loop of pgcdc-lag: schedules the samples, enforces the timeout, and writes reports. */
#include "tools/lag/lag.h"

#include <pthread.h>
#include <signal.h>
#include <time.h>
#include <unistd.h>

#include "base/file.h"
#include "base/metrics/prometheus.h"
#include "base/units.h"
#include "base/wait.h"
#include "tools/lag/collector.h"
#include "tools/lag/format.h"

struct lag_monitor {
    const struct lag_options *options;
    struct lag_collector *collector;
    struct lag_trends trends;
    timer_t watchdog;
    enum lag_check_status check_status; /* of the last report */
};

/* The main thread or the watchdog's thread holds this while it writes a report. */
static pthread_mutex_t output_mutex = PTHREAD_MUTEX_INITIALIZER;

static bool write_output(const struct lag_options *options, struct span text, struct error *err)
{
    if (text.len == 0)
        return true;
    return options->file ? file_replace(options->file, text, METRICS_FILE_MODE, err)
                         : file_write(STDOUT_FILENO, text, "standard output", err);
}

/*
 * Writes `report`, which is NULL if the source could not be read. `failure` says why the source or
 * the target could not be read, or is NULL.
 */
static bool write_report(struct lag_monitor *monitor, const struct lag_report *report,
                         const char *failure, struct error *err)
{
    const struct lag_options *options = monitor->options;
    struct buf text = {0};

    if (options->format == LAG_CHECK) {
        monitor->check_status = lag_format_check(&text, report, failure, options);
    } else if (options->format == LAG_PROMETHEUS) {
        lag_format_metrics(&text, report, options);
    } else if (report && options->format == LAG_JSON) {
        lag_format_json(&text, report);
    } else if (report) {
        bool clears_screen = options->watch && !options->file && isatty(STDOUT_FILENO);

        buf_add_text(&text, clears_screen ? "\033[H\033[J" : "");
        lag_format_table(&text, report, options->watch ? &monitor->trends : NULL);
        buf_add_text(&text, options->watch && !clears_screen ? "\n" : "");
    }

    bool ok = write_output(options, buf_get_span(&text), err);
    buf_release(&text);
    return ok;
}

/*
 * Reports the timeout and exits. It runs on a thread of its own, because resolving a host name and
 * connecting cannot be interrupted.
 */
static void handle_timeout(union sigval context)
{
    struct lag_monitor *monitor = context.sival_ptr;
    const struct lag_options *options = monitor->options;
    struct error timeout = {0};
    struct error err = {0};

    pthread_mutex_lock(&output_mutex);
    error_set(&timeout, STATUS_RETRY, "timed out after %s",
              format_duration(options->timeout_ms).text);
    if (!write_report(monitor, NULL, timeout.message, &err))
        error_warn(&err);
    _exit(options->format == LAG_CHECK ? CHECK_UNKNOWN : error_report(&timeout));
}

/* Schedules handle_timeout() in `timeout_ms`, or cancels it if that is 0. */
static void set_watchdog(const struct lag_monitor *monitor, int64_t timeout_ms)
{
    struct itimerspec expiry = {.it_value = {timeout_ms / 1000, timeout_ms % 1000 * 1000000}};

    timer_settime(monitor->watchdog, 0, &expiry, NULL);
}

/* Reads the sample that the first report is compared with, and waits for one interval. */
static bool read_baseline_sample(struct lag_monitor *monitor, struct error *err)
{
    size_t slot_count;

    return lag_collector_read_sample(monitor->collector, &slot_count, err) &&
           (!slot_count || wait_sleep(monitor->options->interval_ms, err));
}

/* Connects and calls lag_collector_read_report() under the watchdog. */
static const struct lag_report *collect_report(struct lag_monitor *monitor, struct error *err)
{
    const struct lag_options *options = monitor->options;
    bool is_first = !lag_collector_has_sample(monitor->collector);
    int64_t timeout_ms = options->timeout_ms + (is_first ? options->interval_ms : 0);
    bool may_prompt = options->source.force_prompt || !options->source.never_prompt;

    /* A password prompt has no timeout; connect_timeout still limits the connection attempt. */
    set_watchdog(monitor, may_prompt ? 0 : timeout_ms);
    if (!lag_collector_connect(monitor->collector, err))
        return NULL;
    if (may_prompt)
        set_watchdog(monitor, timeout_ms);
    if (is_first && options->interval_ms > 0 && !read_baseline_sample(monitor, err))
        return NULL;
    return lag_collector_read_report(monitor->collector, err);
}

/* Fails if a slot that --slot names does not exist. */
static bool check_slots_exist(const struct lag_report *report, struct error *err)
{
    struct slot missing = {0};

    if (!report || !report->row_count || report->rows[0].state != LAG_STATE_MISSING)
        return true;
    snprintf(missing.name, sizeof missing.name, "%s", report->rows[0].slot_name);
    return slot_check_exists(&missing, err);
}

/*
 * Collects and writes one report. Sets `server_error` for a problem with a server, which does not
 * end --watch. Returns false with `err` on a signal, or if the report cannot be written.
 */
static bool produce_report(struct lag_monitor *monitor, struct error *server_error,
                           struct error *err)
{
    const struct lag_report *report = collect_report(monitor, server_error);

    pthread_mutex_lock(&output_mutex);
    set_watchdog(monitor, 0);

    bool ok = signals_check(err) && write_report(monitor, report, server_error->message, err);
    if (ok && !server_error->message && monitor->options->format != LAG_PROMETHEUS)
        check_slots_exist(report, server_error);
    pthread_mutex_unlock(&output_mutex);
    return ok;
}

static bool run_watch(struct lag_monitor *monitor, struct error *err)
{
    const struct lag_options *options = monitor->options;
    struct error server_error = {0};

    for (int64_t count = 1; produce_report(monitor, &server_error, err); count++) {
        bool is_last = count == options->report_count;

        if (server_error.status == STATUS_LOCAL || (server_error.message && is_last)) {
            error_move(err, &server_error);
            return false;
        }
        if (server_error.message)
            error_warn(&server_error);
        if (is_last)
            return true;
        if (!wait_sleep(options->interval_ms, err))
            break;
    }
    error_clear(&server_error);
    return err->interrupted;
}

static bool run_once(struct lag_monitor *monitor, struct error *err)
{
    struct error server_error = {0};
    bool ok = produce_report(monitor, &server_error, err);

    if (ok && server_error.message && monitor->options->format != LAG_CHECK) {
        error_move(err, &server_error);
        return false;
    }
    error_clear(&server_error);
    return ok;
}

int lag_run(struct lag_options *options)
{
    struct lag_monitor monitor = {.options = options, .collector = lag_collector_new(options)};
    struct sigevent on_expiry = {.sigev_notify = SIGEV_THREAD,
                                 .sigev_notify_function = handle_timeout,
                                 .sigev_value.sival_ptr = &monitor};
    struct error err = {0};
    bool is_interactive =
        (options->format == LAG_TABLE || options->format == LAG_JSON) && isatty(STDIN_FILENO);

    options->source.never_prompt |= !is_interactive;
    options->target.never_prompt = options->source.never_prompt;
    options->source.timeout_s = (int)(options->timeout_ms / 1000) + 1;
    options->target.timeout_s = (options->source.timeout_s + 1) / 2;

    bool ok = timer_create(CLOCK_MONOTONIC, &on_expiry, &monitor.watchdog) == 0
                  ? (options->watch ? run_watch : run_once)(&monitor, &err)
                  : error_errno(&err, "could not create a timer");
    lag_collector_free(monitor.collector);
    lag_trends_release(&monitor.trends);

    int status = cli_finish(ok, &err);
    if (options->format == LAG_CHECK)
        return status == STATUS_OK ? (int)monitor.check_status : CHECK_UNKNOWN;
    return status;
}
