/* Runs a helper program without input, and waits for it. Any thread may do so. */
#ifndef PGCDC_BASE_SUBPROCESS_H
#define PGCDC_BASE_SUBPROCESS_H

#include <stdint.h>

#include "base/error.h"

struct subprocess {
    const char *name; /* for messages */
    const char *const *argv;
    /* "NAME=VALUE" entries that replace or extend the environment, up to a NULL; or NULL. */
    char *const *variables;
    int stdout_fd;
    int stderr_fd;
    int64_t timeout_ms;      /* 0 for none */
    int64_t max_output_size; /* of each of the two files; 0 for no limit */
};

/*
 * Runs `process`, and sets *wait_status. After a timeout, too much output or a stop signal, it
 * kills the program and that program's children, and fails.
 */
bool subprocess_run(const struct subprocess *process, int *wait_status, struct error *err);

#endif
