/* The wire keys of the control events other than `schema`. */
#include "base/invariant.h"
#include "base/units.h"
#include "format/event_format.h"
#include "format/model_json.h"
#include "format/model_tables.h"

DEFINE_CONSTANT(new_format_version, json_integer(FORMAT_VERSION))

static bool read_commit_id(struct json_reader *reader, const json_t *json, void *value)
{
    (void)reader;
    *(struct commit_id *)value =
        (struct commit_id){(lsn_t)json_integer_value(json_array_get(json, 0)),
                           (uint32_t)json_integer_value(json_array_get(json, 1)),
                           json_integer_value(json_array_get(json, 2))};
    return true;
}

static json_t *write_commit_id(const void *value)
{
    const struct commit_id *commit = value;

    return json_pack("[III]", (json_int_t)commit->lsn, (json_int_t)commit->xid,
                     (json_int_t)commit->ts_ms);
}

static bool is_commit_id_empty(const void *value)
{
    return !((const struct commit_id *)value)->lsn;
}

const struct json_mapping COMMIT_ID_MAPPING = {sizeof(struct commit_id), .read = read_commit_id,
                                               .write = write_commit_id,
                                               .is_empty = is_commit_id_empty};

static bool read_snapshot_phase(struct json_reader *reader, const json_t *json, void *value)
{
    bool is_begin = nullable_text_equals(json_string_value(json), "begin");

    (void)reader;
    if (!is_begin && !nullable_text_equals(json_string_value(json), "end"))
        return false;
    *(enum snapshot_phase *)value = is_begin ? SNAPSHOT_PHASE_BEGIN : SNAPSHOT_PHASE_END;
    return true;
}

static json_t *write_snapshot_phase(const void *value)
{
    return json_string(*(const enum snapshot_phase *)value == SNAPSHOT_PHASE_BEGIN ? "begin"
                                                                                   : "end");
}

static const struct json_mapping SNAPSHOT_PHASE_MAPPING = {
    sizeof(enum snapshot_phase), .read = read_snapshot_phase, .write = write_snapshot_phase};

static bool is_snapshot_begin(const void *object)
{
    return ((const struct event *)object)->snapshot.phase == SNAPSHOT_PHASE_BEGIN;
}

static json_t *new_empty_row_count(const void *object)
{
    return is_snapshot_begin(object) ? NULL : json_integer(0);
}

static json_t *new_event_name(const void *object)
{
    return json_string(event_kind_get_name(((const struct event *)object)->kind));
}

/* clang-format off */
#define STRUCT struct table_identity
static const struct json_mapping IDENTITY_MAPPING = {OBJECT(
    SCALAR("schema", nspname, OMITTED),
    SCALAR("table", relname, OMITTED),
    SCALAR("oid", oid, new_zero),
    SCALAR("membership", membership, new_null))};
#undef STRUCT

#define STRUCT struct timeline_switch
static const struct json_mapping TIMELINE_SWITCH_MAPPING = {OBJECT(
    SCALAR("timeline", timeline, new_zero),
    SCALAR("lsn", lsn, new_null))};
#undef STRUCT

#define STRUCT struct server_start
static const struct json_mapping SERVER_START_MAPPING = {OBJECT(
    SCALAR("ts_ms", ts_ms, new_zero),
    SCALAR("lsn", lsn, new_null))};
#undef STRUCT

#define STRUCT struct source_upgrade
static const struct json_mapping UPGRADE_MAPPING = {OBJECT(
    SCALAR("system_id", system_id, OMITTED),
    SCALAR("old_lsn", old_lsn, new_null),
    SCALAR("lsn", lsn, new_null))};
#undef STRUCT

#define STRUCT struct filter_spec
const struct json_mapping FILTER_MAPPING = {OBJECT(
    LIST("hash", rules[RULE_HASH], TEXT_MAPPING, OMITTED),
    LIST("mask", rules[RULE_MASK], TEXT_MAPPING, OMITTED),
    LIST("drop", rules[RULE_DROP], TEXT_MAPPING, OMITTED),
    LIST("table", rules[RULE_ONLY], TEXT_MAPPING, OMITTED),
    LIST("exclude-table", rules[RULE_EXCLUDE], TEXT_MAPPING, OMITTED),
    LIST("keep", rules[RULE_KEEP], TEXT_MAPPING, OMITTED),
    LIST("where", rules[RULE_WHERE], TEXT_MAPPING, OMITTED),
    LIST("rename", rules[RULE_RENAME], TEXT_MAPPING, OMITTED),
    LIST("exclude-op", excluded_ops, TEXT_MAPPING, OMITTED))};
#undef STRUCT

#define STRUCT struct sequence_owner
static const struct json_mapping SEQUENCE_OWNER_MAPPING = {OBJECT(
    SCALAR("schema", nspname, OMITTED),
    SCALAR("table", relname, OMITTED),
    SCALAR("column", column, new_null))};
#undef STRUCT

#define STRUCT struct table_change_count
static const struct json_mapping CHANGE_COUNT_MAPPING = {OBJECT(
    SCALAR("schema", nspname, OMITTED),
    SCALAR("table", relname, OMITTED),
    SCALAR("changes", change_count, new_zero))};
#undef STRUCT

#define STRUCT struct copy_cursor
static const struct json_mapping COPY_CURSOR_MAPPING = {OBJECT(
    SCALAR("id", id, OMITTED),
    SCALAR("leaf", leaf, OMITTED),
    SCALAR("block", block, OMITTED),
    SCALAR("file", file, OMITTED),
    SCALAR("lsn", lsn, OMITTED),
    ARRAY("leaves", leaves, leaf_count, OID_MAPPING, OMITTED))};
#undef STRUCT

#define STRUCT struct backfill_entry
const struct json_mapping BACKFILL_MAPPING = {OBJECT(
    SCALAR("oid", oid, new_zero),
    SCALAR("schema", nspname, OMITTED),
    SCALAR("table", relname, OMITTED),
    SCALAR("id", request_id, OMITTED),
    SCALAR("rows", row_count, OMITTED),
    SCALAR("chunk_rows", chunk_rows, OMITTED),
    SCALAR("rows_per_s", rows_per_s, OMITTED),
    SCALAR("copied", is_copied, OMITTED),
    VALUE("cursor", cursor_json, RAW_MAPPING, OMITTED),
    VALUE("copy", copy, COPY_CURSOR_MAPPING, OMITTED))};
#undef STRUCT

#define STRUCT struct event
#define EVENT(...) {OBJECT(CONSTANT("ctl", new_event_name), __VA_ARGS__)}
#define TRANSACTION_MEMBERS \
    SCALAR("txId", transaction.xid, new_zero), \
    SCALAR("commit_lsn", transaction.commit_lsn, new_null), \
    SCALAR("ts_ms", transaction.ts_ms, new_zero)
/* A `schema` event uses SCHEMA_MAPPING instead. */
static const struct json_mapping EVENT_MAPPINGS[] = {
    [EVENT_UNKNOWN] = {OBJECT(SCALAR("ctl", unknown_name, OMITTED))},
    [EVENT_START] = EVENT(
        CONSTANT("version", new_format_version),
        SCALAR("slot", start.slot, new_null),
        SCALAR("publication", start.publication, new_null),
        SCALAR("channel", start.channel, new_null),
        SCALAR("snapshots", start.snapshots, new_false),
        SCALAR("follows", start.follows, new_false),
        SCALAR("accepts_changed_tables", start.accepts_changed_tables, OMITTED),
        SCALAR("system_id", start.system_id, OMITTED),
        SCALAR("database", start.database, OMITTED),
        SCALAR("timeline", start.timeline, OMITTED),
        OPTIONAL("history", start.history, start.history_count, start.has_history,
                 TIMELINE_SWITCH_MAPPING, new_null),
        VALUE("server_start", start.server_start, SERVER_START_MAPPING, OMITTED),
        VALUE("upgrade", start.upgrade, UPGRADE_MAPPING, OMITTED),
        SCALAR("lsn", start.lsn, new_null),
        SCALAR("wal_end", start.wal_end, OMITTED),
        LIST("tables", start.listing.tables, IDENTITY_MAPPING, new_array),
        SCALAR("seen_at", start.listing.seen_at, OMITTED),
        LIST("filters", start.filters, FILTER_MAPPING, OMITTED),
        LIST("omitted", start.listing.omitted, IDENTITY_MAPPING, OMITTED),
        SCALAR("part", start.part, OMITTED),
        VALUE("ledger", start.ledger_json, RAW_MAPPING, OMITTED)),
    [EVENT_TABLES] = EVENT(
        LIST("tables", tables.tables, IDENTITY_MAPPING, new_array),
        SCALAR("seen_at", tables.seen_at, new_null),
        ARRAY("dropped", tables.dropped_oids, tables.dropped_count, OID_MAPPING, OMITTED),
        LIST("omitted", tables.omitted, IDENTITY_MAPPING, OMITTED)),
    [EVENT_SNAPSHOT] = EVENT(
        VALUE("phase", snapshot.phase, SNAPSHOT_PHASE_MAPPING, OMITTED),
        SCALAR("schema", snapshot.nspname, OMITTED),
        SCALAR("table", snapshot.relname, OMITTED),
        SCALAR("lsn", snapshot.lsn, new_zero),
        SCALAR("row_lsn", snapshot.row_lsn, new_zero),
        SCALAR("id", snapshot.id, new_zero),
        SCALAR("chunked", snapshot.is_chunked, OMITTED),
        ARRAY("leaves", snapshot.leaves, snapshot.leaf_count, OID_MAPPING, OMITTED),
        SCALAR("merge", snapshot.merge, new_false),
        SCALAR("rows", snapshot.row_count, new_empty_row_count, .is_redundant = is_snapshot_begin),
        SCALAR("complete", snapshot.complete, OMITTED)),
    [EVENT_SEQUENCE] = EVENT(
        SCALAR("schema", sequence.nspname, OMITTED),
        SCALAR("name", sequence.name, OMITTED),
        VALUE("owner", sequence.owner, SEQUENCE_OWNER_MAPPING, OMITTED),
        SCALAR("value", sequence.value, OMITTED),
        SCALAR("called", sequence.is_called, new_false)),
    [EVENT_DESCRIBE] = EVENT(
        SCALAR("schema", describe.nspname, OMITTED),
        SCALAR("table", describe.relname, OMITTED)),
    [EVENT_BEGIN] = EVENT(TRANSACTION_MEMBERS),
    [EVENT_COMMIT] = EVENT(
        TRANSACTION_MEMBERS,
        SCALAR("changes", transaction.change_count, new_zero),
        ARRAY("counts", transaction.tables, transaction.table_count, CHANGE_COUNT_MAPPING,
              new_array)),
    [EVENT_CHECKPOINT] = EVENT(
        SCALAR("lsn", checkpoint.lsn, new_null),
        SCALAR("n", checkpoint.serial, new_zero),
        SCALAR("ts_ms", checkpoint.ts_ms, new_zero),
        OPTIONAL("backfill", checkpoint.backfill.items, checkpoint.backfill.count,
                 checkpoint.has_backfill, BACKFILL_MAPPING, OMITTED),
        SCALAR("awaited", checkpoint.is_awaited, OMITTED),
        VALUE("last_commit", checkpoint.last_commit, COMMIT_ID_MAPPING, OMITTED),
        SCALAR("idle_from", checkpoint.idle_from, OMITTED),
        SCALAR("commits_from", checkpoint.commits_from, OMITTED),
        OPTIONAL("commits", checkpoint.commits, checkpoint.commit_count, checkpoint.has_commits,
                 COMMIT_ID_MAPPING, OMITTED),
        SCALAR("diverged", checkpoint.diverged, OMITTED)),
    [EVENT_END] = EVENT(SCALAR("padding", end.padding, OMITTED)),
    [EVENT_ERROR] = EVENT(
        SCALAR("status", error.status, new_zero),
        SCALAR("message", error.message, OMITTED),
        SCALAR("detail", error.detail, OMITTED),
        SCALAR("hint", error.hint, OMITTED),
        SCALAR("log_id", error.log_id, OMITTED),
        SCALAR("ts_ms", error.ts_ms, OMITTED)),
};
#undef STRUCT
/* clang-format on */

static bool has_lsn_or_null(const json_t *json)
{
    return json_get_lsn(json, "lsn") || json_is_null(json_object_get(json, "lsn"));
}

static bool has_table_names(const json_t *json, struct table_identity_list tables)
{
    for (size_t i = 0; i < tables.count; i++)
        if (!tables.items[i].nspname || !tables.items[i].relname)
            return false;
    return json_is_array(json_object_get(json, "tables"));
}

static bool is_valid_snapshot(const json_t *json, const struct snapshot_event *snapshot)
{
    return snapshot->nspname && snapshot->relname && snapshot->lsn &&
           (snapshot->phase == SNAPSHOT_PHASE_BEGIN ||
            (snapshot->phase == SNAPSHOT_PHASE_END &&
             json_is_integer(json_object_get(json, "rows"))));
}

/* Returns the members that the kind of `event` requires if `json` lacks one of them, or NULL. */
static const char *find_missing_members(const json_t *json, const struct event *event)
{
    switch (event->kind) {
    case EVENT_START:
        return event->start.system_id && event->start.database && has_lsn_or_null(json) &&
                       has_table_names(json, event->start.listing.tables)
                   ? NULL
                   : "system_id, database, lsn and tables";
    case EVENT_TABLES:
        return has_table_names(json, event->tables.tables) ? NULL : "tables";
    case EVENT_SNAPSHOT:
        return is_valid_snapshot(json, &event->snapshot)
                   ? NULL
                   : "phase, schema, table, lsn and, at the end, rows";
    case EVENT_SEQUENCE:
        return event->sequence.nspname && event->sequence.name && event->sequence.value
                   ? NULL
                   : "schema, name and value";
    case EVENT_CHECKPOINT:
        return has_lsn_or_null(json) ? NULL : "lsn, a whole number or null";
    default:
        return NULL;
    }
}

static bool validate_event(const json_t *json, const struct event *event, struct error *err)
{
    if (event->kind == EVENT_START && json_get_int(json, "version") != FORMAT_VERSION) {
        error_set(err, STATUS_PERMANENT, "cannot read format version %" PRId64,
                  json_get_int(json, "version"));
        return error_hint(err,
                          "This pgcdc reads version %d; install the release that wrote the input.",
                          FORMAT_VERSION);
    }
    if (json_array_size(json_object_get(json, "tables")) > EVENT_MAX_TABLES)
        return error_set(err, STATUS_PERMANENT, "more than the limit of %d tables",
                         EVENT_MAX_TABLES);

    const char *missing = find_missing_members(json, event);
    return !missing || error_set(err, STATUS_PERMANENT, "a \"%s\" line needs %s",
                                 event_kind_get_name(event->kind), missing);
}

struct event *event_from_json(const json_t *json, struct error *err)
{
    const char *name = json_get_text(json, "ctl");
    struct event borrowed = {.kind =
                                 name ? event_kind_from_name(span_from_text(name)) : EVENT_UNKNOWN};
    struct json_reader reader = {0};
    struct event *event = NULL;

    if (borrowed.kind == EVENT_SCHEMA) {
        borrowed.schema = table_schema_from_json(json, err);
        event = borrowed.schema ? event_copy(&borrowed) : NULL;
        table_schema_unref(borrowed.schema);
        return event;
    }
    json_mapping_read(&EVENT_MAPPINGS[borrowed.kind], &reader, json, &borrowed);
    if (validate_event(json, &borrowed, err))
        event = event_copy(&borrowed);
    json_reader_release(&reader);
    return event;
}

json_t *event_to_json(const struct event *event)
{
    ASSERT(event->kind != EVENT_CHANGE);

    json_t *json = event->kind == EVENT_SCHEMA
                       ? table_schema_to_json(event->schema)
                       : json_mapping_write(&EVENT_MAPPINGS[event->kind], event);

    if (nullable_text_equals(json_object_iter_key(json_object_iter(json)), "ctl"))
        return json;

    /* Readers find a restart after a torn line by its first bytes, so "ctl" must come first. */
    json_t *reordered = json_pack("{so*}", "ctl", new_event_name(event));

    if (event->kind == EVENT_UNKNOWN)
        json_object_set(reordered, "ctl", json_object_get(json, "ctl"));
    json_object_update_new(reordered, json);
    return reordered;
}

/* Defines `tag`_to_json() and `tag`_from_json() for a struct with `items` and `count`. */
#define DEFINE_LIST_CONVERSIONS(tag, mapping)                                         \
    json_t *tag##_to_json(struct tag list)                                            \
    {                                                                                 \
        return json_mapping_write_array(&(mapping), list.items, list.count);          \
    }                                                                                 \
    struct tag tag##_from_json(const json_t *json)                                    \
    {                                                                                 \
        struct json_reader reader = {0};                                              \
        struct tag list;                                                              \
        list.items = json_mapping_read_array(&(mapping), &reader, json, &list.count); \
        list = tag##_copy(list);                                                      \
        json_reader_release(&reader);                                                 \
        return list;                                                                  \
    }

DEFINE_LIST_CONVERSIONS(backfill_list, BACKFILL_MAPPING)
DEFINE_LIST_CONVERSIONS(filter_list, FILTER_MAPPING)
DEFINE_LIST_CONVERSIONS(table_identity_list, IDENTITY_MAPPING)

json_t *change_position_to_json(struct change_position position)
{
    return json_pack("{sI sI sI}", "commit_lsn", (json_int_t)position.commit_lsn, "lsn",
                     (json_int_t)position.lsn, "seq", (json_int_t)position.seq);
}

struct change_position change_position_from_json(const json_t *json)
{
    return (struct change_position){json_get_lsn(json, "commit_lsn"), json_get_lsn(json, "lsn"),
                                    (uint64_t)json_get_int(json, "seq")};
}
