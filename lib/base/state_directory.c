#include "base/state_directory.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>

char *state_directory_get_path(const char *name)
{
    const char *state = getenv("XDG_STATE_HOME");
    const char *home = getenv("HOME");

    if (state && state[0] == '/')
        return mem_format("%s/pgcdc/%s", state, name);
    return home && *home ? mem_format("%s/.local/state/pgcdc/%s", home, name) : NULL;
}

bool state_directory_create_parents(const char *path, struct error *err)
{
    bool ok = true;

    for (const char *end = path; ok && (end = strchr(end + 1, '/'));) {
        char *parent = mem_copy_span(path, (size_t)(end - path));

        if (mkdir(parent, 0700) != 0 && errno != EEXIST)
            ok = error_errno(err, "could not create directory \"%s\"", parent);
        free(parent);
    }
    return ok;
}
