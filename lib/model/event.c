/* Copies events and their lists, and interprets their members. */
#include "model/event.h"

#include <stdlib.h>

#include "base/invariant.h"
#include "model/struct_type.h"

#define STRUCT struct table_identity
static const struct struct_type IDENTITY_TYPE =
    STRUCT_TYPE(SCALAR(oid), TEXT(nspname), TEXT(relname), SCALAR(membership), WIRE_LAYOUT);
#undef STRUCT

static const struct struct_type OID_TYPE = NUMBER_TYPE(uint32_t);

#define STRUCT struct backfill_entry
static const struct struct_type BACKFILL_ENTRY_TYPE = STRUCT_TYPE(
    SCALAR(oid), TEXT(nspname), TEXT(relname), TEXT(request_id), SCALAR(row_count),
    SCALAR(chunk_rows), SCALAR(rows_per_s), SCALAR(is_copied), TEXT(cursor_json), SCALAR(copy.id),
    SCALAR(copy.leaf), SCALAR(copy.file), SCALAR(copy.block), SCALAR(copy.lsn),
    ARRAY(copy.leaves, copy.leaf_count, OID_TYPE), TEXT(copy.wire_layout), WIRE_LAYOUT);
#undef STRUCT

#define STRUCT struct backfill_list
const struct struct_type BACKFILL_LIST_TYPE = STRUCT_TYPE(ARRAY(items, count, BACKFILL_ENTRY_TYPE));
#undef STRUCT

/* The remaining types are only copied, so they need not list their scalars. */
static const struct struct_type COMMIT_ID_TYPE = {.size = sizeof(struct commit_id)};

#define STRUCT struct table_listing
static const struct struct_type LISTING_TYPE =
    STRUCT_TYPE(ARRAY(tables.items, tables.count, IDENTITY_TYPE),
                ARRAY(omitted.items, omitted.count, IDENTITY_TYPE),
                ARRAY(dropped_oids, dropped_count, OID_TYPE));
#undef STRUCT

#define STRUCT struct timeline_switch
static const struct struct_type TIMELINE_SWITCH_TYPE = STRUCT_TYPE(WIRE_LAYOUT);
#undef STRUCT

#define STRUCT struct table_change_count
static const struct struct_type CHANGE_COUNT_TYPE =
    STRUCT_TYPE(TEXT(nspname), TEXT(relname), WIRE_LAYOUT);
#undef STRUCT

#define STRUCT struct event
static const struct struct_type EVENT_TYPES[] = {
    [EVENT_UNKNOWN] = STRUCT_TYPE(TEXT(unknown_name), WIRE_LAYOUT),
    [EVENT_START] = STRUCT_TYPE(
        TEXT(start.system_id), TEXT(start.database), TEXT(start.slot), TEXT(start.publication),
        TEXT(start.channel), ARRAY(start.history, start.history_count, TIMELINE_SWITCH_TYPE),
        TEXT(start.server_start.wire_layout), TEXT(start.upgrade.system_id),
        TEXT(start.upgrade.wire_layout), EMBEDDED(start.listing, LISTING_TYPE),
        EMBEDDED(start.filters, FILTER_LIST_TYPE), TEXT(start.ledger_json), WIRE_LAYOUT),
    [EVENT_TABLES] = STRUCT_TYPE(EMBEDDED(tables, LISTING_TYPE), WIRE_LAYOUT),
    [EVENT_SCHEMA] = STRUCT_TYPE(WIRE_LAYOUT),
    [EVENT_SNAPSHOT] =
        STRUCT_TYPE(TEXT(snapshot.nspname), TEXT(snapshot.relname),
                    ARRAY(snapshot.leaves, snapshot.leaf_count, OID_TYPE), WIRE_LAYOUT),
    [EVENT_SEQUENCE] =
        STRUCT_TYPE(TEXT(sequence.nspname), TEXT(sequence.name), TEXT(sequence.value),
                    TEXT(sequence.owner.nspname), TEXT(sequence.owner.relname),
                    TEXT(sequence.owner.column), TEXT(sequence.owner.wire_layout), WIRE_LAYOUT),
    [EVENT_DESCRIBE] = STRUCT_TYPE(TEXT(describe.nspname), TEXT(describe.relname), WIRE_LAYOUT),
    [EVENT_BEGIN] = STRUCT_TYPE(
        ARRAY(transaction.tables, transaction.table_count, CHANGE_COUNT_TYPE), WIRE_LAYOUT),
    [EVENT_COMMIT] = STRUCT_TYPE(
        ARRAY(transaction.tables, transaction.table_count, CHANGE_COUNT_TYPE), WIRE_LAYOUT),
    [EVENT_CHECKPOINT] = STRUCT_TYPE(
        ARRAY(checkpoint.commits, checkpoint.commit_count, COMMIT_ID_TYPE),
        TEXT(checkpoint.diverged), EMBEDDED(checkpoint.backfill, BACKFILL_LIST_TYPE), WIRE_LAYOUT),
    [EVENT_END] = STRUCT_TYPE(TEXT(end.padding), WIRE_LAYOUT),
    [EVENT_ERROR] =
        STRUCT_TYPE(TEXT(error.message), TEXT(error.detail), TEXT(error.hint), WIRE_LAYOUT),
};
#undef STRUCT

struct event *event_copy(const struct event *event)
{
    ASSERT(event->kind != EVENT_CHANGE);

    struct event *copy = struct_array_copy(&EVENT_TYPES[event->kind], event, 1, 0);

    copy->line = (struct span){0};
    if (copy->kind == EVENT_SCHEMA)
        table_schema_ref(copy->schema);
    return copy;
}

void event_free(struct event *event)
{
    if (event && event->kind == EVENT_SCHEMA)
        table_schema_unref(event->schema);
    free(event);
}

const struct table_listing *event_get_listing(const struct event *event)
{
    return event->kind == EVENT_START    ? &event->start.listing
           : event->kind == EVENT_TABLES ? &event->tables
                                         : NULL;
}

struct event event_from_error(const struct error *failure)
{
    return (struct event){
        .kind = EVENT_ERROR,
        .error = {.status = (int)failure->status,
                  .message = failure->message,
                  .detail = failure->detail,
                  .hint = failure->hint},
    };
}

bool error_event_raise(const struct error_event *event, struct error *err)
{
    bool is_known_status = event->status >= STATUS_LOCAL && event->status <= STATUS_PERMANENT;

    error_set(err, is_known_status ? (enum status)event->status : STATUS_PERMANENT,
              "the producer failed: %s", event->message ? event->message : "");
    if (event->detail)
        error_detail(err, "%s", event->detail);
    if (event->hint)
        error_hint(err, "%s", event->hint);
    return false;
}

bool start_event_includes_position(const struct start_event *start, int64_t timeline,
                                   lsn_t position)
{
    if (!timeline || !position || timeline == start->timeline)
        return true;
    /* Only a producer with a slot reads a standby's timeline exactly. */
    if (!start->has_history)
        return timeline < start->timeline || !start->slot;
    for (size_t i = 0; i < start->history_count; i++)
        if (start->history[i].timeline == timeline)
            return position <= start->history[i].lsn;
    return false;
}

bool snapshot_event_is_partial(const struct snapshot_event *snapshot)
{
    return snapshot->merge && !snapshot->complete;
}

struct table_identity table_identity_from_schema(const struct table_schema *schema)
{
    return (struct table_identity){schema->nspname, schema->relname, schema->oid,
                                   schema->membership, NULL};
}

const struct table_identity *table_identity_list_find(struct table_identity_list list, uint32_t oid)
{
    for (size_t i = 0; i < list.count; i++)
        if (list.items[i].oid == oid)
            return &list.items[i];
    return NULL;
}

struct table_identity_list table_identity_list_copy(struct table_identity_list list)
{
    list.items = list.count ? struct_array_copy(&IDENTITY_TYPE, list.items, list.count, 0) : NULL;
    return list;
}

void table_identity_list_release(struct table_identity_list *list)
{
    free((void *)list->items);
    *list = (struct table_identity_list){0};
}

bool table_identity_list_equals(struct table_identity_list a, struct table_identity_list b)
{
    return a.count == b.count && struct_array_equals(&IDENTITY_TYPE, a.items, b.items, a.count);
}

const struct backfill_entry *backfill_list_find(struct backfill_list list, uint32_t oid)
{
    for (size_t i = 0; i < list.count; i++)
        if (list.items[i].oid == oid)
            return &list.items[i];
    return NULL;
}

struct backfill_list backfill_list_copy(struct backfill_list list)
{
    list.items =
        list.count ? struct_array_copy(&BACKFILL_ENTRY_TYPE, list.items, list.count, 0) : NULL;
    return list;
}

void backfill_list_release(struct backfill_list *list)
{
    free((void *)list->items);
    *list = (struct backfill_list){0};
}

bool backfill_list_equals(struct backfill_list a, struct backfill_list b)
{
    return struct_array_equals(&BACKFILL_LIST_TYPE, &a, &b, 1);
}
