/* An append-only byte buffer that spills into an unnamed file under $TMPDIR when it grows large. A
 * zeroed struct spool is empty and ready. */
#ifndef PGCDC_BASE_SPOOL_H
#define PGCDC_BASE_SPOOL_H

#include "base/buf.h"
#include "base/error.h"

struct spool {
    struct buf tail; /* what follows the bytes in the file */
    uint64_t file_size;
    bool has_file;
    int fd;
};

/* A reader's copy of a part of the file. Starts zeroed. */
struct spool_view {
    struct buf bytes;
    uint64_t offset;
    size_t read_ahead; /* how much more to read than is asked for */
};

static inline uint64_t spool_get_size(const struct spool *s)
{
    return s->file_size + s->tail.len;
}

/* To be called after adding to s->tail: moves it into the file if it has grown large. */
bool spool_spill(struct spool *s, struct error *err);
/* Moves everything into the file, which is then open as s->fd at its start. */
bool spool_flush_to_file(struct spool *s, struct error *err);
/* Returns `len` bytes at `offset`, which were added between two calls of spool_spill(); NULL on
 * failure. Valid until the next use of `view` or change to the spool. */
const char *spool_read(const struct spool *s, struct spool_view *view, uint64_t offset, size_t len,
                       struct error *err);
/* Truncates the spool to `size` bytes. Size 0 closes the file and invalidates every view. */
void spool_truncate(struct spool *s, uint64_t size);
void spool_release(struct spool *s);

#endif
