#include "target/delta/cleanup.h"

#include <stdlib.h>

#include "base/map.h"
#include "base/wait.h"
#include "target/delta/checkpoint.h"
#include "target/delta/data_writer.h"

/* A file that no commit names may belong to a running process, so it is kept at least an hour. */
enum { CHECKPOINT_INTERVAL = 10, MIN_ORPHAN_AGE_MS = 3600 * 1000 };

struct table_cleanup {
    struct delta_log *log;
    const struct data_file_list *staged;
    struct map removed_names; /* of the removed files that have not expired */
    int64_t expiry_ms;        /* what is this old has expired */
    int64_t oldest_needed_version;
};

bool delta_delete_data_file(const struct delta_log *log, const char *name, struct error *err)
{
    char *key = mem_format("%s/%s", log->table_directory, name);
    bool ok = object_store_delete(log->store, key, err);

    free(key);
    return ok;
}

static bool delete_expired_files(struct table_cleanup *cleanup, struct error *err)
{
    struct log_state *state = &cleanup->log->state;
    size_t kept_count = 0;
    bool ok = true;

    for (size_t i = 0; i < state->removed_file_count; i++) {
        struct removed_file file = state->removed_files[i];

        if (ok && file.removed_ms <= cleanup->expiry_ms) {
            ok = delta_delete_data_file(cleanup->log, file.name, err);
            free(file.name);
        } else {
            state->removed_files[kept_count++] = file;
            *map_put(&cleanup->removed_names, span_from_text(file.name)) = cleanup;
        }
    }
    state->removed_file_count = kept_count;
    return ok;
}

/* Deletes a file that a killed process left. Its name has a leading dot if it is incomplete. */
static bool delete_if_orphaned(void *context, const struct object_entry *entry, struct error *err)
{
    const struct table_cleanup *cleanup = context;
    const char *name = entry->name;

    return !text_has_prefix(name + (*name == '.'), DATA_FILE_PREFIX) ||
           entry->modified_ms > cleanup->expiry_ms - MIN_ORPHAN_AGE_MS ||
           map_get(&cleanup->removed_names, span_from_text(name)) ||
           data_file_list_find(&cleanup->log->state.contents.files, name) >= 0 ||
           data_file_list_find(cleanup->staged, name) >= 0 ||
           delta_delete_data_file(cleanup->log, name, err);
}

/* The newest expired checkpoint is the base of every version that has not expired. */
static bool find_base_checkpoint(void *context, const struct object_entry *entry, struct error *err)
{
    struct table_cleanup *cleanup = context;
    int64_t version = delta_parse_version(entry->name, DELTA_CHECKPOINT_SUFFIX);

    (void)err;
    if (version >= 0 && version < cleanup->log->checkpointed_commit_count &&
        entry->modified_ms <= cleanup->expiry_ms)
        cleanup->oldest_needed_version = version;
    return true;
}

static bool delete_if_before_base(void *context, const struct object_entry *entry,
                                  struct error *err)
{
    const struct table_cleanup *cleanup = context;
    int64_t version = delta_parse_version(entry->name + (*entry->name == '.'), NULL);

    if (version < 0 || version >= cleanup->oldest_needed_version)
        return true;

    char *key = delta_log_format_key(cleanup->log, entry->name);
    bool ok = object_store_delete(cleanup->log->store, key, err);
    free(key);
    return ok;
}

bool delta_clean_up_table(struct delta_log *log, const struct data_file_list *staged,
                          int64_t retention_ms, struct error *err)
{
    struct table_cleanup cleanup = {log, staged, .expiry_ms = clock_get_wall_ms() - retention_ms};
    const struct log_state *state = &log->state;
    /* The further quarter of the retention time lets files expire in batches. */
    bool has_expired_files = state->removed_file_count && state->removed_files[0].removed_ms <=
                                                              cleanup.expiry_ms - retention_ms / 4;

    if (!has_expired_files &&
        state->commit_count - log->checkpointed_commit_count < CHECKPOINT_INTERVAL)
        return true;

    bool ok =
        delete_expired_files(&cleanup, err) && delta_write_checkpoint(log, err) &&
        object_store_list(log->store, log->table_directory, "", delete_if_orphaned, &cleanup,
                          err) &&
        object_store_list(log->store, log->directory, "", find_base_checkpoint, &cleanup, err) &&
        (!cleanup.oldest_needed_version ||
         object_store_list(log->store, log->directory, "", delete_if_before_base, &cleanup, err));
    map_release(&cleanup.removed_names);
    return ok;
}
