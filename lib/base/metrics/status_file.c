#include "base/metrics/status_file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/state_directory.h"
#include "base/wait.h"

enum {
    UNRESPONSIVE_AFTER_MS = 5 * STATUS_MAX_INTERVAL_MS,
    RETENTION_MS = 7 * 24 * 3600 * 1000,
    MAX_FILE_SIZE = 16384,
    MAX_READ_ATTEMPTS = 5,
};

static const char FILE_NAME_PATTERN[] = "*-[0-9]*-[0-9]*.status";

char *status_file_get_directory(void)
{
    const char *directory = getenv(STATUS_DIRECTORY_VARIABLE);

    if (!directory)
        return state_directory_get_path("status");
    return *directory ? mem_copy_text(directory) : NULL;
}

static bool create_file(struct status_file *file, const char *directory,
                        const struct stage_status *status, struct error *err)
{
    char *path = mem_format("%s/%s-%" PRId64 "-%" PRId64 ".status", directory, status->name,
                            status->pid, status->started_ms);

    if (state_directory_create_parents(path, err)) {
        int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, FILE_PRIVATE);

        if (fd >= 0 && fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK}) == 0) {
            *file = (struct status_file){path, fd, 0};
            return true;
        }
        error_errno(err, "could not create status file \"%s\"", path);
        if (fd >= 0) {
            close(fd);
            unlink(path);
        }
    }
    free(path);
    return false;
}

bool status_file_write(struct status_file *file, const char *directory,
                       const struct stage_status *status, struct error *err)
{
    struct buf text = {0};

    if (!file->path && !create_file(file, directory, status, err))
        return false;
    stage_status_write_json(status, &text);
    while (text.len < file->size)
        buf_add_char(&text, ' ');
    file->size = text.len;

    bool ok = pwrite(file->fd, text.data, text.len, 0) == (ssize_t)text.len ||
              error_errno(err, "could not write status file \"%s\"", file->path);

    buf_release(&text);
    return ok;
}

void status_file_close(struct status_file *file)
{
    if (file->path)
        close(file->fd);
    free(file->path);
    *file = (struct status_file){0};
}

/* A read can overlap with a write, so the text counts only if a second read returns it too. */
static bool read_stable_status(int fd, struct stage_status *status)
{
    char text[MAX_FILE_SIZE];
    char second_text[MAX_FILE_SIZE];

    for (int attempt = 0; attempt < MAX_READ_ATTEMPTS; attempt++) {
        ssize_t size = pread(fd, text, sizeof text, 0);

        if (size > 0 && pread(fd, second_text, sizeof second_text, 0) == size &&
            memcmp(text, second_text, (size_t)size) == 0 &&
            stage_status_parse_json((struct span){text, (size_t)size}, status))
            return true;
    }
    return false;
}

/* Reads the file `name`, and derives the phases that its process cannot report. */
static bool read_status(DIR *directory, const char *name, struct stage_status *status)
{
    int fd = openat(dirfd(directory), name, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    struct flock lock = {.l_type = F_RDLCK};

    if (fd < 0)
        return false;

    /* The lock is tested first: once it is free, the last report is in the file. */
    bool ok = fcntl(fd, F_OFD_GETLK, &lock) == 0 && read_stable_status(fd, status);

    close(fd);
    if (!ok || stage_has_exited(status))
        return ok;
    if (lock.l_type == F_UNLCK)
        status->phase = STAGE_KILLED;
    else if (clock_get_wall_ms() - status->updated_ms > UNRESPONSIVE_AFTER_MS)
        status->phase = STAGE_UNRESPONSIVE;
    else
        return true;
    status->lag_ms = status->rows_per_second = STAGE_UNKNOWN;
    return true;
}

/* Returns the name of the next status file, or NULL. */
static const char *read_next_name(DIR *directory)
{
    for (const struct dirent *entry; (entry = readdir(directory));)
        if (fnmatch(FILE_NAME_PATTERN, entry->d_name, 0) == 0)
            return entry->d_name;
    return NULL;
}

static bool is_expired(DIR *directory, const char *name)
{
    struct stat attributes;

    return fstatat(dirfd(directory), name, &attributes, 0) == 0 &&
           clock_get_wall_ms() - attributes.st_mtime * INT64_C(1000) > RETENTION_MS;
}

/* Returns true if `earlier` is a previous run of the stage `status`. */
static bool is_superseded(const struct stage_status *earlier, const struct stage_status *status)
{
    return stage_has_exited(earlier) && earlier->updated_ms < status->started_ms &&
           strcmp(earlier->name, status->name) == 0 &&
           (!*earlier->slot_name ||
            stage_matches_slot(earlier, status->system_id, status->slot_name));
}

void status_file_remove_obsolete(const char *directory, const struct stage_status *status)
{
    DIR *entries = opendir(directory);
    struct stage_status earlier;

    if (!entries)
        return;
    for (const char *name; (name = read_next_name(entries));)
        if (is_expired(entries, name) ||
            (text_has_prefix(name, status->name) && read_status(entries, name, &earlier) &&
             is_superseded(&earlier, status)))
            unlinkat(dirfd(entries), name, 0);
    closedir(entries);
}

bool status_file_read_all(const char *directory, struct stage_list *list, struct error *err)
{
    DIR *entries = opendir(directory);

    if (!entries)
        return errno == ENOENT ||
               error_errno(err, "could not open status directory \"%s\"", directory);
    for (const char *name; (name = read_next_name(entries));) {
        list->items = mem_grow(list->items, &list->capacity, list->count + 1, sizeof *list->items);
        list->count += read_status(entries, name, &list->items[list->count]);
    }
    closedir(entries);
    return true;
}
