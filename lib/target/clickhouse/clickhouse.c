/* Implements the operations of a target. The engine's commit is in memory; its sync stores. */
#include "target/clickhouse/clickhouse.h"

#include <stdlib.h>

#include "apply/datum_plan.h"
#include "apply/metadata_columns.h"
#include "target/clickhouse/database.h"
#include "target/clickhouse/row_writer.h"

/* The buffers of all tables together. A commit that finds them half full sends them. */
enum { MAX_BUFFERED_BYTES = 32 * 1024 * 1024 };
/* A larger batch has more superseded updates, but two of them share the memory with those buffers.
 */
enum { DEFAULT_BATCH_BYTES = 8 * 1024 * 1024 };

struct clickhouse_target {
    struct target base;
    struct clickhouse_database database;
};

static struct clickhouse_database *get_database(struct target *target)
{
    return &((struct clickhouse_target *)target)->database;
}

static struct clickhouse_table *get_bound_table(const struct target_table *table)
{
    return ((const struct clickhouse_binding *)table->driver_data)->table;
}

static struct clickhouse_table *get_named_table(struct target *target, struct table_name name)
{
    char *view_name = strcmp(name.nspname, "public") == 0
                          ? mem_copy_text(name.relname)
                          : mem_format("%s.%s", name.nspname, name.relname);
    struct clickhouse_table *table = clickhouse_get_table(get_database(target), view_name);

    free(view_name);
    return table;
}

static size_t count_buffered_bytes(const struct clickhouse_database *database)
{
    size_t count = 0;

    for (size_t i = 0; i < database->table_count; i++)
        count += database->tables[i]->rows.len + database->tables[i]->partial_row_arena.total;
    return count;
}

static bool begin_transaction(struct target *target, const struct begin_options *options,
                              struct error *err)
{
    struct clickhouse_database *database = get_database(target);

    if (!clickhouse_delete_uncommitted_rows(database, err) ||
        !clickhouse_select_feed(database, options->feed->id, err))
        return false;
    database->revision++;
    return true;
}

static bool load_ledger(struct target *target, const struct begin_options *options,
                        struct stored_ledger *stored, struct error *err)
{
    return state_store_load(get_database(target)->state_store, options, false, stored, err);
}

static bool stage_ledger(struct target *target, const struct ledger_update *update,
                         struct error *err)
{
    (void)err;
    state_store_stage(get_database(target)->state_store, update);
    return true;
}

static bool commit_transaction(struct target *target, struct error *err)
{
    struct clickhouse_database *database = get_database(target);

    (void)err;
    for (size_t i = 0; i < database->table_count; i++)
        clickhouse_table_commit(database->tables[i]);
    database->committed_revision = database->revision;
    target->is_sync_requested |= count_buffered_bytes(database) >= MAX_BUFFERED_BYTES / 2;
    return true;
}

static void roll_back_transaction(struct target *target)
{
    struct clickhouse_database *database = get_database(target);

    for (size_t i = 0; i < database->table_count; i++) {
        database->may_have_uncommitted_rows |= database->tables[i]->has_sent_uncommitted_rows;
        clickhouse_table_rollback(database->tables[i]);
    }
}

static bool sync_database(struct target *target, struct error *err)
{
    return clickhouse_sync(get_database(target), err);
}

static bool inspect_table(struct target *target, const struct target_table *target_table,
                          struct table_status *status, struct error *err)
{
    const struct clickhouse_table *table = get_named_table(target, target_table->name);

    if (text_has_prefix(table->name, "_pgcdc_") ||
        (table->layout.label && strcmp(table->layout.label, target_table->label) != 0)) {
        error_set(err, STATUS_PERMANENT, "the name of table %s collides with %s in ClickHouse",
                  target_table->label,
                  table->layout.label ? table->layout.label : "those of pgcdc");
        return error_hint(err, "Choose another name with --map.");
    }
    status->owner = mem_copy_text(table->layout.owner);
    status->exists = status->owner || table->is_foreign;
    return true;
}

static void close_table(struct target *target, struct target_table *table)
{
    struct clickhouse_binding *binding = table->driver_data;

    (void)target;
    if (binding)
        table_schema_unref(binding->schema);
    free(binding);
    table->driver_data = NULL;
}

static bool move_layout(struct clickhouse_table *from, struct clickhouse_table *to,
                        struct error *err)
{
    if (from == to)
        return true;
    if (!clickhouse_table_begin_alter(from, err) || !clickhouse_table_begin_alter(to, err))
        return false;
    layout_release(&to->layout);
    to->layout = from->layout;
    to->is_stored_version_known = false;
    memcpy(to->last_versions, from->last_versions, sizeof to->last_versions);
    from->layout = (struct clickhouse_layout){0};
    from->is_renamed = true;
    return true;
}

/* Removes the rows that a copy replaces: all but the kept rows of dropped partitions. */
static bool remove_replaced_rows(const struct target_table *target_table, struct error *err)
{
    struct row_predicate *scope = partitions_build_copy_scope(target_table->state);
    bool ok = clickhouse_remove_rows(get_bound_table(target_table), scope, err);

    row_predicate_free(scope);
    return ok;
}

static bool open_table(struct target *target, struct target_table *target_table,
                       const struct table_transition *transition, struct error *err)
{
    struct table_transition own_transition = datum_plan_adjust_transition(target_table, transition);

    close_table(target, target_table);

    struct clickhouse_binding *binding = target_table->driver_data =
        mem_alloc_zeroed(1, sizeof *binding);
    binding->table = get_named_table(target, target_table->name);
    free(binding->table->source_label);
    binding->table->source_label = mem_copy_text(target_table->schema->label);
    return (binding->schema =
                metadata_extend_schema(target->policy.metadata_kind, target_table->schema, err)) &&
           (!transition->old_schema ||
            move_layout(get_named_table(target, transition->old_name), binding->table, err)) &&
           clickhouse_migrate_table(target_table, &own_transition, get_database(target)->feed_id,
                                    err) &&
           (own_transition.is_replacing == transition->is_replacing ||
            remove_replaced_rows(target_table, err));
}

static bool write_batch(struct target *target, const struct change_batch *batch, struct error *err)
{
    struct clickhouse_database *database = get_database(target);

    database->is_commit_unsaved = true;
    for (size_t i = 0; i < batch->table_count; i++)
        if (!clickhouse_add_changes(batch->tables[i], database->revision, err))
            return false;
    if (count_buffered_bytes(database) < MAX_BUFFERED_BYTES)
        return true;
    for (size_t i = 0; i < database->table_count; i++)
        if (!clickhouse_table_flush(database->tables[i], err))
            return false;
    return true;
}

static bool truncate_tables(struct target *target, struct row_change *const *truncates,
                            size_t count, bool *is_unsupported, struct error *err)
{
    (void)target;
    const struct partition_scope *scope = truncates[0]->scope;

    *is_unsupported = scope && !scope->predicate;
    for (size_t i = 0; !*is_unsupported && i < count; i++)
        if (!clickhouse_remove_rows(get_bound_table(truncates[i]->table),
                                    scope ? scope->predicate : NULL, err))
            return false;
    return true;
}

/* Opening the table has created a new storage, which the view will show after the commit. */
static bool show_storage(struct target *target, struct target_table *target_table,
                         const struct event *marker, struct error *err)
{
    struct clickhouse_table *table = get_bound_table(target_table);

    (void)target, (void)marker;
    if (!clickhouse_table_begin_alter(table, err))
        return false;
    table->layout.is_staged = false;
    return true;
}

/* The view keeps its previous storage until the copy is complete. */
static bool begin_copy(struct target *target, struct target_table *target_table, bool is_first_copy,
                       struct error *err)
{
    struct clickhouse_layout *layout = &get_bound_table(target_table)->layout;

    (void)target, (void)is_first_copy, (void)err;
    layout->is_staged = target_table->state->copy.is_replacing = layout->visible_storage != NULL;
    return true;
}

static bool finish_copy(struct target *target, struct target_table *target_table, void **task,
                        bool *is_done, struct error *err)
{
    (void)task;
    *is_done = true;
    return show_storage(target, target_table, NULL, err);
}

static const struct transaction_ops TRANSACTION_OPS = {
    .begin = begin_transaction,
    .commit = commit_transaction,
    .rollback = roll_back_transaction,
    .sync = sync_database,
};

static const struct state_ops STATE_OPS = {.load = load_ledger, .store = stage_ledger};

static const struct table_ops TABLE_OPS = {
    .inspect = inspect_table,
    .open = open_table,
    .close = close_table,
    .write = write_batch,
    .truncate = truncate_tables,
    .begin_replace = show_storage,
    .end_replace = show_storage,
};

/* An abandoned copy stays staged until the next one replaces it, so end() has nothing to do. */
static const struct copy_ops COPY_OPS = {.begin = begin_copy, .finish = finish_copy};

bool clickhouse_run_target(const struct clickhouse_options *options, struct error *err)
{
    struct clickhouse_target clickhouse = {
        .base.transaction_ops = &TRANSACTION_OPS,
        .base.state_ops = &STATE_OPS,
        .base.table_ops = &TABLE_OPS,
        .base.copy_ops = &COPY_OPS,
        .base.capabilities = {.defers_sync = true,
                              .tracks_owners = true,
                              .truncates_tables = true,
                              .replaces_rows = true,
                              .evaluates_predicates = true,
                              .accepts_chunked_copies = true,
                              .stores_feed_id_in_head = true},
        .base.policy = apply_policy_select(&options->sink),
        .base.sync_interval_ms = options->commit_interval_ms,
        .base.default_batch_size = DEFAULT_BATCH_BYTES,
    };

    clickhouse_client_init(&clickhouse.database.client, &options->server, options->ca_file);

    bool ok = clickhouse_check_server(&clickhouse.database.client, err) &&
              sink_run(&clickhouse.base, &options->sink, err);
    clickhouse_database_release(&clickhouse.database);
    return ok;
}
