#include "capture/backfill/key_list.h"

#include <stdlib.h>

/* The copy is one allocation: the pointers, followed by the strings. */
void key_list_append(struct key_list *list, struct text_list key)
{
    size_t size = key.count * sizeof(char *);

    for (size_t i = 0; i < key.count; i++)
        size += strlen(key.items[i]) + 1;

    const char **items = mem_alloc_zeroed(1, size);
    char *next = (char *)(items + key.count);

    for (size_t i = 0; i < key.count; i++) {
        items[i] = next;
        next = stpcpy(next, key.items[i]) + 1;
    }
    list->items = mem_grow(list->items, &list->capacity, list->count + 1, sizeof *list->items);
    list->items[list->count++] = (struct text_list){items, key.count};
}

void key_list_release(struct key_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        free(list->items[i].items);
    free(list->items);
    *list = (struct key_list){0};
}
