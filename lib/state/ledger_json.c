/* Converts a ledger to and from its stored JSON. No other file spells the stored keys. */
#include "state/ledger_json.h"

#include <stdlib.h>

#include "base/units.h"
#include "format/model_json.h"
#include "state/table_partitions_json.h"

#define DAMAGED_STATE "the stored state is damaged"

/* The members of a table record's "extra" object that struct table_state has. */
static const char *const KNOWN_EXTRA_KEYS[] = {
    "into",  "target",          "misplaced",    "left_at",     "reported",
    "empty", "matched_by_name", "drop_applied", "leaf_floors", "expected_truncates",
    "copy",
};

/* Appends `json` as text, and steals it. */
static void write_and_free(json_t *json, struct buf *out)
{
    json_util_write(out, json);
    json_decref(json);
}

/* Returns `json` as text, which the caller frees; NULL unless it is an object. */
static char *format_object(const json_t *json)
{
    struct buf text = {0};

    if (!json_is_object(json))
        return NULL;
    json_util_write(&text, json);
    return buf_detach(&text);
}

/* Returns the value of `text`, or NULL if `text` is NULL or invalid. */
static json_t *parse_optional(const char *text)
{
    return text ? json_loads(text, 0, NULL) : NULL;
}

static json_t *parse_record(struct span text, struct error *err)
{
    json_t *json = json_util_parse(text, err);

    if (!json)
        error_context(err, DAMAGED_STATE);
    return json;
}

/* Returns JSON true if `flag` is set, and otherwise NULL, so that the member is omitted. */
static json_t *flag_to_json(bool flag)
{
    return flag ? json_true() : NULL;
}

static json_t *head_to_json(const struct ledger *ledger, struct ledger_head_format format)
{
    return json_pack("{ss* si so so* sI so* so* so* ss*}", "feed", format.feed_id, "version",
                     LEDGER_VERSION, "first", json_util_new_lsn(ledger->first_lsn), "lsn",
                     format.omits_position ? NULL : json_util_new_lsn(ledger->position), "timeline",
                     (json_int_t)ledger->timeline, "backfill",
                     ledger->backfill.count ? backfill_list_to_json(ledger->backfill) : NULL,
                     "filters", ledger->filters.count ? filter_list_to_json(ledger->filters) : NULL,
                     "source", source_history_to_json(&ledger->source), "alias_of",
                     ledger->alias_of);
}

static json_t *leaf_watermarks_to_json(const struct table_state *table)
{
    json_t *object = table->leaf_watermark_count ? json_object() : NULL;

    for (size_t i = 0; i < table->leaf_watermark_count; i++)
        json_object_set_new(object, table->leaf_watermarks[i].leaf_name,
                            change_position_to_json(table->leaf_watermarks[i].position));
    return object;
}

static json_t *expected_truncates_to_json(const struct table_state *table)
{
    json_t *object = table->expected_truncate_count ? json_object() : NULL;

    for (size_t i = 0; i < table->expected_truncate_count; i++) {
        const struct expected_truncate *expected = &table->expected_truncates[i];

        json_object_set_new(object, format_i64(expected->oid).text,
                            json_pack("{sI ss* so* sI}", "oid", (json_int_t)expected->oid, "table",
                                      expected->relname, "via_root",
                                      flag_to_json(expected->is_via_root), "txId",
                                      (json_int_t)expected->xid));
    }
    return object;
}

static json_t *target_name_to_json(const struct table_state *table)
{
    return table->target_relname ? json_pack("{ss* ss}", "schema", table->target_nspname, "table",
                                             table->target_relname)
                                 : NULL;
}

static json_t *copy_to_json(const struct table_copy *copy)
{
    return json_pack("{si sI so sb sb so*}", "phase", (int)copy->phase, "id", (json_int_t)copy->id,
                     "lsn", json_util_new_lsn(copy->lsn), "replacing", copy->is_replacing, "staged",
                     copy->is_staged, "target", parse_optional(copy->target_notes));
}

static json_t *extra_to_json(const struct table_state *table)
{
    json_t *extra = json_pack(
        "{so* so* so* so* so* so* so* so* so* so*}", "target", parse_optional(table->target_notes),
        "into", target_name_to_json(table), "misplaced", flag_to_json(table->has_pending_rename),
        "left_at", table->unpublished_lsn ? json_util_new_lsn(table->unpublished_lsn) : NULL,
        "reported", flag_to_json(table->is_removal_reported), "empty",
        flag_to_json(table->is_empty), "matched_by_name", flag_to_json(table->is_matched_by_name),
        "drop_applied", flag_to_json(table->is_drop_applied), "leaf_floors",
        leaf_watermarks_to_json(table), "expected_truncates", expected_truncates_to_json(table));

    if (table->copy.phase != COPY_NONE)
        json_object_set_new(extra, "copy", copy_to_json(&table->copy));
    leaf_list_write_json(extra, "staged_leaves", "lsn", &table->copy.leaves);
    table_partitions_write_json(&table->partitions, extra);
    json_object_update_new(extra, parse_optional(table->unknown_notes));
    return extra;
}

static json_t *table_to_json(const struct table_state *table)
{
    return json_pack(
        "{sI sI so so sI so so so so? sb ss? so so}", "id", (json_int_t)table->id, "oid",
        (json_int_t)table->oid, "snapshot", json_util_new_lsn(table->snapshot_lsn), "merged",
        json_util_new_lsn(table->merged_lsn), "snapshot_id", (json_int_t)table->snapshot_id, "redo",
        json_util_new_lsn(table->stale_at_lsn), "copied", json_util_new_lsn(table->copied_lsn),
        "shaped_at", json_util_new_lsn(table->schema_start_lsn), "floor",
        table->low_watermark.commit_lsn ? change_position_to_json(table->low_watermark) : NULL,
        "left", table->is_unpublished, "stale", table->stale_reason, "extra", extra_to_json(table),
        "shape", table_schema_to_json(table->schema));
}

void ledger_json_write_head(const struct ledger *ledger, struct ledger_head_format format,
                            struct buf *out)
{
    write_and_free(head_to_json(ledger, format), out);
}

void ledger_json_write_table(const struct table_state *table, struct buf *out)
{
    write_and_free(table_to_json(table), out);
}

/* Turns the head record at the end of `out` into a document whose table array is still open. */
static void open_table_array(struct buf *out)
{
    out->len--;
    buf_add_text(out, ",\"tables\":[");
}

void ledger_json_write_document(const struct ledger *ledger, struct buf *out)
{
    ledger_json_write_head(ledger, (struct ledger_head_format){0}, out);
    open_table_array(out);
    for (size_t i = 0; i < ledger->table_count; i++) {
        buf_add_text(out, i ? "," : "");
        ledger_json_write_table(ledger->tables[i], out);
    }
    buf_add_text(out, "]}");
}

void ledger_json_join_document(const char *head, const char *const *tables, size_t table_count,
                               struct buf *out)
{
    buf_add_text(out, head);
    open_table_array(out);
    for (size_t i = 0; i < table_count; i++) {
        buf_add_text(out, i ? "," : "");
        buf_add_text(out, tables[i]);
    }
    buf_add_text(out, "]}");
}

static void read_leaves(struct table_state *table, const json_t *extra)
{
    const char *key;
    json_t *item;

    json_object_foreach (json_object_get(extra, "leaf_floors"), key, item)
        table_state_set_leaf_watermark(table, span_from_text(key), change_position_from_json(item));
    json_object_foreach (json_object_get(extra, "expected_truncates"), key, item) {
        struct table_storage leaf = {.oid = json_get_oid(item, "oid"),
                                     .relname = json_get_text(item, "table"),
                                     .xid = json_get_oid(item, "txId"),
                                     .is_via_root = json_get_flag(item, "via_root")};

        table_state_expect_truncate(table, &leaf);
    }
}

static struct table_copy copy_from_json(const json_t *copy)
{
    return (struct table_copy){
        .phase = (enum copy_phase)json_get_int(copy, "phase"),
        .id = json_get_int(copy, "id"),
        .lsn = json_get_lsn(copy, "lsn"),
        .is_replacing = json_get_flag(copy, "replacing"),
        .is_staged = json_get_flag(copy, "staged"),
        .target_notes = format_object(json_object_get(copy, "target")),
    };
}

/* Fills the members of `table` that are stored in `extra`, from which it removes them. */
static void read_extra(struct table_state *table, json_t *extra)
{
    const json_t *target_name = json_object_get(extra, "into");

    table_state_set_target_name(table, json_get_text(target_name, "schema"),
                                json_get_text(target_name, "table"));
    table->target_notes = format_object(json_object_get(extra, "target"));
    table->has_pending_rename = json_get_flag(extra, "misplaced");
    table->unpublished_lsn = json_get_lsn(extra, "left_at");
    table->is_removal_reported = json_get_flag(extra, "reported");
    table->is_empty = json_get_flag(extra, "empty");
    table->is_matched_by_name = json_get_flag(extra, "matched_by_name");
    table->copy = copy_from_json(json_object_get(extra, "copy"));
    table->is_drop_applied = json_get_flag(extra, "drop_applied");
    leaf_list_consume_json(extra, "staged_leaves", "lsn", &table->copy.leaves);
    table_partitions_consume_json(&table->partitions, extra);
    read_leaves(table, extra);
    for (size_t i = 0; i < COUNT_OF(KNOWN_EXTRA_KEYS); i++)
        json_object_del(extra, KNOWN_EXTRA_KEYS[i]);
    table->unknown_notes = json_object_size(extra) ? format_object(extra) : NULL;
}

/* Returns the table state of `record`, which it modifies; NULL on failure. */
static struct table_state *table_from_json(json_t *record, struct error *err)
{
    struct table_schema *schema = table_schema_from_json(json_object_get(record, "shape"), err);

    if (!schema) {
        error_context(err, DAMAGED_STATE);
        return NULL;
    }

    struct table_state *table = mem_alloc_zeroed(1, sizeof *table);
    *table = (struct table_state){
        .id = json_get_int(record, "id"),
        .schema = schema,
        .applied_schema = table_schema_ref(schema),
        .oid = json_get_oid(record, "oid"),
        .snapshot_lsn = json_get_lsn(record, "snapshot"),
        .merged_lsn = json_get_lsn(record, "merged"),
        .copied_lsn = json_get_lsn(record, "copied"),
        .snapshot_id = json_get_int(record, "snapshot_id"),
        .stale_reason = mem_copy_text(json_get_text(record, "stale")),
        .stale_at_lsn = json_get_lsn(record, "redo"),
        .is_unpublished = json_get_flag(record, "left"),
        .schema_start_lsn = json_get_lsn(record, "shaped_at"),
        .low_watermark = change_position_from_json(json_object_get(record, "floor")),
    };
    read_extra(table, json_object_get(record, "extra"));
    return table;
}

struct table_state *ledger_json_parse_table(struct span record, struct error *err)
{
    json_t *json = parse_record(record, err);
    struct table_state *table = json ? table_from_json(json, err) : NULL;

    json_decref(json);
    return table;
}

/* Adds `table` to `ledger` and returns true, unless it is NULL. */
static bool add_parsed_table(struct ledger *ledger, struct table_state *table)
{
    if (table)
        ledger_add_stored_table(ledger, table);
    return table != NULL;
}

bool ledger_json_load_table(struct ledger *ledger, struct span record, struct error *err)
{
    return add_parsed_table(ledger, ledger_json_parse_table(record, err));
}

static bool read_head(struct ledger *ledger, const json_t *head, struct error *err)
{
    if (json_get_int(head, "version") != LEDGER_VERSION) {
        error_set(err, STATUS_PERMANENT, "cannot read stored state of version %" PRId64,
                  json_get_int(head, "version"));
        return error_hint(err, "This pgcdc reads version %d; install the release that wrote it.",
                          LEDGER_VERSION);
    }
    ledger->first_lsn = json_get_lsn(head, "first");
    ledger->position = json_get_lsn(head, "lsn");
    ledger->timeline = json_get_int(head, "timeline");
    source_history_release(&ledger->source);
    ledger->source = source_history_from_json(json_object_get(head, "source"));
    free(ledger->alias_of);
    ledger->alias_of = mem_copy_text(json_get_text(head, "alias_of"));
    backfill_list_release(&ledger->backfill);
    ledger->backfill = backfill_list_from_json(json_object_get(head, "backfill"));
    filter_list_release(&ledger->filters);
    ledger->filters = filter_list_from_json(json_object_get(head, "filters"));
    return true;
}

bool ledger_json_load(struct ledger *ledger, struct span text, struct error *err)
{
    json_t *document = parse_record(text, err);
    const json_t *tables = json_object_get(document, "tables");
    bool ok = document && read_head(ledger, document, err);

    for (size_t i = 0; ok && i < json_array_size(tables); i++)
        ok = add_parsed_table(ledger, table_from_json(json_array_get(tables, i), err));
    json_decref(document);
    return ok;
}

char *ledger_json_parse_feed_id(struct span text)
{
    json_t *head = text.len ? json_loadb(text.data, text.len, 0, NULL) : NULL;
    char *feed_id = mem_copy_text(json_get_text(head, "feed"));

    json_decref(head);
    return feed_id;
}

bool ledger_json_split_document(struct span document, struct buf *head, ledger_record_fn *on_table,
                                void *context, struct error *err)
{
    json_t *json = parse_record(document, err);
    struct buf record = {0};
    json_t *table;
    size_t i;

    if (!json)
        return false;
    json_array_foreach (json_object_get(json, "tables"), i, table) {
        record.len = 0;
        json_util_write(&record, table);
        on_table(context, buf_get_span(&record));
    }
    buf_release(&record);
    json_object_del(json, "tables");
    write_and_free(json, head);
    return true;
}
