/* The list of pending writes, and its stored form. */
#include <stdlib.h>

#include "base/json_util.h"
#include "target/delta/feed_log.h"

void pending_write_list_append(struct pending_write_list *list, const char *directory,
                               int64_t version, const char *actions)
{
    list->items = mem_grow(list->items, &list->capacity, list->count + 1, sizeof *list->items);
    list->items[list->count++] =
        (struct pending_write){mem_copy_text(directory), version, mem_copy_text(actions)};
}

void pending_write_list_release(struct pending_write_list *list)
{
    for (size_t i = 0; i < list->count; i++) {
        free(list->items[i].directory);
        free(list->items[i].actions);
    }
    free(list->items);
    *list = (struct pending_write_list){0};
}

void pending_write_list_format(const struct pending_write_list *list, struct buf *out)
{
    for (size_t i = 0; i < list->count; i++)
        json_util_write_line(out, json_pack("{ss sI ss}", "directory", list->items[i].directory,
                                            "version", (json_int_t)list->items[i].version,
                                            "actions", list->items[i].actions));
}

bool pending_write_list_parse(struct pending_write_list *list, struct span lines)
{
    bool ok = true;

    for (struct span line; ok && span_consume_line(&lines, &line);) {
        json_t *write = json_loadb(line.data, line.len, 0, NULL);
        const char *directory;
        const char *actions;
        json_int_t version;

        if ((ok = json_unpack(write, "{ss sI ss}", "directory", &directory, "version", &version,
                              "actions", &actions) == 0))
            pending_write_list_append(list, directory, version, actions);
        json_decref(write);
    }
    return ok;
}
