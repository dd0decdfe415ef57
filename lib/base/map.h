/* A hash map from byte strings to pointers. A zeroed struct map is empty and ready. */
#ifndef PGCDC_BASE_MAP_H
#define PGCDC_BASE_MAP_H

#include "base/arena.h"

struct map {
    struct map_slot *slots;
    size_t capacity; /* a power of two */
    size_t count;
    struct arena keys;
};

/* Returns the value of `key`, or NULL. */
void *map_get(const struct map *m, struct span key);
/* Returns the address of the value of `key`, which is NULL for a new key. Valid until the next
 * map_put(). */
void **map_put(struct map *m, struct span key);
void map_clear(struct map *m);
/* Frees the map, but not its values. */
void map_release(struct map *m);
uint32_t map_hash(struct span key);

/* Makes a key of a number, or of a struct without padding. */
#define MAP_KEY(variable) ((struct span){(const char *)&(variable), sizeof(variable)})

#endif
