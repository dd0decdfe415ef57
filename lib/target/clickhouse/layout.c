#include "target/clickhouse/layout.h"

#include <ctype.h>
#include <stdlib.h>

#include "base/random.h"

enum { MAX_STEM_LENGTH = 63 };

struct stored_column *layout_add_column(struct clickhouse_layout *layout,
                                        struct stored_column column)
{
    column.name = mem_copy_text(column.name);
    column.stored_name = mem_copy_text(column.stored_name);
    layout->columns = mem_resize(layout->columns, layout->column_count + 1, sizeof column);
    layout->columns[layout->column_count] = column;
    return &layout->columns[layout->column_count++];
}

void layout_add_dropped_name(struct clickhouse_layout *layout, const char *stored_name)
{
    layout->dropped_names =
        mem_resize(layout->dropped_names, layout->dropped_count + 1, sizeof(char *));
    layout->dropped_names[layout->dropped_count++] = mem_copy_text(stored_name);
}

/* Adds `name` with only letters, digits and single underscores, and a letter first. */
static void add_plain_name(struct buf *out, const char *name)
{
    if (!isalpha((unsigned char)*name))
        buf_add_char(out, 'c');
    for (const char *p = name; *p && out->len < MAX_STEM_LENGTH; p++) {
        if (isalnum((unsigned char)*p))
            buf_add_char(out, *p);
        else if (p == name || isalnum((unsigned char)p[-1]))
            buf_add_char(out, '_');
    }
}

static bool has_stored_name(const struct clickhouse_layout *layout, const char *name)
{
    for (size_t i = 0; i < layout->column_count; i++)
        if (strcmp(layout->columns[i].stored_name, name) == 0)
            return true;
    for (size_t i = 0; i < layout->dropped_count; i++)
        if (strcmp(layout->dropped_names[i], name) == 0)
            return true;
    return false;
}

char *layout_choose_stored_name(const struct clickhouse_layout *layout, const char *name)
{
    struct buf stored_name = {0};

    add_plain_name(&stored_name, name);
    for (size_t stem_length = stored_name.len, number = 2;
         has_stored_name(layout, buf_get_text(&stored_name)); number++) {
        stored_name.len = stem_length;
        buf_printf(&stored_name, "%zu", number);
    }
    return buf_detach(&stored_name);
}

void layout_choose_storage(struct clickhouse_layout *layout, const char *view_name)
{
    char *uuid = random_format_uuid();
    struct buf stem = {0};

    add_plain_name(&stem, view_name);
    free(layout->storage);
    layout->storage =
        mem_format(STORAGE_PREFIX "%s_%s", buf_get_text(&stem), strrchr(uuid, '-') + 1);
    while (layout->dropped_count)
        free(layout->dropped_names[--layout->dropped_count]);
    buf_release(&stem);
    free(uuid);
}

struct clickhouse_layout layout_copy(const struct clickhouse_layout *layout)
{
    struct clickhouse_layout copy = {
        .owner = mem_copy_text(layout->owner),
        .label = mem_copy_text(layout->label),
        .storage = mem_copy_text(layout->storage),
        .kind = layout->kind,
        .visible_storage = mem_copy_text(layout->visible_storage),
        .view_query = mem_copy_text(layout->view_query),
        .is_staged = layout->is_staged,
    };

    for (size_t i = 0; i < layout->column_count; i++)
        layout_add_column(&copy, layout->columns[i]);
    for (size_t i = 0; i < layout->dropped_count; i++)
        layout_add_dropped_name(&copy, layout->dropped_names[i]);
    return copy;
}

void layout_release(struct clickhouse_layout *layout)
{
    for (size_t i = 0; i < layout->column_count; i++) {
        free(layout->columns[i].name);
        free(layout->columns[i].stored_name);
    }
    for (size_t i = 0; i < layout->dropped_count; i++)
        free(layout->dropped_names[i]);
    free(layout->columns);
    free(layout->dropped_names);
    free(layout->owner);
    free(layout->label);
    free(layout->storage);
    free(layout->visible_storage);
    free(layout->view_query);
    *layout = (struct clickhouse_layout){0};
}
