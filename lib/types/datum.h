/*
 * Datums: values in the native types of columnar targets.
 *
 * A datum is a 32-bit length and that many bytes. A row, a list and a struct are each a sequence of
 * datums. Numbers are little-endian, except for decimals.
 */
#ifndef PGCDC_TYPES_DATUM_H
#define PGCDC_TYPES_DATUM_H

#include "base/bytes.h"

enum datum_kind {
    DATUM_STRING,
    DATUM_BINARY,
    DATUM_BOOL,  /* 1 byte */
    DATUM_INT16, /* 4 bytes */
    DATUM_INT32,
    DATUM_INT64,
    DATUM_FLOAT,
    DATUM_DOUBLE,
    DATUM_DECIMAL,     /* the unscaled value in 16 bytes, big-endian */
    DATUM_DATE,        /* days since 1970 in 4 bytes */
    DATUM_TIMESTAMP,   /* microseconds since 1970 in 8 bytes */
    DATUM_TIMESTAMPTZ, /* the same, in UTC */
};

enum { DATUM_HEADER_SIZE = 4, DATUM_DECIMAL_SIZE = 16, DATUM_MAX_PRECISION = 38 };

/* Zeroed is a string. */
struct datum_type {
    enum datum_kind kind;
    int precision; /* of a decimal, like `scale` */
    int scale;
    bool is_uuid; /* a string that the target stores as a UUID */
    bool is_list; /* of elements of this type, which may be null */
};

/* These lengths mark a datum without bytes: a null, and an unchanged TOAST value. */
#define DATUM_NULL UINT32_MAX
#define DATUM_ABSENT (UINT32_MAX - 1)

struct datum {
    const char *data;
    uint32_t length; /* or DATUM_NULL or DATUM_ABSENT */
};

static inline bool datum_is_set(struct datum datum)
{
    return datum.length < DATUM_ABSENT;
}

/* Returns the bytes of `datum`, which are empty unless it is set. */
static inline struct span datum_get_bytes(struct datum datum)
{
    return (struct span){datum.data, datum_is_set(datum) ? datum.length : 0};
}

/* Removes and returns the first datum of `datums`. If there is none, it returns a null. */
static inline struct datum datum_consume(struct span *datums)
{
    if (!datums->len)
        return (struct datum){NULL, DATUM_NULL};

    struct datum datum = {datums->data + DATUM_HEADER_SIZE, load_le32(datums->data)};
    size_t size = DATUM_HEADER_SIZE + datum_get_bytes(datum).len;

    *datums = (struct span){datums->data + size, datums->len - size};
    return datum;
}

static inline void datum_add(struct buf *out, struct datum datum)
{
    buf_add_le32(out, datum.length);
    buf_add_span(out, datum_get_bytes(datum));
}

static inline void datum_add_bytes(struct buf *out, struct span bytes)
{
    datum_add(out, (struct datum){bytes.data, (uint32_t)bytes.len});
}

static inline void datum_add_null(struct buf *out)
{
    buf_add_le32(out, DATUM_NULL);
}

/* Starts a datum whose bytes the caller adds. Returns the argument for datum_end(). */
static inline size_t datum_begin(struct buf *out)
{
    buf_add_le32(out, 0);
    return out->len;
}

static inline void datum_end(struct buf *out, size_t start)
{
    store_le32(out->data + start - DATUM_HEADER_SIZE, (uint32_t)(out->len - start));
}

/* Returns the length of every datum of `kind`, or 0 if it varies. */
static inline size_t datum_kind_get_size(enum datum_kind kind)
{
    static const unsigned char SIZES[] = {
        [DATUM_BOOL] = 1,
        [DATUM_INT16] = 4,
        [DATUM_INT32] = 4,
        [DATUM_INT64] = 8,
        [DATUM_FLOAT] = 4,
        [DATUM_DOUBLE] = 8,
        [DATUM_DECIMAL] = DATUM_DECIMAL_SIZE,
        [DATUM_DATE] = 4,
        [DATUM_TIMESTAMP] = 8,
        [DATUM_TIMESTAMPTZ] = 8,
    };

    return SIZES[kind];
}

static inline bool datum_type_equals(struct datum_type a, struct datum_type b)
{
    return a.kind == b.kind && a.precision == b.precision && a.scale == b.scale &&
           a.is_uuid == b.is_uuid && a.is_list == b.is_list;
}

#endif
