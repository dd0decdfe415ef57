/* Maintains the recent table records of a state record. */
#include "target/kv/state_record.h"

#include <stdlib.h>

#include "apply/feed_position.h"

/* Returns the position of the first recent table whose index is at least `index`. */
static size_t find_lower_bound(const struct kv_state_record *record, size_t index)
{
    size_t low = 0;

    for (size_t high = record->recent_table_count; low < high;) {
        size_t middle = low + (high - low) / 2;

        if (record->recent_tables[middle].index < index)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

const char *kv_state_record_find_recent(const struct kv_state_record *record, size_t index)
{
    size_t position = find_lower_bound(record, index);

    return position < record->recent_table_count && record->recent_tables[position].index == index
               ? record->recent_tables[position].text
               : NULL;
}

void kv_state_record_set_recent(struct kv_state_record *record, size_t index, const char *text)
{
    size_t position = find_lower_bound(record, index);
    size_t count = record->recent_table_count;
    struct kv_recent_table *tables = record->recent_tables;

    if (position < count && tables[position].index == index) {
        free(tables[position].text);
    } else {
        tables = record->recent_tables = mem_resize(tables, count + 1, sizeof *tables);
        memmove(tables + position + 1, tables + position, (count - position) * sizeof *tables);
        record->recent_table_count++;
    }
    tables[position] = (struct kv_recent_table){index, mem_copy_text(text)};
}

void kv_state_record_clear_recent(struct kv_state_record *record)
{
    for (size_t i = 0; i < record->recent_table_count; i++)
        free(record->recent_tables[i].text);
    free(record->recent_tables);
    record->recent_tables = NULL;
    record->recent_table_count = 0;
}

bool kv_state_record_print_position(struct span feed_id, struct span text, struct error *err)
{
    struct kv_state_record record = {0};
    bool ok = kv_state_record_parse(&record, text, err) &&
              (!record.ledger_head ||
               feed_position_print(feed_id, span_from_text(record.ledger_head), 0, err));

    kv_state_record_release(&record);
    return ok;
}

void kv_state_record_release(struct kv_state_record *record)
{
    kv_state_record_clear_recent(record);
    free(record->template);
    free(record->ledger_head);
    free(record->unknown_members);
    *record = (struct kv_state_record){0};
}
