/* Objects as files under a directory. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "storage/backend.h"

struct directory_store {
    struct object_store store;
    mode_t file_mode;
};

struct file_writer {
    struct object_writer writer;
    struct atomic_file file;
};

static char *format_path(const struct object_store *store, const char *key)
{
    return mem_format("%s/%s", store->location, key);
}

/* Opens the regular file of `key`, unless a symbolic link leads out of the root. Sets `*fd` to -1
 * if it does not exist. */
static bool open_object(const struct object_store *store, const char *key, int *fd, uint64_t *size,
                        struct error *err)
{
    char *path = format_path(store, key);
    char *root = realpath(store->location, NULL);
    char *resolved = root ? realpath(path, NULL) : NULL;
    struct stat status;
    bool ok = true;

    *fd = -1;
    if (!resolved)
        ok = errno == ENOENT || error_errno(err, "could not open file \"%s\"", path);
    else if (strncmp(resolved, root, strlen(root)) != 0 ||
             (root[1] && resolved[strlen(root)] != '/'))
        ok = error_set(err, STATUS_PERMANENT, "file \"%s\" is a link out of %s", path,
                       store->location);
    else if ((*fd = open(resolved, O_RDONLY | O_NONBLOCK | O_CLOEXEC)) < 0 ||
             fstat(*fd, &status) != 0)
        ok = error_errno(err, "could not open file \"%s\"", path);
    else if (!S_ISREG(status.st_mode))
        ok = error_set(err, STATUS_PERMANENT, "\"%s\" is not a regular file", path);
    else
        *size = (uint64_t)status.st_size;
    if (!ok && *fd >= 0)
        close(*fd);
    free(resolved);
    free(root);
    free(path);
    return ok;
}

static bool read_object(struct object_store *store, const char *key, struct object_range range,
                        struct buf *out, bool *exists, struct error *err)
{
    uint64_t size = 0;
    ssize_t count = 0;
    int fd;

    if (!open_object(store, key, &fd, &size, err))
        return false;
    if (!(*exists = fd >= 0))
        return true;
    if (!range.length || range.length > size)
        range.length = size;
    while (range.length && (count = pread(fd, buf_reserve(out, range.length), range.length,
                                          (off_t)range.offset)) > 0) {
        out->len += (size_t)count;
        range.offset += (size_t)count;
        range.length -= (size_t)count;
    }

    bool ok = count >= 0 || error_errno(err, "could not read file \"%s/%s\"", store->location, key);
    close(fd);
    return ok;
}

static bool get_object_size(struct object_store *store, const char *key, bool *exists,
                            uint64_t *size, struct error *err)
{
    int fd;

    if (!open_object(store, key, &fd, size, err))
        return false;
    if ((*exists = fd >= 0))
        close(fd);
    return true;
}

static int compare_names(const struct dirent **a, const struct dirent **b)
{
    return strcmp((*a)->d_name, (*b)->d_name);
}

static bool report_file(const char *directory_path, const char *name, object_entry_fn *on_entry,
                        void *context, struct error *err)
{
    char *path = mem_format("%s/%s", directory_path, name);
    struct stat status;
    bool ok = true;

    if (lstat(path, &status) != 0) {
        ok = errno == ENOENT || error_errno(err, "could not stat file \"%s\"", path);
    } else if (S_ISREG(status.st_mode)) {
        struct object_entry entry = {name, (uint64_t)status.st_size,
                                     status.st_mtim.tv_sec * 1000 +
                                         status.st_mtim.tv_nsec / 1000000};

        ok = on_entry(context, &entry, err);
    }
    free(path);
    return ok;
}

static bool list_objects(struct object_store *store, const char *directory, const char *start_after,
                         object_entry_fn *on_entry, void *context, struct error *err)
{
    char *path = format_path(store, directory);
    struct dirent **entries = NULL;
    int count = scandir(path, &entries, NULL, compare_names);
    bool ok =
        count >= 0 || errno == ENOENT || error_errno(err, "could not read directory \"%s\"", path);

    for (int i = 0; i < count; i++) {
        if (ok && strcmp(entries[i]->d_name, start_after) > 0)
            ok = report_file(path, entries[i]->d_name, on_entry, context, err);
        free(entries[i]);
    }
    free(entries);
    free(path);
    return ok;
}

/* Creates the missing directories above `path` durably, with `mode` whatever the umask. */
static bool create_parents(const char *path, mode_t mode, struct error *err)
{
    bool ok = true;

    for (const char *end = path; ok && (end = strchr(end + 1, '/'));) {
        char *parent = mem_copy_span(path, (size_t)(end - path));

        if (mkdir(parent, mode) == 0 && chmod(parent, mode) == 0)
            ok = file_sync_directory(parent, err);
        else if (errno != EEXIST)
            ok = error_errno(err, "could not create directory \"%s\"", parent);
        free(parent);
    }
    return ok;
}

static void close_writer(struct object_writer *writer)
{
    atomic_file_release(&((struct file_writer *)writer)->file);
    free(writer);
}

static struct object_writer *open_writer(struct object_store *store, const char *key,
                                         struct error *err)
{
    mode_t file_mode = ((struct directory_store *)store)->file_mode;
    mode_t directory_mode = S_IRWXU | file_mode | (file_mode & (S_IRGRP | S_IROTH)) >> 2;
    struct file_writer *writer = mem_alloc_zeroed(1, sizeof *writer);
    char *path = format_path(store, key);
    bool ok = create_parents(path, directory_mode, err) &&
              atomic_file_open(&writer->file, path, file_mode, err);

    free(path);
    writer->writer.store = store;
    if (ok)
        return &writer->writer;
    close_writer(&writer->writer);
    return NULL;
}

static bool append_bytes(struct object_writer *writer, struct span bytes, struct error *err)
{
    struct atomic_file *file = &((struct file_writer *)writer)->file;

    return file_write(file->fd, bytes, file->final_path, err);
}

static bool commit_writer(struct object_writer *writer, struct error *err)
{
    return atomic_file_commit(&((struct file_writer *)writer)->file, err);
}

static bool create_object(struct object_store *store, const char *key, struct span bytes,
                          bool *is_created, struct error *err)
{
    struct object_writer *writer = open_writer(store, key, err);
    bool ok = writer && append_bytes(writer, bytes, err) &&
              atomic_file_commit_new(&((struct file_writer *)writer)->file, is_created, err);

    object_writer_close(writer);
    return ok;
}

static bool delete_object(struct object_store *store, const char *key, struct error *err)
{
    char *path = format_path(store, key);
    bool ok = unlink(path) == 0 || errno == ENOENT ||
              error_errno(err, "could not delete file \"%s\"", path);

    free(path);
    return ok;
}

static void close_store(struct object_store *store)
{
    free(store);
}

static const struct object_store_ops DIRECTORY_OPS = {
    .read = read_object,
    .get_size = get_object_size,
    .list = list_objects,
    .create = create_object,
    .delete = delete_object,
    .close = close_store,
    .open_writer = open_writer,
    .append = append_bytes,
    .commit = commit_writer,
    .close_writer = close_writer,
};

struct object_store *directory_store_open(const struct object_store_options *options,
                                          struct error *err)
{
    struct buf location = {0};

    if (options->location[0] != '/') {
        char *working_directory = getcwd(NULL, 0);

        if (!working_directory) {
            error_errno(err, "could not get the working directory");
            return NULL;
        }
        buf_printf(&location, "%s/", working_directory);
        free(working_directory);
    }
    buf_add_text(&location, options->location);
    while (location.len > 1 && location.data[location.len - 1] == '/')
        location.len--;

    struct directory_store *store = mem_alloc_zeroed(1, sizeof *store);
    *store = (struct directory_store){{&DIRECTORY_OPS, buf_detach(&location)},
                                      options->file_mode ? options->file_mode : FILE_PRIVATE};
    return &store->store;
}
