#include "target/delta/lake.h"

#include <stdlib.h>

#include "base/invariant.h"
#include "target/delta/cleanup.h"
#include "target/delta/compaction.h"

/* The feed log's conditional writes take the place of a lock. */
static bool lock_backend(struct state_backend *backend, struct error *err)
{
    (void)backend, (void)err;
    return true;
}

static void release_backend(struct state_backend *backend)
{
    (void)backend;
}

static bool read_ledger(struct state_backend *backend, struct span *document, uint64_t *revision,
                        struct error *err)
{
    struct lake *lake = (struct lake *)backend;
    bool is_new = false;

    if (!feed_log_read(&lake->feed_log, &is_new, err))
        return false;
    if (!is_new)
        return true;
    ASSERT(!lake_is_modified(lake));
    for (size_t i = 0; i < lake->table_count; i++)
        lake->tables[i]->is_loaded = false;
    *document = buf_get_span(&lake->feed_log.ledger);
    ++*revision;
    return true;
}

static bool append_record(struct lake *lake, struct error *err)
{
    bool ok = feed_log_append(&lake->feed_log, &lake->writes, err);

    pending_write_list_release(&lake->writes);
    return ok;
}

static bool write_ledger(struct state_backend *backend, uint64_t *revision, struct span document,
                         struct error *err)
{
    struct lake *lake = (struct lake *)backend;

    ++*revision;
    lake->feed_log.ledger.len = 0;
    buf_add_span(&lake->feed_log.ledger, document);
    return append_record(lake, err);
}

static const struct state_backend_ops BACKEND_OPS = {
    .lock = lock_backend,
    .unlock = release_backend,
    .read = read_ledger,
    .compare_and_swap = write_ledger,
    .free = release_backend,
};

static void release_feed(struct lake *lake)
{
    state_store_free(lake->state_store);
    feed_log_release(&lake->feed_log);
    free(lake->feed_id);
}

void lake_select_feed(struct lake *lake, const char *feed_id)
{
    if (nullable_text_equals(lake->feed_id, feed_id))
        return;
    release_feed(lake);
    lake->feed_id = mem_copy_text(feed_id);
    lake->backend = (struct state_backend){&BACKEND_OPS, object_store_get_location(lake->store)};
    lake->state_store = state_store_new(&lake->backend);
    feed_log_init(&lake->feed_log, lake->store, feed_id);
}

struct delta_table *lake_get_table(struct lake *lake, struct table_name name, struct error *err)
{
    char *directory = delta_format_table_directory(name);
    void **entry = map_put(&lake->tables_by_directory, span_from_text(directory));

    if (!*entry) {
        lake->tables = mem_grow(lake->tables, &lake->table_capacity, lake->table_count + 1,
                                sizeof(struct delta_table *));
        *entry = lake->tables[lake->table_count++] = delta_table_new(lake->store, directory);
    }
    free(directory);
    return delta_table_load(*entry, err) ? *entry : NULL;
}

bool lake_is_modified(const struct lake *lake)
{
    for (size_t i = 0; i < lake->table_count; i++)
        if (lake->tables[i]->is_modified)
            return true;
    return false;
}

/* Adds the commit that gives the log of `table` its working version, if that differs. */
static bool prepare_commit(struct lake *lake, struct delta_table *table, bool is_compaction,
                           struct error *err)
{
    struct log_state *state = &table->log.state;
    struct log_commit commit = {&table->working, lake->feed_id, (int64_t)lake->position,
                                is_compaction};
    struct buf actions = {0};
    bool ok = true;

    log_state_format_commit(state, &commit, &actions);
    if (actions.len) {
        pending_write_list_append(&lake->writes, table->log.directory, state->commit_count,
                                  buf_get_text(&actions));
        ok = log_state_apply_actions(state, buf_get_span(&actions), err);
    }
    buf_release(&actions);
    return ok;
}

static void prepare_staged_copy(struct lake *lake, struct delta_table *table)
{
    struct buf actions = {0};

    if (table->working.is_staged)
        log_state_format_summary(&(struct log_state){.contents = table->working}, &actions);
    pending_write_list_append(&lake->writes, table->log.directory, STAGED_COPY_VERSION,
                              buf_get_text(&actions));
    table->has_staged_copy = table->working.is_staged;
    buf_release(&actions);
}

/* Deletes the files that were written and replaced again before any commit named them. */
static bool delete_superseded_files(struct delta_table *table, struct error *err)
{
    struct data_file_list *written = &table->data.uncommitted_files;
    bool ok = true;

    for (size_t i = 0; ok && i < written->count; i++)
        ok = data_file_list_find(&table->working.files, written->items[i]->name) >= 0 ||
             delta_delete_data_file(&table->log, written->items[i]->name, err);
    data_file_list_release(written);
    return ok;
}

static bool prepare_table(struct lake *lake, struct delta_table *table, struct error *err)
{
    if (!delta_log_check_unchanged(&table->log, err) || !delta_table_flush(table, err) ||
        !delete_superseded_files(table, err))
        return false;
    delta_table_commit(table);
    table->is_modified = false;
    if (table->working.is_staged || table->has_staged_copy)
        prepare_staged_copy(lake, table);
    if (table->working.is_staged || !table->working.column_count)
        return true;
    /* A compaction is a commit of its own, so that a reader of the changes can skip it. */
    return prepare_commit(lake, table, false, err) &&
           delta_compact_files(&table->data, &table->working, err) &&
           delete_superseded_files(table, err) && prepare_commit(lake, table, true, err);
}

bool lake_publish(struct lake *lake, struct error *err)
{
    for (size_t i = 0; i < lake->table_count; i++)
        if (lake->tables[i]->is_modified && !prepare_table(lake, lake->tables[i], err))
            return false;
    if (!state_store_save(lake->state_store, err) ||
        (lake->writes.count && !append_record(lake, err)))
        return false;
    for (size_t i = 0; i < lake->table_count; i++) {
        struct delta_table *table = lake->tables[i];

        if (table->is_loaded && nullable_text_equals(table->log.state.app_id, lake->feed_id) &&
            !delta_clean_up_table(&table->log, &table->working.files, lake->retention_ms, err))
            return false;
    }
    return true;
}

void lake_release(struct lake *lake)
{
    for (size_t i = 0; i < lake->table_count; i++)
        delta_table_free(lake->tables[i]);
    free(lake->tables);
    map_release(&lake->tables_by_directory);
    pending_write_list_release(&lake->writes);
    release_feed(lake);
}
