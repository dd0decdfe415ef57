/* Converts a slot history to and from the JSON of its file. */
#include "tools/slot_history_json.h"

#include "base/json_util.h"

static int64_t get_array_int(const json_t *array, size_t index)
{
    return json_integer_value(json_array_get(array, index));
}

static struct slot_history_entry entry_from_json(const char *slot_name, const json_t *object)
{
    const json_t *points = json_object_get(object, "trail");
    struct slot_history_entry entry = {
        .slot_name = mem_copy_text(slot_name),
        .position = json_get_lsn(object, "position"),
        .advanced_at_ms = json_get_int(object, "moved"),
        .idle_since_ms = json_get_int(object, "idle"),
        .points = mem_alloc_zeroed(json_array_size(points), sizeof *entry.points),
        .point_count = json_array_size(points),
    };

    for (size_t i = 0; i < entry.point_count; i++) {
        const json_t *point = json_array_get(points, i);

        entry.points[i] = (struct slot_history_point){.time_ms = get_array_int(point, 0),
                                                      .wal_end = (lsn_t)get_array_int(point, 1),
                                                      .retained_bytes = get_array_int(point, 2)};
    }
    return entry;
}

void slot_history_json_read(struct slot_history *history)
{
    json_t *slots = json_load_file(history->path, 0, NULL);
    const char *slot_name;
    json_t *object;

    history->entries = mem_alloc_zeroed(json_object_size(slots), sizeof *history->entries);
    json_object_foreach (slots, slot_name, object)
        history->entries[history->entry_count++] = entry_from_json(slot_name, object);
    json_decref(slots);
}

static json_t *entry_to_json(const struct slot_history_entry *entry)
{
    json_t *points = json_array();

    for (size_t i = 0; i < entry->point_count; i++) {
        const struct slot_history_point *point = &entry->points[i];

        json_array_append_new(points, json_pack("[III]", (json_int_t)point->time_ms,
                                                (json_int_t)point->wal_end,
                                                (json_int_t)point->retained_bytes));
    }
    return json_pack("{so sI sI so}", "position", json_util_new_lsn(entry->position), "moved",
                     (json_int_t)entry->advanced_at_ms, "idle", (json_int_t)entry->idle_since_ms,
                     "trail", points);
}

void slot_history_json_write(const struct slot_history *history, struct buf *out)
{
    json_t *slots = json_object();

    for (size_t i = 0; i < history->entry_count; i++)
        json_object_set_new(slots, history->entries[i].slot_name,
                            entry_to_json(&history->entries[i]));
    json_util_write_line(out, slots);
}
