/*
 * The state backend for a local file, which is replaced atomically. A file lock is held from each
 * read to the next swap, so no other process can change the revision in between.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "apply/state_store.h"
#include "base/file.h"
#include "base/file_lock.h"
#include "base/invariant.h"

struct state_file {
    struct state_backend backend;
    char *path;
    int lock_fd;
    struct buf contents; /* as last read or written */
    uint64_t revision;   /* counts the changes of `contents` */
};

static struct state_file *get_state_file(struct state_backend *backend)
{
    return (struct state_file *)backend;
}

static bool lock_state_file(struct state_backend *backend, struct error *err)
{
    struct state_file *file = get_state_file(backend);

    return file_lock_acquire(file->lock_fd, file->path, err);
}

static void unlock_state_file(struct state_backend *backend)
{
    file_lock_release(get_state_file(backend)->lock_fd);
}

static bool read_state_file(struct state_backend *backend, struct span *document,
                            uint64_t *revision, struct error *err)
{
    struct state_file *file = get_state_file(backend);
    struct buf contents = {0};

    /* If the file is removed under a running sink, the next save restores it. */
    if (access(file->path, F_OK) != 0 && errno == ENOENT)
        return true;
    if (!file_read(file->path, &contents, err)) {
        buf_release(&contents);
        return false;
    }
    file->revision += !span_equal(buf_get_span(&contents), buf_get_span(&file->contents));
    buf_release(&file->contents);
    file->contents = contents;
    *document = buf_get_span(&file->contents);
    *revision = file->revision;
    return true;
}

static bool replace_state_file(struct state_backend *backend, uint64_t *revision,
                               struct span document, struct error *err)
{
    struct state_file *file = get_state_file(backend);

    ASSERT(*revision == file->revision);
    if (!file_replace(file->path, document, FILE_PRIVATE, err))
        return false;
    file->contents.len = 0;
    buf_add_span(&file->contents, document);
    *revision = ++file->revision;
    return true;
}

static void free_state_file(struct state_backend *backend)
{
    struct state_file *file = get_state_file(backend);

    close(file->lock_fd);
    free(file->path);
    buf_release(&file->contents);
    free(file);
}

static const struct state_backend_ops STATE_FILE_OPS = {
    .lock = lock_state_file,
    .unlock = unlock_state_file,
    .read = read_state_file,
    .compare_and_swap = replace_state_file,
    .free = free_state_file,
};

/* Opens the lock file .NAME.lock beside `path`, which is separate because saves replace `path`. */
static int open_lock_file(const char *path, struct error *err)
{
    const char *slash = strrchr(path, '/');
    const char *name = slash ? slash + 1 : path;
    char *lock_path = mem_format("%.*s.%s.lock", (int)(name - path), path, name);
    int fd = open(lock_path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, FILE_PRIVATE);

    if (fd < 0)
        error_errno(err, "could not open file \"%s\"", lock_path);
    free(lock_path);
    return fd;
}

/* Fails unless a temporary file can be created in the directory of `path`. */
static bool check_directory_writable(const char *path, struct error *err)
{
    struct atomic_file temporary = {0};
    bool ok = atomic_file_open(&temporary, path, FILE_PRIVATE, err);

    atomic_file_release(&temporary);
    return ok;
}

struct state_backend *state_file_open(const char *path, struct error *err)
{
    struct stat status;

    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode)) {
        error_set(err, STATUS_LOCAL, "cannot keep the state in \"%s\": not a regular file", path);
        return NULL;
    }

    /* A rename would replace a symbolic link, and not the file that it names. */
    char *real_path = realpath(path, NULL);
    real_path = real_path ? real_path : mem_copy_text(path);

    int lock_fd = check_directory_writable(real_path, err) ? open_lock_file(real_path, err) : -1;
    if (lock_fd < 0) {
        free(real_path);
        error_context(err, "cannot save the state");
        return NULL;
    }

    struct state_file *file = mem_alloc_zeroed(1, sizeof *file);
    *file = (struct state_file){
        .backend = {&STATE_FILE_OPS, real_path}, .path = real_path, .lock_fd = lock_fd};
    return &file->backend;
}
