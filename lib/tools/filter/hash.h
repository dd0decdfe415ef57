/* HMAC-SHA-256 of a value's text, so that whoever has the key can compute it with any tool. */
#ifndef PGCDC_TOOLS_FILTER_HASH_H
#define PGCDC_TOOLS_FILTER_HASH_H

#include <sodium.h>

#include "base/buf.h"
#include "base/error.h"

#define KEY_FILE_HINT "Make a key with \"openssl rand -hex 32\"."

struct digest {
    char hex[2 * crypto_auth_hmacsha256_BYTES + 1];
};

/* Starts zeroed. */
struct hasher {
    crypto_auth_hmacsha256_state keyed;
    /* The last input is cached, because a key column's value occurs two or three times in a line.
     */
    struct buf last_text;
    struct digest last;
    unsigned char short_hash_key[crypto_shorthash_KEYBYTES]; /* derived from the key */
};

/* Loads the key: the contents of `key_file` without a byte order mark and final line ends. */
bool hasher_load(struct hasher *hasher, const char *key_file, struct error *err);
void hasher_release(struct hasher *hasher);
/* Returns the HMAC of `text`, valid until the next call. */
const struct digest *hasher_digest(struct hasher *hasher, struct span text);
/* Returns the SipHash of `bytes` under a key that is derived from the hasher's. */
uint64_t hasher_get_short_hash(const struct hasher *hasher, struct span bytes);

/* Returns 64 bits of the SHA-256 of `text`, to show that a rule has changed. It has no key. */
uint64_t fingerprint_from_text(struct span text);

#endif
