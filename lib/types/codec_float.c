/*
 * The binary forms of real and double precision.
 *
 * The server prints the shortest decimal that lies strictly between a float's two rounding
 * boundaries, and of those the nearest. We scale the float and its boundaries by a power of ten in
 * exact arithmetic, then drop digits while the boundaries still differ.
 */
#include "types/codec_internal.h"

#include <errno.h>
#include <float.h>
#include <math.h>
#include <stdlib.h>

struct layout {
    int mantissa_bits;
    int exponent_bits;
    int fixed_below; /* the decimal exponent from which the server writes one */
};

static const struct layout single_layout = {23, 8, 6};
static const struct layout double_layout = {52, 11, 15};

struct decimal {
    uint64_t digits;
    int exponent;
};

/* A quotient rounded down. */
struct scaled {
    uint64_t floor;
    bool exact;
};

/* clang-format off */
static const uint64_t powers_of_five[] = {
    1, 5, 25, 125, 625, 3125, 15625, 78125, 390625, 1953125, 9765625, 48828125, 244140625,
    1220703125, 6103515625, 30517578125, 152587890625, 762939453125, 3814697265625,
    19073486328125, 95367431640625, 476837158203125, 2384185791015625, 11920928955078125,
    59604644775390625, 298023223876953125, 1490116119384765625, 7450580596923828125,
};
/* clang-format on */

/* Wide enough for 2^55 times 5^326 or 2^680, the extremes of a double. */
struct wide {
    uint32_t limbs[28];
    int count;
    bool exact;
};

static void wide_multiply(struct wide *w, uint64_t factor)
{
    uint64_t carry = 0;

    for (int i = 0; i < w->count; i++, carry >>= 32) {
        carry += w->limbs[i] * factor;
        w->limbs[i] = (uint32_t)carry;
    }
    if (carry)
        w->limbs[w->count++] = (uint32_t)carry;
}

static void wide_divide(struct wide *w, uint64_t divisor)
{
    uint64_t rest = 0;

    for (int i = w->count; i-- > 0; rest %= divisor) {
        rest = rest << 32 | w->limbs[i];
        w->limbs[i] = (uint32_t)(rest / divisor);
    }
    w->count -= w->count > 2 && w->limbs[w->count - 1] == 0;
    w->exact &= rest == 0;
}

static int clamp_to_limit(int n, int limit)
{
    return n < limit ? n : limit;
}

static struct scaled scale_wide(uint64_t n, int twos, int fives)
{
    enum { TWOS_STEP = 31, FIVES_STEP = 13 }; /* the largest powers that fit a limb */
    struct wide w = {{(uint32_t)n, (uint32_t)(n >> 32)}, 2, true};

    for (int left = fives; left > 0; left -= FIVES_STEP)
        wide_multiply(&w, powers_of_five[clamp_to_limit(left, FIVES_STEP)]);
    for (int left = twos; left > 0; left -= TWOS_STEP)
        wide_multiply(&w, UINT64_C(1) << clamp_to_limit(left, TWOS_STEP));
    for (int left = -fives; left > 0; left -= FIVES_STEP)
        wide_divide(&w, powers_of_five[clamp_to_limit(left, FIVES_STEP)]);
    for (int left = -twos; left > 0; left -= TWOS_STEP)
        wide_divide(&w, UINT64_C(1) << clamp_to_limit(left, TWOS_STEP));
    return (struct scaled){(uint64_t)w.limbs[1] << 32 | w.limbs[0], w.exact};
}

/* n * 2^twos * 5^fives, which must fit. Doubles from 1e-9 to 1e15 take one multiplication. */
static inline struct scaled scale_by_powers(uint64_t n, int twos, int fives)
{
#ifdef __SIZEOF_INT128__
    if (fives >= 0 && fives < (int)COUNT_OF(powers_of_five) && twos <= 0) {
        __uint128_t product = (__uint128_t)n * powers_of_five[fives];

        return (struct scaled){(uint64_t)(product >> -twos), __builtin_ctzll(n) >= -twos};
    }
#endif
    return scale_wide(n, twos, fives);
}

/* The decimals in (below, above] stand for the float, which is `middle` and a fraction. */
struct search {
    uint64_t below;
    uint64_t middle;
    uint64_t above;
    int exponent;
    int against_half; /* the fraction: below, at or above zero as it compares with a half */
    bool exact;       /* the fraction is zero */
};

static inline void drop_digits(struct search *s, uint64_t power, int count)
{
    while (s->above / power > s->below / power) {
        uint64_t dropped = s->middle % power;

        s->against_half = dropped == power / 2 ? !s->exact : dropped > power / 2 ? 1 : -1;
        s->exact &= dropped == 0;
        s->below /= power;
        s->middle /= power;
        s->above /= power;
        s->exponent += count;
    }
}

/* Of mantissa * 2^exponent. At a power of two the float below is only half as far away. */
static inline struct decimal find_shortest_decimal(uint64_t mantissa, int exponent,
                                                   bool at_power_of_two)
{
    /* In quarters, and scaled so that a quarter is worth 10 to 100: one digit is sure to go. */
    int twos = exponent - 2;
    int tens = 1 - ((twos * 315653) >> 20); /* 315653 / 2^20 is log10(2) */
    struct scaled below = scale_by_powers(4 * mantissa - 2 + at_power_of_two, twos + tens, tens);
    struct scaled middle = scale_by_powers(4 * mantissa, twos + tens, tens);
    struct scaled above = scale_by_powers(4 * mantissa + 2, twos + tens, tens);
    struct search s = {below.floor, middle.floor, above.floor - above.exact,
                       -tens,       -1,           middle.exact};

    drop_digits(&s, 10000, 4);
    drop_digits(&s, 10, 1);
    bool up = s.middle == s.below || s.against_half > 0 || (s.against_half == 0 && s.middle % 2);
    return (struct decimal){s.middle + up, s.exponent};
}

/* Needs room for 64 bytes. */
static inline char *put_decimal(char *to, struct decimal d, int fixed_below)
{
    enum { COPY = 24 }; /* more than any float's digits; a constant length is the cheapest */
    char digits[2 * COPY];

    memset(digits, '0', sizeof digits);
    int count = (int)(put_u64(digits, d.digits) - digits);
    int magnitude = d.exponent + count - 1;
    bool fixed = magnitude >= -4 && magnitude < fixed_below;
    if (fixed && magnitude < 0) {
        put_text(to, "0.000");
        to += 1 - magnitude;
        memcpy(to, digits, COPY);
        return to + count;
    }

    int whole = fixed ? magnitude + 1 : 1;
    memcpy(to, digits, COPY);
    to += whole;
    if (count > whole) {
        *to++ = '.';
        memcpy(to, digits + whole, COPY);
        to += count - whole;
    }
    if (fixed)
        return to;
    to = put_text(to, magnitude < 0 ? "e-" : "e+");
    unsigned size = (unsigned)abs(magnitude);
    return size < 100 ? put_two_digits(to, size) : put_u64(to, size);
}

static inline bool print_float(uint64_t bits, const struct layout *f, struct buf *out)
{
    uint64_t hidden_bit = UINT64_C(1) << f->mantissa_bits;
    uint64_t fraction = bits & (hidden_bit - 1);
    int all_ones = (1 << f->exponent_bits) - 1;
    int biased = (int)(bits >> f->mantissa_bits) & all_ones;
    char *to = buf_reserve(out, 65);

    if (biased == all_ones && fraction)
        return buf_set_end(out, put_text(to, "NaN"));
    *to = '-';
    to += bits >> (f->mantissa_bits + f->exponent_bits);
    if (biased == all_ones)
        return buf_set_end(out, put_text(to, "Infinity"));
    if (biased == 0 && fraction == 0)
        return buf_set_end(out, put_text(to, "0"));

    struct decimal d = find_shortest_decimal(
        biased ? hidden_bit | fraction : fraction,
        (biased ? biased : 1) - all_ones / 2 - f->mantissa_bits, fraction == 0 && biased > 1);
    return buf_set_end(out, put_decimal(to, d, f->fixed_below));
}

bool print_float4(struct span bytes, UNUSED const struct value_style *style, struct buf *out)
{
    return bytes.len == 4 && print_float(load_be32(bytes.data), &single_layout, out);
}

bool print_float8(struct span bytes, UNUSED const struct value_style *style, struct buf *out)
{
    return bytes.len == 8 && print_float(load_be64(bytes.data), &double_layout, out);
}

/*
 * Reads an unsigned number of at most 19 digits and no exponent, rounded to `bits` of precision as
 * strtod() would, but faster.
 */
static inline bool read_plain_decimal(const char *p, const char *end, int bits, double *result)
{
#ifdef __SIZEOF_INT128__
    const char *point = skip_digits(p, end);
    int places = point < end ? (int)(end - point) - 1 : 0;
    uint64_t digits = 0;

    if (point == p || end - p > 20 || (point < end ? *point != '.' : end - p > 19))
        return false;
    for (; p < end; p++) {
        if (is_digit(*p))
            digits = 10 * digits + (uint64_t)(*p - '0');
        else if (p != point)
            return false;
    }
    if (digits == 0) {
        *result = 0;
        return true;
    }
    /* A quotient of 62 or 63 bits, its last one set if anything remains, rounds as the true one. */
    uint64_t divisor = powers_of_five[places];
    int shift = 62 + __builtin_clzll(digits) - __builtin_clzll(divisor);
    if (shift < 0)
        return false;
    __uint128_t dividend = (__uint128_t)digits << shift;
    uint64_t quotient = (uint64_t)(dividend / divisor);
    int64_t marked = (int64_t)(quotient | (quotient * divisor != (uint64_t)dividend));
    *result = ldexp(bits == FLT_MANT_DIG ? (float)marked : (double)marked, -shift - places);
    return true;
#else
    (void)p, (void)end, (void)bits, (void)result;
    return false;
#endif
}

/* False for what the type cannot hold, and for spellings that the server never writes. */
static inline bool read_float(struct span text, int bits, double *result)
{
    bool negative = text.len > 0 && text.data[0] == '-';
    char copy[32];

    if (read_plain_decimal(text.data + negative, text.data + text.len, bits, result)) {
        *result = negative ? -*result : *result;
        return true;
    }
    if (text.len >= sizeof copy ||
        !(text_is_number(text) || span_equals_text(text, "NaN") ||
          span_equals_text(text, "Infinity") || span_equals_text(text, "-Infinity")))
        return false;
    *(char *)mempcpy(copy, text.data, text.len) = '\0';
    errno = 0;
    *result = bits == FLT_MANT_DIG ? strtof(copy, NULL) : strtod(copy, NULL);
    /* Denormals raise ERANGE too, but the server takes them. */
    return errno == 0 || (*result != 0 && !isinf(*result));
}

bool parse_float4(struct span text, struct buf *out)
{
    double wide;
    uint32_t bits;

    if (!read_float(text, FLT_MANT_DIG, &wide))
        return false;
    memcpy(&bits, &(float){(float)wide}, sizeof bits);
    buf_add_be32(out, bits);
    return true;
}

bool parse_float8(struct span text, struct buf *out)
{
    double number;
    uint64_t bits;

    if (!read_float(text, DBL_MANT_DIG, &number))
        return false;
    memcpy(&bits, &number, sizeof bits);
    buf_add_be64(out, bits);
    return true;
}
