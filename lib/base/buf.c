#include "base/buf.h"

#include <stdarg.h>
#include <stdlib.h>

void buf_release(struct buf *b)
{
    free(b->data);
    *b = (struct buf){0};
}

void buf_grow(struct buf *b, size_t extra)
{
    if (extra > SIZE_MAX / 2 - b->len)
        mem_exit_out_of_memory();
    b->data = mem_grow(b->data, &b->capacity, b->len + extra + 64, 1);
}

void buf_add_u64(struct buf *b, uint64_t n)
{
    char digits[20];
    char *first = digits + sizeof digits;

    for (; n >= 100; n /= 100) {
        unsigned pair = (unsigned)(n % 100);

        *--first = (char)('0' + pair % 10);
        *--first = (char)('0' + pair / 10);
    }
    *--first = (char)('0' + n % 10);
    if (n >= 10)
        *--first = (char)('0' + n / 10);
    buf_add(b, first, (size_t)(digits + sizeof digits - first));
}

void buf_add_i64(struct buf *b, int64_t n)
{
    if (n < 0)
        buf_add_char(b, '-');
    buf_add_u64(b, n < 0 ? 0 - (uint64_t)n : (uint64_t)n);
}

void buf_printf(struct buf *b, const char *format, ...)
{
    char *text;
    va_list args;

    va_start(args, format);
    int len = vasprintf(&text, format, args);
    va_end(args);
    if (len < 0)
        mem_exit_out_of_memory();
    buf_add(b, text, (size_t)len);
    free(text);
}

static void add_quoted(struct buf *b, const char *text, char quote, const char *escaped_quote)
{
    buf_add_char(b, quote);
    for (; *text; text++) {
        if (*text == quote)
            buf_add_text(b, escaped_quote);
        else
            buf_add_char(b, *text);
    }
    buf_add_char(b, quote);
}

void buf_add_identifier(struct buf *b, const char *name)
{
    add_quoted(b, name, '"', "\"\"");
}

void buf_add_qualified(struct buf *b, const char *schema, const char *name)
{
    buf_add_identifier(b, schema);
    buf_add_char(b, '.');
    buf_add_identifier(b, name);
}

void buf_add_shell_word(struct buf *b, const char *word)
{
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
                                "0123456789_-./:=";

    if (*word && word[strspn(word, plain)] == '\0')
        buf_add_text(b, word);
    else
        add_quoted(b, word, '\'', "'\\''");
}

void buf_remove_prefix(struct buf *b, size_t len)
{
    b->len -= len;
    if (len && b->len)
        memmove(b->data, b->data + len, b->len);
}

char *buf_detach(struct buf *b)
{
    buf_get_text(b);
    char *text = b->data;
    *b = (struct buf){0};
    return text;
}
