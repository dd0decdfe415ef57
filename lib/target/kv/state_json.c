/* The stored form of state records and notes. No other file spells their names and keys. */
#include <stdlib.h>

#include "base/json_util.h"
#include "base/units.h"
#include "target/kv/notes.h"
#include "types/text.h"

/* Returns `json` as compact text, which the caller frees; NULL if `json` is NULL. */
static char *format_json(const json_t *json)
{
    struct buf text = {0};

    if (!json)
        return NULL;
    json_util_write(&text, json);
    return buf_detach(&text);
}

/* Returns the value of `text`, or NULL if `text` is NULL. */
static json_t *parse_optional(const char *text)
{
    return text ? json_loads(text, JSON_DECODE_ANY, NULL) : NULL;
}

static json_t *process_id_to_json(const struct kv_process_id *process)
{
    return process->pid
               ? json_pack("{ss? sI}", "machine", *process->machine ? process->machine : NULL,
                           "pid", (json_int_t)process->pid)
               : json_null();
}

static struct kv_process_id process_id_from_json(const json_t *json)
{
    struct kv_process_id process = {.pid = json_get_int(json, "pid")};
    const char *machine = json_get_text(json, "machine");

    snprintf(process.machine, sizeof process.machine, "%s", machine ? machine : "");
    return process;
}

bool kv_state_record_parse(struct kv_state_record *record, struct span text, struct error *err)
{
    static const char *const KNOWN_KEYS[] = {"revision", "holder",     "template", "evicts",
                                             "ledger",   "tables",     "stamp",    "recent",
                                             "journal",  "stream_sink"};
    json_t *json = json_util_parse(text, err);
    const char *index;
    json_t *table;

    if (!json)
        return error_context(err, "the stored state is damaged");
    kv_state_record_release(record);
    *record = (struct kv_state_record){
        .revision = json_get_int(json, "revision"),
        .holder = process_id_from_json(json_object_get(json, "holder")),
        .stream_sink = process_id_from_json(json_object_get(json, "stream_sink")),
        .template = mem_copy_text(json_get_text(json, "template")),
        .only_evicts = json_get_flag(json, "evicts"),
        .ledger_head = format_json(json_object_get(json, "ledger")),
        .table_count = json_get_oid(json, "tables"),
        .tables_revision = json_get_int(json, "stamp"),
        .journal_page_count = json_get_int(json, "journal"),
    };
    json_object_foreach (json_object_get(json, "recent"), index, table) {
        char *table_text = format_json(table);

        kv_state_record_set_recent(record, strtoul(index, NULL, 10), table_text);
        free(table_text);
    }
    for (size_t i = 0; i < COUNT_OF(KNOWN_KEYS); i++)
        json_object_del(json, KNOWN_KEYS[i]);
    record->unknown_members = json_object_size(json) ? format_json(json) : NULL;
    json_decref(json);
    return true;
}

/* Returns NULL for 0, so that the member is omitted. */
static json_t *nonzero_to_json(int64_t number)
{
    return number ? json_integer(number) : NULL;
}

void kv_state_record_write(const struct kv_state_record *record, struct buf *out)
{
    json_t *json = json_pack("{sI so sI ss* so* so* so*}", "revision", (json_int_t)record->revision,
                             "holder", process_id_to_json(&record->holder), "tables",
                             (json_int_t)record->table_count, "template", record->template,
                             "evicts", record->template ? json_boolean(record->only_evicts) : NULL,
                             "stamp", nonzero_to_json(record->tables_revision), "journal",
                             nonzero_to_json(record->journal_page_count));

    if (record->stream_sink.pid)
        json_object_set_new(json, "stream_sink", process_id_to_json(&record->stream_sink));
    json_object_update_new(json, parse_optional(record->unknown_members));
    json_util_write(out, json);
    json_decref(json);

    /* The ledger's records are compact JSON already, and are inserted before the closing brace. */
    out->len--;
    if (record->ledger_head)
        buf_printf(out, ",\"ledger\":%s", record->ledger_head);
    for (size_t i = 0; i < record->recent_table_count; i++)
        buf_printf(out, "%s\"%zu\":%s", i ? "," : ",\"recent\":{", record->recent_tables[i].index,
                   record->recent_tables[i].text);
    buf_add_text(out, record->recent_table_count ? "}}" : "}");
}

/* Writes the note `name`, which it steals. A NULL `text` deletes the note. */
static bool write_note(struct kv_adapter *adapter, char *name, const char *text, bool is_unfenced,
                       struct error *err)
{
    struct kv_item item = {.key = span_from_text(name),
                           .document = text ? span_from_text(text) : (struct span){0},
                           .is_unfenced = is_unfenced};
    bool ok = adapter->ops->put(adapter, &item, err);

    free(name);
    return ok;
}

/* Writes a note that other feeds write too. Steals `name` and `json`, which may be NULL. */
static bool write_shared_note(struct kv_adapter *adapter, char *name, json_t *json,
                              struct error *err)
{
    char *text = format_json(json);
    bool ok = write_note(adapter, name, text, true, err);

    free(text);
    json_decref(json);
    return ok;
}

static bool parse_note(void *context, struct span key, struct span document, struct error *err)
{
    json_t **json = context;

    json_decref(*json);
    *json = json_util_parse(document, err);
    return *json || error_context(err, "the stored note \"%.*s\" is damaged", SPAN_ARGS(key));
}

/* Sets *json to a new reference to the note `name`, or to NULL if there is none. Steals `name`. */
static bool read_note(struct kv_adapter *adapter, char *name, json_t **json, struct error *err)
{
    struct span key = span_from_text(name);

    *json = NULL;

    bool ok = adapter->ops->fetch(adapter, NULL, &key, 1, parse_note, json, err);
    free(name);
    return ok;
}

static char *format_owner_note_name(const struct keyspace *keyspace)
{
    return mem_format("owner:%s", keyspace->name);
}

bool kv_note_read_owner(struct kv_adapter *adapter, const struct keyspace *keyspace, char **feed_id,
                        struct error *err)
{
    json_t *json;
    bool ok = read_note(adapter, format_owner_note_name(keyspace), &json, err);

    *feed_id = mem_copy_text(json_get_text(json, "feed"));
    json_decref(json);
    return ok;
}

bool kv_note_write_owner(struct kv_adapter *adapter, const struct keyspace *keyspace,
                         const char *feed_id, struct error *err)
{
    return write_shared_note(adapter, format_owner_note_name(keyspace),
                             feed_id ? json_pack("{ss}", "feed", feed_id) : NULL, err);
}

static char *format_yield_note_name(const char *feed_id)
{
    return mem_format("nudge:%s", feed_id);
}

bool kv_note_read_yield_request(struct kv_adapter *adapter, const char *feed_id,
                                struct kv_yield_request *request, struct error *err)
{
    json_t *json;
    bool ok = read_note(adapter, format_yield_note_name(feed_id), &json, err);

    *request = (struct kv_yield_request){process_id_from_json(json_object_get(json, "by")),
                                         json_get_int(json, "at")};
    json_decref(json);
    return ok;
}

bool kv_note_write_yield_request(struct kv_adapter *adapter, const char *feed_id,
                                 const struct kv_yield_request *request, struct error *err)
{
    json_t *json = json_pack("{so sI}", "by", process_id_to_json(&request->sender), "at",
                             (json_int_t)request->ts_ms);

    return write_shared_note(adapter, format_yield_note_name(feed_id), json, err);
}

static char *format_table_note_name(const char *feed_id, size_t index)
{
    return mem_format("table:%zu:%s", index, feed_id);
}

bool kv_note_read_table(struct kv_adapter *adapter, const char *feed_id, size_t index, char **text,
                        struct error *err)
{
    json_t *json;
    bool ok = read_note(adapter, format_table_note_name(feed_id, index), &json, err);

    *text = ok ? format_json(json) : NULL;
    json_decref(json);
    return ok;
}

bool kv_note_write_table(struct kv_adapter *adapter, const char *feed_id, size_t index,
                         const char *text, struct error *err)
{
    return write_note(adapter, format_table_note_name(feed_id, index), text, false, err);
}

#define JOURNAL_PAGE_PREFIX "{\"items\":["

static char *format_journal_note_name(const char *feed_id, int64_t number)
{
    return mem_format("journal:%" PRId64 ":%s", number, feed_id);
}

void kv_journal_page_append(struct buf *page, const struct kv_item *item)
{
    buf_add_text(page, page->len ? "," : JOURNAL_PAGE_PREFIX);
    buf_add_text(page, "{\"space\":");
    text_quote(page, span_from_text(item->keyspace->name));
    buf_printf(page, ",\"commit_lsn\":%s,\"key\":",
               item->commit_lsn ? format_i64((int64_t)item->commit_lsn).text : "null");
    text_quote(page, item->key);
    if (item->document.data) {
        buf_add_text(page, ",\"doc\":");
        text_quote(page, item->document);
    }
    buf_add_char(page, '}');
}

bool kv_note_write_journal_page(struct kv_adapter *adapter, const char *feed_id, int64_t number,
                                struct buf *page, struct error *err)
{
    char *name = format_journal_note_name(feed_id, number);

    if (!page)
        return write_note(adapter, name, NULL, false, err);
    buf_add_text(page, page->len ? "]}" : JOURNAL_PAGE_PREFIX "]}");

    bool ok = write_note(adapter, name, buf_get_text(page), false, err);
    page->len = 0;
    return ok;
}

static bool read_journal_entry(const json_t *entry, kv_journal_entry_fn *on_entry, void *context,
                               struct error *err)
{
    const char *keyspace_name = json_get_text(entry, "space");
    const char *key = json_get_text(entry, "key");
    const char *document = json_get_text(entry, "doc");

    if (!keyspace_name || !key)
        return error_set(err, STATUS_PERMANENT, "the stored journal is damaged");

    struct kv_item item = {.key = span_from_text(key),
                           .document = document ? span_from_text(document) : (struct span){0},
                           .commit_lsn = json_get_lsn(entry, "commit_lsn")};
    return on_entry(context, keyspace_name, item, err);
}

bool kv_note_read_journal_page(struct kv_adapter *adapter, const char *feed_id, int64_t number,
                               kv_journal_entry_fn *on_entry, void *context, struct error *err)
{
    json_t *page;
    bool ok = read_note(adapter, format_journal_note_name(feed_id, number), &page, err);
    const json_t *entries = json_object_get(page, "items");

    for (size_t i = 0; ok && i < json_array_size(entries); i++)
        ok = read_journal_entry(json_array_get(entries, i), on_entry, context, err);
    json_decref(page);
    return ok;
}

static char *format_key_page_note_name(const char *feed_id, struct kv_key_page_id id)
{
    return mem_format("copy:%" PRId64 ":%" PRId64 ":%" PRId64 ":%s", id.table_id, id.copy_id,
                      id.number, feed_id);
}

bool kv_note_read_key_page(struct kv_adapter *adapter, const char *feed_id,
                           struct kv_key_page_id id, struct buf *hashes, struct error *err)
{
    json_t *page;
    bool ok = read_note(adapter, format_key_page_note_name(feed_id, id), &page, err);
    const char *digits = json_get_text(page, "keys");

    if (ok && page && (!digits || !text_decode_base64(hashes, span_from_text(digits))))
        ok = error_set(err, STATUS_PERMANENT, "the stored keys of a copy are damaged");
    json_decref(page);
    return ok;
}

bool kv_note_write_key_page(struct kv_adapter *adapter, const char *feed_id,
                            struct kv_key_page_id id, struct span hashes, struct error *err)
{
    struct buf text = {0};

    buf_add_text(&text, "{\"keys\":\"");
    if (hashes.len)
        text_add_base64(&text, hashes);
    buf_add_text(&text, "\"}");

    bool ok = write_note(adapter, format_key_page_note_name(feed_id, id),
                         hashes.len ? buf_get_text(&text) : NULL, false, err);
    buf_release(&text);
    return ok;
}

struct kv_table_notes kv_table_notes_parse(const struct table_state *table)
{
    json_t *json = parse_optional(table->target_notes);
    struct kv_table_notes notes = {.identity = mem_copy_text(json_get_text(json, "identity"))};
    const char *name;
    json_t *value;

    json_object_foreach (json_object_get(json, "outdated_fields"), name, value)
        kv_table_notes_set_outdated(&notes, name, true);
    json_decref(json);
    return notes;
}

void kv_table_notes_save(const struct kv_table_notes *notes, struct table_state *table)
{
    json_t *fields = notes->outdated_field_count ? json_object() : NULL;

    for (size_t i = 0; i < notes->outdated_field_count; i++)
        json_object_set_new(fields, notes->outdated_fields[i], json_true());

    json_t *json = json_pack("{so* ss*}", "outdated_fields", fields, "identity", notes->identity);
    char *text = format_json(json);

    table_state_set_target_notes(table, text);
    free(text);
    json_decref(json);
}

void kv_table_notes_release(struct kv_table_notes *notes)
{
    kv_table_notes_clear_outdated(notes);
    free(notes->identity);
    notes->identity = NULL;
}

/* Returns the index of `name` among the outdated fields, or their count if it is not there. */
static size_t find_outdated_field(const struct kv_table_notes *notes, const char *name)
{
    size_t index = 0;

    while (index < notes->outdated_field_count && strcmp(notes->outdated_fields[index], name) != 0)
        index++;
    return index;
}

bool kv_table_notes_is_outdated(const struct kv_table_notes *notes, const char *name)
{
    return find_outdated_field(notes, name) < notes->outdated_field_count;
}

void kv_table_notes_set_outdated(struct kv_table_notes *notes, const char *name, bool is_outdated)
{
    size_t index = find_outdated_field(notes, name);

    if (is_outdated && index == notes->outdated_field_count) {
        notes->outdated_fields = mem_resize(notes->outdated_fields, index + 1, sizeof(char *));
        notes->outdated_fields[notes->outdated_field_count++] = mem_copy_text(name);
    } else if (!is_outdated && index < notes->outdated_field_count) {
        free(notes->outdated_fields[index]);
        notes->outdated_fields[index] = notes->outdated_fields[--notes->outdated_field_count];
    }
}

void kv_table_notes_clear_outdated(struct kv_table_notes *notes)
{
    while (notes->outdated_field_count)
        free(notes->outdated_fields[--notes->outdated_field_count]);
    free(notes->outdated_fields);
    notes->outdated_fields = NULL;
}
