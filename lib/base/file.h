/* Complete reads and writes, and atomic replacement of files. */
#ifndef PGCDC_BASE_FILE_H
#define PGCDC_BASE_FILE_H

#include <sys/types.h>

#include "base/buf.h"
#include "base/error.h"

/* The mode of files that hold rows or state. */
enum { FILE_PRIVATE = 0600 };

/*
 * Writes everything, waiting in wait_fd() if `fd` does not block. `name` is for the message, such
 * as "standard output". A reader that has gone is STATUS_RETRY.
 */
bool file_write(int fd, struct span bytes, const char *name, struct error *err);
/* Appends the whole file to `out`. */
bool file_read(const char *path, struct buf *out, struct error *err);
/* Makes a creation or rename of `path` durable. */
bool file_sync_directory(const char *path, struct error *err);
/* Asks for a large buffer if `fd` is a pipe: fewer wake-ups for both ends. */
void file_enlarge_pipe_buffer(int fd);

/* A temporary file in the directory of `final_path`, which replaces it on commit. */
struct atomic_file {
    int fd;
    char *path;
    char *final_path;
};

bool atomic_file_open(struct atomic_file *d, const char *path, mode_t mode, struct error *err);
/* Syncs the file, renames it to its final path, and syncs the directory. */
bool atomic_file_commit(struct atomic_file *d, struct error *err);
/* Like atomic_file_commit(), unless the final path exists: then `*is_created` is false. */
bool atomic_file_commit_new(struct atomic_file *d, bool *is_created, struct error *err);
/* Deletes the file unless it was committed. Safe on a zeroed struct. */
void atomic_file_release(struct atomic_file *d);

/* Replaces the file `path` atomically with `bytes`. */
bool file_replace(const char *path, struct span bytes, mode_t mode, struct error *err);

#endif
