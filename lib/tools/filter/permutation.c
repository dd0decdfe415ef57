#include "tools/filter/permutation.h"

#include "base/bytes.h"

enum { ROUND_COUNT = 8 };

/* A 64-bit hash yields digits until their radices multiply to this, which bounds the bias. */
#define MAX_RADIX_PRODUCT (UINT64_C(1) << 36)

/* Hashes digits in a byte order that is the same on every machine. */
static uint64_t hash_digits(const struct hasher *hasher, uint64_t hash, const uint16_t *digits,
                            size_t count)
{
    enum { BLOCK_DIGITS = 32 };
    size_t index = 0;

    do {
        char block[sizeof hash + 2 * (size_t)BLOCK_DIGITS];
        size_t length = sizeof hash;

        store_le64(block, hash);
        for (; index < count && length < sizeof block; index++, length += 2)
            store_be16(block + length, digits[index]);
        hash = hasher_get_short_hash(hasher, (struct span){block, length});
    } while (index < count);
    return hash;
}

/* Adds a hash of one half of `number` to each digit of the other half, or subtracts it. */
static void run_round(const struct hasher *hasher, uint64_t tweak, struct mixed_radix_number number,
                      unsigned round, bool is_inverse)
{
    size_t half = number.count / 2;
    size_t start = round % 2 ? 0 : half;
    size_t end = round % 2 ? half : number.count;
    uint64_t seed = hash_digits(hasher, tweak + number.count * ROUND_COUNT + round,
                                number.digits + (half - start), number.count - (end - start));
    uint64_t random = seed;
    uint64_t radix_product = 1;

    for (size_t i = start; i < end; i++) {
        unsigned radix = number.radices[i];

        if (radix_product > MAX_RADIX_PRODUCT) {
            random = hash_digits(hasher, seed + i, NULL, 0);
            radix_product = 1;
        }

        unsigned offset = (unsigned)(random % radix);
        unsigned sum = number.digits[i] + (is_inverse ? radix - offset : offset);

        number.digits[i] = (uint16_t)(sum < radix ? sum : sum - radix);
        random /= radix;
        radix_product *= radix;
    }
}

/* Adds 1, and wraps around after the largest number. */
static void increment(struct mixed_radix_number number)
{
    for (size_t i = 0; i < number.count && ++number.digits[i] == number.radices[i]; i++)
        number.digits[i] = 0;
}

/*
 * Encrypting, incrementing and decrypting is one cycle through all numbers. So it has no fixed
 * point, even if it is repeated until it returns to a subset.
 */
void permutation_apply(const struct hasher *hasher, uint64_t tweak,
                       struct mixed_radix_number number)
{
    /* For a single digit the rounds would cancel out, and leave a result without the key. */
    if (number.count == 1) {
        uint64_t step = 1 + hash_digits(hasher, tweak, NULL, 0) % (number.radices[0] - 1U);

        number.digits[0] = (uint16_t)((number.digits[0] + step) % number.radices[0]);
    }
    if (number.count < 2)
        return;
    for (unsigned round = 0; round < ROUND_COUNT; round++)
        run_round(hasher, tweak, number, round, false);
    increment(number);
    for (unsigned round = ROUND_COUNT; round-- > 0;)
        run_round(hasher, tweak, number, round, true);
}
