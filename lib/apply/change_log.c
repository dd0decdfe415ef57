/* Serializes row changes for this process only: the structs as they are, then the values' text. */
#include "apply/change_log.h"

enum { READ_AHEAD_SIZE = 1 << 20 };

/* Precedes the value structs and their text. The pointers in `change` only tell which rows exist.
 */
struct change_log_header {
    struct row_change change;
    size_t body_size;
};

static size_t get_row_size(const struct value *row, size_t column_count)
{
    return row ? column_count * sizeof *row : 0;
}

static void append_value_texts(struct buf *out, const struct value *values, size_t count)
{
    for (size_t i = 0; values && i < count; i++)
        if (values[i].len)
            buf_add_span(out, value_json(values[i]));
}

bool change_log_append(struct change_log *log, const struct row_change *change, size_t column_count,
                       struct error *err)
{
    struct buf *out = &log->spool.tail;
    struct change_log_header header = {.change = *change};
    size_t start = out->len;

    buf_add(out, &header, sizeof header);
    if (change->values)
        buf_add(out, change->values, get_row_size(change->values, column_count));
    if (change->old_values)
        buf_add(out, change->old_values, get_row_size(change->old_values, column_count));
    append_value_texts(out, change->values, column_count);
    append_value_texts(out, change->old_values, column_count);
    append_value_texts(out, &change->partition, 1);
    header.body_size = out->len - start - sizeof header;
    memcpy(out->data + start, &header, sizeof header);
    return spool_spill(&log->spool, err);
}

static bool read_header(struct change_log *log, struct change_log_header *header, struct error *err)
{
    log->view.read_ahead = READ_AHEAD_SIZE;

    const char *bytes = spool_read(&log->spool, &log->view, log->read_offset, sizeof *header, err);
    if (bytes)
        memcpy(header, bytes, sizeof *header);
    return bytes != NULL;
}

bool change_log_peek_commit_lsn(struct change_log *log, lsn_t *commit_lsn, struct error *err)
{
    struct change_log_header header;

    if (!read_header(log, &header, err))
        return false;
    *commit_lsn = header.change.position.commit_lsn;
    return true;
}

/* Points `values` at consecutive parts of `text`, and returns the rest of it. */
static const char *assign_value_texts(struct value *values, size_t count, const char *text)
{
    for (size_t i = 0; values && i < count; i++) {
        values[i].data = text;
        text += values[i].len;
    }
    return text;
}

struct row_change *change_log_read(struct change_log *log, size_t column_count, struct arena *arena,
                                   struct error *err)
{
    /* Decoders may read a block beyond the end of a value, as they can in an input buffer. */
    enum { PADDING_SIZE = 64 };
    struct change_log_header header;

    if (!read_header(log, &header, err))
        return NULL;

    size_t size = sizeof header + header.body_size;
    const char *bytes = spool_read(&log->spool, &log->view, log->read_offset, size, err);
    if (!bytes)
        return NULL;
    log->read_offset += size;

    char *record = memcpy(arena_alloc(arena, size + PADDING_SIZE), bytes, size);
    struct row_change *change = (struct row_change *)record;
    struct value *rows = (struct value *)(record + sizeof header);
    size_t value_count = change->values ? column_count : 0;
    size_t old_value_count = change->old_values ? column_count : 0;
    const char *text = (const char *)(rows + value_count + old_value_count);

    memset(record + size, 0, PADDING_SIZE);
    change->values = change->values ? rows : NULL;
    change->old_values = change->old_values ? rows + value_count : NULL;
    change->line = (struct span){text, (size_t)(record + size - text)};
    text = assign_value_texts(change->values, column_count, text);
    text = assign_value_texts(change->old_values, column_count, text);
    assign_value_texts(&change->partition, 1, text);
    return change;
}

void change_log_release(struct change_log *log)
{
    spool_release(&log->spool);
    buf_release(&log->view.bytes);
    *log = (struct change_log){0};
}
