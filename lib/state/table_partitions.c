/* Manages the memory of the leaf records of a table state. */
#include "state/table_partitions.h"

#include <stdlib.h>

void leaf_list_add(struct leaf_list *list, uint32_t oid, const char *name, const char *bound,
                   lsn_t lsn)
{
    list->items = mem_grow(list->items, &list->capacity, list->count + 1, sizeof *list->items);
    list->items[list->count++] =
        (struct leaf_record){oid, mem_copy_text(name), mem_copy_text(bound), lsn};
}

void leaf_list_remove(struct leaf_list *list, size_t index)
{
    free(list->items[index].name);
    free(list->items[index].bound);
    list->items[index] = list->items[--list->count];
}

struct leaf_record *leaf_list_find(const struct leaf_list *list, uint32_t oid)
{
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i].oid == oid)
            return &list->items[i];
    return NULL;
}

bool leaf_list_has_name(const struct leaf_list *list, struct value partition)
{
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i].name && value_spells(partition, span_from_text(list->items[i].name)))
            return true;
    return false;
}

void leaf_list_release(struct leaf_list *list)
{
    while (list->count)
        leaf_list_remove(list, list->count - 1);
    free(list->items);
}

void table_partitions_release(struct table_partitions *partitions)
{
    leaf_list_release(&partitions->former);
    leaf_list_release(&partitions->recent);
    leaf_list_release(&partitions->stale);
    free(partitions->stale_reason);
    *partitions = (struct table_partitions){0};
}

char *table_storage_format_name(const struct table_storage *leaf)
{
    return leaf->nspname && leaf->relname ? mem_format("%s.%s", leaf->nspname, leaf->relname)
                                          : NULL;
}
