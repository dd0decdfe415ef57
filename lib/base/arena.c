#include "base/arena.h"

#include <stdlib.h>

enum { BLOCK_SIZE = 256 * 1024 };

struct arena_block {
    struct arena_block *next;
    size_t size;
    char bytes[];
};

static void advance_to_next_block(struct arena *a, size_t size)
{
    struct arena_block **link = a->current ? &a->current->next : &a->first;

    if (!*link || (*link)->size < size) {
        size_t room = size > BLOCK_SIZE ? size : BLOCK_SIZE;
        struct arena_block *block = mem_resize(NULL, 1, sizeof *block + room);

        block->next = *link;
        block->size = room;
        *link = block;
    }
    a->current = *link;
    a->used = 0;
}

void *arena_alloc(struct arena *a, size_t size)
{
    size = (size + sizeof(void *) - 1) & ~(sizeof(void *) - 1);
    if (!a->current || a->current->size - a->used < size)
        advance_to_next_block(a, size);
    a->used += size;
    a->total += size;
    return a->current->bytes + a->used - size;
}

struct span arena_copy(struct arena *a, struct span s)
{
    char *copy = arena_alloc(a, s.len);

    if (s.len)
        memcpy(copy, s.data, s.len);
    return (struct span){copy, s.len};
}

static void free_blocks_above(struct arena *a, size_t size)
{
    for (struct arena_block **link = &a->first; *link;) {
        struct arena_block *block = *link;

        if (block->size > size) {
            *link = block->next;
            free(block);
        } else {
            link = &block->next;
        }
    }
    *a = (struct arena){.first = a->first};
}

void arena_reset(struct arena *a)
{
    /* One huge value must not stay resident for the rest of the run. */
    free_blocks_above(a, BLOCK_SIZE);
}

void arena_release(struct arena *a)
{
    free_blocks_above(a, 0);
}
