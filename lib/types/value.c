#include "types/value.h"

#include "types/text.h"

struct span value_text(struct value v, struct buf *scratch)
{
    if (v.kind != VALUE_STRING)
        return value_json(v);

    struct span inside = {v.data + 1, v.len - 2};
    if (!v.escaped)
        return inside;
    scratch->len = 0;
    return text_unescape(scratch, inside) ? buf_get_span(scratch) : inside;
}

bool value_spells(struct value v, struct span text)
{
    if (v.kind != VALUE_STRING)
        return false;
    if (!v.escaped)
        return v.len - 2 == text.len && memcmp(v.data + 1, text.data, text.len) == 0;

    struct buf scratch = {0};
    bool same = span_equal(value_text(v, &scratch), text);
    buf_release(&scratch);
    return same;
}
