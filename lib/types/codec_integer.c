/* The binary forms of the integer types and of numeric. */
#include "types/codec_internal.h"

#include "base/units.h"

static inline bool print_integer(int64_t n, struct buf *out)
{
    return buf_set_end(out, put_i64(buf_reserve(out, 21), n));
}

bool print_int2(struct span bytes, UNUSED const struct value_style *style, struct buf *out)
{
    return bytes.len == 2 && print_integer((int16_t)load_be16(bytes.data), out);
}

bool print_int4(struct span bytes, UNUSED const struct value_style *style, struct buf *out)
{
    return bytes.len == 4 && print_integer((int32_t)load_be32(bytes.data), out);
}

bool print_int8(struct span bytes, UNUSED const struct value_style *style, struct buf *out)
{
    return bytes.len == 8 && print_integer((int64_t)load_be64(bytes.data), out);
}

bool print_oid(struct span bytes, UNUSED const struct value_style *style, struct buf *out)
{
    return bytes.len == 4 && print_integer(load_be32(bytes.data), out);
}

static inline bool parse_integer(struct span text, int64_t min, int64_t max, size_t width,
                                 struct buf *out)
{
    int64_t n;

    if (!parse_i64(text, &n) || n < min || n > max)
        return false;
    store_be64(buf_reserve(out, 8), (uint64_t)n << (64 - 8 * width));
    out->len += width;
    return true;
}

bool parse_int2(struct span text, struct buf *out)
{
    return parse_integer(text, INT16_MIN, INT16_MAX, 2, out);
}

bool parse_int4(struct span text, struct buf *out)
{
    return parse_integer(text, INT32_MIN, INT32_MAX, 4, out);
}

bool parse_int8(struct span text, struct buf *out)
{
    return parse_integer(text, INT64_MIN, INT64_MAX, 8, out);
}

bool parse_oid(struct span text, struct buf *out)
{
    return parse_integer(text, 0, UINT32_MAX, 4, out);
}

/*
 * A numeric is four 16-bit words (count, weight, sign, scale), then `count` groups of four decimal
 * digits. The first group is worth 10000^weight; `scale` digits are shown after the point.
 */
enum {
    NUMERIC_HEADER = 8,
    NUMERIC_POSITIVE = 0x0000,
    NUMERIC_NEGATIVE = 0x4000,
    NUMERIC_MAX_SCALE = 0x3FFF,
    NUMERIC_MAX_WHOLE = 4 * (INT16_MAX + 1),
};

static const struct {
    uint16_t sign;
    const char *text;
} numeric_specials[] = {{0xC000, "NaN"}, {0xD000, "Infinity"}, {0xF000, "-Infinity"}};

static inline unsigned get_numeric_group(struct span bytes, int index)
{
    size_t at = NUMERIC_HEADER + 2 * (size_t)index;

    return index >= 0 && at < bytes.len ? load_be16(bytes.data + at) : 0;
}

static bool print_numeric_special(unsigned sign, struct buf *out)
{
    for (size_t i = 0; i < COUNT_OF(numeric_specials); i++) {
        if (sign == numeric_specials[i].sign) {
            buf_add_text(out, numeric_specials[i].text);
            return true;
        }
    }
    return false;
}

bool print_numeric(struct span bytes, UNUSED const struct value_style *style, struct buf *out)
{
    if (bytes.len < NUMERIC_HEADER || bytes.len != NUMERIC_HEADER + 2U * load_be16(bytes.data))
        return false;

    int weight = (int16_t)load_be16(bytes.data + 2);
    unsigned sign = load_be16(bytes.data + 4);
    int scale = load_be16(bytes.data + 6);
    if (sign != NUMERIC_POSITIVE && sign != NUMERIC_NEGATIVE)
        return print_numeric_special(sign, out);

    char *to = buf_reserve(out, 4 * (size_t)(weight > 0 ? weight : 0) + (size_t)scale + 32);
    *to = '-';
    to = put_u64(to + (sign == NUMERIC_NEGATIVE), weight < 0 ? 0 : get_numeric_group(bytes, 0));
    int last = weight + (scale + 3) / 4;
    for (int i = weight < 0 ? weight + 1 : 1; i <= last; i++) {
        unsigned group = get_numeric_group(bytes, i);

        if (group > 9999)
            return false;
        if (i == weight + 1)
            *to++ = '.';
        to = put_two_digits(put_two_digits(to, group / 100), group % 100);
    }
    return buf_set_end(out, to - (4 - scale % 4) % 4);
}

static void store_numeric_header(char *to, size_t count, size_t weight, unsigned sign, size_t scale)
{
    store_be16(to, (uint16_t)count);
    store_be16(to + 2, (uint16_t)weight);
    store_be16(to + 4, (uint16_t)sign);
    store_be16(to + 6, (uint16_t)scale);
}

static bool parse_numeric_special(struct span text, struct buf *out)
{
    for (size_t i = 0; i < COUNT_OF(numeric_specials); i++) {
        if (span_equals_text(text, numeric_specials[i].text)) {
            store_numeric_header(buf_reserve(out, NUMERIC_HEADER), 0, 0, numeric_specials[i].sign,
                                 0);
            out->len += NUMERIC_HEADER;
            return true;
        }
    }
    return false;
}

/* The server strips the groups that are zero at either end. */
bool parse_numeric(struct span text, struct buf *out)
{
    const char *end = text.data + text.len;
    bool negative = text.len > 0 && text.data[0] == '-';
    const char *first = text.data + negative;
    const char *point = skip_digits(first, end);
    size_t whole = (size_t)(point - first);
    size_t scale = point < end ? (size_t)(end - point) - 1 : 0;

    if (whole == 0)
        return parse_numeric_special(text, out);
    if (point < end && (*point != '.' || skip_digits(point + 1, end) != end))
        return false;
    if (whole > NUMERIC_MAX_WHOLE || scale > NUMERIC_MAX_SCALE)
        return false;

    size_t count = (whole + 3) / 4 + (scale + 3) / 4;
    char *to = buf_reserve(out, NUMERIC_HEADER + 2 * count);
    store_numeric_header(to, count, (whole - 1) / 4, negative ? NUMERIC_NEGATIVE : NUMERIC_POSITIVE,
                         scale);
    to += NUMERIC_HEADER;
    const char *p = first;
    for (size_t digits = (whole - 1) % 4 + 1; count > 0; count--, digits = 4, to += 2) {
        unsigned group = 0;

        p += p == point;
        while (digits--)
            group = 10 * group + (p < end ? (unsigned)(*p++ - '0') : 0);
        store_be16(to, (uint16_t)group);
    }
    return buf_set_end(out, to);
}
