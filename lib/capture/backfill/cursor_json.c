#include "capture/backfill/cursor_json.h"

#include <stdlib.h>

#include "base/json_util.h"
#include "format/scanner.h"

char *cursor_json_encode(const struct backfill_cursor *cursor)
{
    json_t *rereads = json_object();
    struct buf text = {0};

    for (size_t i = 0; i < cursor->rereads.count; i++) {
        const struct reread_entry *entry = cursor->rereads.entries[i];

        json_object_set_new(rereads, entry->encoded_key, json_boolean(!entry->is_in_chunk));
    }

    json_t *object = json_pack("{ss sb so}", "after", cursor->last_key, "scanned",
                               cursor->is_scan_complete, "rereads", rereads);

    json_util_write(&text, object);
    json_decref(object);
    return buf_detach(&text);
}

bool cursor_json_decode(const char *json, struct backfill_cursor *cursor)
{
    json_t *object = json ? json_loads(json, 0, NULL) : NULL;
    const char *encoded_key;
    json_t *value;

    cursor->last_key = mem_copy_text(json_get_text(object, "after"));
    if (cursor->last_key) {
        cursor->is_scan_complete = json_get_flag(object, "scanned");
        json_object_foreach (json_object_get(object, "rereads"), encoded_key, value)
            reread_set_add(&cursor->rereads, span_from_text(encoded_key));
    }
    json_decref(object);
    return cursor->last_key != NULL;
}

/* It uses the scanner, because jansson would round numbers. */
bool cursor_json_decode_key(const struct table_schema *table, const char *encoded_key,
                            struct key_list *keys)
{
    struct text_list key = {mem_alloc_zeroed(table->key_count, sizeof(char *)), 0};
    struct fields fields = {0};
    struct error ignored = {0};
    bool matches = fields_scan(&fields, span_from_text(encoded_key), &ignored) &&
                   fields.count == table->key_count;

    for (size_t i = 0; matches && i < table->key_count; i++) {
        const struct column *column = &table->columns[table->key[i]];
        struct buf text = {0};

        matches = value_spells(fields.items[i].name, column->name_span);
        if (matches) {
            codec_json_to_text(column->codec, fields.items[i].value, column->embedded, &text);
            key.items[key.count++] = buf_detach(&text);
        }
    }
    if (matches)
        key_list_append(keys, key);
    for (size_t i = 0; i < key.count; i++)
        free((char *)key.items[i]);
    free(key.items);
    error_clear(&ignored);
    fields_release(&fields);
    return matches;
}
