/* Tracks which parts of the ledger differ from their stored records, and serializes those. */
#include "apply/ledger_records.h"

#include <stdlib.h>

#include "base/invariant.h"
#include "state/ledger_json.h"

struct ledger_records {
    const struct target_capabilities *capabilities;
    const struct feed *feed;
    struct ledger *ledger;
    struct buf stored_head; /* as of the last load or commit; empty if none is stored */

    /* The parts of the last update. */
    struct buf head;
    struct table_record *tables;
    size_t table_count;
    size_t table_capacity;
};

void stored_ledger_set_head(struct stored_ledger *stored, struct span record)
{
    stored->head.len = 0;
    buf_add_span(&stored->head, record);
    /* An empty record is damage, and must not be mistaken for the absence of a ledger. */
    if (!record.len)
        buf_add_char(&stored->head, ' ');
}

void stored_ledger_add_table(struct stored_ledger *stored, struct span record)
{
    buf_add_span(&stored->tables, record);
    buf_add_char(&stored->tables, '\0');
}

void stored_ledger_release(struct stored_ledger *stored)
{
    buf_release(&stored->head);
    buf_release(&stored->tables);
}

struct ledger_records *ledger_records_new(const struct target *target, const struct feed *feed,
                                          struct ledger *ledger)
{
    struct ledger_records *records = mem_alloc_zeroed(1, sizeof *records);

    records->capabilities = &target->capabilities;
    records->feed = feed;
    records->ledger = ledger;
    return records;
}

static void free_table_records(struct ledger_records *records)
{
    while (records->table_count)
        free((char *)records->tables[--records->table_count].text);
}

void ledger_records_free(struct ledger_records *records)
{
    free_table_records(records);
    free(records->tables);
    buf_release(&records->stored_head);
    buf_release(&records->head);
    free(records);
}

void ledger_records_discard(struct ledger_records *records)
{
    ledger_release(records->ledger);
    records->stored_head.len = 0;
}

/* Replaces the contents of `out` with the ledger's head record. */
static void serialize_head(const struct ledger_records *records, struct buf *out)
{
    struct ledger_head_format format = {
        .omits_position = records->capabilities->stores_position_separately,
        .feed_id = records->capabilities->stores_feed_id_in_head ? records->feed->id : NULL,
    };

    out->len = 0;
    ledger_json_write_head(records->ledger, format, out);
}

bool ledger_records_load(struct ledger_records *records, const struct stored_ledger *stored,
                         struct error *err)
{
    struct ledger *ledger = records->ledger;
    struct span head = buf_get_span(&stored->head);

    if (!head.len)
        return true;
    ASSERT(!stored->has_tables || !ledger->table_count);
    if (!span_equal(head, buf_get_span(&records->stored_head))) {
        if (!ledger_json_load(ledger, head, err))
            return false;
        /* The target may have reformatted the text, so later heads are compared with this form. */
        serialize_head(records, &records->stored_head);
    }
    if (records->capabilities->stores_position_separately)
        ledger->position = stored->position;
    for (size_t offset = 0; stored->has_tables && offset < stored->tables.len;) {
        struct span record = span_from_text(stored->tables.data + offset);

        if (!ledger_json_load_table(ledger, record, err))
            return false;
        offset += record.len + 1;
    }
    return true;
}

struct ledger_update ledger_records_build_update(struct ledger_records *records)
{
    const struct ledger *ledger = records->ledger;

    free_table_records(records);
    for (size_t i = 0; ledger->has_dirty_tables && i < ledger->table_count; i++) {
        const struct table_state *state = ledger->tables[i];
        struct buf text = {0};

        if (!state->is_dirty)
            continue;
        ledger_json_write_table(state, &text);
        records->tables = mem_grow(records->tables, &records->table_capacity,
                                   records->table_count + 1, sizeof *records->tables);
        records->tables[records->table_count++] =
            (struct table_record){state->id, i, mem_copy_span(text.data, text.len)};
        buf_release(&text);
    }
    serialize_head(records, &records->head);
    return (struct ledger_update){
        .feed = records->feed,
        .head = buf_get_text(&records->head),
        .is_head_changed =
            !span_equal(buf_get_span(&records->head), buf_get_span(&records->stored_head)),
        .position = ledger->position,
        .changed_tables = records->tables,
        .changed_table_count = records->table_count,
        .table_count = ledger->table_count,
    };
}

void ledger_records_mark_committed(struct ledger_records *records)
{
    records->stored_head.len = 0;
    buf_add_span(&records->stored_head, buf_get_span(&records->head));
    free_table_records(records);
    ledger_mark_stored(records->ledger);
}
