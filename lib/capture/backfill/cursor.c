#include "capture/backfill/cursor.h"

#include <stdlib.h>

static void free_entry(struct reread_entry *entry)
{
    free(entry->encoded_key);
    free(entry);
}

void reread_set_add(struct reread_set *set, struct span encoded_key)
{
    struct reread_entry *entry = map_get(&set->entries_by_key, encoded_key);

    if (entry) {
        entry->is_in_chunk = false;
        return;
    }
    entry = mem_alloc_zeroed(1, sizeof *entry);
    entry->encoded_key = mem_copy_span(encoded_key.data, encoded_key.len);
    *map_put(&set->entries_by_key, encoded_key) = entry;
    set->entries =
        mem_grow(set->entries, &set->capacity, set->count + 1, sizeof(struct reread_entry *));
    set->entries[set->count++] = entry;
}

bool reread_set_contains(const struct reread_set *set, struct span encoded_key)
{
    return map_get(&set->entries_by_key, encoded_key) != NULL;
}

void reread_set_remove_read_entries(struct reread_set *set)
{
    size_t kept_count = 0;

    map_clear(&set->entries_by_key);
    for (size_t i = 0; i < set->count; i++) {
        struct reread_entry *entry = set->entries[i];

        if (entry->is_in_chunk) {
            free_entry(entry);
        } else {
            *map_put(&set->entries_by_key, span_from_text(entry->encoded_key)) = entry;
            set->entries[kept_count++] = entry;
        }
    }
    set->count = kept_count;
}

void reread_set_release(struct reread_set *set)
{
    for (size_t i = 0; i < set->count; i++)
        free_entry(set->entries[i]);
    free(set->entries);
    map_release(&set->entries_by_key);
    *set = (struct reread_set){0};
}

void backfill_cursor_release(struct backfill_cursor *cursor)
{
    free(cursor->last_key);
    reread_set_release(&cursor->rereads);
    *cursor = (struct backfill_cursor){0};
}
