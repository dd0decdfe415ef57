/* Integers in network byte order, as the server's binary formats have them, and in little-endian.
 */
#ifndef PGCDC_BASE_BYTES_H
#define PGCDC_BASE_BYTES_H

#include <endian.h>

#include "base/buf.h"

#define DEFINE_BYTE_ORDER(order, bits)                                        \
    static inline uint##bits##_t load_##order##bits(const char *p)            \
    {                                                                         \
        uint##bits##_t n;                                                     \
        memcpy(&n, p, sizeof n);                                              \
        return order##bits##toh(n);                                           \
    }                                                                         \
    static inline void store_##order##bits(char *p, uint##bits##_t n)         \
    {                                                                         \
        n = hto##order##bits(n);                                              \
        memcpy(p, &n, sizeof n);                                              \
    }                                                                         \
    static inline void buf_add_##order##bits(struct buf *b, uint##bits##_t n) \
    {                                                                         \
        store_##order##bits(buf_reserve(b, sizeof n), n);                     \
        b->len += sizeof n;                                                   \
    }

DEFINE_BYTE_ORDER(be, 16)
DEFINE_BYTE_ORDER(be, 32)
DEFINE_BYTE_ORDER(be, 64)
DEFINE_BYTE_ORDER(le, 32)
DEFINE_BYTE_ORDER(le, 64)

/* Adds `n` as unsigned LEB128: seven bits in each byte, the lowest first. */
static inline void buf_add_varint(struct buf *b, uint64_t n)
{
    for (; n > 0x7F; n >>= 7)
        buf_add_char(b, (char)(n | 0x80));
    buf_add_char(b, (char)n);
}

/* Removes an unsigned LEB128 from the start of `bytes`. Returns false if it is incomplete. */
static inline bool span_consume_varint(struct span *bytes, uint64_t *n)
{
    *n = 0;
    for (unsigned shift = 0; bytes->len && shift < 64; shift += 7) {
        unsigned char byte = (unsigned char)*bytes->data;

        *bytes = (struct span){bytes->data + 1, bytes->len - 1};
        *n |= (uint64_t)(byte & 0x7F) << shift;
        if (byte <= 0x7F)
            return true;
    }
    return false;
}

/* These map signed integers to unsigned ones that are small if the magnitude is, and back. */
static inline uint64_t zigzag_encode(int64_t n)
{
    return (uint64_t)n << 1 ^ (n < 0 ? UINT64_MAX : 0);
}

static inline int64_t zigzag_decode(uint64_t n)
{
    return (int64_t)(n >> 1 ^ (n & 1 ? UINT64_MAX : 0));
}

#endif
