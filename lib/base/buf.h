/* Borrowed byte ranges, and a growable buffer. A zeroed struct buf is empty and ready. */
#ifndef PGCDC_BASE_BUF_H
#define PGCDC_BASE_BUF_H

#include <stdbool.h>
#include <stdint.h>

#include "base/mem.h"

/* A borrowed byte range, not NUL-terminated. */
struct span {
    const char *data;
    size_t len;
};

/* Expands to the printf arguments for "%.*s". */
#define SPAN_ARGS(s) (int)(s).len, (s).data

struct buf {
    char *data;
    size_t len;
    size_t capacity;
};

static inline struct span span_from_text(const char *text)
{
    return (struct span){text, strlen(text)};
}

static inline bool span_equal(struct span a, struct span b)
{
    return a.len == b.len && (a.len == 0 || memcmp(a.data, b.data, a.len) == 0);
}

static inline bool span_equals_text(struct span s, const char *text)
{
    return span_equal(s, span_from_text(text));
}

/* Returns true if `text`, which may be NULL, begins with `prefix`. */
static inline bool text_has_prefix(const char *text, const char *prefix)
{
    return text && strncmp(text, prefix, strlen(prefix)) == 0;
}

/* Returns `s` without a leading UTF-8 byte order mark. */
static inline struct span span_strip_bom(struct span s)
{
    return s.len >= 3 && memcmp(s.data, "\xEF\xBB\xBF", 3) == 0
               ? (struct span){s.data + 3, s.len - 3}
               : s;
}

/* Removes `length` bytes from the start of `rest`, and returns them in `bytes`. False if too few.
 */
static inline bool span_consume_bytes(struct span *rest, size_t length, struct span *bytes)
{
    if (length > rest->len)
        return false;
    *bytes = (struct span){rest->data, length};
    *rest = (struct span){rest->data + length, rest->len - length};
    return true;
}

/* Moves the first line of `text`, without its newline, to `line`. Returns false if there is none.
 */
static inline bool span_consume_line(struct span *text, struct span *line)
{
    if (!text->len)
        return false;

    const char *newline = memchr(text->data, '\n', text->len);
    *line = (struct span){text->data, newline ? (size_t)(newline - text->data) : text->len};
    *text = (struct span){text->data + line->len + (newline != NULL),
                          text->len - line->len - (newline != NULL)};
    return true;
}

static inline struct span buf_get_span(const struct buf *b)
{
    return (struct span){b->data, b->len};
}

void buf_release(struct buf *b);
void buf_grow(struct buf *b, size_t extra);

/* Returns room for `extra` bytes and a NUL. The caller writes there, then raises b->len. */
static inline char *buf_reserve(struct buf *b, size_t extra)
{
    if (b->capacity - b->len <= extra)
        buf_grow(b, extra);
    return b->data + b->len;
}

static inline void buf_add(struct buf *b, const void *bytes, size_t len)
{
    char *end = buf_reserve(b, len);

    if (len)
        memcpy(end, bytes, len);
    b->len += len;
}

static inline void buf_add_char(struct buf *b, char c)
{
    *buf_reserve(b, 1) = c;
    b->len++;
}

static inline void buf_add_span(struct buf *b, struct span s)
{
    buf_add(b, s.data, s.len);
}

static inline void buf_add_text(struct buf *b, const char *text)
{
    buf_add(b, text, strlen(text));
}

/* Returns the contents as a C string, valid until the next change to `b`. */
static inline const char *buf_get_text(struct buf *b)
{
    *buf_reserve(b, 0) = '\0';
    return b->data;
}

void buf_add_u64(struct buf *b, uint64_t n);
void buf_add_i64(struct buf *b, int64_t n);
PRINTF_LIKE(2, 3) void buf_printf(struct buf *b, const char *format, ...);
/* Adds `name` as an SQL identifier, in double quotes. */
void buf_add_identifier(struct buf *b, const char *name);
/* Adds "schema"."name". */
void buf_add_qualified(struct buf *b, const char *schema, const char *name);
/* Adds `word` so that a shell reads it back as one word. For commands shown in hints. */
void buf_add_shell_word(struct buf *b, const char *word);
/* Removes the first `len` bytes. */
void buf_remove_prefix(struct buf *b, size_t len);
/* Returns the contents as a C string that the caller frees. `b` becomes empty. */
char *buf_detach(struct buf *b);

#endif
