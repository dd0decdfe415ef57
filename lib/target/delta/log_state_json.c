/* Writes and replays the actions of a Delta log. */
#include <stdlib.h>

#include "base/json_util.h"
#include "base/random.h"
#include "base/wait.h"
#include "model/table_schema.h"
#include "target/delta/log_state.h"
#include "types/text.h"

#define ENGINE_NAME "pgcdc/"

static void write_action(struct buf *out, const char *name, json_t *members)
{
    json_util_write_line(out, json_pack("{so}", name, members));
}

static void write_protocol(struct buf *out, bool has_ntz_feature)
{
    write_action(out, "protocol",
                 has_ntz_feature
                     ? json_pack("{si si s[s] s[s]}", "minReaderVersion", FEATURE_READER_VERSION,
                                 "minWriterVersion", FEATURE_WRITER_VERSION, "readerFeatures",
                                 DELTA_NTZ_FEATURE, "writerFeatures", DELTA_NTZ_FEATURE)
                     : json_pack("{si si}", "minReaderVersion", BASIC_READER_VERSION,
                                 "minWriterVersion", BASIC_WRITER_VERSION));
}

static void write_metadata(struct buf *out, const struct log_state *state,
                           const struct table_version *contents)
{
    char *schema = delta_format_schema(contents);
    char *id = state->table_id ? mem_copy_text(state->table_id) : random_format_uuid();

    write_action(
        out, "metaData",
        json_pack("{ss s{ss s{}} ss s[] s{ss*} sI}", "id", id, "format", "provider", "parquet",
                  "options", "schemaString", schema, "partitionColumns", "configuration",
                  DELTA_OWNER_PROPERTY, contents->owner, "createdTime",
                  (json_int_t)(state->table_id ? state->created_ms : clock_get_wall_ms())));
    free(schema);
    free(id);
}

static void write_txn(struct buf *out, const char *app_id, int64_t position)
{
    if (app_id)
        write_action(out, "txn",
                     json_pack("{ss sI}", "appId", app_id, "version", (json_int_t)position));
}

static json_t *format_tags(const struct data_file *file)
{
    struct buf range = {0};

    text_add_hex(&range, (struct span){file->min_key.bytes, KEY_PREFIX_SIZE});
    text_add_hex(&range, (struct span){file->max_key.bytes, KEY_PREFIX_SIZE});

    json_t *tags = json_pack("{ss* ss* ss*}", "pgcdc.key", file->key_names, "pgcdc.keyRange",
                             file->key_names ? buf_get_text(&range) : NULL, "pgcdc.full",
                             file->is_full ? "true" : NULL);
    buf_release(&range);
    return tags;
}

static void write_add(struct buf *out, const struct data_file *file, bool changes_data)
{
    write_action(out, "add",
                 json_pack("{ss s{} sI sI sb ss* so*}", "path", file->name, "partitionValues",
                           "size", (json_int_t)file->size, "modificationTime",
                           (json_int_t)file->modified_ms, "dataChange", changes_data, "stats",
                           file->statistics, "tags", format_tags(file)));
}

static void write_remove(struct buf *out, const char *name, int64_t removed_ms, bool changes_data)
{
    write_action(out, "remove",
                 json_pack("{ss sI sb}", "path", name, "deletionTimestamp", (json_int_t)removed_ms,
                           "dataChange", changes_data));
}

static bool has_ntz_column(const struct table_version *contents)
{
    for (size_t i = 0; i < contents->column_count; i++)
        if (contents->columns[i].type.kind == DATUM_TIMESTAMP)
            return true;
    return false;
}

void log_state_format_commit(const struct log_state *state, const struct log_commit *commit,
                             struct buf *out)
{
    const struct data_file_list *old_files = &state->contents.files;
    const struct data_file_list *new_files = &commit->contents->files;
    bool needs_ntz_feature = has_ntz_column(commit->contents);
    int64_t now_ms = clock_get_wall_ms();
    size_t start = out->len;

    write_action(out, "commitInfo",
                 json_pack("{sI ss s{} ss}", "timestamp", (json_int_t)now_ms, "operation",
                           commit->is_compaction ? "OPTIMIZE" : "WRITE", "operationParameters",
                           "engineInfo", ENGINE_NAME PGCDC_VERSION));
    write_txn(out, commit->app_id, commit->position);

    size_t header_end = out->len;
    if (!state->table_id || (needs_ntz_feature && !state->has_ntz_feature))
        write_protocol(out, needs_ntz_feature);
    if (!table_version_has_same_metadata(&state->contents, commit->contents))
        write_metadata(out, state, commit->contents);
    for (size_t i = 0; i < old_files->count; i++)
        if (data_file_list_find(new_files, old_files->items[i]->name) < 0)
            write_remove(out, old_files->items[i]->name, now_ms, !commit->is_compaction);
    for (size_t i = 0; i < new_files->count; i++)
        if (data_file_list_find(old_files, new_files->items[i]->name) < 0)
            write_add(out, new_files->items[i], !commit->is_compaction);
    if (out->len == header_end)
        out->len = start;
}

void log_state_format_summary(const struct log_state *state, struct buf *out)
{
    write_action(out, "commitInfo",
                 json_pack("{ss sI}", "engineInfo", ENGINE_NAME PGCDC_VERSION, "commitCount",
                           (json_int_t)state->commit_count));
    write_txn(out, state->app_id, state->position);
    write_protocol(out, state->has_ntz_feature);
    write_metadata(out, state, &state->contents);
    for (size_t i = 0; i < state->removed_file_count; i++)
        write_remove(out, state->removed_files[i].name, state->removed_files[i].removed_ms, false);
    for (size_t i = 0; i < state->contents.files.count; i++)
        write_add(out, state->contents.files.items[i], false);
}

static bool apply_metadata(struct log_state *state, const json_t *action)
{
    struct data_file_list files = state->contents.files;

    state->contents.files = (struct data_file_list){0};
    table_version_release(&state->contents);
    state->contents.files = files;
    state->contents.owner = mem_copy_text(
        json_get_text(json_object_get(action, "configuration"), DELTA_OWNER_PROPERTY));
    free(state->table_id);
    state->table_id = mem_copy_text(json_get_text(action, "id"));
    state->created_ms = json_get_int(action, "createdTime");
    return state->table_id &&
           delta_parse_schema(json_get_text(action, "schemaString"), &state->contents);
}

static struct data_file *parse_add(const json_t *action)
{
    const json_t *tags = json_object_get(action, "tags");
    const char *range_text = json_get_text(tags, "pgcdc.keyRange");
    struct data_file *file = data_file_new();
    struct buf range = {0};

    file->name = mem_copy_text(json_get_text(action, "path"));
    file->size = (uint64_t)json_get_int(action, "size");
    file->modified_ms = json_get_int(action, "modificationTime");
    file->is_full = json_text_equals(tags, "pgcdc.full", "true");
    file->statistics = mem_copy_text(json_get_text(action, "stats"));
    if (range_text && text_decode_hex(&range, span_from_text(range_text)) &&
        range.len == 2 * KEY_PREFIX_SIZE) {
        file->key_names = mem_copy_text(json_get_text(tags, "pgcdc.key"));
        memcpy(file->min_key.bytes, range.data, KEY_PREFIX_SIZE);
        memcpy(file->max_key.bytes, range.data + KEY_PREFIX_SIZE, KEY_PREFIX_SIZE);
    }
    buf_release(&range);
    return file;
}

/* Returns true if `action` names a file directly in the table's directory. */
static bool has_valid_path(const json_t *action)
{
    const char *path = json_get_text(action, "path");

    return path && !strchr(path, '/');
}

/* Applies an action that pgcdc wrote. The files to add are collected in `added`. */
static bool apply_action(struct log_state *state, const char *name, const json_t *action,
                         struct data_file_list *added)
{
    if (strcmp(name, "metaData") == 0)
        return apply_metadata(state, action);
    if (strcmp(name, "protocol") == 0) {
        state->has_ntz_feature = json_get_int(action, "minReaderVersion") == FEATURE_READER_VERSION;
    } else if (strcmp(name, "txn") == 0) {
        free(state->app_id);
        state->app_id = mem_copy_text(json_get_text(action, "appId"));
        state->position = json_get_int(action, "version");
    } else if (strcmp(name, "add") == 0 && has_valid_path(action)) {
        data_file_list_append(added, parse_add(action));
    } else if (strcmp(name, "remove") == 0 && has_valid_path(action)) {
        state->removed_files =
            mem_grow(state->removed_files, &state->removed_file_capacity,
                     state->removed_file_count + 1, sizeof *state->removed_files);
        state->removed_files[state->removed_file_count++] =
            (struct removed_file){mem_copy_text(json_get_text(action, "path")),
                                  json_get_int(action, "deletionTimestamp")};
    } else {
        return false;
    }
    return true;
}

/* Drops the removed files from `first_removed` on, and steals the files of `added`. */
static void update_files(struct log_state *state, size_t first_removed,
                         struct data_file_list *added)
{
    struct data_file_list *files = &state->contents.files;
    bool *is_removed = mem_alloc_zeroed(files->count, sizeof *is_removed);

    for (size_t i = first_removed; i < state->removed_file_count; i++) {
        ptrdiff_t index = data_file_list_find(files, state->removed_files[i].name);

        if (index >= 0)
            is_removed[index] = true;
    }
    for (size_t i = 0; i < files->count; i++)
        if (!is_removed[i])
            data_file_list_append(added, data_file_ref(files->items[i]));
    data_file_list_replace(files, added);
    free(is_removed);
}

bool log_state_apply_actions(struct log_state *state, struct span actions, struct error *err)
{
    size_t first_removed = state->removed_file_count;
    struct data_file_list added = {0};
    bool is_own = false;
    bool ok = actions.len > 0;

    state->commit_count++;
    for (struct span line; ok && span_consume_line(&actions, &line);) {
        json_t *wrapper = json_loadb(line.data, line.len, 0, NULL);
        const char *name = json_object_iter_key(json_object_iter(wrapper));
        const json_t *action = name ? json_object_get(wrapper, name) : NULL;
        const char *engine = json_get_text(action, "engineInfo");

        /* A commit with only this action, as of another program's VACUUM, changes nothing. */
        if (name && strcmp(name, "commitInfo") == 0) {
            is_own = text_has_prefix(engine, ENGINE_NAME);
            if (is_own && json_get_int(action, "commitCount"))
                state->commit_count = json_get_int(action, "commitCount");
        } else {
            ok = name && is_own && apply_action(state, name, action, &added);
        }
        json_decref(wrapper);
    }
    update_files(state, first_removed, &added);
    return ok || error_set(err, STATUS_PERMANENT, "another program wrote it, or it is damaged");
}

void log_state_release(struct log_state *state)
{
    for (size_t i = 0; i < state->removed_file_count; i++)
        free(state->removed_files[i].name);
    free(state->removed_files);
    free(state->table_id);
    free(state->app_id);
    table_version_release(&state->contents);
    *state = (struct log_state){0};
}
