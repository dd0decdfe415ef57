/* Log messages on stderr, as "program: level: text" or as JSON. Stdout is for data. */
#ifndef PGCDC_BASE_LOG_H
#define PGCDC_BASE_LOG_H

#include <stdbool.h>

#include "base/mem.h"

/* The default of --log-format, which child processes inherit. */
#define LOG_FORMAT_VARIABLE "PGCDC_LOG_FORMAT"
/* The names of enum log_format, in its order. */
#define LOG_FORMAT_NAMES "text|plain|json"

enum log_format {
    LOG_FORMAT_TEXT = 1, /* with a timestamp, unless stderr is a terminal or the journal */
    LOG_FORMAT_PLAIN,    /* never with a timestamp */
    LOG_FORMAT_JSON,
};

struct log_record {
    const char *level;
    const char *message;
    const char *detail; /* or NULL */
    const char *hint;   /* or NULL */
};

/* Set by --verbose. */
extern bool log_is_verbose;

/*
 * Sets the format. Unless it adds nothing to a line, what libraries print to the stream `stderr`
 * is logged as warnings from then on. Call it before any thread starts.
 */
void log_set_format(enum log_format format);
/* Returns true if the format is JSON. */
bool log_is_json(void);
/* Returns true if a progress line may be drawn: stderr is a terminal, and the format not JSON. */
bool log_is_interactive(void);

/* Logs `record` with one write(), so that the records of a pipeline's programs do not mix. */
void log_write_record(const struct log_record *record);
/* Logs a formatted message at `level`. */
PRINTF_LIKE(2, 3) void log_line(const char *level, const char *format, ...);
/* Logs the error "out of memory" without allocating. */
void log_out_of_memory(void);

#define log_warning(...) log_line("warning", __VA_ARGS__)
#define log_hint(...) log_line("hint", __VA_ARGS__)
#define log_notice(...) log_line("notice", __VA_ARGS__)
#define log_verbose(...) (log_is_verbose ? log_line("info", __VA_ARGS__) : (void)0)

#endif
