/*
 * Failures as values: the library describes one, and main() prints it once and exits.
 *
 * The message is lower case with no full stop; detail and hint are sentences. The setters yield
 * false, so that a failing function can end with `return error_hint(...)`.
 */
#ifndef PGCDC_BASE_ERROR_H
#define PGCDC_BASE_ERROR_H

#include <stdbool.h>

#include "base/mem.h"

/* The exit statuses. */
enum status {
    STATUS_OK = 0,
    STATUS_LOCAL = 1,     /* usage, or a fault on this machine */
    STATUS_RETRY = 2,     /* the same command may work later */
    STATUS_PERMANENT = 3, /* no retry can fix it */
};

/* Starts zeroed. Owns its texts until error_clear() or error_report(). */
struct error {
    enum status status;
    bool interrupted;  /* by INT or TERM, not by a fault */
    bool is_secondary; /* another program of the pipeline has logged the cause */
    char sqlstate[6];  /* empty unless a server sent one */
    char *message;
    char *detail;
    char *hint;
};

/* The arguments may point into the error that is being replaced. */
#define error_set(err, status, ...) (error_fill(err, status, __VA_ARGS__), error_false())
#define error_detail(err, ...) (error_write(&(err)->detail, __VA_ARGS__), error_false())
#define error_hint(err, ...) (error_write(&(err)->hint, __VA_ARGS__), error_false())
/* Puts "context: " before the message, and keeps the rest. */
#define error_context(err, ...) (error_prefix(err, __VA_ARGS__), error_false())
/* Sets STATUS_LOCAL, and appends ": " and strerror(errno) to the message. */
#define error_errno(err, ...) (error_fill_errno(err, __VA_ARGS__), error_false())

void error_clear(struct error *err);
/* Moves the contents of `from` to `to`, and clears `from`. */
void error_move(struct error *to, struct error *from);
/* Returns true if the SQLSTATE starts with `prefix`, which may be a class such as "23". */
bool error_has_sqlstate(const struct error *err, const char *prefix);
/* Logs `err`, a secondary one only with --verbose, and clears it. Returns the exit status. */
int error_report(struct error *err);
/* Prints `err` as a warning and clears it, for an error that is not fatal. */
void error_warn(struct error *err);

/* These implement the macros above, which exist because static analyzers do not follow variadic
 * functions. */
PRINTF_LIKE(3, 4) void error_fill(struct error *err, enum status status, const char *format, ...);
PRINTF_LIKE(2, 3) void error_fill_errno(struct error *err, const char *format, ...);
PRINTF_LIKE(2, 3) void error_prefix(struct error *err, const char *format, ...);
PRINTF_LIKE(2, 3) void error_write(char **field, const char *format, ...);

static inline bool error_false(void)
{
    return false;
}

#endif
