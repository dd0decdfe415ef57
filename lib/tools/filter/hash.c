#include "tools/filter/hash.h"

#include "base/bytes.h"
#include "base/file.h"
#include "base/log.h"
#include "types/text_put.h"

enum { MIN_SAFE_KEY_BYTES = 16, MAX_CACHED_BYTES = 1024 };

static struct span trim_key(struct span key)
{
    key = span_strip_bom(key);
    while (key.len && (key.data[key.len - 1] == '\n' || key.data[key.len - 1] == '\r'))
        key.len--;
    return key;
}

static void compute_hmac(const struct hasher *hasher, struct span text,
                         unsigned char sum[crypto_auth_hmacsha256_BYTES])
{
    crypto_auth_hmacsha256_state state = hasher->keyed;

    crypto_auth_hmacsha256_update(&state, (const unsigned char *)text.data, text.len);
    crypto_auth_hmacsha256_final(&state, sum);
}

/* No text value has a zero byte, so --hash never reveals this key. */
static void derive_short_hash_key(struct hasher *hasher)
{
    static const char LABEL[] = "\0pgcdc-filter format mask";
    unsigned char sum[crypto_auth_hmacsha256_BYTES];

    compute_hmac(hasher, (struct span){LABEL, sizeof LABEL - 1}, sum);
    memcpy(hasher->short_hash_key, sum, sizeof hasher->short_hash_key);
    sodium_memzero(sum, sizeof sum);
}

static bool set_key(struct hasher *hasher, struct span key, const char *path, struct error *err)
{
    if (!key.len) {
        error_set(err, STATUS_LOCAL, "key file \"%s\" is empty", path);
        return error_hint(err, KEY_FILE_HINT);
    }
    if (key.len < MIN_SAFE_KEY_BYTES) {
        log_warning("the key in \"%s\" is short enough to be guessed", path);
        log_hint(KEY_FILE_HINT);
    }
    if (sodium_init() < 0)
        return error_set(err, STATUS_LOCAL, "could not initialise libsodium");
    crypto_auth_hmacsha256_init(&hasher->keyed, (const unsigned char *)key.data, key.len);
    derive_short_hash_key(hasher);
    return true;
}

bool hasher_load(struct hasher *hasher, const char *key_file, struct error *err)
{
    struct buf file = {0};
    bool ok = file_read(key_file, &file, err) &&
              set_key(hasher, trim_key(buf_get_span(&file)), key_file, err);

    sodium_memzero(file.data, file.len);
    buf_release(&file);
    return ok;
}

void hasher_release(struct hasher *hasher)
{
    buf_release(&hasher->last_text);
    sodium_memzero(hasher, sizeof *hasher);
}

const struct digest *hasher_digest(struct hasher *hasher, struct span text)
{
    if (text.len && span_equal(text, buf_get_span(&hasher->last_text)))
        return &hasher->last;

    unsigned char sum[crypto_auth_hmacsha256_BYTES];

    compute_hmac(hasher, text, sum);
    *put_hex(hasher->last.hex, (struct span){(const char *)sum, sizeof sum}) = '\0';
    hasher->last_text.len = 0;
    if (text.len <= MAX_CACHED_BYTES)
        buf_add_span(&hasher->last_text, text);
    return &hasher->last;
}

uint64_t hasher_get_short_hash(const struct hasher *hasher, struct span bytes)
{
    unsigned char sum[crypto_shorthash_BYTES];

    crypto_shorthash(sum, (const unsigned char *)bytes.data, bytes.len, hasher->short_hash_key);
    return load_le64((const char *)sum);
}

uint64_t fingerprint_from_text(struct span text)
{
    unsigned char sum[crypto_hash_sha256_BYTES];

    crypto_hash_sha256(sum, (const unsigned char *)text.data, text.len);
    return load_be64((const char *)sum);
}
