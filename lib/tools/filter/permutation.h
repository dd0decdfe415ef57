/*
 * A keyed permutation of the numbers with given mixed radices: format-preserving encryption by a
 * Feistel network over SipHash. Distinct inputs stay distinct, so unique indexes hold.
 */
#ifndef PGCDC_TOOLS_FILTER_PERMUTATION_H
#define PGCDC_TOOLS_FILTER_PERMUTATION_H

#include "tools/filter/hash.h"

struct mixed_radix_number {
    uint16_t *digits;
    const uint16_t *radices; /* each at least 2 */
    size_t count;
};

/* Replaces the digits of `number`, never with themselves. Each `tweak` selects another mapping. */
void permutation_apply(const struct hasher *hasher, uint64_t tweak,
                       struct mixed_radix_number number);

#endif
