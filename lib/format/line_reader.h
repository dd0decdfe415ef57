/* Splits the input of a descriptor into lines, with large reads. */
#ifndef PGCDC_FORMAT_LINE_READER_H
#define PGCDC_FORMAT_LINE_READER_H

#include "base/units.h"
#include "format/scanner.h"

/* PostgreSQL stores up to 1 GB in a value, which its hexadecimal or escaped form doubles. */
#define DEFAULT_MAX_LINE (4 * GIB)
#define OPT_MAX_LINE(p) OPT_SIZE(0, "max-line", p, "refuse a longer input line (default: 4GB)")

struct line_reader {
    int fd;
    int64_t max_line;
    struct buf bytes;
    size_t consumed; /* bytes that were returned as lines */
    size_t searched; /* bytes that are known to hold no further newline */
    uint64_t line_number;
    bool ended;
};

/* Prepares to read `fd`, which the caller keeps and closes. */
void line_reader_init(struct line_reader *reader, int fd, int64_t max_line);
void line_reader_release(struct line_reader *reader);

/*
 * Returns the next complete line in the buffer, without its line end or a byte order mark; after
 * the end of input also a last line without a newline. Valid until line_reader_fill().
 */
bool line_reader_next_line(struct line_reader *reader, struct span *line);
/* Waits for input and reads once, and sets `ended` at its end. Calls line_reader_check_input(). */
bool line_reader_fill(struct line_reader *reader, struct error *err);
/* Fails if the next line is longer than `max_line`, or the input is compressed or UTF-16. */
bool line_reader_check_input(struct line_reader *reader, struct error *err);

/* Removes the consumed bytes from the buffer, which invalidates the returned lines. */
void line_reader_compact(struct line_reader *reader);
/* Reads up to `size` bytes. Returned lines stay valid if `size` fits the buffer's capacity. */
bool line_reader_read(struct line_reader *reader, size_t size, struct error *err);
/* Makes `reader` continue at the position of `from`, whose lines stay valid. */
void line_reader_continue_from(struct line_reader *reader, const struct line_reader *from);

#endif
