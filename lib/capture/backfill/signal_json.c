#include "capture/backfill/signal_json.h"

#include <stdlib.h>

#include "base/json_util.h"

bool signal_json_decode(struct span json, struct signal_data *data)
{
    json_t *object = json_loadb(json.data, json.len, 0, NULL);
    const json_t *collections = json_object_get(object, "data-collections");

    if (!object)
        return false;
    data->collection_count = json_array_size(collections);
    data->collections = mem_alloc_zeroed(data->collection_count, sizeof *data->collections);
    for (size_t i = 0; i < data->collection_count; i++)
        data->collections[i] = mem_copy_text(json_string_value(json_array_get(collections, i)));
    data->has_condition = json_array_size(json_object_get(object, "additional-conditions")) ||
                          json_get_text(object, "additional-condition");
    json_decref(object);
    return true;
}

void signal_data_release(struct signal_data *data)
{
    for (size_t i = 0; i < data->collection_count; i++)
        free(data->collections[i]);
    free(data->collections);
    *data = (struct signal_data){0};
}
