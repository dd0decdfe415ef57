#include "types/text_put.h"

#include <endian.h>

const char digit_pairs[201] = "00010203040506070809101112131415161718192021222324"
                              "25262728293031323334353637383940414243444546474849"
                              "50515253545556575859606162636465666768697071727374"
                              "75767778798081828384858687888990919293949596979899";

enum { EIGHT_DIGITS = 100000000 };

/* The eight digits of `n`, one to a byte and the first in the lowest, found in parallel. */
static inline uint64_t spread_digits(uint64_t n)
{
    uint64_t fours = n / 10000 | n % 10000 << 32;
    uint64_t hundreds = (fours * 10486 >> 20) & UINT64_C(0x0000007F0000007F);
    uint64_t twos = (fours - 100 * hundreds) << 16 | hundreds;
    uint64_t tens = (twos * 103 >> 10) & UINT64_C(0x000F000F000F000F);

    return (twos - 10 * tens) << 8 | tens;
}

static inline void store_digits(char *to, uint64_t digits)
{
    digits = htole64(digits | UINT64_C(0x3030303030303030));
    memcpy(to, &digits, sizeof digits);
}

/* Up to eight digits, without leading zeros. */
static inline char *put_leading_digits(char *to, uint64_t n)
{
    uint64_t digits = spread_digits(n);
    int zeros = __builtin_ctzll(digits | UINT64_C(1) << 56) / 8;

    store_digits(to, digits >> 8 * zeros);
    return to + 8 - zeros;
}

char *put_u64(char *to, uint64_t n)
{
    if (n < EIGHT_DIGITS)
        return put_leading_digits(to, n);

    uint64_t high = n / EIGHT_DIGITS;
    if (high < EIGHT_DIGITS) {
        to = put_leading_digits(to, high);
    } else {
        to = put_leading_digits(to, high / EIGHT_DIGITS);
        store_digits(to, spread_digits(high % EIGHT_DIGITS));
        to += 8;
    }
    store_digits(to, spread_digits(n % EIGHT_DIGITS));
    return to + 8;
}
