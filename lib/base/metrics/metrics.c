#include "base/metrics/metrics.h"

#include <errno.h>
#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/failure_mark.h"
#include "base/wait.h"

/* A stage also waits briefly for its input during a backlog, which must not hide the lag. */
enum { IDLE_LAG_RESET_MS = 2000 };

struct metrics_counters metrics_counters;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
/* The mutex protects these. `current.lag_ms` is the lag at `idle_since_ms`. */
static struct stage_status current;
static int64_t idle_since_ms;
static char estimated_table[STAGE_TEXT_SIZE];

static void lock_status(void)
{
    pthread_mutex_lock(&mutex);
}

static void unlock_status(void)
{
    pthread_mutex_unlock(&mutex);
}

void metrics_add_totals(int64_t row_count, int64_t byte_count, int64_t transaction_count)
{
    if (row_count)
        metrics_counters.row_count += row_count;
    if (byte_count)
        metrics_counters.byte_count += byte_count;
    if (transaction_count)
        metrics_counters.transaction_count += transaction_count;
}

/* Returns 0 if the source's clock is ahead of this machine's. */
static int64_t compute_lag_ms(int64_t commit_time_ms, int64_t now_ms)
{
    return commit_time_ms > 0 && commit_time_ms < now_ms ? now_ms - commit_time_ms : 0;
}

void metrics_set_idle(void)
{
    if (!metrics_counters.commit_time_ms)
        return;
    lock_status();
    idle_since_ms = clock_get_wall_ms();
    current.lag_ms =
        compute_lag_ms(atomic_exchange(&metrics_counters.commit_time_ms, 0), idle_since_ms);
    unlock_status();
}

void metrics_set_pipeline(enum stage_role role, const char *system_id, const char *slot_name)
{
    lock_status();
    current.role = role;
    stage_set_text(current.system_id, system_id);
    stage_set_text(current.slot_name, slot_name);
    unlock_status();
}

void metrics_set_phase(enum stage_phase phase)
{
    lock_status();
    current.phase = phase;
    unlock_status();
}

void metrics_set_position(lsn_t position)
{
    lock_status();
    if (position != LSN_NONE)
        current.position = position;
    unlock_status();
}

void metrics_record_error(const struct error *err)
{
    struct stage_error summary = stage_error_summarize(err);

    lock_status();
    current.error_count++;
    current.last_error = summary;
    unlock_status();
}

void metrics_set_copy(const char *label, int64_t row_count)
{
    lock_status();
    stage_set_text(current.copy_table, label);
    metrics_counters.copy_row_count = row_count;
    unlock_status();
}

void metrics_set_copy_estimate(const char *label, int64_t estimated_row_count)
{
    lock_status();
    stage_set_text(estimated_table, label);
    current.copy_estimated_row_count = estimated_row_count > 0 ? estimated_row_count : 0;
    unlock_status();
}

static int64_t get_pipe_inode(int fd)
{
    struct stat attributes;

    return fstat(fd, &attributes) == 0 && S_ISFIFO(attributes.st_mode) ? (int64_t)attributes.st_ino
                                                                       : 0;
}

void metrics_init(void)
{
    stage_set_text(current.name, program_invocation_short_name);
    current.pid = getpid();
    current.process_group = getpgrp();
    current.log_id = failure_mark_get_log_id();
    current.started_ms = clock_get_wall_ms();
    current.input_pipe = get_pipe_inode(STDIN_FILENO);
    current.output_pipe = get_pipe_inode(STDOUT_FILENO);
    /* A forked child must not inherit the mutex from another thread. */
    pthread_atfork(lock_status, unlock_status, unlock_status);
}

struct stage_status metrics_get_status(void)
{
    lock_status();

    struct stage_status status = current;
    int64_t commit_time_ms = metrics_counters.commit_time_ms;

    status.updated_ms = clock_get_wall_ms();
    status.row_count = metrics_counters.row_count;
    if (status.row_count != current.row_count) {
        current.row_count = status.row_count;
        current.advanced_ms = status.advanced_ms = status.updated_ms;
    }
    status.byte_count = metrics_counters.byte_count;
    status.transaction_count = metrics_counters.transaction_count;
    status.copy_row_count = *status.copy_table ? metrics_counters.copy_row_count : 0;
    if (strcmp(status.copy_table, estimated_table) != 0)
        status.copy_estimated_row_count = 0;
    if (status.phase != STAGE_STREAMING)
        status.lag_ms = STAGE_UNKNOWN;
    else if (commit_time_ms || status.updated_ms - idle_since_ms > IDLE_LAG_RESET_MS)
        status.lag_ms = compute_lag_ms(commit_time_ms, status.updated_ms);
    unlock_status();
    if (status.phase == STAGE_STREAMING && *status.copy_table)
        status.phase = STAGE_COPYING;
    return status;
}
