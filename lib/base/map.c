#include "base/map.h"

#include <stdlib.h>

enum { FIRST_CAPACITY = 64 };

struct map_slot {
    const char *key; /* NULL in a free slot */
    uint32_t len;
    uint32_t hash;
    void *value;
};

static uint64_t mix_hash(uint64_t state, uint64_t word)
{
    state = (state ^ word) * 0x9E3779B97F4A7C15U;
    return state ^ (state >> 32);
}

uint32_t map_hash(struct span key)
{
    uint64_t state = key.len;
    uint64_t word;
    size_t i = 0;

    for (; i + sizeof word <= key.len; i += sizeof word) {
        memcpy(&word, key.data + i, sizeof word);
        state = mix_hash(state, word);
    }
    for (word = 0; i < key.len; i++)
        word = word << 8 | (unsigned char)key.data[i];
    return (uint32_t)mix_hash(mix_hash(state, word), 0);
}

static struct map_slot *find_slot(const struct map *m, struct span key, uint32_t hash)
{
    for (size_t i = hash;; i++) {
        struct map_slot *slot = &m->slots[i & (m->capacity - 1)];

        if (!slot->key ||
            (slot->hash == hash && span_equal((struct span){slot->key, slot->len}, key)))
            return slot;
    }
}

static void grow_table(struct map *m)
{
    struct map_slot *old = m->slots;
    size_t old_capacity = m->capacity;

    m->capacity = old_capacity ? 2 * old_capacity : FIRST_CAPACITY;
    m->slots = mem_alloc_zeroed(m->capacity, sizeof *m->slots);
    for (size_t i = 0; i < old_capacity; i++)
        if (old[i].key)
            *find_slot(m, (struct span){old[i].key, old[i].len}, old[i].hash) = old[i];
    free(old);
}

void *map_get(const struct map *m, struct span key)
{
    return m->count ? find_slot(m, key, map_hash(key))->value : NULL;
}

void **map_put(struct map *m, struct span key)
{
    if (2 * m->count >= m->capacity)
        grow_table(m);

    uint32_t hash = map_hash(key);
    struct map_slot *slot = find_slot(m, key, hash);

    if (!slot->key) {
        *slot = (struct map_slot){arena_copy(&m->keys, key).data, (uint32_t)key.len, hash, NULL};
        m->count++;
    }
    return &slot->value;
}

void map_clear(struct map *m)
{
    /* After a burst, small rounds must not pay for wiping a large table. */
    if (m->capacity > FIRST_CAPACITY && m->count < m->capacity / 64) {
        free(m->slots);
        m->slots = NULL;
        m->capacity = 0;
    } else if (m->count) {
        memset(m->slots, 0, m->capacity * sizeof *m->slots);
    }
    m->count = 0;
    arena_reset(&m->keys);
}

void map_release(struct map *m)
{
    free(m->slots);
    arena_release(&m->keys);
    *m = (struct map){0};
}
