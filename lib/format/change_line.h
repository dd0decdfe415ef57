/* Reads and edits change lines that format/writer.h has written, without scanning all of them. */
#ifndef PGCDC_FORMAT_CHANGE_LINE_H
#define PGCDC_FORMAT_CHANGE_LINE_H

#include "base/buf.h"
#include "base/lsn.h"

/* The serialized `lsn` and `commit_lsn` of a change. */
struct line_position {
    char text[80];
    size_t length;
};

/* Returns the position whose `lsn` and `commit_lsn` are both `lsn`. */
struct line_position line_position_from_lsn(lsn_t lsn);
/* Appends `line` and a newline to `out`, with `position` in place of its own. */
void change_line_append_at(struct span line, const struct line_position *position, struct buf *out);
/* Returns the `key` object of `line`, whose table has a key, as writer_write_key() writes it. */
struct span change_line_get_key(struct span line);

#endif
