/* What the fuzz targets share. */
#ifndef PGCDC_TESTS_FUZZ_H
#define PGCDC_TESTS_FUZZ_H

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/buf.h"

#define REQUIRE(claim) ((claim) ? (void)0 : abort())

int LLVMFuzzerTestOneInput(const char *data, size_t size);

/* Takes the first line off *rest. */
static inline struct span next_line(struct span *rest)
{
    const char *newline = memchr(rest->data, '\n', rest->len);
    struct span line = {rest->data, newline ? (size_t)(newline - rest->data) : rest->len};
    size_t taken = line.len + (newline != NULL);

    *rest = (struct span){rest->data + taken, rest->len - taken};
    return line;
}

/* Makes `fd` a file in memory that has `content`. */
static inline void redirect_to_memory_file(int fd, struct span content)
{
    int file = memfd_create("fuzz", 0);

    REQUIRE(pwrite(file, content.data, content.len, 0) == (ssize_t)content.len);
    REQUIRE(file == fd || (dup2(file, fd) == fd && close(file) == 0));
}

#endif
