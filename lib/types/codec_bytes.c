/* The binary forms that are little more than bytes: bool, text, bytea, uuid and addresses. */
#include "types/codec_internal.h"

#include <arpa/inet.h>

#include "base/units.h"

bool print_bool(struct span bytes, UNUSED const struct value_style *style, struct buf *out)
{
    if (bytes.len != 1)
        return false;
    buf_add_char(out, bytes.data[0] ? 't' : 'f');
    return true;
}

bool parse_bool(struct span text, struct buf *out)
{
    bool truth = span_equals_text(text, "true");

    buf_add_char(out, (char)truth);
    return truth || span_equals_text(text, "false");
}

bool print_text(struct span bytes, UNUSED const struct value_style *style, struct buf *out)
{
    return parse_text(bytes, out);
}

bool parse_text(struct span text, struct buf *out)
{
    buf_add_span(out, text);
    return true;
}

bool print_jsonb(struct span bytes, const struct value_style *style, struct buf *out)
{
    return jsonb_unwrap(&bytes) && print_text(bytes, style, out);
}

bool print_bytea(struct span bytes, UNUSED const struct value_style *style, struct buf *out)
{
    buf_add_text(out, "\\x");
    text_add_hex(out, bytes);
    return true;
}

bool parse_bytea(struct span text, struct buf *out)
{
    return text.len >= 2 && memcmp(text.data, "\\x", 2) == 0 &&
           text_decode_hex(out, (struct span){text.data + 2, text.len - 2});
}

enum { UUID_BYTES = 16, UUID_TEXT = 36 };

bool print_uuid(struct span bytes, UNUSED const struct value_style *style, struct buf *out)
{
    char hex[2 * UUID_BYTES];

    if (bytes.len != UUID_BYTES)
        return false;
    char *to = buf_reserve(out, UUID_TEXT);
    put_hex(hex, bytes);
    memcpy(to, hex, 8);
    memcpy(to + 9, hex + 8, 4);
    memcpy(to + 14, hex + 12, 4);
    memcpy(to + 19, hex + 16, 4);
    memcpy(to + 24, hex + 20, 12);
    to[8] = to[13] = to[18] = to[23] = '-';
    return buf_set_end(out, to + UUID_TEXT);
}

bool parse_uuid(struct span text, struct buf *out)
{
    const char *s = text.data;
    char hex[2 * UUID_BYTES];

    if (text.len != UUID_TEXT || s[8] != '-' || s[13] != '-' || s[18] != '-' || s[23] != '-')
        return false;
    memcpy(hex, s, 8);
    memcpy(hex + 8, s + 9, 4);
    memcpy(hex + 12, s + 14, 4);
    memcpy(hex + 16, s + 19, 4);
    memcpy(hex + 20, s + 24, 12);
    return text_decode_hex(out, (struct span){hex, sizeof hex});
}

/* The binary format of inet and cidr. `family` is PostgreSQL's own number, the same on every
 * system. */
struct address {
    uint8_t family;
    uint8_t mask_bits;
    uint8_t is_cidr;
    uint8_t size;
    uint8_t bytes[16];
};

enum { FAMILY_V4 = 2, FAMILY_V6 = 3, ADDRESS_HEADER = offsetof(struct address, bytes) };

static bool print_address(struct span bytes, bool cidr, struct buf *out)
{
    struct address a;

    if (bytes.len != ADDRESS_HEADER + 4 && bytes.len != sizeof a)
        return false;
    memcpy(&a, bytes.data, bytes.len);

    char *to = buf_reserve(out, INET6_ADDRSTRLEN + 32);
    if (bytes.len == sizeof a) {
        to += strlen(inet_ntop(AF_INET6, a.bytes, to, INET6_ADDRSTRLEN));
    } else {
        for (int i = 0; i < 4; i++)
            to = put_u64(i ? put_text(to, ".") : to, a.bytes[i]);
    }
    if (cidr || a.mask_bits != 8 * a.size)
        to = put_u64(put_text(to, "/"), a.mask_bits);
    return buf_set_end(out, to);
}

static bool parse_address(struct span text, bool cidr, struct buf *out)
{
    char host[INET6_ADDRSTRLEN];
    const char *slash = memchr(text.data, '/', text.len);
    size_t len = slash ? (size_t)(slash - text.data) : text.len;
    bool v6 = memchr(text.data, ':', len) != NULL;
    struct address a = {v6 ? FAMILY_V6 : FAMILY_V4, .is_cidr = cidr, .size = v6 ? 16 : 4};
    uint64_t bits = UINT64_C(8) * a.size;

    /* A cidr without a mask takes that of its class. */
    if (slash ? !parse_u64((struct span){slash + 1, text.len - len - 1}, &bits) : cidr)
        return false;
    if (len >= sizeof host || bits > UINT64_C(8) * a.size)
        return false;
    *(char *)mempcpy(host, text.data, len) = '\0';
    if (inet_pton(v6 ? AF_INET6 : AF_INET, host, a.bytes) != 1)
        return false;
    a.mask_bits = (uint8_t)bits;
    buf_add(out, &a, ADDRESS_HEADER + (size_t)a.size);
    return true;
}

bool print_inet(struct span bytes, UNUSED const struct value_style *style, struct buf *out)
{
    return print_address(bytes, false, out);
}

bool print_cidr(struct span bytes, UNUSED const struct value_style *style, struct buf *out)
{
    return print_address(bytes, true, out);
}

bool parse_inet(struct span text, struct buf *out)
{
    return parse_address(text, false, out);
}

bool parse_cidr(struct span text, struct buf *out)
{
    return parse_address(text, true, out);
}
