/* Converts between decimal digits and arbitrary-precision integers. */
#include "types/decimal.h"

enum { MAX_INTEGER_DIGITS = 131072, MAX_SCALE = 16383, MAX_BYTES = 65536, CHUNK_DIGITS = 15 };

static size_t count_digits(const char *p, const char *end)
{
    const char *start = p;

    while (p < end && *p >= '0' && *p <= '9')
        p++;
    return (size_t)(p - start);
}

bool decimal_parse(struct span text, struct decimal_digits *decimal)
{
    const char *end = text.data + text.len;
    bool is_negative = text.len && *text.data == '-';
    const char *p = text.data + is_negative;

    *decimal = (struct decimal_digits){is_negative, {p, count_digits(p, end)}, {end, 0}};
    p += decimal->integer_part.len;
    if (p < end && *p == '.') {
        decimal->fraction = (struct span){p + 1, count_digits(p + 1, end)};
        p += 1 + decimal->fraction.len;
    }
    while (decimal->fraction.len && decimal->fraction.data[decimal->fraction.len - 1] == '0')
        decimal->fraction.len--;
    return p == end && decimal->integer_part.len &&
           decimal->integer_part.len <= MAX_INTEGER_DIGITS && decimal->fraction.len <= MAX_SCALE;
}

/* Returns digit `index` of the integer part and the fraction together; 0 past their end. */
static unsigned get_digit(const struct decimal_digits *decimal, size_t index)
{
    if (index < decimal->integer_part.len)
        return (unsigned)(decimal->integer_part.data[index] - '0');
    index -= decimal->integer_part.len;
    return index < decimal->fraction.len ? (unsigned)(decimal->fraction.data[index] - '0') : 0;
}

static void reverse_bytes(char *start, char *end)
{
    for (; start < --end; start++) {
        char first = *start;

        *start = *end;
        *end = first;
    }
}

/* Negates a little-endian two's complement integer. */
static void negate_bytes(unsigned char *bytes, size_t len)
{
    for (unsigned carry = 1; len--; bytes++) {
        carry += (unsigned char)~*bytes;
        *bytes = (unsigned char)carry;
        carry >>= 8;
    }
}

bool decimal_to_bytes(struct decimal_digits decimal, int scale, struct buf *out)
{
    int64_t scaled_length = (int64_t)decimal.integer_part.len + scale;
    size_t digits = scaled_length > 0 ? (size_t)scaled_length : 0;
    unsigned char *bytes = (unsigned char *)buf_reserve(out, digits / 2 + 2);
    size_t len = 0;

    for (size_t i = digits; i < decimal.integer_part.len + decimal.fraction.len; i++)
        if (get_digit(&decimal, i))
            return false;
    for (size_t i = 0; i < digits;) {
        uint64_t factor = 1;
        uint64_t carry = 0;

        for (int n = 0; n < CHUNK_DIGITS && i < digits; n++, factor *= 10)
            carry = carry * 10 + get_digit(&decimal, i++);
        for (size_t index = 0; index < len || carry; index++, carry >>= 8) {
            carry += index < len ? bytes[index] * factor : 0;
            bytes[index] = (unsigned char)carry;
            len += index == len;
        }
    }
    bytes[len++] = 0;
    if (decimal.is_negative)
        negate_bytes(bytes, len);
    if (len > 1 && bytes[len - 1] == (bytes[len - 2] & 0x80 ? 0xFF : 0))
        len--;
    reverse_bytes(out->data + out->len, out->data + out->len + len);
    out->len += len;
    return true;
}

/* Appends the digits of a little-endian integer, lowest first; none for zero. Overwrites `bytes`.
 */
static void append_reversed_digits(unsigned char *bytes, size_t len, struct buf *out)
{
    const uint64_t divisor = UINT64_C(1000000000000000);

    for (;;) {
        uint64_t remainder = 0;

        for (size_t index = len; index-- > 0; remainder %= divisor) {
            remainder = remainder << 8 | bytes[index];
            bytes[index] = (unsigned char)(remainder / divisor);
        }
        while (len && !bytes[len - 1])
            len--;
        for (int n = 0; n < CHUNK_DIGITS && (len || remainder); n++, remainder /= 10)
            buf_add_char(out, (char)('0' + remainder % 10));
        if (!len)
            return;
    }
}

bool decimal_from_bytes(struct span bytes, int64_t scale, struct buf *out)
{
    unsigned char number[MAX_BYTES];
    size_t start = out->len;

    if (!bytes.len || bytes.len > MAX_BYTES || scale > MAX_SCALE || scale < -MAX_INTEGER_DIGITS)
        return false;
    bool is_negative = *bytes.data & 0x80;
    memcpy(number, bytes.data, bytes.len);
    reverse_bytes((char *)number, (char *)number + bytes.len);
    if (is_negative)
        negate_bytes(number, bytes.len);

    /* The text is written backwards. */
    for (; scale < 0; scale++)
        buf_add_char(out, '0');
    append_reversed_digits(number, bytes.len, out);
    while (out->len - start <= (size_t)scale)
        buf_add_char(out, '0');
    if (scale) {
        char *point = buf_reserve(out, 1) - (out->len - start) + scale;

        memmove(point + 1, point, out->len++ - start - (size_t)scale);
        *point = '.';
    }
    if (is_negative)
        buf_add_char(out, '-');
    reverse_bytes(out->data + start, out->data + out->len);
    return true;
}
