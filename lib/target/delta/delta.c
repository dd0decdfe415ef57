/* Implements the operations of a target. The engine's commit is in memory; its sync publishes. */
#include "target/delta/delta.h"

#include <stdlib.h>

#include "apply/datum_plan.h"
#include "apply/metadata_columns.h"
#include "base/wait.h"
#include "target/delta/journal.h"
#include "target/delta/lake.h"
#include "target/delta/migration.h"
#include "target/delta/row_removal.h"

/* The journals of all tables together. Reaching it also ends a commit interval early. */
enum { MAX_JOURNAL_MEMORY = 48 * 1024 * 1024 };
/* The journals collect the changes, so larger batches would only use more memory. */
enum { DEFAULT_BATCH_BYTES = 2 * 1024 * 1024 };
/* Rewriting files takes at most this part of a following pipeline's time, unless the journals fill.
 */
enum { SYNC_TIME_DIVISOR = 4 };

struct delta_target {
    struct target base;
    const struct delta_options *options;
    struct lake lake;
    bool has_flushed; /* since the last sync */
    bool is_probed;
    bool is_in_transaction;
};

static struct delta_target *get_delta(struct target *target)
{
    return (struct delta_target *)target;
}

static struct delta_table *get_bound_table(const struct target_table *table)
{
    return ((const struct delta_binding *)table->driver_data)->table;
}

static bool begin_transaction(struct target *target, const struct begin_options *options,
                              struct error *err)
{
    struct lake *lake = &get_delta(target)->lake;

    get_delta(target)->is_in_transaction = true;
    lake_select_feed(lake, options->feed->id);
    return state_store_lock(lake->state_store, err);
}

static bool load_ledger(struct target *target, const struct begin_options *options,
                        struct stored_ledger *stored, struct error *err)
{
    return state_store_load(get_delta(target)->lake.state_store, options, false, stored, err);
}

static bool stage_ledger(struct target *target, const struct ledger_update *update,
                         struct error *err)
{
    struct lake *lake = &get_delta(target)->lake;

    (void)err;
    state_store_stage(lake->state_store, update);
    lake->position = update->position;
    return true;
}

/* Lets the next transaction see what another process has written, unless changes are unpublished.
 */
static void unlock_if_published(struct delta_target *delta)
{
    if (!delta->is_in_transaction && !lake_is_modified(&delta->lake))
        state_store_unlock(delta->lake.state_store);
}

static bool commit_transaction(struct target *target, struct error *err)
{
    struct delta_target *delta = get_delta(target);

    (void)err;
    for (size_t i = 0; i < delta->lake.table_count; i++)
        delta_table_commit(delta->lake.tables[i]);
    target->is_sync_requested |= delta->has_flushed;
    delta->is_in_transaction = false;
    unlock_if_published(delta);
    return true;
}

static void roll_back_transaction(struct target *target)
{
    struct lake *lake = &get_delta(target)->lake;

    get_delta(target)->is_in_transaction = false;
    for (size_t i = 0; i < lake->table_count; i++)
        delta_table_rollback(lake->tables[i]);
}

static bool publish_tables(struct target *target, struct error *err)
{
    struct delta_target *delta = get_delta(target);
    int64_t start_ms = clock_get_monotonic_ms();

    if (!delta->is_probed && !object_store_check_conditional_writes(delta->lake.store, err))
        return false;
    delta->is_probed = true;
    if (!lake_publish(&delta->lake, err))
        return false;

    int64_t paced_interval_ms = (clock_get_monotonic_ms() - start_ms) * SYNC_TIME_DIVISOR;
    target->sync_interval_ms = paced_interval_ms > delta->options->commit_interval_ms
                                   ? paced_interval_ms
                                   : delta->options->commit_interval_ms;
    delta->has_flushed = false;
    unlock_if_published(delta);
    return true;
}

static bool inspect_table(struct target *target, const struct target_table *target_table,
                          struct table_status *status, struct error *err)
{
    const struct delta_table *table =
        lake_get_table(&get_delta(target)->lake, target_table->name, err);

    if (!table)
        return false;
    status->owner = mem_copy_text(table->working.owner);
    status->exists = status->owner != NULL;
    status->is_empty = !table->working.files.count && !table->journal.len;
    return true;
}

static void close_table(struct target *target, struct target_table *table)
{
    struct delta_binding *binding = table->driver_data;

    (void)target;
    if (binding)
        table_schema_unref(binding->schema);
    free(binding);
    table->driver_data = NULL;
}

static bool open_table(struct target *target, struct target_table *target_table,
                       const struct table_transition *transition, struct error *err)
{
    struct lake *lake = &get_delta(target)->lake;

    close_table(target, target_table);

    struct delta_binding *binding = target_table->driver_data =
        mem_alloc_zeroed(1, sizeof *binding);
    if (!(binding->schema =
              metadata_extend_schema(target->policy.metadata_kind, target_table->schema, err)) ||
        !(binding->table = lake_get_table(lake, target_table->name, err)))
        return false;
    free(binding->table->source_label);
    binding->table->source_label = mem_copy_text(target_table->schema->label);

    struct table_transition own_transition = datum_plan_adjust_transition(target_table, transition);
    struct delta_migration migration = {
        .table = binding->table,
        .old_table = transition->old_schema ? lake_get_table(lake, transition->old_name, err)
                                            : binding->table,
        .target_table = target_table,
        .schema = binding->schema,
        .transition = &own_transition,
        .owner = lake->feed_id,
    };
    return migration.old_table && delta_migrate_table(&migration, err);
}

static bool limit_journal_memory(struct delta_target *delta, struct error *err)
{
    struct lake *lake = &delta->lake;
    size_t memory = 0;

    for (size_t i = 0; i < lake->table_count; i++)
        memory += lake->tables[i]->journal_memory;
    if (memory < MAX_JOURNAL_MEMORY)
        return true;
    delta->has_flushed = true;
    for (size_t i = 0; i < lake->table_count; i++)
        if (lake->tables[i]->journal.len && !delta_table_flush(lake->tables[i], err))
            return false;
    return true;
}

static bool write_batch(struct target *target, const struct change_batch *batch, struct error *err)
{
    for (size_t i = 0; i < batch->table_count; i++)
        if (!delta_journal_add_changes(batch->tables[i], err))
            return false;
    return limit_journal_memory(get_delta(target), err);
}

static bool truncate_tables(struct target *target, struct row_change *const *truncates,
                            size_t count, bool *is_unsupported, struct error *err)
{
    (void)target;
    const struct partition_scope *scope = truncates[0]->scope;

    *is_unsupported = scope && !scope->predicate;
    for (size_t i = 0; !*is_unsupported && i < count; i++)
        if (!delta_remove_rows(get_bound_table(truncates[i]->table),
                               scope ? scope->predicate : NULL, err))
            return false;
    return true;
}

/* Removes the rows that a copy replaces: all but the kept rows of dropped partitions. */
static bool remove_replaced_rows(const struct target_table *table, struct error *err)
{
    struct row_predicate *scope = partitions_build_copy_scope(table->state);
    bool ok = delta_remove_rows(get_bound_table(table), scope, err);

    row_predicate_free(scope);
    return ok;
}

static bool begin_replace(struct target *target, struct target_table *target_table,
                          const struct event *marker, struct error *err)
{
    struct delta_table *table = get_bound_table(target_table);

    (void)target, (void)marker;
    if (!remove_replaced_rows(target_table, err))
        return false;
    table->is_replacing = true;
    table->working.is_staged = false;
    return true;
}

static bool end_replace(struct target *target, struct target_table *table,
                        const struct event *marker, struct error *err)
{
    (void)target, (void)marker, (void)err;
    get_bound_table(table)->is_replacing = false;
    return true;
}

/* The copy goes into the working version, which is staged if readers have older rows. */
static bool begin_copy(struct target *target, struct target_table *target_table, bool is_first_copy,
                       struct error *err)
{
    struct delta_table *table = get_bound_table(target_table);

    (void)target, (void)is_first_copy;
    if (!remove_replaced_rows(target_table, err))
        return false;
    table->working.is_staged = target_table->state->copy.is_replacing =
        table->log.state.contents.files.count > 0;
    return true;
}

static bool finish_copy(struct target *target, struct target_table *target_table, void **task,
                        bool *is_done, struct error *err)
{
    struct delta_table *table = get_bound_table(target_table);

    (void)target, (void)task;
    if (!delta_table_flush(table, err))
        return false;
    table->working.is_staged = false;
    *is_done = true;
    return true;
}

static const struct transaction_ops TRANSACTION_OPS = {
    .begin = begin_transaction,
    .commit = commit_transaction,
    .rollback = roll_back_transaction,
    .sync = publish_tables,
};

static const struct state_ops STATE_OPS = {.load = load_ledger, .store = stage_ledger};

static const struct table_ops TABLE_OPS = {
    .inspect = inspect_table,
    .open = open_table,
    .close = close_table,
    .write = write_batch,
    .truncate = truncate_tables,
    .begin_replace = begin_replace,
    .end_replace = end_replace,
};

/* An abandoned copy stays staged until the next one replaces it, so end() has nothing to do. */
static const struct copy_ops COPY_OPS = {.begin = begin_copy, .finish = finish_copy};

bool delta_run(const struct delta_options *options, struct error *err)
{
    struct delta_target delta = {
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
        .options = options,
        .lake = {.store = object_store_open(&options->storage, err),
                 .retention_ms = options->retention_ms},
    };
    bool ok = delta.lake.store && sink_run(&delta.base, &options->sink, err);

    lake_release(&delta.lake);
    object_store_close(delta.lake.store);
    return ok;
}
