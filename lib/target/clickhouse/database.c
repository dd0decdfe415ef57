#include "target/clickhouse/database.h"

#include <stdlib.h>

#include "base/random.h"
#include "target/clickhouse/types.h"

#define STATE_STRUCTURE "kind String, name String, state String, revision UInt64"
/* A process starts this far above the stored revision, beyond those that earlier ones have used. */
#define REVISION_GAP (UINT64_C(1) << 32)

struct clickhouse_table *clickhouse_get_table(struct clickhouse_database *database,
                                              const char *name)
{
    void **entry = map_put(&database->tables_by_name, span_from_text(name));

    if (!*entry) {
        struct clickhouse_table *table = *entry = mem_alloc_zeroed(1, sizeof *table);

        *table = (struct clickhouse_table){mem_copy_text(name), .client = &database->client};
        database->tables = mem_grow(database->tables, &database->table_capacity,
                                    database->table_count + 1, sizeof(struct clickhouse_table *));
        database->tables[database->table_count++] = table;
    }
    return *entry;
}

static void add_state_row(struct buf *rows, const char *kind, const char *name, struct span state,
                          uint64_t revision)
{
    clickhouse_encode_string(span_from_text(kind), rows);
    clickhouse_encode_string(span_from_text(name), rows);
    clickhouse_encode_string(state, rows);
    buf_add_le64(rows, revision);
}

/* Stores `ledger`, unless it has no data, and the changed layouts, in one insert. */
static bool write_state(struct clickhouse_database *database, struct span ledger, struct error *err)
{
    struct buf rows = {0};
    struct buf text = {0};

    database->revision++;
    if (ledger.data)
        add_state_row(&rows, "feed", database->feed_id, ledger, database->revision);
    if (database->is_commit_unsaved)
        add_state_row(&rows, "commit", database->feed_id, span_from_text(""), database->revision);
    database->is_commit_unsaved = false;
    for (size_t i = 0; i < database->table_count; i++) {
        struct clickhouse_table *table = database->tables[i];

        if (!table->is_layout_unsaved)
            continue;
        text.len = 0;
        layout_format(&table->layout, &text);
        add_state_row(&rows, "table", table->name, buf_get_span(&text), database->revision);
        table->is_layout_unsaved = false;
        database->has_obsolete_storages = true;
    }

    bool ok = !rows.len || clickhouse_insert(&database->client, CLICKHOUSE_STATE_TABLE,
                                             "kind, name, state, revision", STATE_STRUCTURE,
                                             buf_get_span(&rows), err);
    buf_release(&rows);
    buf_release(&text);
    return ok;
}

static bool load_state_row(struct clickhouse_database *database, struct span *rows)
{
    struct span kind, name, state, revision;

    if (!clickhouse_consume_string(rows, &kind) || !clickhouse_consume_string(rows, &name) ||
        !clickhouse_consume_string(rows, &state) ||
        !span_consume_bytes(rows, sizeof(uint64_t), &revision))
        return false;
    if (load_le64(revision.data) > database->revision)
        database->revision = load_le64(revision.data);
    if (span_equals_text(kind, "feed") && span_equals_text(name, database->feed_id))
        buf_add_span(&database->ledger, state);
    if (span_equals_text(kind, "commit") && span_equals_text(name, database->feed_id))
        database->committed_revision = load_le64(revision.data);
    if (!span_equals_text(kind, "table"))
        return true;

    char *view_name = mem_copy_span(name.data, name.len);
    struct clickhouse_table *table = clickhouse_get_table(database, view_name);

    free(view_name);
    table->is_renamed = !state.len;
    return layout_parse(&table->layout, state);
}

static bool load_state(struct clickhouse_database *database, struct error *err)
{
    struct buf sql = {0};
    struct span rows;

    buf_add_text(&sql, "CREATE TABLE IF NOT EXISTS " CLICKHOUSE_STATE_TABLE " (" STATE_STRUCTURE
                       ") ENGINE = ReplacingMergeTree(revision)"
                       " ORDER BY (kind, name) SETTINGS " DURABILITY_SETTINGS);
    if (!clickhouse_run(&database->client, &sql, NULL, err))
        return false;
    buf_add_text(&sql, "SELECT kind, name, state, revision FROM " CLICKHOUSE_STATE_TABLE " FINAL");
    if (!clickhouse_run(&database->client, &sql, &rows, err))
        return false;
    while (rows.len)
        if (!load_state_row(database, &rows))
            return error_set(err, STATUS_PERMANENT,
                             "table " CLICKHOUSE_STATE_TABLE " of database \"%s\" is damaged",
                             database->client.database);
    return true;
}

/* Taking the feed over has locked it for as long as the process runs. */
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
    (void)err;
    *document = buf_get_span(&((struct clickhouse_database *)backend)->ledger);
    *revision = 1;
    return true;
}

static bool write_ledger(struct state_backend *backend, uint64_t *revision, struct span document,
                         struct error *err)
{
    (void)revision;
    return write_state((struct clickhouse_database *)backend, document, err);
}

static const struct state_backend_ops BACKEND_OPS = {
    .lock = lock_backend,
    .unlock = release_backend,
    .read = read_ledger,
    .compare_and_swap = write_ledger,
    .free = release_backend,
};

static bool drop_other_locks(struct clickhouse_database *database, struct span names,
                             struct error *err)
{
    struct buf sql = {0};

    for (struct span name; clickhouse_consume_string(&names, &name);) {
        char *text = mem_copy_span(name.data, name.len);

        buf_add_text(&sql, sql.len ? ", " : "DROP TABLE IF EXISTS ");
        clickhouse_add_identifier(&sql, text);
        free(text);
    }
    return !sql.len || clickhouse_run(&database->client, &sql, NULL, err);
}

static bool take_over_feed(struct clickhouse_database *database, struct error *err)
{
    struct clickhouse_client *client = &database->client;
    char *uuid = random_format_uuid();
    struct buf sql = {0};
    struct span names;

    free(client->query_id);
    free(client->lock_table);
    client->query_id = NULL;
    client->lock_table = mem_format(CLICKHOUSE_LOCK_PREFIX "%s", strrchr(uuid, '-') + 1);
    free(uuid);
    buf_printf(&sql, "CREATE TABLE IF NOT EXISTS %s (unused UInt8) ENGINE = Null COMMENT ",
               client->lock_table);
    clickhouse_add_literal(&sql, database->feed_id);
    if (!clickhouse_run(client, &sql, NULL, err))
        return false;
    buf_printf(&sql,
               "SELECT name FROM system.tables WHERE database = currentDatabase() AND "
               "startsWith(name, '" CLICKHOUSE_LOCK_PREFIX "') AND name != '%s' AND comment = ",
               client->lock_table);
    clickhouse_add_literal(&sql, database->feed_id);
    if (!clickhouse_run(client, &sql, &names, err) || !drop_other_locks(database, names, err))
        return false;
    client->query_id = mem_format("pgcdc/%s/%s", client->database, database->feed_id);
    return true;
}

/* Call it once the lock has outlasted load_state(), or it could delete the rows of a successor. */
static bool recover_storages(struct clickhouse_database *database, struct error *err)
{
    database->revision += REVISION_GAP;
    database->may_have_uncommitted_rows = true;
    if (!clickhouse_delete_uncommitted_rows(database, err))
        return false;
    database->committed_revision = database->revision;
    return write_state(database, (struct span){0}, err);
}

static void release_feed(struct clickhouse_database *database)
{
    while (database->table_count)
        clickhouse_table_free(database->tables[--database->table_count]);
    map_release(&database->tables_by_name);
    buf_release(&database->ledger);
    state_store_free(database->state_store);
    free(database->feed_id);
    database->committed_revision = 0;
    database->is_commit_unsaved = database->may_have_uncommitted_rows = false;
}

bool clickhouse_select_feed(struct clickhouse_database *database, const char *feed_id,
                            struct error *err)
{
    if (nullable_text_equals(database->feed_id, feed_id))
        return true;
    release_feed(database);
    database->feed_id = mem_copy_text(feed_id);
    database->backend = (struct state_backend){&BACKEND_OPS, CLICKHOUSE_STATE_TABLE};
    database->state_store = state_store_new(&database->backend);
    return take_over_feed(database, err) && load_state(database, err) &&
           clickhouse_reconcile(database, true, err) && recover_storages(database, err) &&
           state_store_lock(database->state_store, err);
}

bool clickhouse_sync(struct clickhouse_database *database, struct error *err)
{
    if (!clickhouse_delete_uncommitted_rows(database, err))
        return false;
    for (size_t i = 0; i < database->table_count; i++)
        if (!clickhouse_table_flush(database->tables[i], err))
            return false;
    if (!state_store_save(database->state_store, err) ||
        !write_state(database, (struct span){0}, err))
        return false;

    bool is_reconciled = !database->has_obsolete_storages;
    database->has_obsolete_storages = false;
    return is_reconciled || clickhouse_reconcile(database, false, err);
}

void clickhouse_database_release(struct clickhouse_database *database)
{
    release_feed(database);
    free(database->tables);
    clickhouse_client_release(&database->client);
}
