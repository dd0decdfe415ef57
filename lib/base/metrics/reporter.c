#include "base/metrics/reporter.h"

#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/metrics/listener.h"
#include "base/metrics/metrics.h"
#include "base/metrics/prometheus.h"
#include "base/metrics/status_file.h"
#include "base/thread.h"
#include "base/wait.h"

enum { FIRST_REPORT_DELAY_MS = 100, REPORT_INTERVAL_MS = 1000 };

static struct {
    bool is_running;
    pthread_t thread;
    int stop_fd;
    const char *path;
    bool has_path_failed;
    const char *listen_address;
    struct metrics_listener *listener;
    char *status_directory; /* or NULL */
    struct status_file status_file;
    struct stage_status reported;
} reporter;

const struct cli_option METRICS_OPTIONS[] = {
    OPT_GROUP("Monitoring options"),
    OPT_TEXT(0, "metrics-file", "FILE", &reporter.path, "keep Prometheus metrics in this file"),
    OPT_TEXT(0, "metrics-listen", "ADDRESS", &reporter.listen_address,
             "serve them over HTTP on HOST:PORT, or on PORT of 127.0.0.1"),
    OPT_END,
};

/* The thread holds this while it works, so that fork() never copies a lock that it has taken. */
static pthread_mutex_t work_mutex = PTHREAD_MUTEX_INITIALIZER;

static void lock_work(void)
{
    pthread_mutex_lock(&work_mutex);
}

static void unlock_work(void)
{
    pthread_mutex_unlock(&work_mutex);
}

/* Replaces the file of --metrics-file. It is not synced, since a restart rewrites it. */
static bool write_metrics_file(const struct stage_status *status, struct error *err)
{
    struct atomic_file file = {0};
    struct buf labels = {0};
    struct buf text = {0};

    /* node_exporter drops a sample whose name and labels it has already seen in another file. */
    prometheus_append_label(&labels, "", "file", reporter.path);
    prometheus_append_stages(&text, status, 1, buf_get_text(&labels));

    bool ok = atomic_file_open(&file, reporter.path, METRICS_FILE_MODE, err) &&
              file_write(file.fd, buf_get_span(&text), "the metrics file", err) &&
              (rename(file.path, reporter.path) == 0 ||
               error_errno(err, "could not write file \"%s\"", reporter.path));

    atomic_file_release(&file);
    buf_release(&labels);
    buf_release(&text);
    return ok;
}

/* A service or a container may have no writable home, so a failure is logged only with -v. */
static void write_status_file(const struct stage_status *status)
{
    bool is_first = !reporter.reported.updated_ms;
    struct error err = {0};

    if (!status_file_write(&reporter.status_file, reporter.status_directory, status, &err) &&
        is_first)
        log_verbose("%s", err.message);
    error_clear(&err);
    if (is_first || strcmp(status->slot_name, reporter.reported.slot_name) != 0)
        status_file_remove_obsolete(reporter.status_directory, status);
}

static bool is_report_due(const struct stage_status *status)
{
    const struct stage_status *reported = &reporter.reported;

    return llabs(status->updated_ms - reported->updated_ms) >
               STATUS_MAX_INTERVAL_MS - REPORT_INTERVAL_MS / 2 ||
           status->phase != reported->phase || status->byte_count != reported->byte_count ||
           status->lag_ms != reported->lag_ms || status->error_count != reported->error_count ||
           status->copy_row_count != reported->copy_row_count ||
           status->row_count != reported->row_count || reported->rows_per_second > 0;
}

static int64_t compute_rows_per_second(const struct stage_status *status)
{
    const struct stage_status *reported = &reporter.reported;
    int64_t period_ms = status->updated_ms - reported->updated_ms;

    if (!reported->updated_ms || period_ms <= 0 || stage_has_exited(status))
        return STAGE_UNKNOWN;
    return (status->row_count - reported->row_count) * 1000 / period_ms;
}

/* A failure to report never ends the program. */
static void report_if_due(void)
{
    struct stage_status status = metrics_get_status();
    struct error err = {0};

    if (!is_report_due(&status))
        return;
    status.rows_per_second = compute_rows_per_second(&status);
    if (reporter.status_directory)
        write_status_file(&status);
    if (reporter.path) {
        bool ok = write_metrics_file(&status, &err);

        if (!ok && !reporter.has_path_failed)
            log_warning("%s", err.message);
        reporter.has_path_failed = !ok;
    }
    error_clear(&err);
    reporter.reported = status;
}

static void *run_reporter(void *context)
{
    struct pollfd fds[1 + METRICS_LISTENER_FD_COUNT] = {{.fd = reporter.stop_fd, .events = POLLIN}};
    int64_t due_ms = clock_get_monotonic_ms() + FIRST_REPORT_DELAY_MS;

    while (!fds[0].revents) {
        int64_t timeout_ms = due_ms - clock_get_monotonic_ms();

        if (reporter.listener)
            metrics_listener_get_poll_fds(reporter.listener, fds + 1);
        poll(fds, reporter.listener ? COUNT_OF(fds) : 1, timeout_ms > 0 ? (int)timeout_ms : 0);
        lock_work();
        if (reporter.listener)
            metrics_listener_serve(reporter.listener);
        if (fds[0].revents || clock_get_monotonic_ms() >= due_ms) {
            report_if_due();
            due_ms = clock_get_monotonic_ms() + REPORT_INTERVAL_MS;
        }
        unlock_work();
    }
    return context;
}

bool metrics_reporter_start(struct error *err)
{
    const char *path = reporter.path;
    const char *listen_address = reporter.listen_address;

    metrics_init();
    reporter.status_directory = status_file_get_directory();
    if (!path && !listen_address && !reporter.status_directory)
        return true;

    struct stage_status status = metrics_get_status();

    if ((listen_address && !(reporter.listener = metrics_listener_open(listen_address, err))) ||
        (path && !write_metrics_file(&status, err)))
        return false;
    if ((reporter.stop_fd = eventfd(0, EFD_CLOEXEC)) < 0)
        return error_errno(err, "could not create an eventfd");
    /* fork() calls these handlers in reverse order, so it locks in the thread's order. */
    pthread_atfork(lock_work, unlock_work, unlock_work);
    reporter.is_running = thread_start(&reporter.thread, run_reporter, NULL, err);
    return reporter.is_running;
}

void metrics_reporter_stop(const struct error *failure)
{
    bool has_failed = failure && !failure->interrupted;

    if (!reporter.is_running)
        return;
    if (has_failed)
        metrics_record_error(failure);
    metrics_set_phase(has_failed ? STAGE_FAILED : STAGE_STOPPED);
    eventfd_write(reporter.stop_fd, 1);
    pthread_join(reporter.thread, NULL);
    reporter.is_running = false;
    close(reporter.stop_fd);
    metrics_listener_close(reporter.listener);
    status_file_close(&reporter.status_file);
    free(reporter.status_directory);
}
