#include "target/delta/log.h"

#include <stdlib.h>

#include "base/units.h"

enum { VERSION_DIGITS = 20 };

void delta_log_init(struct delta_log *log, struct object_store *store, const char *table_directory)
{
    *log = (struct delta_log){store, mem_copy_text(table_directory),
                              .directory = mem_format("%s/_delta_log", table_directory)};
}

void delta_log_release(struct delta_log *log)
{
    log_state_release(&log->state);
    free(log->table_directory);
    free(log->directory);
}

char *delta_log_format_key(const struct delta_log *log, const char *name)
{
    return mem_format("%s/%s", log->directory, name);
}

char *delta_format_version_key(const char *directory, int64_t version, const char *suffix)
{
    return mem_format("%s/" DELTA_VERSION_FORMAT "%s", directory, version, suffix);
}

int64_t delta_parse_version(const char *name, const char *suffix)
{
    bool is_valid = strspn(name, "0123456789") == VERSION_DIGITS &&
                    (!suffix || strcmp(name + VERSION_DIGITS, suffix) == 0);

    return is_valid ? strtoll(name, NULL, 10) : -1;
}

bool delta_add_foreign_commit_hint(struct object_store *store, const char *key, struct error *err)
{
    error_context(err, "cannot continue the Delta table of %s/%s", object_store_get_location(store),
                  key);
    return error_hint(err, "Only pgcdc may write its tables. Move this table's directory away, and "
                           "resync the table with --snapshot.");
}

/* Applies the actions in the file `key` to `state`. With `exists`, it may be missing. */
static bool apply_file(struct delta_log *log, const char *key, struct log_state *state,
                       bool *exists, struct error *err)
{
    struct buf actions = {0};
    bool ok =
        object_store_read(log->store, key, (struct object_range){0}, &actions, exists, err) &&
        ((exists && !*exists) || log_state_apply_actions(state, buf_get_span(&actions), err) ||
         delta_add_foreign_commit_hint(log->store, key, err));

    buf_release(&actions);
    return ok;
}

static bool apply_optional_file(struct delta_log *log, const char *name, struct log_state *state,
                                struct error *err)
{
    char *key = delta_log_format_key(log, name);
    bool exists;
    bool ok = apply_file(log, key, state, &exists, err);

    free(key);
    return ok;
}

struct log_replay {
    struct delta_log *log;
    bool has_last_commit; /* the last commit that was known before the replay still exists */
};

static bool replay_commit(void *context, const struct object_entry *entry, struct error *err)
{
    struct log_replay *replay = context;
    struct delta_log *log = replay->log;
    int64_t version = delta_parse_version(entry->name, DELTA_COMMIT_SUFFIX);

    replay->has_last_commit |= version >= 0 && version < log->state.commit_count;
    if (version < log->state.commit_count)
        return true;

    char *key = delta_log_format_key(log, entry->name);
    bool ok = version == log->state.commit_count
                  ? apply_file(log, key, &log->state, NULL, err)
                  : error_set(err, STATUS_PERMANENT, "version %" PRId64 " is missing",
                              log->state.commit_count) ||
                        delta_add_foreign_commit_hint(log->store, key, err);
    free(key);
    return ok;
}

/* Applies the commits that log->state lacks. */
static bool replay_new_commits(struct log_replay *replay, struct error *err)
{
    struct delta_log *log = replay->log;
    char *start_after =
        mem_format(DELTA_VERSION_FORMAT, log->state.commit_count ? log->state.commit_count - 1 : 0);
    bool ok =
        object_store_list(log->store, log->directory, start_after, replay_commit, replay, err);

    free(start_after);
    return ok;
}

bool delta_log_load(struct delta_log *log, struct table_version *staged, struct error *err)
{
    struct log_state staged_state = {0};

    log_state_release(&log->state);

    bool ok = apply_optional_file(log, DELTA_SUMMARY_NAME, &log->state, err);
    log->checkpointed_commit_count = log->state.commit_count;
    ok = ok && replay_new_commits(&(struct log_replay){.log = log}, err) &&
         apply_optional_file(log, DELTA_STAGED_NAME, &staged_state, err);
    table_version_release(staged);
    *staged =
        table_version_copy(staged_state.table_id ? &staged_state.contents : &log->state.contents);
    staged->is_staged = staged_state.table_id != NULL;
    log_state_release(&staged_state);
    return ok;
}

bool delta_log_check_unchanged(struct delta_log *log, struct error *err)
{
    struct log_replay replay = {log, .has_last_commit = !log->state.commit_count};
    struct table_version known = table_version_copy(&log->state.contents);
    struct buf difference = {0};
    bool ok = replay_new_commits(&replay, err);

    if (ok && log->state.table_id)
        log_state_format_commit(&log->state, &(struct log_commit){.contents = &known}, &difference);
    if (ok && (difference.len || !replay.has_last_commit)) {
        error_set(err, STATUS_RETRY, "another process changed or removed the Delta table %s/%s",
                  object_store_get_location(log->store), log->table_directory);
        ok = error_hint(err, "Nothing is lost; run it again.");
    }
    buf_release(&difference);
    table_version_release(&known);
    return ok;
}
