/*
 * The status files, through which pgcdc-lag sees the stages of this machine.
 *
 * Each process rewrites one file in place, and holds a lock on it until it exits. The file stays,
 * with the last error, until the same program runs for the same slot again, or for a week.
 */
#ifndef PGCDC_BASE_METRICS_STATUS_FILE_H
#define PGCDC_BASE_METRICS_STATUS_FILE_H

#include "base/metrics/stage_status.h"

/* Overrides the directory of the status files. An empty value disables them. */
#define STATUS_DIRECTORY_VARIABLE "PGCDC_STATUS_DIRECTORY"

/* A running process rewrites its file at least this often. */
enum { STATUS_MAX_INTERVAL_MS = 3000 };

/* The file of this process. Starts zeroed. */
struct status_file {
    char *path; /* NULL until it has been created */
    int fd;
    size_t size;
};

/* Returns the directory of the status files, which the caller frees; NULL if there is none. */
char *status_file_get_directory(void);

/* Writes `status`. The first call creates the file in `directory`. */
bool status_file_write(struct status_file *file, const char *directory,
                       const struct stage_status *status, struct error *err);
/* Closes the file, which releases its lock. */
void status_file_close(struct status_file *file);

/* Removes the files of exited processes that `status` supersedes, or that have expired. */
void status_file_remove_obsolete(const char *directory, const struct stage_status *status);

struct stage_list {
    struct stage_status *items; /* the caller frees it */
    size_t count;
    size_t capacity;
};

/* Appends the status of each file in `directory` to `list`. The directory need not exist. */
bool status_file_read_all(const char *directory, struct stage_list *list, struct error *err);

#endif
