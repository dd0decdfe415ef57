#include "format/outbox_event.h"

#include "format/writer.h"
#include "types/text.h"
#include "types/type_oid.h"

static void add_as_string(struct value value, struct buf *out)
{
    if (value.kind == VALUE_ABSENT)
        buf_add_text(out, "null");
    else if (value.kind == VALUE_STRING || value.kind == VALUE_NULL)
        buf_add_span(out, value_json(value));
    else
        text_quote(out, value_json(value));
}

void outbox_event_write(const struct outbox_event *event, struct buf *out)
{
    writer_begin_message(&event->source, out);
    buf_add_text(out, ",\"topic\":");
    text_quote(out, event->topic);
    buf_add_text(out, ",\"key\":");
    buf_add_span(out, event->key.kind ? value_json(event->key) : span_from_text("null"));
    buf_add_text(out, ",\"headers\":{");
    for (size_t i = 0; i < event->header_count; i++) {
        if (i)
            buf_add_char(out, ',');
        text_quote(out, span_from_text(event->headers[i].name));
        buf_add_char(out, ':');
        add_as_string(event->headers[i].value, out);
    }
    buf_add_text(out, "},\"payload\":");
    if (event->nested_json.len)
        codec_text_to_json(codec_get_by_oid(OID_JSON), event->nested_json,
                           &(struct value_style){.json = JSON_NESTED}, out);
    else
        add_as_string(event->payload, out);
    writer_end_message(event->is_untrusted, out);
}
