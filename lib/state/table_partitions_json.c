/* Spells the stored keys of leaf records. */
#include "state/table_partitions_json.h"

void leaf_list_write_json(json_t *extra, const char *key, const char *lsn_key,
                          const struct leaf_list *list)
{
    if (!list->count)
        return;

    json_t *array = json_array();

    for (size_t i = 0; i < list->count; i++) {
        const struct leaf_record *leaf = &list->items[i];

        json_array_append_new(array, json_pack("{sI ss* ss* so}", "oid", (json_int_t)leaf->oid,
                                               "name", leaf->name, "bound", leaf->bound, lsn_key,
                                               json_util_new_lsn(leaf->lsn)));
    }
    json_object_set_new(extra, key, array);
}

void table_partitions_write_json(const struct table_partitions *partitions, json_t *extra)
{
    leaf_list_write_json(extra, "former_leaves", "left_at", &partitions->former);
    leaf_list_write_json(extra, "recent_leaves", "lsn", &partitions->recent);
    leaf_list_write_json(extra, "stale_leaves", "lsn", &partitions->stale);
    if (partitions->stale_reason)
        json_object_set_new(extra, "stale_leaf_reason", json_string(partitions->stale_reason));
}

void leaf_list_consume_json(json_t *extra, const char *key, const char *lsn_key,
                            struct leaf_list *list)
{
    json_t *item;
    size_t i;

    json_array_foreach (json_object_get(extra, key), i, item)
        leaf_list_add(list, json_get_oid(item, "oid"), json_get_text(item, "name"),
                      json_get_text(item, "bound"), json_get_lsn(item, lsn_key));
    json_object_del(extra, key);
}

void table_partitions_consume_json(struct table_partitions *partitions, json_t *extra)
{
    leaf_list_consume_json(extra, "former_leaves", "left_at", &partitions->former);
    leaf_list_consume_json(extra, "recent_leaves", "lsn", &partitions->recent);
    leaf_list_consume_json(extra, "stale_leaves", "lsn", &partitions->stale);
    partitions->stale_reason = mem_copy_text(json_get_text(extra, "stale_leaf_reason"));
    json_object_del(extra, "stale_leaf_reason");
}
