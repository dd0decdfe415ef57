#include "base/log.h"

#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/log_json.h"

bool log_is_verbose;

static enum log_format current_format = LOG_FORMAT_TEXT;

struct log_timestamp {
    char text[48];
};

/* Returns the current time in the format of RFC 3339, in UTC with milliseconds. */
static struct log_timestamp format_current_time(void)
{
    struct log_timestamp timestamp;
    struct timespec now;
    struct tm fields;

    clock_gettime(CLOCK_REALTIME, &now);
    size_t length = strftime(timestamp.text, sizeof timestamp.text, "%Y-%m-%dT%H:%M:%S",
                             gmtime_r(&now.tv_sec, &fields));
    snprintf(timestamp.text + length, sizeof timestamp.text - length, ".%03dZ",
             (int)(now.tv_nsec / 1000000));
    return timestamp;
}

/* A service's children inherit JOURNAL_STREAM even if their stderr is redirected. */
static bool is_stderr_journal(void)
{
    const char *journal_stream = getenv("JOURNAL_STREAM");
    struct stat status;
    char identity[48];

    if (!journal_stream || fstat(STDERR_FILENO, &status) != 0)
        return false;
    snprintf(identity, sizeof identity, "%ju:%ju", (uintmax_t)status.st_dev,
             (uintmax_t)status.st_ino);
    return strcmp(identity, journal_stream) == 0;
}

static bool needs_text_timestamp(void)
{
    return current_format == LOG_FORMAT_TEXT && !isatty(STDERR_FILENO) && !is_stderr_journal();
}

bool log_is_json(void)
{
    return current_format == LOG_FORMAT_JSON;
}

bool log_is_interactive(void)
{
    return !log_is_json() && isatty(STDERR_FILENO);
}

static void write_to_stderr(struct span bytes)
{
    for (size_t offset = 0; offset < bytes.len;) {
        ssize_t size = write(STDERR_FILENO, bytes.data + offset, bytes.len - offset);

        if (size >= 0)
            offset += (size_t)size;
        else if (errno != EINTR)
            return;
    }
}

/* Adds a line for `text`, unless that is NULL. `timestamp` may be NULL. */
static void add_text_line(struct buf *out, const char *timestamp, const char *level,
                          const char *text)
{
    if (!text)
        return;
    if (timestamp)
        buf_printf(out, "%s ", timestamp);
    buf_printf(out, "%s: %s: ", program_invocation_short_name, level);
    /* Messages quote names and values, which must not be able to drive a terminal. */
    for (const char *c = text; *c; c++)
        buf_add_char(out, (unsigned char)*c < ' ' && *c != '\n' && *c != '\t' ? (char)'?' : *c);
    buf_add_char(out, '\n');
}

void log_write_record(const struct log_record *record)
{
    int saved_errno = errno;
    struct log_timestamp now = format_current_time();
    struct buf out = {0};

    if (log_is_json()) {
        log_json_add_record(&out, record, now.text);
    } else {
        const char *timestamp = needs_text_timestamp() ? now.text : NULL;

        /* This erases a progress line. */
        if (log_is_interactive())
            buf_add_text(&out, "\r\033[K");
        add_text_line(&out, timestamp, record->level, record->message);
        add_text_line(&out, timestamp, "detail", record->detail);
        add_text_line(&out, timestamp, "hint", record->hint);
    }
    write_to_stderr(buf_get_span(&out));
    buf_release(&out);
    errno = saved_errno;
}

void log_line(const char *level, const char *format, ...)
{
    char *text;
    va_list args;

    va_start(args, format);
    if (vasprintf(&text, format, args) < 0)
        mem_exit_out_of_memory();
    va_end(args);
    log_write_record(&(struct log_record){.level = level, .message = text});
    free(text);
}

void log_out_of_memory(void)
{
    struct log_timestamp now = format_current_time();
    bool has_timestamp = needs_text_timestamp();
    char line[256];

    if (log_is_json())
        snprintf(line, sizeof line,
                 "{\"time\":\"%s\",\"program\":\"%s\",\"pid\":%d,\"level\":\"error\","
                 "\"message\":\"out of memory\"}\n",
                 now.text, program_invocation_short_name, (int)getpid());
    else
        snprintf(line, sizeof line, "%s%s%s: error: out of memory\n", has_timestamp ? now.text : "",
                 has_timestamp ? " " : "", program_invocation_short_name);
    write_to_stderr(span_from_text(line));
}

/* The write function of the stream that replaces `stderr`. */
static ssize_t log_library_output(void *cookie, const char *data, size_t size)
{
    (void)cookie;
    for (struct span rest = {data, size}, line; span_consume_line(&rest, &line);)
        if (line.len)
            log_warning("%.*s", SPAN_ARGS(line));
    return (ssize_t)size;
}

void log_set_format(enum log_format format)
{
    current_format = format;
    if (!log_is_json() && !needs_text_timestamp())
        return;

    /* libpq has no callback for the warnings of a login, or those about the password file. */
    FILE *stream = fopencookie(NULL, "w", (cookie_io_functions_t){.write = log_library_output});
    if (!stream)
        mem_exit_out_of_memory();
    setvbuf(stream, NULL, _IOLBF, 0);
    stderr = stream;
}
