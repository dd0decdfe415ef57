/* Replaces parts of a scanned line, and keeps all its other bytes. */
#ifndef PGCDC_TOOLS_CLAIM_CHECK_LINE_EDITOR_H
#define PGCDC_TOOLS_CLAIM_CHECK_LINE_EDITOR_H

#include "model/change.h"

/* Starts zeroed. */
struct line_editor {
    struct line_edit *edits;
    size_t count;
    size_t capacity;
    struct buf replacements;
};

/* Adds an edit of `part`, which overlaps no other. Until the next edit, whatever is appended to the
 * returned buffer is its replacement. */
struct buf *line_editor_replace(struct line_editor *editor, struct span part);
/* Adds an edit that appends a member `name` to `object`. Its value goes to the returned buffer. */
struct buf *line_editor_add_member(struct line_editor *editor, const struct fields *object,
                                   const char *name);
/* Adds an edit that removes `member` from `object`. It is the inverse of adding that member. */
void line_editor_remove_member(struct line_editor *editor, const struct fields *object,
                               const struct field *member);
/* Returns true if an edit starts where `part` does. */
bool line_editor_has_edit(const struct line_editor *editor, struct span part);
/* Appends the edited `line` and a newline to `out`, and discards the edits. */
void line_editor_write(struct line_editor *editor, struct span line, struct buf *out);
void line_editor_discard(struct line_editor *editor);
void line_editor_release(struct line_editor *editor);

#endif
