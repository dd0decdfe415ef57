/* The output styles of --bare and --pretty. The writer applies them to changes. */
#ifndef PGCDC_FORMAT_PRETTY_H
#define PGCDC_FORMAT_PRETTY_H

#include "model/event.h"

enum line_style {
    LINE_STYLE_FULL,         /* pgcdc-events(5) */
    LINE_STYLE_BARE,         /* only change, begin and commit lines */
    LINE_STYLE_PRETTY,       /* the same events as text for people */
    LINE_STYLE_PRETTY_COLOR, /* that text with terminal colors */
};

/* Appends the control event `event` in `style`; nothing if the style omits it. */
void line_style_write_event(enum line_style style, const struct event *event, struct buf *out);

/* One column of a change for --pretty. The values are JSON, and empty if the row lacks them. */
struct pretty_column {
    struct span value;
    struct span old_value;
    bool is_unchanged;
};

/* Appends a change with operation r, c, u, d or t. `columns` has an entry for each column of
 * `schema`, or is NULL for a truncate. */
void pretty_write_change(enum line_style style, char op, const struct table_schema *schema,
                         const struct change_source *source, const struct pretty_column *columns,
                         struct buf *out);
/* Appends a logical message, whose prefix is UTF-8. */
void pretty_write_message(enum line_style style, const struct change_source *source,
                          const struct captured_message *message, struct buf *out);

#endif
