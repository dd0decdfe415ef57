/* A checkpoint is a Parquet file with a struct column for each kind of action, and a row for each
 * action. */
#include "target/delta/checkpoint.h"

#include <stdlib.h>

#include "parquet/writer.h"

/* clang-format off */
#define VALUE_FIELD(name, datum_kind) {name, .type.kind = (datum_kind)}
#define LIST_FIELD(name) {name, .type.is_list = true}
#define MAP_FIELD(name) {name, .is_map = true}
#define STRUCT_FIELD(name, fields) {name, .children = (fields), .child_count = COUNT_OF(fields)}

static const struct parquet_field TXN_FIELDS[] = {
    VALUE_FIELD("appId", DATUM_STRING), VALUE_FIELD("version", DATUM_INT64),
    VALUE_FIELD("lastUpdated", DATUM_INT64),
};
static const struct parquet_field ADD_FIELDS[] = {
    VALUE_FIELD("path", DATUM_STRING), MAP_FIELD("partitionValues"),
    VALUE_FIELD("size", DATUM_INT64), VALUE_FIELD("modificationTime", DATUM_INT64),
    VALUE_FIELD("dataChange", DATUM_BOOL), VALUE_FIELD("stats", DATUM_STRING),
};
static const struct parquet_field REMOVE_FIELDS[] = {
    VALUE_FIELD("path", DATUM_STRING), VALUE_FIELD("deletionTimestamp", DATUM_INT64),
    VALUE_FIELD("dataChange", DATUM_BOOL),
};
static const struct parquet_field FORMAT_FIELDS[] = {
    VALUE_FIELD("provider", DATUM_STRING), MAP_FIELD("options"),
};
static const struct parquet_field METADATA_FIELDS[] = {
    VALUE_FIELD("id", DATUM_STRING), STRUCT_FIELD("format", FORMAT_FIELDS),
    VALUE_FIELD("schemaString", DATUM_STRING), LIST_FIELD("partitionColumns"),
    MAP_FIELD("configuration"), VALUE_FIELD("createdTime", DATUM_INT64),
    VALUE_FIELD("name", DATUM_STRING), VALUE_FIELD("description", DATUM_STRING),
};
static const struct parquet_field PROTOCOL_FIELDS[] = {
    VALUE_FIELD("minReaderVersion", DATUM_INT32), VALUE_FIELD("minWriterVersion", DATUM_INT32),
    LIST_FIELD("readerFeatures"), LIST_FIELD("writerFeatures"),
};
/* clang-format on */

enum action_kind { ACTION_TXN, ACTION_ADD, ACTION_REMOVE, ACTION_METADATA, ACTION_PROTOCOL };

static const struct parquet_field ACTION_FIELDS[] = {
    [ACTION_TXN] = STRUCT_FIELD("txn", TXN_FIELDS),
    [ACTION_ADD] = STRUCT_FIELD("add", ADD_FIELDS),
    [ACTION_REMOVE] = STRUCT_FIELD("remove", REMOVE_FIELDS),
    [ACTION_METADATA] = STRUCT_FIELD("metaData", METADATA_FIELDS),
    [ACTION_PROTOCOL] = STRUCT_FIELD("protocol", PROTOCOL_FIELDS),
};

static const struct datum EMPTY_COLLECTION = {"", 0};
static const struct datum FALSE_DATUM = {"", 1};

struct checkpoint_writer {
    struct parquet_writer *parquet;
    struct buf members; /* of the current action */
    struct buf row;
    int64_t action_count;
};

static void add_text(struct buf *out, const char *text)
{
    if (text)
        datum_add_bytes(out, span_from_text(text));
    else
        datum_add_null(out);
}

static void add_int32(struct buf *out, uint32_t number)
{
    buf_add_le32(out, sizeof number);
    buf_add_le32(out, number);
}

static void add_int64(struct buf *out, int64_t number)
{
    buf_add_le32(out, sizeof number);
    buf_add_le64(out, (uint64_t)number);
}

/* Writes writer->members as an action, and clears them. */
static bool write_action(struct checkpoint_writer *writer, enum action_kind kind, struct error *err)
{
    writer->row.len = 0;
    for (enum action_kind previous = 0; previous < kind; previous++)
        datum_add_null(&writer->row);
    datum_add_bytes(&writer->row, buf_get_span(&writer->members));
    writer->members.len = 0;
    writer->action_count++;
    return parquet_writer_add_row(writer->parquet, buf_get_span(&writer->row), err);
}

static bool write_protocol(struct checkpoint_writer *writer, const struct log_state *state,
                           struct error *err)
{
    struct buf *members = &writer->members;

    add_int32(members, state->has_ntz_feature ? FEATURE_READER_VERSION : BASIC_READER_VERSION);
    add_int32(members, state->has_ntz_feature ? FEATURE_WRITER_VERSION : BASIC_WRITER_VERSION);
    for (int list_index = 0; state->has_ntz_feature && list_index < 2; list_index++) {
        size_t start = datum_begin(members);

        add_text(members, DELTA_NTZ_FEATURE);
        datum_end(members, start);
    }
    return write_action(writer, ACTION_PROTOCOL, err);
}

static bool write_metadata(struct checkpoint_writer *writer, const struct log_state *state,
                           struct error *err)
{
    struct buf *members = &writer->members;
    char *schema = delta_format_schema(&state->contents);

    add_text(members, state->table_id);

    size_t start = datum_begin(members);
    add_text(members, "parquet");
    datum_add(members, EMPTY_COLLECTION);
    datum_end(members, start);
    add_text(members, schema);
    datum_add(members, EMPTY_COLLECTION);
    start = datum_begin(members);
    if (state->contents.owner) {
        add_text(members, DELTA_OWNER_PROPERTY);
        add_text(members, state->contents.owner);
    }
    datum_end(members, start);
    add_int64(members, state->created_ms);
    free(schema);
    return write_action(writer, ACTION_METADATA, err);
}

static bool write_actions(struct checkpoint_writer *writer, const struct log_state *state,
                          struct error *err)
{
    struct buf *members = &writer->members;
    bool ok = write_protocol(writer, state, err) && write_metadata(writer, state, err);

    if (ok && state->app_id) {
        add_text(members, state->app_id);
        add_int64(members, state->position);
        ok = write_action(writer, ACTION_TXN, err);
    }
    for (size_t i = 0; ok && i < state->contents.files.count; i++) {
        const struct data_file *file = state->contents.files.items[i];

        add_text(members, file->name);
        datum_add(members, EMPTY_COLLECTION);
        add_int64(members, (int64_t)file->size);
        add_int64(members, file->modified_ms);
        datum_add(members, FALSE_DATUM);
        add_text(members, file->statistics);
        ok = write_action(writer, ACTION_ADD, err);
    }
    for (size_t i = 0; ok && i < state->removed_file_count; i++) {
        add_text(members, state->removed_files[i].name);
        add_int64(members, state->removed_files[i].removed_ms);
        datum_add(members, FALSE_DATUM);
        ok = write_action(writer, ACTION_REMOVE, err);
    }
    return ok;
}

/* Stores `text` as the log's file `name`, and releases it. */
static bool write_log_file(const struct delta_log *log, const char *name, struct buf *text,
                           struct error *err)
{
    char *key = delta_log_format_key(log, name);
    bool ok = object_store_write(log->store, key, buf_get_span(text), err);

    free(key);
    buf_release(text);
    return ok;
}

static bool write_checkpoint_file(const struct delta_log *log, struct error *err)
{
    int64_t version = log->state.commit_count - 1;
    char *key = delta_format_version_key(log->directory, version, DELTA_CHECKPOINT_SUFFIX);
    struct checkpoint_writer writer = {
        .parquet =
            parquet_writer_open(log->store, key, ACTION_FIELDS, COUNT_OF(ACTION_FIELDS), err)};
    struct buf pointer = {0};
    uint64_t size;
    bool ok = writer.parquet && write_actions(&writer, &log->state, err) &&
              parquet_writer_finish(writer.parquet, &size, err);

    parquet_writer_close(writer.parquet);
    buf_release(&writer.members);
    buf_release(&writer.row);
    free(key);
    if (!ok)
        return false;
    buf_printf(&pointer, "{\"version\":%" PRId64 ",\"size\":%" PRId64 "}\n", version,
               writer.action_count);
    return write_log_file(log, "_last_checkpoint", &pointer, err);
}

bool delta_write_checkpoint(struct delta_log *log, struct error *err)
{
    struct buf summary = {0};

    if (log->checkpointed_commit_count != log->state.commit_count &&
        !write_checkpoint_file(log, err))
        return false;
    log->checkpointed_commit_count = log->state.commit_count;
    log_state_format_summary(&log->state, &summary);
    return write_log_file(log, DELTA_SUMMARY_NAME, &summary, err);
}
