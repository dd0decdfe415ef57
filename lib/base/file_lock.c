#include "base/file_lock.h"

#include <errno.h>
#include <fcntl.h>

#include "base/log.h"
#include "base/wait.h"

/* A waiter locks the GATE byte, which the holder must also lock before it can reacquire the lock.
 */
enum { GATE, LOCK, PRESENCE };
enum { POLL_MS = 5, NOTICE_DELAY_MS = 5000 };

static bool set_byte_lock(int fd, off_t byte, short type)
{
    struct flock range = {.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};

    return fcntl(fd, F_OFD_SETLK, &range) == 0;
}

static bool wait_for_byte_lock(int fd, off_t byte, const char *path, struct error *err)
{
    for (int64_t elapsed_ms = 0; !set_byte_lock(fd, byte, F_WRLCK); elapsed_ms += POLL_MS) {
        if (errno != EAGAIN && errno != EACCES)
            return error_errno(err, "could not lock file \"%s\"", path);
        if (elapsed_ms == NOTICE_DELAY_MS)
            log_notice("waiting for another sink that uses \"%s\"", path);
        if (!wait_sleep(POLL_MS, err))
            return false;
    }
    return true;
}

bool file_lock_acquire(int fd, const char *path, struct error *err)
{
    set_byte_lock(fd, PRESENCE, F_RDLCK);

    bool ok = wait_for_byte_lock(fd, GATE, path, err) && wait_for_byte_lock(fd, LOCK, path, err);

    set_byte_lock(fd, GATE, F_UNLCK);
    return ok;
}

void file_lock_release(int fd)
{
    set_byte_lock(fd, LOCK, F_UNLCK);
}

bool file_lock_is_sole_user(int fd)
{
    struct flock range = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = PRESENCE, .l_len = 1};

    return fcntl(fd, F_OFD_GETLK, &range) == 0 && range.l_type == F_UNLCK;
}
