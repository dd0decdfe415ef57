#include "base/failure_mark.h"

#include <linux/magic.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/metrics/metrics.h"
#include "base/metrics/status_file.h"

int64_t failure_mark_get_log_id(void)
{
    struct stat status = {0};

    fstat(STDERR_FILENO, &status);

    char identity[48];
    snprintf(identity, sizeof identity, "%ju:%ju", (uintmax_t)status.st_dev,
             (uintmax_t)status.st_ino);

    uint64_t hash = hash_compute_stable(span_from_text(identity));
    /* As seconds since 1970, 30 bits are never the current time. */
    return (int64_t)(hash >> 34) + 1;
}

static void set_pipe_times(int fd, struct timespec access_time, struct timespec modification_time)
{
    struct statfs file_system;

    if (fstatfs(fd, &file_system) == 0 && file_system.f_type == PIPEFS_MAGIC)
        futimens(fd, (struct timespec[]){access_time, modification_time});
}

void failure_mark_pipes(void)
{
    struct timespec mark = {.tv_sec = (time_t)failure_mark_get_log_id()};
    struct timespec unchanged = {.tv_nsec = UTIME_OMIT};

    set_pipe_times(STDIN_FILENO, mark, unchanged);
    set_pipe_times(STDOUT_FILENO, unchanged, mark);
}

/* Returns true if a stage with this one's process group and log has failed since this one began. */
static bool has_failed_sibling(void)
{
    struct stage_status own = metrics_get_status();
    char *directory = own.started_ms ? status_file_get_directory() : NULL;
    struct stage_list stages = {0};
    struct error ignored = {0};
    bool has_failed = false;

    if (directory)
        status_file_read_all(directory, &stages, &ignored);
    for (size_t i = 0; i < stages.count; i++) {
        const struct stage_status *stage = &stages.items[i];

        has_failed |= stage->phase == STAGE_FAILED && stage->input_pipe &&
                      stage->process_group == own.process_group && stage->log_id == own.log_id &&
                      stage->last_error.time_ms >= own.started_ms;
    }
    error_clear(&ignored);
    free(stages.items);
    free(directory);
    return has_failed;
}

bool failure_mark_is_set_by_reader(int fd)
{
    struct stat status;

    return (fstat(fd, &status) == 0 && status.st_atime == failure_mark_get_log_id()) ||
           has_failed_sibling();
}

bool failure_mark_is_set_by_writer(void)
{
    struct stat status;

    return fstat(STDIN_FILENO, &status) == 0 && status.st_mtime == failure_mark_get_log_id();
}
