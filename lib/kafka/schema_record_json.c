/* Serializes and parses the records of the schema topic. */
#include <stdlib.h>

#include "base/invariant.h"
#include "format/model_json.h"
#include "kafka/debezium/convert.h"
#include "kafka/schema_record.h"
#include "kafka/topic.h"

enum { SCHEMA_TOPIC_VERSION = 1 };

/* By enum decimal_mode. */
static const char *const DECIMAL_MODE_NAMES[] = {"precise", "precise", "string", "double"};

static json_t *integer_array_to_json(const int64_t *items, size_t count)
{
    json_t *array = json_array();

    for (size_t i = 0; i < count; i++)
        json_array_append_new(array, json_integer(items[i]));
    return array;
}

/* Returns an array of *count integers, which the caller frees. `array` may be NULL. */
static int64_t *integer_array_from_json(const json_t *array, size_t *count)
{
    *count = json_array_size(array);

    int64_t *items = mem_alloc_zeroed(*count, sizeof *items);
    for (size_t i = 0; i < *count; i++)
        items[i] = json_integer_value(json_array_get(array, i));
    return items;
}

/* The entry id is a hash of this object, so its members and their order must never change. */
static json_t *build_hashed_members(const struct schema_record *entry)
{
    return json_pack("{si ss ss ss ss sb so}", "version", SCHEMA_TOPIC_VERSION, "topic",
                     entry->topic, "source", entry->source, "format", entry->format_name, "decimal",
                     DECIMAL_MODE_NAMES[entry->decimal_mode], "keyed", entry->is_keyed, "schema",
                     table_schema_to_json(entry->schema));
}

char *schema_record_compute_entry_id(const struct schema_record *entry)
{
    json_t *json = build_hashed_members(entry);
    struct buf text = {0};

    json_util_write(&text, json);
    char *id = mem_copy_text(stable_hash_compute(buf_get_span(&text)).text);
    buf_release(&text);
    json_decref(json);
    return id;
}

static json_t *serialize_entry(const struct schema_record *entry, struct buf *key)
{
    json_t *json = build_hashed_members(entry);

    buf_printf(key, "entry %s", entry->entry_id);
    json_object_set_new(json, "entry", json_string(entry->entry_id));
    json_object_set_new(json, "lsn", json_util_new_lsn(entry->lsn));
    return json;
}

/* Takes ownership of `line`, which becomes the member `kind`. */
static json_t *serialize_control_record(const struct schema_record *record, const char *kind,
                                        json_t *line, struct buf *key)
{
    buf_printf(key, "%s %s", kind, record->table_label);
    if (record->truncated_partition)
        buf_printf(key, " %s", record->truncated_partition);
    return json_pack("{si ss ss so}", "version", SCHEMA_TOPIC_VERSION, "entry", record->entry_id,
                     "table", record->table_label, kind, line);
}

static json_t *snapshot_start_to_json(const struct snapshot_start *start)
{
    return json_pack("{sI so ss so}", "feed", (json_int_t)start->feed_tag, "numbers",
                     integer_array_to_json(start->sequence_numbers, start->sequence_number_count),
                     "cluster", start->cluster_id, "offsets",
                     integer_array_to_json(start->offsets, start->offset_count));
}

char *snapshot_start_format(const struct snapshot_start *start)
{
    json_t *json = snapshot_start_to_json(start);
    struct buf text = {0};

    json_util_write(&text, json);
    json_decref(json);
    return buf_detach(&text);
}

static json_t *serialize_snapshot(const struct schema_record *record, struct buf *key)
{
    const struct snapshot_start *start = &record->snapshot_start;
    json_t *json =
        serialize_control_record(record, "snapshot", event_to_json(record->snapshot_end), key);

    if (start->cluster_id)
        json_object_set_new(json, "start", snapshot_start_to_json(start));
    return json;
}

static json_t *serialize_truncate(const struct schema_record *record, struct buf *key,
                                  struct error *err)
{
    json_t *line = json_util_parse(span_from_text(record->truncate_line), err);

    return line ? serialize_control_record(record, "truncate", line, key) : NULL;
}

static json_t *serialize_populated(const struct schema_record *record, struct buf *key)
{
    buf_printf(key, "topic %s", record->topic);
    return json_pack("{si ss ss ss}", "version", SCHEMA_TOPIC_VERSION, "entry", record->entry_id,
                     "topic", record->topic, "populated", record->populated);
}

bool schema_record_serialize(const struct schema_record *record, struct buf *key, struct buf *value,
                             struct error *err)
{
    json_t *json;

    ASSERT(record->kind != SCHEMA_RECORD_OTHER);
    if (record->kind == SCHEMA_RECORD_ENTRY)
        json = serialize_entry(record, key);
    else if (record->kind == SCHEMA_RECORD_SNAPSHOT)
        json = serialize_snapshot(record, key);
    else if (record->kind == SCHEMA_RECORD_POPULATED)
        json = serialize_populated(record, key);
    else if (!(json = serialize_truncate(record, key, err)))
        return false;
    json_util_write(value, json);
    json_decref(json);
    return true;
}

static bool parse_entry(const json_t *json, struct schema_record *entry, struct error *err)
{
    entry->kind = SCHEMA_RECORD_ENTRY;
    entry->source = mem_copy_text(json_get_text(json, "source"));
    entry->format_name = mem_copy_text(json_get_text(json, "format"));
    entry->decimal_mode = json_text_equals(json, "decimal", "precise")  ? DECIMAL_PRECISE
                          : json_text_equals(json, "decimal", "double") ? DECIMAL_DOUBLE
                                                                        : DECIMAL_STRING;
    entry->is_keyed = json_get_flag(json, "keyed");
    entry->lsn = json_get_lsn(json, "lsn");
    if (!entry->topic || !entry->source || !entry->format_name)
        return error_set(err, STATUS_PERMANENT,
                         "a schema entry needs a topic, a source and a format");
    entry->schema = table_schema_from_json(json_object_get(json, "schema"), err);
    return entry->schema != NULL;
}

static struct snapshot_start snapshot_start_from_json(const json_t *json)
{
    struct snapshot_start start = {.feed_tag = json_get_int(json, "feed"),
                                   .cluster_id = mem_copy_text(json_get_text(json, "cluster"))};

    start.sequence_numbers =
        integer_array_from_json(json_object_get(json, "numbers"), &start.sequence_number_count);
    start.offsets = integer_array_from_json(json_object_get(json, "offsets"), &start.offset_count);
    return start;
}

struct snapshot_start snapshot_start_parse(const char *text)
{
    json_t *json = text ? json_loads(text, 0, NULL) : NULL;
    struct snapshot_start start = snapshot_start_from_json(json);

    json_decref(json);
    return start;
}

static bool parse_snapshot(const json_t *json, struct schema_record *record, struct error *err)
{
    record->kind = SCHEMA_RECORD_SNAPSHOT;
    record->snapshot_start = snapshot_start_from_json(json_object_get(json, "start"));
    if (!(record->snapshot_end = event_from_json(json_object_get(json, "snapshot"), err)))
        return false;
    return (record->snapshot_end->kind == EVENT_SNAPSHOT && record->table_label) ||
           error_set(err, STATUS_PERMANENT, "a snapshot record needs a table and a snapshot line");
}

static bool parse_record(const json_t *json, struct schema_record *record, struct error *err)
{
    if (json_get_int(json, "version") != SCHEMA_TOPIC_VERSION || !record->entry_id) {
        error_set(err, STATUS_PERMANENT, "cannot read a record of version %" PRId64,
                  json_get_int(json, "version"));
        return error_hint(err, "This pgcdc reads version %d; install the release that wrote it.",
                          SCHEMA_TOPIC_VERSION);
    }
    record->topic = mem_copy_text(json_get_text(json, "topic"));
    record->table_label = mem_copy_text(json_get_text(json, "table"));
    if (json_object_get(json, "schema"))
        return parse_entry(json, record, err);
    if (json_object_get(json, "snapshot"))
        return parse_snapshot(json, record, err);
    if (json_is_object(json_object_get(json, "truncate"))) {
        struct buf line = {0};

        json_util_write(&line, json_object_get(json, "truncate"));
        record->kind = SCHEMA_RECORD_TRUNCATE;
        record->truncate_line = buf_detach(&line);
    } else if (record->topic && json_get_text(json, "populated")) {
        record->kind = SCHEMA_RECORD_POPULATED;
        record->populated = mem_copy_text(json_get_text(json, "populated"));
    }
    return true;
}

struct schema_record *schema_record_parse(struct span value, struct error *err)
{
    json_t *json = value.data ? json_util_parse(value, err) : NULL;
    struct schema_record *record =
        schema_record_new(SCHEMA_RECORD_OTHER, json_get_text(json, "entry"));
    bool ok = !value.data || (json && parse_record(json, record, err));

    json_decref(json);
    if (ok)
        return record;
    schema_record_free(record);
    return NULL;
}
