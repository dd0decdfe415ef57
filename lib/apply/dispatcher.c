/*
 * Turns each input item into calls of the guard and the target.
 *
 * Row changes collect in the table set's batch, and the truncates of one statement in a list. At
 * most one of the two is pending, so flushing one before adding to the other keeps source order.
 */
#include "apply/dispatcher.h"

#include <stdlib.h>

#include "apply/row_projection.h"
#include "base/invariant.h"
#include "base/log.h"
#include "state/former_partitions.h"
#include "state/stale_partitions.h"
#include "state/upgrade.h"

/* The end of a snapshot in unordered input, whose rows may follow up to the next checkpoint. */
struct deferred_snapshot_end {
    struct table_state *state;
    struct event *marker;
};

struct dispatcher {
    struct target *target;
    const struct table_ops *ops;
    const struct target_capabilities *capabilities;
    const struct apply_policy *policy;
    struct guard *guard;
    struct ledger *ledger;
    struct table_set *tables;
    struct copy_manager *copies;
    const struct name_mapping *name_mapping;
    struct skip_file *skip_file;

    /* The state of the current transaction. */
    struct dispatch_summary summary;
    struct input_schema *open_snapshot; /* in ordered input, between a snapshot's markers */
    int64_t open_snapshot_row_count;
    bool has_skipped_snapshot;
    struct deferred_snapshot_end *snapshot_ends;
    size_t snapshot_end_count;
    size_t snapshot_end_capacity;
    struct row_change **truncates; /* pending, of one statement */
    size_t truncate_count;
    size_t truncate_capacity;
};

struct dispatcher *dispatcher_new(struct target *target, struct guard *guard,
                                  struct table_set *tables, struct copy_manager *copies,
                                  const struct name_mapping *name_mapping,
                                  struct skip_file *skip_file)
{
    struct dispatcher *dispatcher = mem_alloc_zeroed(1, sizeof *dispatcher);

    *dispatcher = (struct dispatcher){
        .target = target,
        .ops = target->table_ops,
        .capabilities = &target->capabilities,
        .policy = &target->policy,
        .guard = guard,
        .ledger = guard->ledger,
        .tables = tables,
        .copies = copies,
        .name_mapping = name_mapping,
        .skip_file = skip_file,
    };
    return dispatcher;
}

void dispatcher_reset(struct dispatcher *dispatcher)
{
    while (dispatcher->snapshot_end_count)
        event_free(dispatcher->snapshot_ends[--dispatcher->snapshot_end_count].marker);
    free(dispatcher->summary.description);
    dispatcher->summary = (struct dispatch_summary){0};
    dispatcher->open_snapshot = NULL;
    dispatcher->has_skipped_snapshot = false;
    dispatcher->truncate_count = 0;
}

void dispatcher_free(struct dispatcher *dispatcher)
{
    dispatcher_reset(dispatcher);
    free(dispatcher->snapshot_ends);
    free(dispatcher->truncates);
    free(dispatcher);
}

const struct dispatch_summary *dispatcher_get_summary(const struct dispatcher *dispatcher)
{
    return &dispatcher->summary;
}

static bool flush_truncates(struct dispatcher *dispatcher, struct error *err)
{
    const struct guard *guard = dispatcher->guard;
    size_t count = dispatcher->truncate_count;
    bool is_unsupported = false;

    dispatcher->truncate_count = 0;
    if (count && !dispatcher->ops->truncate(dispatcher->target, dispatcher->truncates, count,
                                            &is_unsupported, err))
        return false;
    if (!is_unsupported)
        return true;

    const struct target_table *table = dispatcher->truncates[0]->table;
    ledger_mark_stale(
        dispatcher->ledger, table->state,
        "had one partition truncated or dropped, which the target cannot tell from the others");
    /* The guard looks for stale tables only in input that comes directly from a slot. */
    return guard->start->lsn || guard_refuse_stale_table(guard, table->state, err);
}

bool dispatcher_flush(struct dispatcher *dispatcher, struct error *err)
{
    return table_set_flush(dispatcher->tables, err) && flush_truncates(dispatcher, err);
}

static bool queue_truncate(struct dispatcher *dispatcher, struct target_table *table,
                           struct row_change *truncate, struct error *err)
{
    size_t count = dispatcher->truncate_count;
    const struct row_change *previous = count ? dispatcher->truncates[count - 1] : NULL;
    bool is_same_statement =
        previous && previous->position.lsn == truncate->position.lsn && !truncate->scope;

    ASSERT(dispatcher->capabilities->truncates_tables);
    truncate->table = table;
    if (dispatcher->policy->shares_tables) {
        error_set(err, STATUS_PERMANENT, "cannot remove all rows of a table that --merge shares");
        return row_change_add_error_context(truncate, err);
    }
    if (!is_same_statement && !dispatcher_flush(dispatcher, err))
        return false;
    if (dispatcher->policy->versions_rows)
        guard_raise_watermark(dispatcher->guard, table->state, truncate);
    dispatcher->truncates = mem_grow(dispatcher->truncates, &dispatcher->truncate_capacity,
                                     dispatcher->truncate_count + 1, sizeof(struct row_change *));
    dispatcher->truncates[dispatcher->truncate_count++] = truncate;
    return true;
}

/* Applies `truncate` at once, so that it and its scope need not outlast the call. */
static bool apply_truncate(struct dispatcher *dispatcher, struct target_table *table,
                           struct row_change truncate, struct error *err)
{
    bool ok =
        queue_truncate(dispatcher, table, &truncate, err) && dispatcher_flush(dispatcher, err);

    dispatcher->truncate_count = 0;
    return ok;
}

/* Applies a truncate at `commit_lsn`, which the input does not contain. */
static bool remove_older_rows(struct dispatcher *dispatcher, struct target_table *table,
                              lsn_t commit_lsn, struct error *err)
{
    return apply_truncate(dispatcher, table,
                          (struct row_change){.op = 't', .position.commit_lsn = commit_lsn}, err);
}

/* Applies `truncate` to the rows of `scope`, which it releases. */
static bool truncate_scope(struct dispatcher *dispatcher, struct target_table *table,
                           struct row_change truncate, struct partition_scope *scope,
                           struct error *err)
{
    truncate.scope = scope;
    if (scope->name.len)
        truncate.partition = partition_scope_get_name(scope);

    bool ok = apply_truncate(dispatcher, table, truncate, err);
    partition_scope_release(scope);
    return ok;
}

/* Queues `truncate`, whose line has `schema`: that of `table`, or of one of its former leaves. */
static bool dispatch_truncate(struct dispatcher *dispatcher, struct target_table *table,
                              const struct table_schema *schema, struct row_change *truncate,
                              struct error *err)
{
    bool is_former_leaf = !schema->catalog && schema->oid && schema->oid != table->schema->oid;
    struct partition_scope scope;

    if (!is_former_leaf && !value_is_set(truncate->partition))
        return queue_truncate(dispatcher, table, truncate, err);
    partition_scope_from_truncate(
        &scope, dispatcher->ledger, table->state,
        (struct leaf_truncate){.partition = truncate->partition,
                               .oid = is_former_leaf ? schema->oid : 0,
                               .commit_lsn = truncate->position.commit_lsn,
                               .begins_copy = !truncate->xid});
    return truncate_scope(dispatcher, table, *truncate, &scope, err);
}

/* Removes an abandoned copy of `state`, whose merge could block the statements that follow. */
static bool remove_abandoned_copy(struct dispatcher *dispatcher, const struct table_state *state,
                                  struct error *err)
{
    return !copy_manager_is_abandoned(dispatcher->copies, state) ||
           (dispatcher_flush(dispatcher, err) &&
            copy_manager_remove_obsolete(dispatcher->copies, err));
}

/* Opens the table of the decision on `input_schema`, and plans the projection of its rows. */
static bool open_decided_table(struct dispatcher *dispatcher, struct input_schema *input_schema,
                               bool is_copying, struct error *err)
{
    struct guard_decision *decision = &input_schema->decision;
    struct table_open_options options = {decision->is_replacing, is_copying};

    if (!flush_truncates(dispatcher, err) ||
        !remove_abandoned_copy(dispatcher, decision->state, err) ||
        !table_set_open_table(dispatcher->tables, decision->state, options, &decision->table, err))
        return false;
    free(decision->projection);
    decision->projection =
        decision->table ? row_projection_plan(input_schema->schema, decision->table->schema) : NULL;
    return true;
}

static bool is_backfill_running(const struct dispatcher *dispatcher,
                                const struct table_state *state)
{
    return backfill_list_find(dispatcher->ledger->backfill, state->oid) != NULL;
}

/*
 * Reports that the first change of `table` comes without a snapshot. That is an error if the target
 * may have lost its rows and its ledger in a restart.
 */
static bool report_missing_snapshot(const struct dispatcher *dispatcher,
                                    const struct target_table *table, struct error *err)
{
    const struct start_event *start = dispatcher->guard->start;

    if (!dispatcher->capabilities->tracks_owners || dispatcher->policy->appends_changes ||
        !start->lsn || start->snapshots)
        return true;
    if (dispatcher->capabilities->is_volatile && dispatcher->ledger->table_count == 1) {
        error_set(err, STATUS_PERMANENT,
                  "table %s has had no snapshot, and the target is not durable: a restart may "
                  "have emptied it",
                  table->label);
        return error_hint(err, "Run pgcdc-stream with --snapshot, or enable persistence on the "
                               "target (appendonly yes in Redis).");
    }
    log_notice("table %s has had no snapshot, so it gets only the rows that change; "
               "pgcdc-stream --snapshot copies the others",
               table->label);
    return true;
}

/* Has the guard decide on the changes of `input_schema` at `commit_lsn`, and opens their table. */
static bool update_decision(struct dispatcher *dispatcher, struct input_schema *input_schema,
                            lsn_t commit_lsn, struct error *err)
{
    struct guard *guard = dispatcher->guard;
    struct guard_decision *decision = &input_schema->decision;
    const struct table_schema *schema = input_schema->schema;
    bool shares_tables = dispatcher->policy->shares_tables;

    decision->table = NULL;
    if (!guard_check_run(guard, err) ||
        !guard_classify_change(guard, schema, commit_lsn, decision, err))
        return false;

    const struct table_state *state = decision->state;
    bool is_first_change =
        !state->applied_schema && !state->copied_lsn && !is_backfill_running(dispatcher, state);

    /* A snapshot removes no rows from a shared table, so a stale one must still apply deletes. */
    if (decision->action == CHANGE_APPLY || decision->action == CHANGE_REPLACE_TABLE ||
        (decision->action == CHANGE_SKIP_STALE && shares_tables)) {
        if (!open_decided_table(dispatcher, input_schema, false, err))
            return false;
        /* If opening the table has made it stale, the decision changes. */
        if (!decision->table && !guard_classify_change(guard, schema, commit_lsn, decision, err))
            return false;
    }
    /* The rows of an earlier table of the same name are removed, unless shared or retained. */
    if (decision->action == CHANGE_REPLACE_TABLE && decision->table && !shares_tables &&
        !guard->retains_rows && dispatcher->capabilities->truncates_tables &&
        !remove_older_rows(dispatcher, decision->table, commit_lsn, err))
        return false;
    if (decision->action == CHANGE_SKIP_UNPUBLISHED && !decision->ledger_revision)
        log_warning("table %s is no longer published, and its last changes do not fit its copy",
                    schema->label);
    if (is_first_change && decision->table &&
        !report_missing_snapshot(dispatcher, decision->table, err))
        return false;
    decision->ledger_revision = dispatcher->ledger->revision;
    return true;
}

/* Returns true if the cached decision on the schema of `bound` holds for it. */
static inline bool is_decision_valid(const struct dispatcher *dispatcher,
                                     const struct bound_change *bound)
{
    const struct guard_decision *decision = &bound->input_schema->decision;
    lsn_t commit_lsn = bound->change.position.commit_lsn;

    return dispatcher->guard->phase == GUARD_PHASE_STREAMING &&
           decision->ledger_revision == dispatcher->ledger->revision &&
           commit_lsn >= decision->from_lsn && commit_lsn < decision->to_lsn;
}

bool dispatcher_is_simple_item(const struct dispatcher *dispatcher, const struct input_item *item)
{
    const struct bound_change *bound = item->change;

    if (!bound)
        return item->kind == EVENT_CHECKPOINT &&
               dispatcher->guard->phase == GUARD_PHASE_STREAMING &&
               !dispatcher->policy->follows_drops;
    return bound->input_schema && is_decision_valid(dispatcher, bound) && bound->change.op != 't' &&
           !bound->change.is_partial &&
           !skip_file_matches_lsn(dispatcher->skip_file, bound->change.position.commit_lsn);
}

/* Returns true if a backfill or the producer's next snapshot will deliver all rows of a table. */
static bool is_copy_pending(const struct dispatcher *dispatcher, const struct table_state *state)
{
    const struct start_event *start = dispatcher->guard->start;

    /* A row can enter a --where condition after a backfill or a partition's copy has passed it. */
    if (table_catalog_get_or_empty(state->schema->catalog)->row_filter)
        return (!state->copied_lsn || state->stale_reason) && start->snapshots;
    return is_backfill_running(dispatcher, state) ||
           ((!state->copied_lsn || state->stale_reason || state->partitions.stale.count) &&
            start->snapshots);
}

/* Returns the delete or truncate that `change` implies, or NULL if it removes no key. */
static struct row_change *get_implied_delete(struct row_change *change, struct arena *arena)
{
    if (change->op != 'u' || !change->old_values)
        return change->op == 'd' || change->op == 't' ? change : NULL;

    struct row_change *deletion = arena_alloc(arena, sizeof *deletion);
    *deletion = *change;
    deletion->op = 'd';
    deletion->values = change->old_values;
    deletion->old_values = NULL;
    deletion->is_partial = false;
    return deletion;
}

/*
 * Returns true if `change` is a repair's delete in a shared table. It only says that the source
 * lacks the key, so the row may be another feed's. A row of this feed gets its delete from the WAL.
 */
static bool is_shared_repair_delete(const struct dispatcher *dispatcher,
                                    const struct target_table *table,
                                    const struct row_change *change)
{
    return dispatcher->policy->shares_tables && change->op == 'd' && !change->xid &&
           is_backfill_running(dispatcher, table->state);
}

/* Queues `bound` for the table of its decision, which is open. */
static bool queue_row_change(struct dispatcher *dispatcher, struct bound_change *bound,
                             struct arena *arena, struct error *err)
{
    const struct guard *guard = dispatcher->guard;
    const struct guard_decision *decision = &bound->input_schema->decision;
    struct target_table *table = decision->table;
    struct row_change *change = &bound->change;

    if (is_shared_repair_delete(dispatcher, table, change) ||
        (table->state->partitions.stale.count &&
         stale_partitions_has_name(table->state, change->partition)))
        return true;
    if (dispatcher->policy->versions_rows) {
        table->snapshot_row_count += change->op == 'r';
        if (guard_is_below_watermark(table->state, change))
            return true;
    }
    if (decision->projection &&
        !(change = row_projection_apply(bound, table->schema, decision->projection, arena))) {
        ledger_mark_stale(dispatcher->ledger, table->state,
                          "has another key than its older changes");
        return guard->start->snapshots || guard_refuse_stale_table(guard, table->state, err);
    }
    if (decision->action == CHANGE_SKIP_STALE && !(change = get_implied_delete(change, arena)))
        return true;
    if (change->op != 't' && dispatcher->truncate_count && !flush_truncates(dispatcher, err))
        return false;
    if (table->state->copy.is_staged) {
        enum copy_route route = copy_manager_route_change(dispatcher->copies, table->state, change);

        if (route != COPY_ROUTE_TABLE)
            return route == COPY_ROUTE_NOWHERE ||
                   copy_manager_stage_change(dispatcher->copies, table, change, err);
        if (!remove_abandoned_copy(dispatcher, table->state, err))
            return false;
    }
    if (change->op == 't' && dispatcher->capabilities->truncates_tables &&
        !dispatcher->policy->appends_changes)
        return dispatch_truncate(dispatcher, table, bound->input_schema->schema, change, err);
    if (change->is_partial && !table->is_copy_pending) {
        table->is_copy_pending = is_copy_pending(dispatcher, table->state);
        table->can_resync = guard->start->snapshots;
    }
    table_set_add_change(dispatcher->tables, table, change);
    return true;
}

static void queue_message(struct dispatcher *dispatcher, struct bound_change *message)
{
    if (dispatcher->capabilities->accepts_messages)
        table_set_add_change(dispatcher->tables, NULL, &message->change);
}

static bool add_line_order_hint(struct error *err)
{
    return error_hint(err, "Filters must keep all control lines, and the order of the lines.");
}

static bool refuse_line_inside_snapshot(const struct dispatcher *dispatcher, uint64_t line_number,
                                        struct error *err)
{
    const struct table_schema *schema = dispatcher->open_snapshot->schema;

    error_set(err, STATUS_PERMANENT,
              "line %" PRIu64 ": does not belong in the snapshot of table %s", line_number,
              schema->label);
    return add_line_order_hint(err);
}

/* Dispatches a change between the markers of a snapshot in ordered input. */
static bool dispatch_snapshot_row(struct dispatcher *dispatcher, struct bound_change *bound,
                                  struct arena *arena, struct error *err)
{
    bool is_skipped = !dispatcher->open_snapshot->decision.table;

    if (!bound->input_schema) {
        if (!is_skipped)
            queue_message(dispatcher, bound);
        return true;
    }
    if (bound->input_schema != dispatcher->open_snapshot || bound->change.op != 'r')
        return refuse_line_inside_snapshot(dispatcher, bound->change.line_number, err);
    dispatcher->open_snapshot_row_count++;
    return is_skipped || queue_row_change(dispatcher, bound, arena, err);
}

static bool dispatch_change(struct dispatcher *dispatcher, struct bound_change *bound,
                            struct arena *arena, struct error *err)
{
    struct guard *guard = dispatcher->guard;
    struct input_schema *input_schema = bound->input_schema;
    lsn_t commit_lsn = bound->change.position.commit_lsn;

    dispatcher->summary.has_changes = true;
    if (dispatcher->open_snapshot)
        return dispatch_snapshot_row(dispatcher, bound, arena, err);
    if (guard_is_applied(guard, commit_lsn))
        return guard_check_applied_change(guard, input_schema ? input_schema->schema : NULL,
                                          commit_lsn, err);
    if (skip_file_matches_lsn(dispatcher->skip_file, commit_lsn) && bound->change.op != 'r')
        return skip_file_append_line(dispatcher->skip_file, bound->change.line, err);
    if (!input_schema) {
        queue_message(dispatcher, bound);
        return guard_check_run(guard, err);
    }
    if (!is_decision_valid(dispatcher, bound) &&
        !update_decision(dispatcher, input_schema, commit_lsn, err))
        return false;
    return !input_schema->decision.table || queue_row_change(dispatcher, bound, arena, err);
}

/* Passes a snapshot or transaction marker to a target that accepts markers. */
static bool write_marker(struct dispatcher *dispatcher, const struct event *marker,
                         struct error *err)
{
    return !dispatcher->capabilities->accepts_markers ||
           (dispatcher_flush(dispatcher, err) &&
            dispatcher->ops->write_marker(dispatcher->target, marker, err));
}

/* Returns true if the target must remove the rows that `snapshot` lacks. */
static bool is_replacing_snapshot(const struct dispatcher *dispatcher,
                                  const struct snapshot_event *snapshot)
{
    return !snapshot->merge && dispatcher->policy->snapshot_removes_rows;
}

/* Returns true if the rows that `snapshot` replaces stay until its chunked copy is complete. */
static bool defers_replacement(const struct dispatcher *dispatcher,
                               const struct snapshot_event *snapshot)
{
    return snapshot->is_chunked &&
           (dispatcher->target->copy_ops || dispatcher->policy->versions_rows);
}

/* Returns true if the target itself replaces the rows. With row versions, a truncate does it. */
static bool is_replaced_by_target(const struct dispatcher *dispatcher,
                                  const struct guard_decision *decision,
                                  const struct snapshot_event *snapshot)
{
    return decision->is_replacing && dispatcher->capabilities->replaces_rows &&
           !dispatcher->policy->versions_rows && !defers_replacement(dispatcher, snapshot);
}

static bool begin_snapshot(struct dispatcher *dispatcher, const struct input_item *item,
                           struct error *err)
{
    struct guard *guard = dispatcher->guard;
    struct input_schema *input_schema = item->input_schema;
    struct guard_decision *decision = &input_schema->decision;
    const struct snapshot_event *snapshot = &item->event->snapshot;
    bool is_ordered = dispatcher->policy->requires_ordered_input;

    if (dispatcher->open_snapshot)
        return refuse_line_inside_snapshot(dispatcher, item->line_number, err);
    if (!dispatcher_flush(dispatcher, err) ||
        !guard_classify_snapshot(guard, input_schema->schema, snapshot, decision, err))
        return false;
    dispatcher->open_snapshot = is_ordered ? input_schema : NULL;
    dispatcher->open_snapshot_row_count = 0;
    decision->ledger_revision = 0;
    decision->table = NULL;
    if (decision->action == CHANGE_SKIP_COVERED) {
        dispatcher->has_skipped_snapshot = true;
        if (guard->is_live && is_ordered)
            log_warning("the target has a newer copy of table %s than this snapshot; if the source "
                        "was restored from a backup, use --reset",
                        input_schema->schema->label);
        return true;
    }
    decision->is_replacing &= is_replacing_snapshot(dispatcher, snapshot);
    if (!copy_manager_remove_obsolete(dispatcher->copies, err) ||
        !open_decided_table(dispatcher, input_schema, !snapshot_event_is_partial(snapshot), err))
        return false;
    if (!decision->table)
        return guard_refuse_stale_table(guard, decision->state, err);
    decision->table->snapshot_row_count = 0;
    if (decision->is_replacing && defers_replacement(dispatcher, snapshot) &&
        !copy_manager_begin_copy(dispatcher->copies, decision->table, err))
        return false;
    return copy_manager_begin_partition_copy(dispatcher->copies, decision->table, snapshot, err) &&
           write_marker(dispatcher, item->event, err) &&
           (!is_replaced_by_target(dispatcher, decision, snapshot) ||
            dispatcher->ops->begin_replace(dispatcher->target, decision->table, item->event, err));
}

static bool end_ordered_snapshot(struct dispatcher *dispatcher, const struct input_item *item,
                                 struct error *err)
{
    const struct guard_decision *decision = &item->input_schema->decision;
    const struct snapshot_event *snapshot = &item->event->snapshot;
    int64_t row_count = dispatcher->open_snapshot_row_count;

    if (!dispatcher->open_snapshot) {
        error_set(err, STATUS_PERMANENT, "line %" PRIu64 ": a snapshot ends that did not begin",
                  item->line_number);
        return add_line_order_hint(err);
    }
    if (item->input_schema != dispatcher->open_snapshot)
        return refuse_line_inside_snapshot(dispatcher, item->line_number, err);
    dispatcher->open_snapshot = NULL;
    if (!decision->table)
        return true;
    if (decision->is_replacing && !row_count && !snapshot->is_chunked)
        table_state_mark_empty(dispatcher->ledger, decision->state);
    return guard_check_row_count(dispatcher->guard, snapshot, row_count, err) &&
           dispatcher_flush(dispatcher, err) &&
           (!is_replaced_by_target(dispatcher, decision, snapshot) ||
            dispatcher->ops->end_replace(dispatcher->target, decision->table, item->event, err)) &&
           write_marker(dispatcher, item->event, err);
}

/* Defers the removal of the rows that a snapshot in unordered input lacks to the commit. */
static void defer_snapshot_end(struct dispatcher *dispatcher, const struct input_item *item)
{
    struct table_state *state = table_state_find(dispatcher->ledger, item->input_schema->schema);
    const struct snapshot_event *snapshot = &item->event->snapshot;

    if (!state || snapshot->is_chunked || !is_replacing_snapshot(dispatcher, snapshot) ||
        snapshot->lsn <= state->low_watermark.commit_lsn)
        return;
    dispatcher->snapshot_ends =
        mem_grow(dispatcher->snapshot_ends, &dispatcher->snapshot_end_capacity,
                 dispatcher->snapshot_end_count + 1, sizeof *dispatcher->snapshot_ends);
    dispatcher->snapshot_ends[dispatcher->snapshot_end_count++] =
        (struct deferred_snapshot_end){state, event_copy(item->event)};
}

/* Checks the row count of each deferred snapshot, and removes the rows that are older than it. */
static bool end_deferred_snapshots(struct dispatcher *dispatcher, struct error *err)
{
    for (size_t i = 0; i < dispatcher->snapshot_end_count; i++) {
        const struct deferred_snapshot_end *end = &dispatcher->snapshot_ends[i];
        const struct snapshot_event *snapshot = &end->marker->snapshot;
        struct target_table *table;

        if (!table_set_open_table(dispatcher->tables, end->state, (struct table_open_options){0},
                                  &table, err))
            return false;
        if (!table)
            continue;
        if (!guard_check_row_count(dispatcher->guard, snapshot, table->snapshot_row_count, err))
            return false;

        struct row_change truncate = {.op = 't', .position.commit_lsn = snapshot->lsn};
        struct partition_scope scope = {.predicate = partitions_build_copy_scope(end->state)};

        if (!(scope.predicate ? truncate_scope(dispatcher, table, truncate, &scope, err)
                              : apply_truncate(dispatcher, table, truncate, err)))
            return false;
    }
    return true;
}

static bool dispatch_snapshot_marker(struct dispatcher *dispatcher, const struct input_item *item,
                                     struct error *err)
{
    if (!item->input_schema) {
        error_set(err, STATUS_PERMANENT,
                  "line %" PRIu64 ": no schema line describes this snapshot's table",
                  item->line_number);
        return error_hint(err,
                          "Let control lines through filters, as in jq -c 'select(.ctl or ...)'.");
    }
    if (item->event->snapshot.phase == SNAPSHOT_PHASE_BEGIN)
        return begin_snapshot(dispatcher, item, err);
    if (dispatcher->policy->requires_ordered_input)
        return end_ordered_snapshot(dispatcher, item, err);
    defer_snapshot_end(dispatcher, item);
    return true;
}

/* Migrates the table at once if the schema event has its own `lsn`, since no change may follow. */
static bool dispatch_schema(struct dispatcher *dispatcher, struct input_schema *input_schema,
                            struct error *err)
{
    const struct table_schema *schema = input_schema->schema;
    struct table_state *state;
    struct target_table *table;

    upgrade_convert_table(dispatcher->ledger, schema);
    if (!schema->lsn)
        return true;
    /* The migrations in a Kafka topic are already checked, so its schemas count like changes. */
    if (schema->generation)
        return update_decision(dispatcher, input_schema, schema->lsn, err);
    if (!guard_process_schema(dispatcher->guard, schema, &state, err))
        return false;
    return !state || state->schema == state->applied_schema ||
           (flush_truncates(dispatcher, err) && remove_abandoned_copy(dispatcher, state, err) &&
            table_set_open_table(dispatcher->tables, state, (struct table_open_options){0}, &table,
                                 err));
}

/* Returns true if the former leaves of `state` must wait for a later checkpoint, due to a copy. */
static bool defers_partition_drops(struct dispatcher *dispatcher, struct table_state *state)
{
    const struct table_copy *copy = &state->copy;

    if (copy->phase != COPY_FINISHING || !copy->is_staged || copy->leaves.count)
        return copy->phase == COPY_LOADING;
    /* The staging table has the rows of a leaf that was dropped after the copy began. */
    for (size_t i = 0; i < state->partitions.former.count; i++) {
        if (partitions_get_removal_lsn(state, &state->partitions.former.items[i]) <= copy->lsn)
            continue;
        /* A finite run may have no checkpoint after the merge. */
        if (!dispatcher->guard->start->follows && dispatcher->guard->start->snapshots)
            ledger_mark_stale(dispatcher->ledger, state, "lost a partition during its copy");
        return true;
    }
    return false;
}

/* Deletes the rows of the former leaves of `state` whose last changes have been applied. */
static bool follow_partition_drops(struct dispatcher *dispatcher, struct table_state *state,
                                   struct error *err)
{
    struct row_change truncate = {.op = 't', .position.commit_lsn = dispatcher->ledger->position};
    struct partition_scope scope;
    struct target_table *table;

    if (!state->partitions.former.count || state->stale_reason || state->is_unpublished ||
        defers_partition_drops(dispatcher, state))
        return true;
    if (!flush_truncates(dispatcher, err) || !remove_abandoned_copy(dispatcher, state, err) ||
        !table_set_open_table(dispatcher->tables, state, (struct table_open_options){0}, &table,
                              err))
        return false;
    while (table && partition_scope_from_drop(&scope, dispatcher->ledger, state)) {
        /* A merge that has begun would spare these rows, or conflict with their deletion. */
        if (state->copy.phase == COPY_FINISHING)
            copy_manager_restart_merges(dispatcher->copies);
        if (!truncate_scope(dispatcher, table, truncate, &scope, err))
            return false;
    }
    return true;
}

/* Deletes the rows of the dropped table `state`, which may be NULL. */
static bool follow_table_drop(struct dispatcher *dispatcher, struct table_state *state,
                              struct error *err)
{
    struct target_table *table;

    if (!state || state->is_drop_applied || state->is_displaced || !state->is_unpublished ||
        state->copy.is_replacing)
        return true;
    state->is_drop_applied = true;
    ledger_mark_dirty(dispatcher->ledger, state);
    return flush_truncates(dispatcher, err) &&
           table_set_open_table(dispatcher->tables, state, (struct table_open_options){0}, &table,
                                err) &&
           (!table || remove_older_rows(dispatcher, table, dispatcher->ledger->position, err));
}

/* Implements --on-drop=follow at a checkpoint. */
static bool follow_drops(struct dispatcher *dispatcher, struct error *err)
{
    const struct table_listing *listing = guard_get_listing(dispatcher->guard);
    const struct ledger *ledger = dispatcher->ledger;
    bool ok = true;

    for (size_t i = 0; ok && i < ledger->table_count; i++)
        ok = follow_partition_drops(dispatcher, ledger->tables[i], err);
    for (size_t i = 0; ok && listing->seen_at <= ledger->position && i < listing->dropped_count;
         i++)
        ok = follow_table_drop(dispatcher, ledger_find_by_oid(ledger, listing->dropped_oids[i]),
                               err);
    return ok;
}

static bool dispatch_checkpoint(struct dispatcher *dispatcher,
                                const struct checkpoint_event *checkpoint, struct error *err)
{
    bool is_new;

    if (!guard_process_checkpoint(dispatcher->guard, checkpoint, &is_new, err))
        return false;
    if (is_new) {
        dispatcher->summary.has_checkpoint = true;
        dispatcher->summary.checkpoint_lsn = checkpoint->lsn;
        dispatcher->summary.checkpoint_ts_ms = checkpoint->ts_ms;
    }
    return !is_new || !checkpoint->lsn || !dispatcher->policy->follows_drops ||
           follow_drops(dispatcher, err);
}

static bool dispatch_sequence(struct dispatcher *dispatcher, const struct event *event,
                              struct error *err)
{
    /* The value belongs to the transaction's snapshots. If those are old, it must not be set. */
    if (!dispatcher->capabilities->sets_sequences || !dispatcher->policy->applies_sequences ||
        dispatcher->has_skipped_snapshot)
        return true;

    struct table_name name = name_mapping_map_table(dispatcher->name_mapping,
                                                    event->sequence.nspname, event->sequence.name);
    bool ok = dispatcher_flush(dispatcher, err) &&
              dispatcher->ops->set_sequence(dispatcher->target, name, event, err);

    table_name_release(&name);
    return ok;
}

static bool dispatch_describe(struct dispatcher *dispatcher, const struct describe_event *request,
                              struct error *err)
{
    if (!dispatcher->capabilities->describes_tables || !request->nspname || !request->relname)
        return true;

    struct table_name name =
        name_mapping_map_table(dispatcher->name_mapping, request->nspname, request->relname);
    struct table_description *result = dispatcher->ops->describe(dispatcher->target, name, err);

    table_name_release(&name);
    if (!result)
        return false;

    struct table_description description = *result;
    description.nspname = request->nspname;
    description.relname = request->relname;
    free(dispatcher->summary.description);
    dispatcher->summary.description = table_description_copy(&description);
    free(result);
    return true;
}

static bool dispatch_transaction_marker(struct dispatcher *dispatcher, const struct event *marker,
                                        struct error *err)
{
    lsn_t commit_lsn = marker->transaction.commit_lsn;

    return guard_is_applied(dispatcher->guard, commit_lsn) ||
           skip_file_matches_lsn(dispatcher->skip_file, commit_lsn) ||
           write_marker(dispatcher, marker, err);
}

static bool dispatch_control_event(struct dispatcher *dispatcher, const struct input_item *item,
                                   struct error *err)
{
    enum event_kind kind = item->kind;

    ASSERT(kind != EVENT_START && kind != EVENT_END && kind != EVENT_ERROR);
    if (dispatcher->open_snapshot && (kind == EVENT_TABLES || kind == EVENT_SCHEMA ||
                                      kind == EVENT_SEQUENCE || kind == EVENT_CHECKPOINT))
        return refuse_line_inside_snapshot(dispatcher, item->line_number, err);
    switch (kind) {
    case EVENT_TABLES:
        guard_set_listing(dispatcher->guard, item->event);
        return true;
    case EVENT_SCHEMA:
        return dispatch_schema(dispatcher, item->input_schema, err);
    case EVENT_SNAPSHOT:
        return dispatch_snapshot_marker(dispatcher, item, err);
    case EVENT_SEQUENCE:
        return dispatch_sequence(dispatcher, item->event, err);
    case EVENT_DESCRIBE:
        return dispatch_describe(dispatcher, &item->event->describe, err);
    case EVENT_BEGIN:
    case EVENT_COMMIT:
        return dispatch_transaction_marker(dispatcher, item->event, err);
    case EVENT_CHECKPOINT:
        return dispatch_checkpoint(dispatcher, &item->event->checkpoint, err);
    default:
        return true;
    }
}

bool dispatcher_dispatch_items(struct dispatcher *dispatcher, const struct input_item *items,
                               size_t count, struct arena *arena, struct error *err)
{
    for (size_t i = 0; i < count; i++) {
        const struct input_item *item = &items[i];

        if (!(item->change ? dispatch_change(dispatcher, item->change, arena, err)
                           : dispatch_control_event(dispatcher, item, err)))
            return false;
    }
    return true;
}

/* Logs a notice for each table that has left the stream since the last one. */
static void report_unpublished_tables(struct ledger *ledger)
{
    for (size_t i = 0; ledger->has_dirty_tables && i < ledger->table_count; i++) {
        struct table_state *state = ledger->tables[i];

        if (!state->is_dirty || state->is_unpublished == state->is_removal_reported)
            continue;
        if (state->is_unpublished && !state->is_displaced)
            log_notice(
                "table %s was dropped or is no longer in the stream; its rows stay on the target%s",
                state->schema->label, ledger->follows_drops ? " unless it was dropped" : "");
        state->is_removal_reported = state->is_unpublished;
    }
}

static bool audit_target_tables(struct dispatcher *dispatcher, struct error *err)
{
    struct target *target = dispatcher->target;
    lsn_t lsn = dispatcher->summary.checkpoint_lsn;

    /* Before the listing's position, the ledger may lack migrations that the target already has. */
    return !target->capabilities.detects_drift || !lsn ||
           lsn < guard_get_listing(dispatcher->guard)->seen_at ||
           target->state_ops->audit(target, dispatcher->ledger, err);
}

bool dispatcher_prepare_commit(struct dispatcher *dispatcher, struct error *err)
{
    if (!dispatcher_flush(dispatcher, err) || !end_deferred_snapshots(dispatcher, err) ||
        !audit_target_tables(dispatcher, err) ||
        !copy_manager_remove_obsolete(dispatcher->copies, err) ||
        !guard_check_stale_tables(dispatcher->guard, false, err))
        return false;
    report_unpublished_tables(dispatcher->ledger);
    return true;
}
