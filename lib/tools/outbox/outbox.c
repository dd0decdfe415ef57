#include "tools/outbox/outbox.h"

#include <stdlib.h>

#include "base/log.h"
#include "pipe/rewriter.h"

enum { MAX_SNAPSHOT_KEYS = 1000000 };

/*
 * An outbox row that was committed before a snapshot comes again from the slot. A sink cannot drop
 * all those inserts, as it does for other tables: the rows that were deleted are in no snapshot.
 */
struct snapshot_overlap {
    struct map snapshot_keys; /* a set of table names with row keys */
    lsn_t end_lsn;            /* the position of the last snapshot */
    bool has_slot;
    bool is_pending; /* a snapshot is open, or no checkpoint has followed it */
};

/* In a chunked copy the order is reversed: the slot's inserts precede the rows that repeat them. */
struct chunked_overlap {
    struct map inserted_keys; /* a set of table names with row keys */
    bool is_copying;
};

struct outbox {
    struct rewriter rewriter;
    const struct outbox_options *options;
    struct router *router;
    struct snapshot_overlap overlap;
    struct chunked_overlap chunked;
    struct map is_outbox_by_table; /* by table name: points into BOOLEANS */
    struct buf key;                /* the table of the current change, and then its id */
    struct outbox_message_handler *messages;
};

static const bool BOOLEANS[] = {false, true};

static bool is_outbox_table(struct outbox *outbox, const struct change *change)
{
    outbox->key.len = 0;
    change_append_table_key(change, &outbox->key);

    void **cached = map_put(&outbox->is_outbox_by_table, buf_get_span(&outbox->key));
    if (!*cached) {
        const char *nspname = buf_get_text(&outbox->key);
        bool matches =
            selection_matches(&outbox->options->tables, nspname, strchr(nspname, '\0') + 1);

        *cached = (void *)&BOOLEANS[matches];
    }
    return *(const bool *)*cached;
}

/* Adds the key of `change` to `keys` if `is_first`. Otherwise returns true if `keys` has it. */
static bool match_key(struct outbox *outbox, struct map *keys, const struct change *change,
                      bool is_first)
{
    /* Only a key is sure to be unique. */
    if (!change->key.count)
        return false;
    buf_add_char(&outbox->key, '\0');
    buf_add_span(&outbox->key, value_json(change->key.whole));
    if (!is_first)
        return map_get(keys, buf_get_span(&outbox->key)) != NULL;
    if (keys->count < MAX_SNAPSHOT_KEYS) {
        *map_put(keys, buf_get_span(&outbox->key)) = keys;
        if (keys->count == MAX_SNAPSHOT_KEYS)
            log_warning("the snapshot is large: events that the slot also holds may come twice");
    }
    return false;
}

/* Returns true for the second of an insert and a snapshot row that have the same key. */
static bool is_duplicate_of_snapshot(struct outbox *outbox, const struct change *change)
{
    struct snapshot_overlap *overlap = &outbox->overlap;
    size_t table_key_length = outbox->key.len;
    bool is_row = change->op == 'r';

    if (outbox->chunked.is_copying &&
        match_key(outbox, &outbox->chunked.inserted_keys, change, !is_row))
        return true;
    outbox->key.len = table_key_length;
    return (is_row ? overlap->has_slot && overlap->is_pending
                   : change->position.commit_lsn < overlap->end_lsn) &&
           match_key(outbox, &overlap->snapshot_keys, change, is_row);
}

static bool handle_update(const struct outbox *outbox, const struct change *change,
                          struct error *err)
{
    struct value id = fields_get(&change->after, outbox->options->route.id_column);
    struct span id_text = id.kind ? value_json(id) : span_from_text("null");

    if (outbox->options->on_update != UPDATE_STOP) {
        log_warning("skipping an update of the outbox row with id %.*s", SPAN_ARGS(id_text));
        return true;
    }
    error_set(err, STATUS_PERMANENT, "the outbox row with id %.*s was updated", SPAN_ARGS(id_text));
    return error_hint(err, "Only inserts become events. --on-update=skip passes over updates.");
}

static bool rewrite_change(struct rewriter *rewriter, const struct change *change, struct buf *out,
                           struct error *err)
{
    struct outbox *outbox = (struct outbox *)rewriter;

    if (change->op == 'm')
        return outbox_message_handler_process(outbox->messages, change, out, err);
    if (!is_outbox_table(outbox, change)) {
        rewriter_copy_change(change, out);
        return true;
    }
    if (change->op == 'd' || change->op == 't')
        return true;
    if (change->op == 'u' || value_is_set(change->moved_from.whole))
        return handle_update(outbox, change, err);
    return is_duplicate_of_snapshot(outbox, change) ||
           router_route_row(outbox->router, change, out, err);
}

static void clear_overlap(struct snapshot_overlap *overlap)
{
    map_release(&overlap->snapshot_keys);
    overlap->end_lsn = LSN_NONE;
    overlap->is_pending = false;
}

static void clear_chunked_overlap(struct chunked_overlap *overlap)
{
    map_release(&overlap->inserted_keys);
    *overlap = (struct chunked_overlap){0};
}

static bool has_unfinished_copy(struct backfill_list backfill)
{
    for (size_t i = 0; i < backfill.count; i++)
        if (backfill.items[i].copy.id && !backfill.items[i].is_copied)
            return true;
    return false;
}

static bool check_start(struct outbox *outbox, const struct start_event *start, struct error *err)
{
    if (outbox->overlap.is_pending)
        clear_overlap(&outbox->overlap);
    /* The inserts since the last checkpoint are void, and their rows must not be dropped. */
    clear_chunked_overlap(&outbox->chunked);
    outbox->overlap.has_slot = start->slot != NULL;
    return !start->publication ||
           selection_check_published(&outbox->options->tables, start->listing.tables,
                                     start->publication, err);
}

/*
 * The sink keeps the outbox as a table without rows, so that --snapshot copies it only once. Its
 * migrations are withheld, because a resync would deliver every event again.
 */
static bool rewrite_control(struct rewriter *rewriter, struct event *event, bool *keep,
                            struct error *err)
{
    struct outbox *outbox = (struct outbox *)rewriter;
    const struct selection *tables = &outbox->options->tables;
    struct snapshot_overlap *overlap = &outbox->overlap;

    if (event->kind == EVENT_START)
        return check_start(outbox, &event->start, err);
    if (event->kind == EVENT_SCHEMA &&
        selection_matches(tables, event->schema->nspname, event->schema->relname))
        *keep = !event->schema->lsn && !event->schema->transaction.xid;
    if (event->kind == EVENT_SNAPSHOT &&
        selection_matches(tables, event->snapshot.nspname, event->snapshot.relname)) {
        outbox->chunked.is_copying |= event->snapshot.is_chunked;
        overlap->is_pending = true;
        overlap->end_lsn = lsn_max(overlap->end_lsn, event->snapshot.lsn);
        event->snapshot.row_count = 0;
    }
    if (event->kind == EVENT_CHECKPOINT) {
        if (event->checkpoint.has_backfill && !has_unfinished_copy(event->checkpoint.backfill))
            clear_chunked_overlap(&outbox->chunked);
        overlap->is_pending = false;
        if (event->checkpoint.lsn >= overlap->end_lsn)
            clear_overlap(overlap);
    }
    return true;
}

bool outbox_run(struct outbox_options *options, struct error *err)
{
    struct outbox outbox = {
        .rewriter = {.rewrite_change = rewrite_change, .rewrite_control = rewrite_control},
        .options = options};
    bool ok =
        selection_compile(&options->tables, err) &&
        (outbox.router = router_new(&options->route, err)) &&
        (outbox.messages = outbox_message_handler_new(&options->messages, outbox.router, err)) &&
        rewriter_run(&outbox.rewriter, options->max_line, err);

    outbox_message_handler_free(outbox.messages);
    router_free(outbox.router);
    clear_overlap(&outbox.overlap);
    clear_chunked_overlap(&outbox.chunked);
    map_release(&outbox.is_outbox_by_table);
    buf_release(&outbox.key);
    selection_release(&options->tables);
    return ok;
}
