/* Copies channel messages and their parts. */
#include "model/channel_message.h"

#include <stdlib.h>

#include "model/struct_type.h"

/* These types are only copied, so they need not list their scalars. */
static const struct struct_type OID_TYPE = NUMBER_TYPE(uint32_t);

#define STRUCT struct sink_table
static const struct struct_type SINK_TABLE_TYPE =
    STRUCT_TYPE(TEXT(nspname), TEXT(relname), ARRAY(leaves, leaf_count, OID_TYPE),
                ARRAY(stale_leaves, stale_leaf_count, OID_TYPE), TEXT(stale_reason), WIRE_LAYOUT);
#undef STRUCT

#define STRUCT struct sink_foreign_table
static const struct struct_type FOREIGN_TABLE_TYPE = STRUCT_TYPE(
    TEXT(nspname), TEXT(relname), POINTER(first_record, FIRST_RECORD_TYPE), WIRE_LAYOUT);
#undef STRUCT

#define STRUCT struct table_description
static const struct struct_type DESCRIPTION_TYPE = STRUCT_TYPE(
    TEXT(nspname), TEXT(relname), ARRAY(columns, column_count, COLUMN_TYPE), WIRE_LAYOUT);
#undef STRUCT

#define STRUCT struct channel_message
static const struct struct_type MESSAGE_TYPE = STRUCT_TYPE(
    TEXT(unknown_name), TEXT(channel), ARRAY(tables.items, tables.count, SINK_TABLE_TYPE),
    ARRAY(changed_tables.items, changed_tables.count, SINK_TABLE_TYPE),
    POINTER(described, DESCRIPTION_TYPE), EMBEDDED(hello.backfill, BACKFILL_LIST_TYPE),
    EMBEDDED(hello.filters, FILTER_LIST_TYPE), TEXT(hello.source.system_id),
    TEXT(hello.source.publication), TEXT(hello.source.divergence), TEXT(hello.alias_of),
    ARRAY(hello.foreign_tables, hello.foreign_table_count, FOREIGN_TABLE_TYPE), WIRE_LAYOUT);
#undef STRUCT

void source_history_release(struct source_history *history)
{
    free(history->system_id);
    free(history->publication);
    free(history->divergence);
    *history = (struct source_history){0};
}

struct channel_message *channel_message_copy(const struct channel_message *message)
{
    return struct_array_copy(&MESSAGE_TYPE, message, 1, 0);
}

void channel_message_free(struct channel_message *message)
{
    free(message);
}

struct sink_table_list sink_table_list_copy(struct sink_table_list list)
{
    list.items = list.count ? struct_array_copy(&SINK_TABLE_TYPE, list.items, list.count, 0) : NULL;
    return list;
}

void sink_table_list_release(struct sink_table_list *list)
{
    free((void *)list->items);
    *list = (struct sink_table_list){0};
}

struct table_description *table_description_copy(const struct table_description *description)
{
    return description ? struct_array_copy(&DESCRIPTION_TYPE, description, 1, 0) : NULL;
}
