#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>

#include "base/failure_mark.h"
#include "base/log.h"

/* Formats the variadic arguments that follow `format` into the new string `text`. */
#define FORMAT_ARGUMENTS(text, format)            \
    do {                                          \
        va_list args;                             \
        va_start(args, format);                   \
        if (vasprintf(&(text), format, args) < 0) \
            mem_exit_out_of_memory();             \
        va_end(args);                             \
    } while (0)

void error_clear(struct error *err)
{
    free(err->message);
    free(err->detail);
    free(err->hint);
    *err = (struct error){0};
}

void error_move(struct error *to, struct error *from)
{
    error_clear(to);
    *to = *from;
    *from = (struct error){0};
}

void error_fill(struct error *err, enum status status, const char *format, ...)
{
    char *message;

    FORMAT_ARGUMENTS(message, format);
    error_clear(err);
    err->status = status;
    err->message = message;
}

void error_fill_errno(struct error *err, const char *format, ...)
{
    int cause = errno;
    char *message;

    FORMAT_ARGUMENTS(message, format);
    error_fill(err, STATUS_LOCAL, "%s: %s", message, strerror(cause));
    free(message);
}

void error_write(char **field, const char *format, ...)
{
    char *text;

    FORMAT_ARGUMENTS(text, format);
    free(*field);
    *field = text;
}

void error_prefix(struct error *err, const char *format, ...)
{
    char *context;

    FORMAT_ARGUMENTS(context, format);
    error_write(&err->message, "%s: %s", context, err->message);
    free(context);
}

bool error_has_sqlstate(const struct error *err, const char *prefix)
{
    return strncmp(err->sqlstate, prefix, strlen(prefix)) == 0;
}

static void print_and_clear(struct error *err, const char *level)
{
    log_write_record(&(struct log_record){level, err->message, err->detail, err->hint});
    error_clear(err);
}

int error_report(struct error *err)
{
    enum status status = err->status;

    if (!err->is_secondary)
        print_and_clear(err, "error");
    else if (log_is_verbose)
        print_and_clear(err, "info");
    else
        error_clear(err);
    failure_mark_pipes();
    return (int)status;
}

void error_warn(struct error *err)
{
    print_and_clear(err, "warning");
}
