/* Writes the `m` lines of pgcdc-outbox, which pgcdc-outbox(1) describes. */
#ifndef PGCDC_FORMAT_OUTBOX_EVENT_H
#define PGCDC_FORMAT_OUTBOX_EVENT_H

#include "model/change.h"

struct outbox_header {
    const char *name;
    struct value value; /* written as a string, or as null */
};

/* All members are borrowed. */
struct outbox_event {
    struct change_source source;
    struct span topic;
    struct value key;
    const struct outbox_header *headers;
    size_t header_count;
    struct value payload;    /* written as a string, or as null */
    struct span nested_json; /* if not empty: a JSON object or array that replaces `payload` */
    bool is_untrusted;
};

/* Appends `event` as one line. */
void outbox_event_write(const struct outbox_event *event, struct buf *out);

#endif
