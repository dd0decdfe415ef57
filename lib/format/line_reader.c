/* Buffers input, and finds the line ends in it. */
#include "format/line_reader.h"

#include <errno.h>
#include <unistd.h>

#include "base/file.h"
#include "base/wait.h"

#define READ_SIZE ((size_t)MIB)

enum { MAX_NON_OBJECT_LINE = 64 * MIB, MAX_INDENT = 16 };

void line_reader_init(struct line_reader *reader, int fd, int64_t max_line)
{
    *reader = (struct line_reader){.fd = fd, .max_line = max_line};
    buf_reserve(&reader->bytes, 0);
    file_enlarge_pipe_buffer(fd);
}

void line_reader_release(struct line_reader *reader)
{
    buf_release(&reader->bytes);
}

/* Returns the length of the buffered part of the next line, without its newline. */
static size_t get_next_line_length(struct line_reader *reader)
{
    size_t from = reader->searched > reader->consumed ? reader->searched : reader->consumed;
    const char *newline = memchr(reader->bytes.data + from, '\n', reader->bytes.len - from);

    reader->searched = newline ? (size_t)(newline - reader->bytes.data) : reader->bytes.len;
    return reader->searched - reader->consumed;
}

static bool starts_with(struct span bytes, const char *magic)
{
    return bytes.len >= strlen(magic) && memcmp(bytes.data, magic, strlen(magic)) == 0;
}

bool line_reader_next_line(struct line_reader *reader, struct span *line)
{
    size_t len = get_next_line_length(reader);
    bool is_complete = reader->searched < reader->bytes.len;

    if ((int64_t)len > reader->max_line || (!is_complete && (!reader->ended || !len)))
        return false;
    *line = (struct span){reader->bytes.data + reader->consumed, len};
    reader->consumed += len + is_complete;
    reader->line_number++;
    if (line->len && line->data[line->len - 1] == '\r')
        line->len--;
    /* Any line may have a byte order mark, because files that each have one get concatenated. */
    *line = span_strip_bom(*line);
    return true;
}

bool line_reader_check_input(struct line_reader *reader, struct error *err)
{
    static const struct {
        const char *magic;
        const char *kind;
        const char *command;
    } FOREIGN_FORMATS[] = {
        {"\x1F\x8B", "compressed with gzip", "zcat"},
        {"\x28\xB5\x2F\xFD", "compressed with zstd", "zstdcat"},
        {"\xFF\xFE", "UTF-16", "iconv -f UTF-16 -t UTF-8"},
        {"\xFE\xFF", "UTF-16", "iconv -f UTF-16 -t UTF-8"},
    };

    for (size_t i = 0; i < COUNT_OF(FOREIGN_FORMATS) && !reader->line_number; i++) {
        if (starts_with(buf_get_span(&reader->bytes), FOREIGN_FORMATS[i].magic)) {
            error_set(err, STATUS_PERMANENT, "line 1: the input is %s", FOREIGN_FORMATS[i].kind);
            return error_hint(err, "Pass it through \"%s\" first.", FOREIGN_FORMATS[i].command);
        }
    }

    size_t len = get_next_line_length(reader);

    /* Input without newlines, such as a disk image, must not fill the memory up to the limit. */
    if (len > MAX_NON_OBJECT_LINE &&
        !memchr(reader->bytes.data + reader->consumed, '{', MAX_INDENT))
        return error_set(err, STATUS_PERMANENT, "line %" PRIu64 ": not a JSON object",
                         reader->line_number + 1);
    if ((int64_t)len <= reader->max_line)
        return true;
    error_set(err, STATUS_PERMANENT, "line %" PRIu64 ": longer than the limit of %s",
              reader->line_number + 1, format_size(reader->max_line).text);
    return error_hint(err, "Raise --max-line if a row is really that large.");
}

void line_reader_compact(struct line_reader *reader)
{
    buf_remove_prefix(&reader->bytes, reader->consumed);
    reader->searched =
        reader->searched > reader->consumed ? reader->searched - reader->consumed : 0;
    reader->consumed = 0;
}

void line_reader_continue_from(struct line_reader *reader, const struct line_reader *from)
{
    struct buf bytes = reader->bytes;

    bytes.len = 0;
    buf_add(&bytes, from->bytes.data + from->consumed, from->bytes.len - from->consumed);
    *reader = *from;
    reader->bytes = bytes;
    reader->consumed = reader->searched = 0;
}

bool line_reader_read(struct line_reader *reader, size_t size, struct error *err)
{
    ssize_t read_count = read(reader->fd, buf_reserve(&reader->bytes, size), size);

    if (read_count < 0)
        return errno == EINTR || errno == EAGAIN || error_errno(err, "could not read the input");
    reader->bytes.len += (size_t)read_count;
    reader->ended = read_count == 0;
    return true;
}

bool line_reader_fill(struct line_reader *reader, struct error *err)
{
    if (!line_reader_check_input(reader, err) || !wait_fd(reader->fd, POLLIN, WAIT_FOREVER, err))
        return false;
    line_reader_compact(reader);
    return line_reader_read(reader, READ_SIZE, err) && line_reader_check_input(reader, err);
}
