/* Hexadecimal digits, in which bytea and uuid travel. */
#include "types/text.h"

#include "types/text_put.h"

#ifdef TEXT_SSE2
static inline __m128i nibbles_to_digits(__m128i nibbles)
{
    __m128i is_letter = _mm_cmpgt_epi8(nibbles, _mm_set1_epi8(9));

    return _mm_add_epi8(_mm_add_epi8(nibbles, _mm_set1_epi8('0')),
                        _mm_and_si128(is_letter, _mm_set1_epi8('a' - '0' - 10)));
}

/* All ones in each byte that lies from `first` to `last`. */
static inline __m128i mask_bytes_in_range(__m128i bytes, char first, char last)
{
    return _mm_and_si128(_mm_cmpgt_epi8(bytes, _mm_set1_epi8((char)(first - 1))),
                         _mm_cmplt_epi8(bytes, _mm_set1_epi8((char)(last + 1))));
}

/* The value of each pair of digits in a 16-bit lane. Clears *valid if one is no digit. */
static inline __m128i digits_to_lanes(__m128i digits, bool *valid)
{
    __m128i is_letter =
        mask_bytes_in_range(_mm_or_si128(digits, _mm_set1_epi8('a' - 'A')), 'a', 'f');
    __m128i nibbles = _mm_add_epi8(_mm_and_si128(digits, _mm_set1_epi8(15)),
                                   _mm_and_si128(is_letter, _mm_set1_epi8(9)));

    *valid &=
        _mm_movemask_epi8(_mm_or_si128(is_letter, mask_bytes_in_range(digits, '0', '9'))) == 0xFFFF;
    return _mm_and_si128(_mm_or_si128(_mm_slli_epi16(nibbles, 4), _mm_srli_epi16(nibbles, 8)),
                         _mm_set1_epi16(0xFF));
}
#endif

char *put_hex(char *to, struct span bytes)
{
    static const char digits[] = "0123456789abcdef";
    size_t at = 0;

#ifdef TEXT_SSE2
    for (; bytes.len - at >= 16; at += 16, to += 32) {
        __m128i block = vector_load(bytes.data + at);
        __m128i high = _mm_and_si128(_mm_srli_epi16(block, 4), _mm_set1_epi8(15));
        __m128i low = _mm_and_si128(block, _mm_set1_epi8(15));

        vector_store(to, nibbles_to_digits(_mm_unpacklo_epi8(high, low)));
        vector_store(to + 16, nibbles_to_digits(_mm_unpackhi_epi8(high, low)));
    }
#endif
    for (; at < bytes.len; at++) {
        *to++ = digits[(unsigned char)bytes.data[at] >> 4];
        *to++ = digits[bytes.data[at] & 15];
    }
    return to;
}

char *put_decoded_hex(char *to, struct span digits)
{
    /* Each digit's value plus 16, so that other bytes read as 0. */
    /* clang-format off */
    static const uint8_t values[256] = {
        ['0'] = 16, 17, 18, 19, 20, 21, 22, 23, 24, 25,
        ['A'] = 26, 27, 28, 29, 30, 31,
        ['a'] = 26, 27, 28, 29, 30, 31,
    };
    /* clang-format on */
    bool valid = true;
    size_t at = 0;

#ifdef TEXT_SSE2
    for (; digits.len - at >= 32; at += 32, to += 16) {
        __m128i first = digits_to_lanes(vector_load(digits.data + at), &valid);
        __m128i second = digits_to_lanes(vector_load(digits.data + at + 16), &valid);

        vector_store(to, _mm_packus_epi16(first, second));
    }
#endif
    for (; digits.len - at >= 2; at += 2) {
        unsigned high = values[(unsigned char)digits.data[at]];
        unsigned low = values[(unsigned char)digits.data[at + 1]];

        valid &= (high & low) != 0;
        *to++ = (char)(high << 4 | (low & 15));
    }
    return valid && at == digits.len ? to : NULL;
}

void text_add_hex(struct buf *out, struct span bytes)
{
    buf_set_end(out, put_hex(buf_reserve(out, 2 * bytes.len), bytes));
}

bool text_decode_hex(struct buf *out, struct span digits)
{
    const char *end = put_decoded_hex(buf_reserve(out, digits.len / 2), digits);

    return end && buf_set_end(out, end);
}
