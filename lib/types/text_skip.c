/* Finding the end of a JSON string that holds escapes or more than ASCII. */
#include <ctype.h>

#include "types/text.h"

#ifdef TEXT_SSE2
static inline unsigned mask_equal_bytes(__m128i bytes, int byte)
{
    return (unsigned)_mm_movemask_epi8(_mm_cmpeq_epi8(bytes, _mm_set1_epi8((char)byte)));
}

/* As signed bytes, in which order 0x80 comes first and 0x7F last. */
static inline unsigned mask_smaller_bytes(__m128i bytes, int byte)
{
    return (unsigned)_mm_movemask_epi8(_mm_cmplt_epi8(bytes, _mm_set1_epi8((char)byte)));
}

/* Marks where UTF-8 is broken, leaves the block, or has a first byte that limits the second. */
static inline unsigned mask_irregular_utf8(__m128i bytes, unsigned high)
{
    unsigned tails = mask_smaller_bytes(bytes, 0xC0);
    unsigned heads = high & ~tails;
    unsigned long_heads = high & ~mask_smaller_bytes(bytes, 0xE0);
    unsigned rare = (heads & (mask_smaller_bytes(bytes, 0xC2) | ~mask_smaller_bytes(bytes, 0xF0))) |
                    mask_equal_bytes(bytes, 0xE0) | mask_equal_bytes(bytes, 0xED);

    return rare | (heads & ~(tails >> 1)) | (long_heads & ~(tails >> 2)) |
           (tails & ~(heads << 1 | long_heads << 2));
}

/* How many of the block's bytes are whole ordinary characters and escaped quotes. */
static inline size_t count_skippable_bytes(const char *p, unsigned *escapes)
{
    __m128i bytes = vector_load(p);
    unsigned quotes = mask_equal_bytes(bytes, '"');
    unsigned slashes = mask_equal_bytes(bytes, '\\');
    unsigned high = (unsigned)_mm_movemask_epi8(bytes);
    unsigned odd = (mask_smaller_bytes(bytes, ' ') & ~high) | (slashes & ~(quotes >> 1)) |
                   (quotes & ~(slashes << 1)) | 1U << TEXT_BLOCK;

    if (high)
        odd |= mask_irregular_utf8(bytes, high);
    *escapes |= slashes & (odd - 1) & ~odd;
    return (size_t)__builtin_ctz(odd);
}
#else
static inline size_t count_skippable_bytes(const char *p, const unsigned *escapes)
{
    (void)escapes;
    return block_find_special(p, true);
}
#endif

static inline size_t get_escape_length(const char *p, const char *end)
{
    static const bool is_short[256] = {['"'] = true, ['\\'] = true, ['/'] = true, ['b'] = true,
                                       ['f'] = true, ['n'] = true,  ['r'] = true, ['t'] = true};

    if (end - p >= 2 && is_short[(unsigned char)p[1]])
        return 2;
    if (end - p < 6 || p[1] != 'u')
        return 0;
    for (int i = 2; i < 6; i++)
        if (!isxdigit((unsigned char)p[i]))
            return 0;
    return 6;
}

const char *text_skip_string(const char *p, const char *end, bool *escaped, bool *unicode)
{
    unsigned escapes = 0;

    while (p < end && *p != '"') {
        size_t len = end - p >= TEXT_BLOCK ? count_skippable_bytes(p, &escapes) : 0;

        if (len) {
            /* After one whole block, plain text is likely, and the plain search runs ahead. */
            p = len == TEXT_BLOCK ? text_find_special(p + len, end) : p + len;
            continue;
        }
        len = *p == '\\'  ? get_escape_length(p, end)
              : *p & 0x80 ? text_get_character_length(p, end)
                          : *p >= ' ';
        if (!len)
            break;
        escapes |= *p == '\\';
        *unicode |= len == 6;
        p += len;
    }
    *escaped = escapes != 0;
    return p;
}
