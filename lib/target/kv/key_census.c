#include "target/kv/key_census.h"

#include <stdlib.h>

#include "base/map.h"
#include "base/wait.h"

enum {
    BIT_COUNT = 1 << 23,
    /* This many questions in a series are left to scans of single patterns, which stop early. */
    MAX_SINGLE_SCANS = 4,
    SERIES_GAP_MS = 600000,
    /* A census is valid for this many times its duration, which bounds its share of the time. */
    LIFETIME_FACTOR = 20,
    MIN_LIFETIME_MS = 5000,
};

struct key_census {
    struct kv_adapter *adapter;

    /* A signature ends at this occurrence of the delimiter. With a count of 0 there is none. */
    char delimiter;
    size_t delimiter_count;
    bool is_suffix; /* it is counted from the end of a key */

    uint8_t *bits;
    int64_t expiry_ms; /* of `bits` */
    int64_t series_end_ms;
    int question_count; /* in the current series */
};

struct key_census *key_census_new(struct kv_adapter *adapter)
{
    struct key_census *census = mem_alloc_zeroed(1, sizeof *census);
    const char *key = strstr(adapter->template, "{key}");
    const char *table = strstr(adapter->template, "{table}");

    census->adapter = adapter;
    if (!key || !table)
        return census;
    census->is_suffix = table > key;

    struct span fixed = census->is_suffix
                            ? span_from_text(key + strlen("{key}"))
                            : (struct span){adapter->template, (size_t)(key - adapter->template)};

    census->delimiter = fixed.data[census->is_suffix ? 0 : fixed.len - 1];
    /* A character that placeholders have is no delimiter. */
    for (size_t i = 0; !strchr("{schema}{table}", census->delimiter) && i < fixed.len; i++)
        census->delimiter_count += fixed.data[i] == census->delimiter;
    return census;
}

void key_census_free(struct key_census *census)
{
    free(census->bits);
    free(census);
}

/* Returns the signature of the key `name`, which is empty if it has too few delimiters. */
static struct span find_signature(const struct key_census *census, struct span name)
{
    size_t count = 0;

    for (size_t len = 1; census->delimiter_count && len <= name.len; len++) {
        const char *next = name.data + (census->is_suffix ? name.len - len : len - 1);

        if (*next == census->delimiter && ++count == census->delimiter_count)
            return (struct span){census->is_suffix ? next : name.data, len};
    }
    return span_from_text("");
}

struct span key_census_get_signature(const struct key_census *census,
                                     const struct keyspace *keyspace)
{
    if (!keyspace->suffix.data)
        return keyspace->prefix;
    return find_signature(census, census->is_suffix ? keyspace->suffix : keyspace->prefix);
}

static bool record_key(void *context, struct span key, struct span document, struct error *err)
{
    struct key_census *census = context;
    uint32_t bit = map_hash(find_signature(census, key)) % BIT_COUNT;

    (void)document, (void)err;
    census->bits[bit / 8] |= (uint8_t)(1 << bit % 8);
    return true;
}

static bool scan_all_keys(struct key_census *census, struct error *err)
{
    struct keyspace all_keys = {.prefix = span_from_text(""), .suffix = span_from_text("")};
    int64_t started_ms = clock_get_monotonic_ms();

    free(census->bits);
    census->bits = mem_alloc_zeroed(BIT_COUNT / 8, 1);
    if (!census->adapter->ops->scan(census->adapter, &all_keys, false, record_key, census, NULL,
                                    err))
        return false;

    int64_t now_ms = clock_get_monotonic_ms();

    census->expiry_ms = now_ms + MIN_LIFETIME_MS + LIFETIME_FACTOR * (now_ms - started_ms);
    return true;
}

bool key_census_check_empty(struct key_census *census, const struct keyspace *keyspace,
                            bool *is_empty, struct error *err)
{
    int64_t now_ms = clock_get_monotonic_ms();

    *is_empty = false;
    if (!census->delimiter_count)
        return true;
    if (now_ms >= census->series_end_ms)
        census->question_count = 0;
    census->series_end_ms = now_ms + SERIES_GAP_MS;
    if (census->question_count < MAX_SINGLE_SCANS) {
        census->question_count++;
        return true;
    }
    if (now_ms >= census->expiry_ms && !scan_all_keys(census, err))
        return false;

    uint32_t bit = map_hash(key_census_get_signature(census, keyspace)) % BIT_COUNT;

    *is_empty = !(census->bits[bit / 8] & 1 << bit % 8);
    return true;
}
