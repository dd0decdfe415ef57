/* An arena allocator. A zeroed struct arena is empty and ready. */
#ifndef PGCDC_BASE_ARENA_H
#define PGCDC_BASE_ARENA_H

#include "base/buf.h"

struct arena {
    struct arena_block *first;
    struct arena_block *current;
    size_t used;  /* of the current block */
    size_t total; /* handed out since the last reset */
};

/* Returns `size` uninitialized bytes, aligned for pointers. Valid until arena_reset(). */
NEVER_NULL void *arena_alloc(struct arena *a, size_t size);
/* Returns a copy of `s` in the arena. */
struct span arena_copy(struct arena *a, struct span s);
/* Invalidates every allocation, and keeps the blocks for reuse. */
void arena_reset(struct arena *a);
void arena_release(struct arena *a);

#endif
