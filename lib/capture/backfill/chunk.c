#include "capture/backfill/chunk.h"

#include <stdlib.h>

/* The approximate size of a change line without its columns. */
enum { LINE_OVERHEAD = 160 };

static bool has_value(const struct cell *cell)
{
    return cell->kind == CELL_TEXT || cell->kind == CELL_BINARY;
}

size_t cells_get_copy_size(const struct cell *cells, size_t count)
{
    size_t size = count * sizeof *cells;

    for (size_t i = 0; i < count; i++)
        size += has_value(&cells[i]) ? cells[i].len : 0;
    return size;
}

void cells_copy(struct cell *copy, const struct cell *cells, size_t count)
{
    char *values = (char *)(copy + count);

    for (size_t i = 0; i < count; i++) {
        uint32_t len = has_value(&cells[i]) ? cells[i].len : 0;

        copy[i] = (struct cell){values, len, cells[i].kind};
        if (len)
            values = mempcpy(values, cells[i].data, len);
    }
}

void chunk_add_row(struct chunk *chunk, char op, const struct cell *cells, size_t cell_count,
                   const char *partition)
{
    size_t size = cells_get_copy_size(cells, cell_count);
    struct cell *copy = arena_alloc(&chunk->arena, size);

    cells_copy(copy, cells, cell_count);
    chunk->rows =
        mem_grow(chunk->rows, &chunk->row_capacity, chunk->row_count + 1, sizeof *chunk->rows);
    chunk->rows[chunk->row_count++] = (struct chunk_row){op, copy, partition};
    chunk->size += LINE_OVERHEAD + size;
}

void chunk_release(struct chunk *chunk)
{
    free(chunk->rows);
    arena_release(&chunk->arena);
    *chunk = (struct chunk){0};
}
