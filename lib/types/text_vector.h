/* Looking at many bytes at once: by SSE2, or in a word. PGCDC_PORTABLE lets tests pick the word. */
#ifndef PGCDC_TYPES_TEXT_VECTOR_H
#define PGCDC_TYPES_TEXT_VECTOR_H

#include <endian.h>

#include "base/buf.h"

#if defined(__SSE2__) && !defined(PGCDC_PORTABLE)
#define TEXT_SSE2
#include <emmintrin.h>

static inline __m128i vector_load(const char *p)
{
    return _mm_loadu_si128((const __m128i *)(const void *)p);
}

static inline void vector_store(char *p, __m128i bytes)
{
    _mm_storeu_si128((__m128i *)(void *)p, bytes);
}

enum { TEXT_BLOCK = 16 };

/* A bit for each quote, backslash and control character; and if asked, each byte above 127. */
static inline unsigned block_find_special_mask(const char *p, bool or_high)
{
    __m128i bytes = vector_load(p);
    __m128i marks = _mm_or_si128(_mm_cmpeq_epi8(bytes, _mm_set1_epi8('"')),
                                 _mm_cmpeq_epi8(bytes, _mm_set1_epi8('\\')));
    /* Bytes above 127 are negative in the signed comparison. */
    __m128i low = or_high ? _mm_cmplt_epi8(bytes, _mm_set1_epi8(' '))
                          : _mm_cmpeq_epi8(_mm_min_epu8(bytes, _mm_set1_epi8(' ' - 1)), bytes);

    return (unsigned)_mm_movemask_epi8(_mm_or_si128(marks, low));
}

/* Returns the index of the first special byte, or TEXT_BLOCK if the block has none. */
static inline size_t block_find_special(const char *p, bool or_high)
{
    return (size_t)__builtin_ctz(block_find_special_mask(p, or_high) | 1U << TEXT_BLOCK);
}
#else
enum { TEXT_BLOCK = 8 };

#define EACH_BYTE(byte) (UINT64_C(0x0101010101010101) * (byte))

/* Finds the first special byte within a 64-bit word. A borrow can set false bits, but only above a
 * true one. */
static inline size_t block_find_special(const char *p, bool or_high)
{
    uint64_t word;

    memcpy(&word, p, sizeof word);
    word = le64toh(word);
    uint64_t marks = ((word ^ EACH_BYTE('"')) - EACH_BYTE(1)) |
                     ((word ^ EACH_BYTE('\\')) - EACH_BYTE(1)) | (word - EACH_BYTE(' '));
    marks = (or_high ? marks | word : marks & ~word) & EACH_BYTE(0x80);
    return marks ? (size_t)__builtin_ctzll(marks) / 8 : TEXT_BLOCK;
}
#endif

#endif
