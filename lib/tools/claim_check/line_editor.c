#include "tools/claim_check/line_editor.h"

#include <stdlib.h>

#include "base/invariant.h"

struct line_edit {
    struct span part;
    size_t start; /* of its replacement in editor->replacements */
    size_t end;
};

static const char *get_value_end(struct value value)
{
    return value.data + value.len;
}

struct buf *line_editor_replace(struct line_editor *editor, struct span part)
{
    editor->edits =
        mem_grow(editor->edits, &editor->capacity, editor->count + 1, sizeof *editor->edits);
    editor->edits[editor->count++] = (struct line_edit){part, .start = editor->replacements.len};
    return &editor->replacements;
}

struct buf *line_editor_add_member(struct line_editor *editor, const struct fields *object,
                                   const char *name)
{
    const char *position = object->count ? get_value_end(object->items[object->count - 1].value)
                                         : object->whole.data + 1;
    struct buf *out = line_editor_replace(editor, (struct span){position, 0});

    buf_printf(out, "%s\"%s\":", object->count ? "," : "", name);
    return out;
}

void line_editor_remove_member(struct line_editor *editor, const struct fields *object,
                               const struct field *member)
{
    bool is_first = member == object->items;
    const char *start = is_first ? member->name.data : get_value_end(member[-1].value);
    const char *end =
        is_first && object->count > 1 ? member[1].name.data : get_value_end(member->value);

    line_editor_replace(editor, (struct span){start, (size_t)(end - start)});
}

bool line_editor_has_edit(const struct line_editor *editor, struct span part)
{
    for (size_t i = 0; i < editor->count; i++)
        if (editor->edits[i].part.data == part.data)
            return true;
    return false;
}

static int compare_edits(const void *a, const void *b)
{
    const char *first = ((const struct line_edit *)a)->part.data;
    const char *second = ((const struct line_edit *)b)->part.data;

    return (first > second) - (first < second);
}

void line_editor_write(struct line_editor *editor, struct span line, struct buf *out)
{
    const char *replacements = buf_get_text(&editor->replacements);
    const char *position = line.data;

    for (size_t i = 0; i < editor->count; i++)
        editor->edits[i].end =
            i + 1 < editor->count ? editor->edits[i + 1].start : editor->replacements.len;
    if (editor->count > 1)
        qsort(editor->edits, editor->count, sizeof *editor->edits, compare_edits);
    for (size_t i = 0; i < editor->count; i++) {
        const struct line_edit *edit = &editor->edits[i];

        ASSERT(edit->part.data >= position);
        buf_add(out, position, (size_t)(edit->part.data - position));
        buf_add(out, replacements + edit->start, edit->end - edit->start);
        position = edit->part.data + edit->part.len;
    }
    buf_add(out, position, (size_t)(line.data + line.len - position));
    buf_add_char(out, '\n');
    line_editor_discard(editor);
}

void line_editor_discard(struct line_editor *editor)
{
    editor->count = editor->replacements.len = 0;
}

void line_editor_release(struct line_editor *editor)
{
    free(editor->edits);
    buf_release(&editor->replacements);
}
