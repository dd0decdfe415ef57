#include "types/text.h"

#include "base/bytes.h"
#include "types/text_put.h"

/* What follows the backslash, for the bytes that need one. */
/* clang-format off */
static const char escapes[256] = {
    'u', 'u', 'u', 'u', 'u', 'u', 'u', 'u', 'b', 't', 'n', 'u', 'f', 'r', 'u', 'u',
    'u', 'u', 'u', 'u', 'u', 'u', 'u', 'u', 'u', 'u', 'u', 'u', 'u', 'u', 'u', 'u',
    ['"'] = '"', ['\\'] = '\\',
};
/* clang-format on */

static inline char *put_escape(char *to, unsigned char c)
{
    *to++ = '\\';
    *to++ = escapes[c];
    if (escapes[c] == 'u') {
        *to++ = '0';
        *to++ = '0';
        to = put_hex(to, (struct span){(const char *)&c, 1});
    }
    return to;
}

/*
 * Where escapes are dense, as in JSON held in a string, one search finds all those of a chunk.
 * Copying its runs by whole blocks reads one block beyond it.
 */
enum { ESCAPE_CHUNK = 64, ESCAPE_CHUNK_REACH = ESCAPE_CHUNK + TEXT_BLOCK };

/* Returns a bit mask of the backslashes; with `all`, also of the other bytes that need an escape.
 */
static inline uint64_t find_escapes_in_chunk(const char *p, bool all)
{
    uint64_t marks = 0;

#ifdef TEXT_SSE2
    for (int i = 0; i < ESCAPE_CHUNK; i += TEXT_BLOCK) {
        __m128i slashes = _mm_cmpeq_epi8(vector_load(p + i), _mm_set1_epi8('\\'));

        marks |= (uint64_t)(all ? block_find_special_mask(p + i, false)
                                : (unsigned)_mm_movemask_epi8(slashes))
                 << i;
    }
#else
    for (int i = 0; i < ESCAPE_CHUNK; i++)
        marks |= (uint64_t)(all ? escapes[(unsigned char)p[i]] != 0 : p[i] == '\\') << i;
#endif
    return marks;
}

static inline char *put_plain_bytes(char *to, const char *from, const char *end)
{
    size_t len = (size_t)(end - from);
    size_t done = 0;

    do
        memcpy(to + done, from + done, TEXT_BLOCK);
    while ((done += TEXT_BLOCK) < len);
    return to + len;
}

static inline char *put_escaped_chunk(char *to, const char *p)
{
    const char *run = p;

    for (uint64_t marks = find_escapes_in_chunk(p, true); marks; marks &= marks - 1) {
        const char *mark = p + __builtin_ctzll(marks);

        to = put_escape(put_plain_bytes(to, run, mark), (unsigned char)*mark);
        run = mark + 1;
    }
    return put_plain_bytes(to, run, p + ESCAPE_CHUNK);
}

/* Writes at most six bytes for each one, and may scribble on TEXT_BLOCK more. */
static inline char *put_escaped(char *to, const char *p, const char *end)
{
    bool has_block = end - p >= TEXT_BLOCK;

    while (end - p >= TEXT_BLOCK) {
        size_t plain = block_find_special(p, false);

        memcpy(to, p, TEXT_BLOCK);
        if (plain == TEXT_BLOCK) {
            to += TEXT_BLOCK;
            p += TEXT_BLOCK;
        } else if (end - p >= ESCAPE_CHUNK_REACH) {
            to = put_escaped_chunk(to, p);
            p += ESCAPE_CHUNK;
        } else {
            to = put_escape(to + plain, (unsigned char)p[plain]);
            p += plain + 1;
        }
    }
    /* If the last block is plain, so was the part of it that is written already. */
    if (has_block && block_find_special(end - TEXT_BLOCK, false) == TEXT_BLOCK) {
        to += end - p;
        memcpy(to - TEXT_BLOCK, end - TEXT_BLOCK, TEXT_BLOCK);
        return to;
    }
    for (; p < end; p++) {
        if (escapes[(unsigned char)*p])
            to = put_escape(to, (unsigned char)*p);
        else
            *to++ = *p;
    }
    return to;
}

/* Long text goes by slices, so that it never reserves six times its size. */
enum { SLICE = 4096 };

void text_escape(struct buf *out, struct span text)
{
    for (size_t done = 0; done < text.len; done += SLICE) {
        size_t len = text.len - done < SLICE ? text.len - done : SLICE;
        char *to = buf_reserve(out, 6 * len + TEXT_BLOCK);

        out->len += (size_t)(put_escaped(to, text.data + done, text.data + done + len) - to);
    }
}

void text_quote(struct buf *out, struct span text)
{
    buf_add_char(out, '"');
    text_escape(out, text);
    buf_add_char(out, '"');
}

size_t text_get_quoted_size_bound(size_t len)
{
    return 6 * len + TEXT_BLOCK + 2;
}

size_t text_get_character_length(const char *p, const char *end)
{
    const unsigned char *s = (const unsigned char *)p;
    size_t len = s[0] >= 0xF0 ? 4 : s[0] >= 0xE0 ? 3 : 2;

    if (s[0] < 0xC2 || s[0] > 0xF4 || (size_t)(end - p) < len)
        return 0;
    /* The second byte's range rules out overlong forms, surrogates and all beyond U+10FFFF. */
    unsigned low = s[0] == 0xE0 ? 0xA0 : s[0] == 0xF0 ? 0x90 : 0x80;
    unsigned high = s[0] == 0xED ? 0x9F : s[0] == 0xF4 ? 0x8F : 0xBF;
    if (s[1] < low || s[1] > high)
        return 0;
    for (size_t i = 2; i < len; i++) {
        if ((s[i] & 0xC0) != 0x80)
            return 0;
    }
    return len;
}

bool text_is_utf8(struct span text)
{
    if (text.len == 0)
        return true;
    const char *end = text.data + text.len;
    for (const char *p = text.data; (p = text_find_special(p, end)) < end;) {
        size_t len = (unsigned char)*p < 0x80 ? 1 : text_get_character_length(p, end);

        if (len == 0)
            return false;
        p += len;
    }
    return true;
}

/* Moves past one or more digits. */
static inline bool consume_digits(struct span text, size_t *at)
{
    size_t start = *at;

    while (*at < text.len && text.data[*at] >= '0' && text.data[*at] <= '9')
        ++*at;
    return *at > start;
}

/* Moves past either character. */
static inline bool consume_either_char(struct span text, size_t *at, char a, char b)
{
    bool found = *at < text.len && (text.data[*at] == a || text.data[*at] == b);

    *at += found;
    return found;
}

bool text_is_number(struct span text)
{
    size_t at = 0;

    consume_either_char(text, &at, '-', '-');
    if (!consume_either_char(text, &at, '0', '0') && !consume_digits(text, &at))
        return false;
    if (consume_either_char(text, &at, '.', '.') && !consume_digits(text, &at))
        return false;
    if (consume_either_char(text, &at, 'e', 'E')) {
        consume_either_char(text, &at, '+', '-');
        if (!consume_digits(text, &at))
            return false;
    }
    return at == text.len;
}

/* Parses one \uXXXX escape. Returns 0 if there is none. */
static uint32_t consume_code_unit(const char **p, const char *end)
{
    char bytes[2];

    if (end - *p < 6 || memcmp(*p, "\\u", 2) != 0 ||
        !put_decoded_hex(bytes, (struct span){*p + 2, 4}))
        return 0;
    *p += 6;
    return load_be16(bytes);
}

static uint32_t consume_code_point(const char **p, const char *end)
{
    uint32_t first = consume_code_unit(p, end);

    if (first < 0xD800 || first > 0xDFFF)
        return first;
    uint32_t second = consume_code_unit(p, end);
    if (first > 0xDBFF || second < 0xDC00 || second > 0xDFFF)
        return 0;
    return 0x10000 + ((first - 0xD800) << 10) + (second - 0xDC00);
}

static char *put_utf8(char *to, uint32_t code)
{
    static const uint8_t lead[] = {0x00, 0xC0, 0xE0, 0xF0};
    int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);

    *to++ = (char)(lead[more] | code >> 6 * more);
    while (more--)
        *to++ = (char)(0x80 | (code >> 6 * more & 0x3F));
    return to;
}

static const char meanings[256] = {['"'] = '"',  ['\\'] = '\\', ['/'] = '/',  ['b'] = '\b',
                                   ['f'] = '\f', ['n'] = '\n',  ['r'] = '\r', ['t'] = '\t'};

/* *p is a short escape. Moves it past the short escapes of the chunk, up to any other. */
static inline char *put_unescaped_chunk(char *to, const char **p)
{
    const char *start = *p;
    const char *run = start;

    for (uint64_t marks = find_escapes_in_chunk(start, false); marks; marks &= marks - 1) {
        const char *mark = start + __builtin_ctzll(marks);

        if (mark < run)
            continue;
        if (!meanings[(unsigned char)mark[1]])
            break;
        to = put_plain_bytes(to, run, mark);
        *to++ = meanings[(unsigned char)mark[1]];
        run = mark + 2;
    }
    *p = run;
    return to;
}

bool text_unescape(struct buf *out, struct span inside)
{
    char *to = buf_reserve(out, inside.len);

    if (inside.len == 0)
        return true;
    for (const char *p = inside.data, *end = p + inside.len; p < end;) {
        if (end - p >= TEXT_BLOCK) {
            size_t plain = block_find_special(p, false);

            memcpy(to, p, TEXT_BLOCK);
            to += plain;
            p += plain;
            if (plain == TEXT_BLOCK)
                continue;
        }
        if (*p != '\\') {
            *to++ = *p++;
        } else if (end - p >= ESCAPE_CHUNK_REACH && meanings[(unsigned char)p[1]]) {
            to = put_unescaped_chunk(to, &p);
        } else if (end - p >= 2 && meanings[(unsigned char)p[1]]) {
            *to++ = meanings[(unsigned char)p[1]];
            p += 2;
        } else {
            uint32_t code = consume_code_point(&p, end);

            if (code == 0)
                return false;
            to = put_utf8(to, code);
        }
    }
    out->len = (size_t)(to - out->data);
    return true;
}
