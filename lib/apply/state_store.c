/* Keeps the records of one ledger in memory, and joins them into the document of a backend. */
#include "apply/state_store.h"

#include <stdlib.h>

#include "base/invariant.h"
#include "state/ledger_json.h"

struct state_store {
    struct state_backend *backend; /* NULL if the ledger is not persisted */
    bool is_locked;
    uint64_t revision;        /* of the document that was last read or written */
    uint64_t parsed_revision; /* of the document that the records are based on */
    struct span document;     /* borrowed from the backend while those revisions differ */

    /* The ledger as it was last loaded or staged. */
    char *feed_id; /* NULL if there is no ledger */
    struct buf head;
    char **tables;
    size_t table_count;
    size_t table_capacity;
    bool is_unsaved;
};

struct state_store *state_store_new(struct state_backend *backend)
{
    struct state_store *store = mem_alloc_zeroed(1, sizeof *store);

    store->backend = backend;
    return store;
}

static void clear_records(struct state_store *store)
{
    free(store->feed_id);
    store->feed_id = NULL;
    store->head.len = 0;
    while (store->table_count)
        free(store->tables[--store->table_count]);
}

void state_store_free(struct state_store *store)
{
    if (!store)
        return;

    struct state_backend *backend = store->backend;
    if (backend)
        backend->ops->free(backend);
    clear_records(store);
    buf_release(&store->head);
    free(store->tables);
    free(store);
}

bool state_store_take_over(struct state_store *store, struct error *err)
{
    struct state_backend *backend = store->backend;

    return !backend || !backend->ops->take_over || backend->ops->take_over(backend, err);
}

bool state_store_lock(struct state_store *store, struct error *err)
{
    struct state_backend *backend = store->backend;

    if (!backend || store->is_locked)
        return true;
    store->is_locked = backend->ops->lock(backend, err);
    return store->is_locked && backend->ops->read(backend, &store->document, &store->revision, err);
}

bool state_store_confirm_lock(struct state_store *store, struct error *err)
{
    struct state_backend *backend = store->backend;

    return !backend || !backend->ops->confirm_lock || backend->ops->confirm_lock(backend, err);
}

void state_store_unlock(struct state_store *store)
{
    struct state_backend *backend = store->backend;

    if (store->is_locked && !store->is_unsaved) {
        backend->ops->unlock(backend);
        store->is_locked = false;
    }
}

/* Implements ledger_record_fn for a struct state_store. */
static void append_table_record(void *context, struct span record)
{
    struct state_store *store = context;

    store->tables = mem_grow(store->tables, &store->table_capacity, store->table_count + 1,
                             sizeof *store->tables);
    store->tables[store->table_count++] = mem_copy_span(record.data, record.len);
}

/* Replaces the records with those of the document that was read. */
static bool parse_document(struct state_store *store, struct error *err)
{
    struct span document = span_strip_bom(store->document);

    clear_records(store);
    store->feed_id = ledger_json_parse_feed_id(document);
    if (store->feed_id &&
        ledger_json_split_document(document, &store->head, append_table_record, store, err))
        return true;
    clear_records(store);
    error_set(err, STATUS_PERMANENT, "\"%s\" is not a state of pgcdc-ack, or is damaged",
              store->backend->location);
    return error_hint(err, "Name another file, or restore this one. Without it, changes that the "
                           "slot still holds are delivered again.");
}

static bool is_ledger_of_feed(const struct state_store *store, const struct feed *feed)
{
    return nullable_text_equals(store->feed_id, feed->id) ||
           nullable_text_equals(store->feed_id, feed->alternate_id);
}

static bool refuse_other_feed(const struct state_store *store, const struct feed *feed,
                              struct error *err)
{
    error_set(err, STATUS_PERMANENT, "the state in \"%s\" belongs to another feed",
              store->backend->location);
    error_detail(err, "It was written for %s, and the input is from %s.", store->feed_id, feed->id);
    return error_hint(err, "Give each feed a state file of its own, or start over with --reset. "
                           "After pg_upgrade, add --upgraded-from to pgcdc-stream once.");
}

bool state_store_load(struct state_store *store, const struct begin_options *options,
                      bool may_discard, struct stored_ledger *stored, struct error *err)
{
    bool is_changed = store->revision != store->parsed_revision;

    ASSERT(!store->backend || store->is_locked);
    /* An empty document, as mktemp leaves it, holds no ledger. A loaded one is written back. */
    if (is_changed && !span_strip_bom(store->document).len) {
        if (options->must_reload)
            clear_records(store);
        store->is_unsaved = !options->must_reload && store->feed_id;
        is_changed = false;
    }
    if (is_changed && !parse_document(store, err))
        return false;
    store->parsed_revision = store->revision;
    if (store->feed_id && !is_ledger_of_feed(store, options->feed)) {
        if (store->backend && !(may_discard && options->must_reload))
            return refuse_other_feed(store, options->feed, err);
        clear_records(store);
    }
    if (store->feed_id && (is_changed || options->must_reload)) {
        stored_ledger_set_head(stored, buf_get_span(&store->head));
        stored->has_tables = true;
        for (size_t i = 0; i < store->table_count; i++)
            stored_ledger_add_table(stored, span_from_text(store->tables[i]));
    }
    return true;
}

void state_store_stage(struct state_store *store, const struct ledger_update *update)
{
    bool is_new_feed_id = !nullable_text_equals(store->feed_id, update->feed->id);

    if (is_new_feed_id) {
        free(store->feed_id);
        store->feed_id = mem_copy_text(update->feed->id);
    }
    store->head.len = 0;
    buf_add_text(&store->head, update->head);
    for (size_t i = 0; i < update->changed_table_count; i++) {
        const struct table_record *record = &update->changed_tables[i];

        ASSERT(record->index <= store->table_count);
        if (record->index == store->table_count) {
            append_table_record(store, span_from_text(record->text));
        } else {
            free(store->tables[record->index]);
            store->tables[record->index] = mem_copy_text(record->text);
        }
    }
    ASSERT(store->table_count == update->table_count);
    store->is_unsaved |= store->backend &&
                         (is_new_feed_id || update->is_head_changed || update->changed_table_count);
}

bool state_store_save(struct state_store *store, struct error *err)
{
    struct state_backend *backend = store->backend;
    struct buf document = {0};

    if (!store->is_unsaved)
        return true;
    ASSERT(store->is_locked);
    ledger_json_join_document(buf_get_text(&store->head), (const char *const *)store->tables,
                              store->table_count, &document);
    buf_add_char(&document, '\n');
    store->is_unsaved = false;

    bool ok =
        backend->ops->compare_and_swap(backend, &store->revision, buf_get_span(&document), err);
    store->parsed_revision = store->revision;
    buf_release(&document);
    return ok || error_context(err, "could not save the state");
}
