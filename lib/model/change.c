/* Accessors of scanned changes. */
#include "model/change.h"

#include <stdlib.h>

#include "types/text.h"

int change_position_compare(struct change_position a, struct change_position b)
{
    if (a.commit_lsn != b.commit_lsn)
        return a.commit_lsn < b.commit_lsn ? -1 : 1;
    if (a.lsn != b.lsn)
        return a.lsn < b.lsn ? -1 : 1;
    return (a.seq > b.seq) - (a.seq < b.seq);
}

struct value fields_get(const struct fields *fields, const char *name)
{
    struct span name_span = span_from_text(name);

    for (size_t i = 0; i < fields->count; i++)
        if (value_spells(fields->items[i].name, name_span))
            return fields->items[i].value;
    return (struct value){0};
}

void fields_release(struct fields *fields)
{
    free(fields->items);
    *fields = (struct fields){0};
}

static void append_unescaped_name(struct value name, struct buf *out)
{
    size_t start = out->len;

    if (name.kind != VALUE_STRING)
        return;

    struct span unquoted = {name.data + 1, name.len - 2};
    if (!name.escaped || !text_unescape(out, unquoted)) {
        out->len = start;
        buf_add_span(out, unquoted);
    }
}

void change_append_table_key(const struct change *change, struct buf *out)
{
    append_unescaped_name(change->schema, out);
    buf_add_char(out, '\0');
    append_unescaped_name(change->table, out);
}

void change_release(struct change *change)
{
    fields_release(&change->members);
    fields_release(&change->source);
    fields_release(&change->key);
    fields_release(&change->before);
    fields_release(&change->after);
    fields_release(&change->unchanged);
    fields_release(&change->moved_to);
    fields_release(&change->moved_from);
}
