/* A preloaded library: while the file that $FULL_DISK names exists, no file can grow. */
#undef _FILE_OFFSET_BITS /* it would rename pwrite() to pwrite64() */

#include <errno.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* An offset below 0 is the descriptor's own. Logs on stderr are spared. */
static bool is_disk_full(int fd, off_t offset, size_t len)
{
    const char *flag = getenv("FULL_DISK");
    int saved = errno;
    struct stat file;
    bool lacks = fd != STDERR_FILENO && flag && access(flag, F_OK) == 0 && fstat(fd, &file) == 0 &&
                 S_ISREG(file.st_mode) && (offset < 0 || offset + (off_t)len > file.st_size);

    errno = lacks ? ENOSPC : saved;
    return lacks;
}

ssize_t write(int fd, const void *buf, size_t n)
{
    return is_disk_full(fd, -1, n) ? -1 : syscall(SYS_write, fd, buf, n);
}

ssize_t pwrite(int fd, const void *buf, size_t n, off_t offset)
{
    return is_disk_full(fd, offset, n) ? -1 : syscall(SYS_pwrite64, fd, buf, n, offset);
}

ssize_t pwrite64(int fd, const void *buf, size_t n, off64_t offset)
{
    return pwrite(fd, buf, n, offset);
}
