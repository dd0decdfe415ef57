#include "base/spool.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "base/units.h"

#define MOST_IN_MEMORY ((size_t)(16 * MIB))

static bool create_file(struct spool *s, struct error *err)
{
    const char *named = getenv("TMPDIR");
    const char *directory = named && *named ? named : "/tmp";
    char *path = mem_format("%s/pgcdc-spool.XXXXXX", directory);

    s->fd = mkostemp(path, O_CLOEXEC);
    s->has_file = s->fd >= 0;
    if (s->has_file)
        unlink(path);
    else
        error_errno(err, "could not create a temporary file in \"%s\"", directory);
    free(path);
    return s->has_file;
}

static bool seek_file(const struct spool *s, uint64_t offset, struct error *err)
{
    return lseek(s->fd, (off_t)offset, SEEK_SET) >= 0 ||
           error_errno(err, "could not seek in a temporary file");
}

static bool write_tail_to_file(struct spool *s, struct error *err)
{
    if ((!s->has_file && !create_file(s, err)) || !seek_file(s, s->file_size, err) ||
        !file_write(s->fd, buf_get_span(&s->tail), "a temporary file", err))
        return error_hint(err, "Set TMPDIR to a directory with room for the largest transaction.");
    s->file_size += s->tail.len;
    s->tail.len = 0;
    return true;
}

bool spool_spill(struct spool *s, struct error *err)
{
    return s->tail.len < MOST_IN_MEMORY || write_tail_to_file(s, err);
}

bool spool_flush_to_file(struct spool *s, struct error *err)
{
    return write_tail_to_file(s, err) && seek_file(s, 0, err) &&
           (ftruncate(s->fd, (off_t)s->file_size) == 0 ||
            error_errno(err, "could not shorten a temporary file"));
}

const char *spool_read(const struct spool *s, struct spool_view *view, uint64_t offset, size_t len,
                       struct error *err)
{
    struct buf *bytes = &view->bytes;

    if (offset >= s->file_size)
        return s->tail.data + (offset - s->file_size);
    if (offset < view->offset || offset + len > view->offset + bytes->len) {
        size_t most = len + view->read_ahead;

        view->offset = offset;
        bytes->len = 0;
        buf_reserve(bytes, most);
        while (bytes->len < len) {
            ssize_t got = pread(s->fd, bytes->data + bytes->len, most - bytes->len,
                                (off_t)(offset + bytes->len));

            if (got <= 0) {
                error_errno(err, "could not read a temporary file");
                return NULL;
            }
            bytes->len += (size_t)got;
        }
    }
    return bytes->data + (offset - view->offset);
}

void spool_truncate(struct spool *s, uint64_t size)
{
    if (size < s->file_size)
        s->file_size = size;
    s->tail.len = (size_t)(size - s->file_size);
    if (!size && s->has_file) {
        close(s->fd);
        s->has_file = false;
    }
}

void spool_release(struct spool *s)
{
    spool_truncate(s, 0);
    buf_release(&s->tail);
}
