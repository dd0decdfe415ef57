/* A hash that may be stored: it is the same on every machine and in every release. */
#ifndef PGCDC_BASE_HASH_H
#define PGCDC_BASE_HASH_H

#include "base/buf.h"

/* Returns the 64-bit FNV-1a hash of `bytes`. */
static inline uint64_t hash_compute_stable(struct span bytes)
{
    uint64_t hash = UINT64_C(14695981039346656037);

    for (size_t i = 0; i < bytes.len; i++)
        hash = (hash ^ (unsigned char)bytes.data[i]) * UINT64_C(1099511628211);
    return hash;
}

#endif
