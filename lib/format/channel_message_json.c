/* The wire keys of channel messages. */
#include "format/model_json.h"
#include "format/model_tables.h"

static const char *const MESSAGE_NAMES[] = {
    [CHANNEL_KNOCK] = "knock", [CHANNEL_HELLO] = "hello", [CHANNEL_ACK] = "ack"};

static json_t *new_message_name(const void *object)
{
    return json_string(MESSAGE_NAMES[((const struct channel_message *)object)->kind]);
}

/* A hello without a ledger, as from a relay, omits the ledger's members. Steals `empty_value`. */
static json_t *omit_without_ledger(const void *object, json_t *empty_value)
{
    if (((const struct channel_message *)object)->hello.ledger_version)
        return empty_value;
    json_decref(empty_value);
    return NULL;
}

/* clang-format off */
DEFINE_CONSTANT(new_ledger_null, omit_without_ledger(object, json_null()))
DEFINE_CONSTANT(new_ledger_zero, omit_without_ledger(object, json_integer(0)))
DEFINE_CONSTANT(new_ledger_array, omit_without_ledger(object, json_array()))

#define STRUCT struct source_history
static const struct json_mapping SOURCE_HISTORY_MAPPING = {MEMBERS(
    SCALAR("system_id", system_id, OMITTED),
    SCALAR("server_start_ms", server_start_ms, OMITTED),
    SCALAR("publication", publication, OMITTED),
    VALUE("last_commit", last_commit, COMMIT_ID_MAPPING, OMITTED),
    SCALAR("idle_from", idle_from, OMITTED),
    SCALAR("upgrade_lsn", upgrade_lsn, OMITTED),
    SCALAR("reset_lsn", reset_lsn, OMITTED),
    SCALAR("diverged", divergence, OMITTED))};
#undef STRUCT

#define STRUCT struct sink_table
static const struct json_mapping SINK_TABLE_MAPPING = {OBJECT(
    SCALAR("schema", nspname, OMITTED),
    SCALAR("table", relname, OMITTED),
    SCALAR("oid", oid, new_zero),
    SCALAR("membership", membership, new_null),
    SCALAR("snapshot", snapshot_lsn, new_null),
    SCALAR("copied", is_copied, new_false),
    SCALAR("stale", is_stale, new_false),
    SCALAR("stale_reason", stale_reason, OMITTED),
    SCALAR("follows_drop", follows_drop, OMITTED),
    ARRAY("stale_leaves", stale_leaves, stale_leaf_count, OID_MAPPING, OMITTED),
    ARRAY("leaves", leaves, leaf_count, OID_MAPPING, OMITTED))};
#undef STRUCT

#define STRUCT struct sink_foreign_table
static const struct json_mapping FOREIGN_TABLE_MAPPING = {OBJECT(
    SCALAR("schema", nspname, OMITTED),
    SCALAR("table", relname, OMITTED),
    POINTER("first_record", first_record, FIRST_RECORD_MAPPING, OMITTED))};
#undef STRUCT

#define STRUCT struct table_description
static const struct json_mapping DESCRIPTION_MAPPING = {OBJECT(
    SCALAR("schema", nspname, OMITTED),
    SCALAR("table", relname, OMITTED),
    OPTIONAL("columns", columns, column_count, has_columns, COLUMN_MAPPING, new_null))};
#undef STRUCT

#define STRUCT struct channel_message
#define MESSAGE_MEMBERS CONSTANT("msg", new_message_name), SCALAR("channel", channel, OMITTED)
#define SINK_STATE_MEMBERS \
    POINTER("described", described, DESCRIPTION_MAPPING, OMITTED), \
    OPTIONAL("tables", tables.items, tables.count, has_tables, SINK_TABLE_MAPPING, OMITTED)
static const struct json_mapping MESSAGE_MAPPINGS[] = {
    [CHANNEL_UNKNOWN] = {OBJECT(
        SCALAR("msg", unknown_name, OMITTED),
        SCALAR("channel", channel, OMITTED),
        SINK_STATE_MEMBERS)},
    [CHANNEL_KNOCK] = {OBJECT(MESSAGE_MEMBERS)},
    [CHANNEL_HELLO] = {OBJECT(
        MESSAGE_MEMBERS,
        SCALAR("version", hello.ledger_version, OMITTED),
        SCALAR("first", hello.first_lsn, new_ledger_null),
        SCALAR("lsn", lsn, new_null),
        SCALAR("timeline", hello.timeline, new_ledger_zero),
        OPTIONAL("backfill", hello.backfill.items, hello.backfill.count, hello.has_backfill,
                 BACKFILL_MAPPING, OMITTED),
        LIST("filters", hello.filters, FILTER_MAPPING, OMITTED),
        VALUE("source", hello.source, SOURCE_HISTORY_MAPPING, OMITTED),
        SCALAR("alias_of", hello.alias_of, OMITTED),
        SCALAR("chunked", hello.accepts_chunked_copies, OMITTED),
        SINK_STATE_MEMBERS,
        ARRAY("foreign_tables", hello.foreign_tables, hello.foreign_table_count,
              FOREIGN_TABLE_MAPPING, new_ledger_array))},
    [CHANNEL_ACK] = {OBJECT(
        MESSAGE_MEMBERS,
        SCALAR("lsn", lsn, new_null),
        SCALAR("n", serial, new_zero),
        LIST("changed_tables", changed_tables, SINK_TABLE_MAPPING, OMITTED),
        SINK_STATE_MEMBERS)},
};
#undef STRUCT
/* clang-format on */

json_t *source_history_to_json(const struct source_history *history)
{
    return json_mapping_is_empty(&SOURCE_HISTORY_MAPPING, history)
               ? NULL
               : json_mapping_write(&SOURCE_HISTORY_MAPPING, history);
}

struct source_history source_history_from_json(const json_t *json)
{
    struct json_reader reader = {0};
    struct source_history history = {0};

    json_mapping_read(&SOURCE_HISTORY_MAPPING, &reader, json, &history);
    history.system_id = mem_copy_text(history.system_id);
    history.publication = mem_copy_text(history.publication);
    history.divergence = mem_copy_text(history.divergence);
    json_reader_release(&reader);
    return history;
}

json_t *channel_message_to_json(const struct channel_message *message)
{
    return json_mapping_write(&MESSAGE_MAPPINGS[message->kind], message);
}

/* Sets `base`, which the wire omits if it equals `type`, in the columns that a reader owns. */
static void set_default_base_types(const struct table_description *description)
{
    struct column *columns = (struct column *)description->columns;

    for (size_t i = 0; i < description->column_count; i++)
        if (!columns[i].base)
            columns[i].base = columns[i].type;
}

struct channel_message *channel_message_from_json(const json_t *json)
{
    struct json_reader reader = {0};
    struct channel_message borrowed = {0};

    for (enum channel_message_kind kind = CHANNEL_KNOCK; kind <= CHANNEL_ACK; kind++)
        if (json_text_equals(json, "msg", MESSAGE_NAMES[kind]))
            borrowed.kind = kind;
    json_mapping_read(&MESSAGE_MAPPINGS[borrowed.kind], &reader, json, &borrowed);
    if (borrowed.described)
        set_default_base_types(borrowed.described);

    struct channel_message *message = channel_message_copy(&borrowed);
    json_reader_release(&reader);
    return message;
}
