/* Gets the password of one connection from the shell command of --password-command. */
#ifndef PGCDC_PG_PASSWORD_COMMAND_H
#define PGCDC_PG_PASSWORD_COMMAND_H

#include <stdint.h>

#include "base/error.h"

/* The connection that needs a password. Each text may be NULL. */
struct password_request {
    const char *host;
    const char *port;
    const char *user;
    const char *dbname;
    int64_t timeout_ms; /* 0 for none */
};

/*
 * Runs `command`, and returns the first line of its output, which the caller frees; or NULL. No
 * error quotes the command or that output.
 */
char *password_command_run(const char *command, const struct password_request *request,
                           struct error *err);

#endif
