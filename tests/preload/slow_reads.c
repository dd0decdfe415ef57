/*
 * A preloaded library that makes a PostgreSQL server's storage slow, like a network disk: while the
 * file that $SLOW_READS names exists, each read of a user's table or index takes 0.5 ms longer.
 * An operating system would cache the system catalogs, so their reads are not delayed.
 */
#undef _FILE_OFFSET_BITS /* it would rename pread() to pread64() */

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

enum { DELAY_NS = 500000, FIRST_USER_RELFILENODE = 16384 };

static char flag_path[PATH_MAX];

/* The server overwrites its environment with the process title. */
__attribute__((constructor)) static void copy_flag_path(void)
{
    const char *path = getenv("SLOW_READS");

    snprintf(flag_path, sizeof flag_path, "%s", path ? path : "");
}

static void delay_read(int fd)
{
    char link_path[64];
    char path[PATH_MAX] = {0};

    snprintf(link_path, sizeof link_path, "/proc/self/fd/%d", fd);
    if (access(flag_path, F_OK) == 0 && readlink(link_path, path, sizeof path - 1) > 0 &&
        strstr(path, "/base/") &&
        strtol(strrchr(path, '/') + 1, NULL, 10) >= FIRST_USER_RELFILENODE)
        nanosleep(&(struct timespec){.tv_nsec = DELAY_NS}, NULL);
}

ssize_t pread(int fd, void *buf, size_t nbytes, off_t offset)
{
    delay_read(fd);
    return syscall(SYS_pread64, fd, buf, nbytes, offset);
}

ssize_t preadv(int fd, const struct iovec *iovec, int count, off_t offset)
{
    delay_read(fd);
    return syscall(SYS_preadv, fd, iovec, count, offset, 0);
}
