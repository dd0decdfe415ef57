/* Tracks the copies that replace rows, with their staging tables, merge tasks and change logs. */
#include "apply/copy_manager.h"

#include <stdlib.h>

#include "apply/change_log.h"
#include "base/invariant.h"
#include "base/log.h"
#include "base/units.h"
#include "state/partition_copy.h"

/* A step applies this much of a change log, plus what was logged since the previous step. */
enum { REPLAY_STEP_SIZE = 4 * MIB };

enum merge_state { MERGE_NOT_STARTED, MERGE_RUNNING, MERGE_DONE };

struct managed_copy {
    struct managed_copy *next;
    struct table_state *state;
    int64_t id;                  /* of the copy; `state` may have a later one by now */
    struct target_table staging; /* its schema is NULL while it is closed */
    struct row_predicate *scope; /* the rows of its leaves; NULL until it is needed */
    enum merge_state merge_state;
    void *task;              /* of copy_ops.finish() */
    struct change_log log;   /* the changes of the staging table since the merge started */
    uint64_t remaining_size; /* of `log`, after the last step */
};

struct copy_manager {
    struct target *target;
    struct guard *guard;
    struct ledger *ledger;
    struct table_set *tables;
    struct managed_copy *copies;
};

struct copy_manager *copy_manager_new(struct target *target, struct guard *guard,
                                      struct table_set *tables)
{
    struct copy_manager *manager = mem_alloc_zeroed(1, sizeof *manager);

    *manager = (struct copy_manager){target, guard, guard->ledger, tables, NULL};
    return manager;
}

void copy_manager_free(struct copy_manager *manager)
{
    copy_manager_unload(manager);
    free(manager);
}

static void add_copy(struct copy_manager *manager, struct table_state *state)
{
    struct managed_copy **link = &manager->copies;

    while (*link)
        link = &(*link)->next;
    *link = mem_alloc_zeroed(1, sizeof **link);
    (*link)->state = state;
    (*link)->id = state->copy.id;
}

static void close_staging_table(struct copy_manager *manager, struct managed_copy *copy)
{
    struct target_table *staging = &copy->staging;

    if (!staging->schema)
        return;
    manager->target->table_ops->close(manager->target, staging);
    table_schema_unref(staging->schema);
    free(staging->label);
    *staging = (struct target_table){0};
}

static void cancel_merge(struct copy_manager *manager, struct managed_copy *copy)
{
    if (copy->task)
        manager->target->copy_ops->free_task(manager->target, copy->task);
    copy->task = NULL;
    copy->merge_state = MERGE_NOT_STARTED;
    copy->remaining_size = 0;
    change_log_release(&copy->log);
}

/* Removes *link from the list, and frees it. */
static void free_copy(struct copy_manager *manager, struct managed_copy **link)
{
    struct managed_copy *copy = *link;

    *link = copy->next;
    cancel_merge(manager, copy);
    close_staging_table(manager, copy);
    row_predicate_free(copy->scope);
    free(copy);
}

/* Returns the copy of `state`, or NULL. */
static struct managed_copy *find_copy(const struct copy_manager *manager,
                                      const struct table_state *state)
{
    struct managed_copy *copy = manager->copies;

    while (copy && copy->state != state)
        copy = copy->next;
    return copy;
}

void copy_manager_load(struct copy_manager *manager)
{
    ASSERT(!manager->copies);
    for (size_t i = 0; i < manager->ledger->table_count; i++)
        if (manager->ledger->tables[i]->copy.is_replacing)
            add_copy(manager, manager->ledger->tables[i]);
}

void copy_manager_unload(struct copy_manager *manager)
{
    while (manager->copies)
        free_copy(manager, &manager->copies);
}

void copy_manager_restart_merges(struct copy_manager *manager)
{
    for (struct managed_copy *copy = manager->copies; copy; copy = copy->next)
        cancel_merge(manager, copy);
}

/* Returns true if the target's copy_ops serve the policy. Row versions need only a truncate. */
static bool uses_copy_ops(const struct copy_manager *manager)
{
    return !manager->target->policy.versions_rows;
}

/* Returns true if the run that began the feed is the current one, and lists `table`. */
static bool is_first_copy(const struct copy_manager *manager, const struct target_table *table)
{
    const struct start_event *start = manager->guard->start;

    return (!manager->ledger->position || manager->ledger->first_lsn == start->lsn) &&
           table_identity_list_find(start->listing.tables, table->state->oid);
}

bool copy_manager_begin_copy(struct copy_manager *manager, struct target_table *table,
                             struct error *err)
{
    struct target *target = manager->target;
    struct table_state *state = table->state;

    state->copy.is_replacing = true;
    ledger_mark_dirty(manager->ledger, state);
    if (uses_copy_ops(manager) &&
        !target->copy_ops->begin(target, table, is_first_copy(manager, table), err))
        return false;
    if (state->copy.is_replacing)
        add_copy(manager, state);
    return true;
}

static bool can_stage_leaf(const struct copy_manager *manager, const struct target_table *table,
                           const struct table_storage *leaf)
{
    struct leaf_list leaves = {0};

    leaf_list_add(&leaves, leaf->oid, NULL, leaf->bound, LSN_NONE);

    struct row_predicate *scope = partitions_build_leaf_scope(table->state, &leaves);
    bool can_stage = scope && manager->target->copy_ops->can_stage_partition(table, scope);

    row_predicate_free(scope);
    leaf_list_release(&leaves);
    return can_stage;
}

bool copy_manager_begin_partition_copy(struct copy_manager *manager, struct target_table *table,
                                       const struct snapshot_event *snapshot, struct error *err)
{
    const struct target *target = manager->target;
    struct table_state *state = table->state;

    /* Unless the producer can copy a leaf again, an abandoned copy would cost the whole table. */
    if (!snapshot->is_chunked || !snapshot->leaf_count || state->stale_reason ||
        !target->copy_ops || !target->copy_ops->can_stage_partition || !uses_copy_ops(manager) ||
        !target->policy.snapshot_removes_rows ||
        manager->ledger->leaf_policy != LEAF_POLICY_COPY_LEAF)
        return true;
    for (size_t i = 0; i < snapshot->leaf_count; i++) {
        const struct table_storage *leaf =
            table_catalog_find_storage(state->schema->catalog, snapshot->leaves[i]);

        if (leaf && can_stage_leaf(manager, table, leaf))
            partition_copy_add_leaf(state, leaf);
    }

    struct managed_copy *copy = find_copy(manager, state);

    if (!copy)
        return !state->copy.leaves.count || copy_manager_begin_copy(manager, table, err);
    cancel_merge(manager, copy);
    row_predicate_free(copy->scope);
    copy->scope = NULL;
    return true;
}

/* Removes the copy *link from the target, from the ledger and from the list. */
static bool end_copy(struct copy_manager *manager, struct managed_copy **link, struct error *err)
{
    struct target *target = manager->target;
    struct table_state *state = (*link)->state;
    int64_t id = (*link)->id;

    free_copy(manager, link);
    if (state->copy.is_replacing) {
        table_copy_release(&state->copy);
        ledger_mark_dirty(manager->ledger, state);
    }
    return !uses_copy_ops(manager) || !target->copy_ops->end ||
           target->copy_ops->end(target, state, id, err);
}

bool copy_manager_remove_obsolete(struct copy_manager *manager, struct error *err)
{
    for (struct managed_copy **link = &manager->copies; *link;) {
        const struct table_state *state = (*link)->state;

        /* A later snapshot has cleared is_replacing. */
        if (state->copy.is_replacing && !state->stale_reason)
            link = &(*link)->next;
        else if (!end_copy(manager, link, err))
            return false;
    }
    return true;
}

bool copy_manager_is_abandoned(const struct copy_manager *manager, const struct table_state *state)
{
    return !state->copy.is_replacing && table_schema_is_partitioned(state->schema) &&
           find_copy(manager, state);
}

static enum copy_route route_truncate(struct copy_manager *manager, struct table_state *state,
                                      const struct row_change *truncate)
{
    bool is_of_leaf = value_is_set(truncate->partition);

    if (is_of_leaf && !leaf_list_has_name(&state->copy.leaves, truncate->partition))
        return COPY_ROUTE_TABLE;
    /* The producer begins the copy of a leaf with a truncate that has no transaction. */
    if (is_of_leaf && !truncate->xid)
        return COPY_ROUTE_NOWHERE;
    partition_copy_abandon(manager->ledger, state, "was truncated during the copy of a partition");
    return COPY_ROUTE_TABLE;
}

/* No update crosses a bound, since the source deletes and inserts a row that changes partitions. */
static bool is_in_staged_leaf(struct copy_manager *manager, const struct table_state *state,
                              const struct row_change *change)
{
    if (value_is_set(change->partition))
        return leaf_list_has_name(&state->copy.leaves, change->partition);

    struct managed_copy *copy = find_copy(manager, state);

    if (!copy->scope)
        copy->scope = partitions_build_leaf_scope(state, &state->copy.leaves);
    ASSERT(copy->scope);
    return row_predicate_matches(copy->scope, change->values);
}

enum copy_route copy_manager_route_change(struct copy_manager *manager, struct table_state *state,
                                          const struct row_change *change)
{
    if (!state->copy.leaves.count)
        return COPY_ROUTE_STAGING;
    if (change->op == 't')
        return route_truncate(manager, state, change);
    return is_in_staged_leaf(manager, state, change) ? COPY_ROUTE_STAGING : COPY_ROUTE_TABLE;
}

/* Opens the staging table for the current schema of `table`, or marks the table stale. */
static bool open_staging_table(struct copy_manager *manager, struct managed_copy *copy,
                               struct target_table *table, struct error *err)
{
    struct target_table *staging = &copy->staging;

    if (staging->change_count && !table_set_flush(manager->tables, err))
        return false;
    close_staging_table(manager, copy);
    *staging = (struct target_table){.schema = table_schema_ref(table->schema),
                                     .label = mem_copy_text(table->label),
                                     .state = table->state,
                                     .policy = table->policy,
                                     .destination = table,
                                     .slot = table->slot};
    if (!manager->target->copy_ops->open_staging(manager->target, staging, err))
        return false;
    if (staging->resync_reason)
        ledger_mark_stale(manager->ledger, table->state, staging->resync_reason);
    return true;
}

bool copy_manager_stage_change(struct copy_manager *manager, struct target_table *table,
                               struct row_change *change, struct error *err)
{
    struct managed_copy *copy = find_copy(manager, table->state);

    if (change->op == 't')
        ledger_mark_stale(manager->ledger, table->state, "was truncated during its copy");
    else if (copy->staging.schema != table->schema &&
             !open_staging_table(manager, copy, table, err))
        return false;
    if (table->state->stale_reason)
        return true;
    copy->staging.is_copy_pending = table->state->copy.phase == COPY_LOADING;
    table_set_add_change(manager->tables, &copy->staging, change);
    return copy->merge_state == MERGE_NOT_STARTED ||
           change_log_append(&copy->log, change, table->schema->column_count, err);
}

bool copy_manager_has_work(const struct copy_manager *manager)
{
    for (const struct managed_copy *copy = manager->copies; copy; copy = copy->next)
        if (copy->state->copy.phase == COPY_FINISHING)
            return true;
    return false;
}

/* Applies a part of the change log to `table`. It ends with a whole source transaction. */
static bool replay_changes(struct copy_manager *manager, struct managed_copy *copy,
                           struct target_table *table, struct error *err)
{
    struct change_log *log = &copy->log;
    uint64_t goal_size =
        copy->remaining_size > REPLAY_STEP_SIZE ? copy->remaining_size - REPLAY_STEP_SIZE : 0;
    struct arena arena = {0};
    lsn_t last_lsn = LSN_NONE;
    lsn_t next_lsn = LSN_NONE;
    bool ok = true;

    while (ok && change_log_get_size(log)) {
        ok = change_log_peek_commit_lsn(log, &next_lsn, err);
        if (!ok || (change_log_get_size(log) <= goal_size && next_lsn != last_lsn))
            break;

        struct row_change *change = change_log_read(log, table->schema->column_count, &arena, err);
        ok = change != NULL;
        if (ok)
            table_set_add_change(manager->tables, table, change);
        last_lsn = next_lsn;
        if (ok && arena.total >= REPLAY_STEP_SIZE) {
            ok = table_set_flush(manager->tables, err);
            arena_reset(&arena);
        }
    }
    ok = ok && table_set_flush(manager->tables, err);
    arena_release(&arena);
    return ok;
}

/* Removes the rows whose version is older than the copy. */
static bool remove_older_versions(struct copy_manager *manager, struct target_table *table,
                                  struct error *err)
{
    struct partition_scope scope = {.predicate = partitions_build_copy_scope(table->state)};
    struct row_change truncate = {.table = table,
                                  .op = 't',
                                  .position.commit_lsn = table->state->copy.lsn,
                                  .scope = scope.predicate ? &scope : NULL};
    struct row_change *truncates[] = {&truncate};
    bool is_unsupported = false;

    guard_raise_watermark(manager->guard, table->state, &truncate);

    bool ok =
        manager->target->table_ops->truncate(manager->target, truncates, 1, &is_unsupported, err);
    partition_scope_release(&scope);
    return ok;
}

static bool advance_merge(struct copy_manager *manager, struct managed_copy *copy,
                          struct target_table *table, struct error *err)
{
    struct target *target = manager->target;
    bool is_done = !uses_copy_ops(manager);

    if (is_done ? !remove_older_versions(manager, table, err)
                : !target->copy_ops->finish(target, table, &copy->task, &is_done, err))
        return false;
    /* finish() may have changed the target's notes. */
    if (table->state->is_dirty)
        ledger_mark_dirty(manager->ledger, table->state);
    if (!is_done && !copy->task)
        cancel_merge(manager, copy);
    else
        copy->merge_state = is_done ? MERGE_DONE : MERGE_RUNNING;
    copy->remaining_size = change_log_get_size(&copy->log);
    return true;
}

/* Takes one step for the copy *link, and ends it if that was the last. */
static bool advance_copy(struct copy_manager *manager, struct managed_copy **link,
                         struct error *err)
{
    struct managed_copy *copy = *link;
    struct table_state *state = copy->state;
    struct target_table *table = NULL;

    if (!state->stale_reason &&
        !table_set_open_table(manager->tables, state, (struct table_open_options){0}, &table, err))
        return false;
    if (table && state->copy.is_staged && !copy->staging.schema &&
        !open_staging_table(manager, copy, table, err))
        return false;
    if (!table || state->stale_reason)
        return end_copy(manager, link, err);
    if (copy->merge_state != MERGE_DONE && !advance_merge(manager, copy, table, err))
        return false;
    if (copy->merge_state != MERGE_DONE)
        return true;
    if (!replay_changes(manager, copy, table, err))
        return false;
    copy->remaining_size = change_log_get_size(&copy->log);
    if (copy->remaining_size)
        return true;
    log_verbose("table %s has its new rows", table->label);
    return end_copy(manager, link, err);
}

/* Copies finish one at a time, which bounds both a step and the target's background work. */
bool copy_manager_advance(struct copy_manager *manager, struct error *err)
{
    struct managed_copy **first = NULL;

    for (struct managed_copy **link = &manager->copies; *link; link = &(*link)->next)
        if ((*link)->state->copy.phase == COPY_FINISHING &&
            (!first || (*link)->merge_state != MERGE_NOT_STARTED))
            first = link;
    return !first || advance_copy(manager, first, err);
}
