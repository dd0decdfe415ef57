/* Base64, in which a logical message's content travels. */
#include "types/text.h"

#include "types/text_put.h"

static const char alphabet[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

void text_add_base64(struct buf *out, struct span bytes)
{
    char *to = buf_reserve(out, (bytes.len + 2) / 3 * 4);

    for (size_t at = 0; at < bytes.len; at += 3) {
        size_t count = bytes.len - at < 3 ? bytes.len - at : 3;
        uint32_t group = 0;

        for (size_t i = 0; i < count; i++)
            group |= (uint32_t)(unsigned char)bytes.data[at + i] << (16 - 8 * i);
        for (size_t i = 0; i < 4; i++)
            *to++ = (char)(i <= count ? alphabet[group >> (18 - 6 * i) & 63] : '=');
    }
    buf_set_end(out, to);
}

bool text_decode_base64(struct buf *out, struct span digits)
{
    char *to = buf_reserve(out, digits.len);
    uint32_t bits = 0;

    if (digits.len % 4)
        return false;
    for (int padding = 0; padding < 2 && digits.len && digits.data[digits.len - 1] == '=';
         padding++)
        digits.len--;
    for (size_t i = 0; i < digits.len; i++) {
        const char *digit = memchr(alphabet, digits.data[i], sizeof alphabet - 1);

        if (!digit)
            return false;
        bits = bits << 6 | (uint32_t)(digit - alphabet);
        if (i % 4)
            *to++ = (char)(bits >> (6 - 2 * (i % 4)));
    }
    return buf_set_end(out, to);
}
