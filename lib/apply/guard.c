/* Checks each run, snapshot, change and checkpoint against the ledger, and updates the ledger. */
#include "apply/guard.h"

#include <stdlib.h>

#include "apply/filter_guard.h"
#include "apply/guard_errors.h"
#include "base/invariant.h"
#include "state/divergence.h"
#include "state/stale_partitions.h"

void guard_init(struct guard *guard, const struct target *target,
                const struct sink_options *options, struct ledger *ledger)
{
    static const struct start_event EMPTY_START;

    *guard = (struct guard){
        .options = options,
        .policy = &target->policy,
        .ledger = ledger,
        .is_stateless = target->capabilities.is_stateless,
        .has_row_versions =
            target->capabilities.has_versioned_readers || target->policy.versions_rows,
        .can_copy_leaves = target->capabilities.evaluates_predicates &&
                           target->capabilities.accepts_chunked_copies &&
                           target->policy.snapshot_removes_rows,
        .start = &EMPTY_START,
    };
    ledger->follows_drops = target->policy.follows_drops;
}

/* Replaces the current `tables` event, and frees the old one unless it is saved. */
static void replace_tables_event(struct guard *guard, struct event *tables_event)
{
    if (guard->tables_event != guard->saved_tables_event)
        event_free(guard->tables_event);
    guard->tables_event = tables_event;
    guard_restart_checks(guard);
}

void guard_save_listing(struct guard *guard)
{
    if (guard->saved_tables_event != guard->tables_event)
        event_free(guard->saved_tables_event);
    guard->saved_tables_event = guard->tables_event;
}

void guard_restore_listing(struct guard *guard)
{
    replace_tables_event(guard, guard->saved_tables_event);
}

void guard_set_listing(struct guard *guard, const struct event *tables)
{
    ASSERT(tables->kind == EVENT_TABLES);
    replace_tables_event(guard, event_copy(tables));
}

const struct table_listing *guard_get_listing(const struct guard *guard)
{
    return guard->tables_event ? &guard->tables_event->tables : &guard->start->listing;
}

static void free_run_events(struct guard *guard)
{
    replace_tables_event(guard, NULL);
    guard_save_listing(guard);
    event_free(guard->start_event);
}

void guard_release(struct guard *guard)
{
    free_run_events(guard);
    free(guard->divergence);
}

void guard_start_run(struct guard *guard, const struct event *start, bool is_live)
{
    ASSERT(start->kind == EVENT_START);
    free_run_events(guard);
    guard->start_event = event_copy(start);
    guard->start = &guard->start_event->start;
    guard->is_live = is_live;
}

void guard_restart_checks(struct guard *guard)
{
    guard->phase = GUARD_PHASE_UNCHECKED;
}

void guard_reset_ledger(struct guard *guard)
{
    ledger_reset(guard->ledger);
    guard_restart_checks(guard);
}

/* Returns true if the target only logs changes, so that it stays correct across any migration. */
static bool is_change_log(const struct guard *guard)
{
    return guard->policy->appends_changes || guard->is_stateless;
}

/* Returns true if the input comes directly from a slot, and not from a snapshot or from Kafka. */
static bool is_slot_stream(const struct guard *guard)
{
    return guard->start->lsn != LSN_NONE;
}

static const struct start_event *get_start_or_null(const struct guard *guard)
{
    return guard->start_event ? guard->start : NULL;
}

static bool is_listing_applied(const struct guard *guard)
{
    return guard->start_event && guard->phase != GUARD_PHASE_UNCHECKED;
}

/* Refuses the input if `evidence` of a divergence, which it steals, is not NULL. */
static bool check_divergence_evidence(struct guard *guard, char *evidence, struct error *err)
{
    if (!evidence)
        return true;
    guard_error_refuse_divergence(evidence, err);
    if (!guard->divergence &&
        !divergence_is_old_input(guard->ledger, get_start_or_null(guard), guard->is_live))
        guard->divergence = evidence;
    else
        free(evidence);
    return false;
}

/* Returns true if the run has another system id than the ledger; after pg_upgrade, a feed has two.
 */
static bool is_from_other_system(const struct guard *guard)
{
    const char *system_id = guard->ledger->source.system_id;

    return system_id && !nullable_text_equals(guard->start->system_id, system_id);
}

static bool check_source_history(struct guard *guard, struct error *err)
{
    const struct ledger *ledger = guard->ledger;

    if (is_from_other_system(guard))
        return guard_error_refuse_other_system(guard->start, ledger->source.system_id, err);
    return check_divergence_evidence(
        guard, divergence_check_start(ledger, guard->start, guard->is_live), err);
}

static bool check_run_filters(struct guard *guard, struct error *err)
{
    return filter_guard_check_run(guard->ledger, guard->start, guard->options, &guard->retains_rows,
                                  err);
}

bool guard_check_source(struct guard *guard, struct error *err)
{
    const struct ledger *ledger = guard->ledger;
    bool is_old_file = !guard->is_live &&
                       (guard->start->timeline < ledger->timeline || is_from_other_system(guard));

    if (ledger->source.divergence)
        return guard_error_refuse_divergence(ledger->source.divergence, err);
    if (guard->is_live && !check_run_filters(guard, err))
        return false;
    return is_old_file || check_source_history(guard, err);
}

static enum leaf_policy select_leaf_policy(const struct guard *guard)
{
    if (guard->policy->appends_changes)
        return LEAF_POLICY_LOG;
    return guard->can_copy_leaves && guard->is_live && is_slot_stream(guard) && !guard->retains_rows
               ? LEAF_POLICY_COPY_LEAF
               : LEAF_POLICY_COPY_TABLE;
}

/* Enters GUARD_PHASE_LISTED if it has not yet. Input without a `start` line has only its filters.
 */
static bool check_and_apply_listing(struct guard *guard, struct error *err)
{
    if (is_listing_applied(guard))
        return true;
    /* pgcdc-cutover stores a refusal during the run. */
    if (guard->ledger->source.divergence)
        return guard_error_refuse_divergence(guard->ledger->source.divergence, err);
    if (!check_run_filters(guard, err))
        return false;
    guard->ledger->leaf_policy = select_leaf_policy(guard);
    if (!guard->start_event)
        return true;
    if (!check_source_history(guard, err))
        return false;
    divergence_record_start(guard->ledger, guard->start);
    if (is_slot_stream(guard) && !guard->is_stateless)
        table_state_process_listing(guard->ledger, guard_get_listing(guard));
    guard->phase = GUARD_PHASE_LISTED;
    guard->stale_check_revision = 0;
    return true;
}

/* Refuses a run that starts beyond the position of one of its tables. */
static bool check_start_gap(const struct guard *guard, struct error *err)
{
    const struct ledger *ledger = guard->ledger;
    const struct start_event *start = guard->start;

    for (size_t i = 0; start->lsn > ledger->position && i < start->listing.tables.count; i++) {
        const struct table_identity *listed = &start->listing.tables.items[i];
        const struct table_state *table = ledger_find_by_oid(ledger, listed->oid);
        lsn_t copy_lsn = table ? lsn_max(table->copied_lsn, table->copy.lsn) : LSN_NONE;
        lsn_t table_lsn = lsn_max(ledger->position, copy_lsn);

        if (table_lsn && table_lsn < start->lsn)
            return guard_error_refuse_gap(start, listed, table_lsn, err);
    }
    return true;
}

bool guard_refuse_stale_table(const struct guard *guard, const struct table_state *table,
                              struct error *err)
{
    return guard_error_refuse_stale_table(guard->start->slot, guard_get_listing(guard), table, err);
}

bool guard_check_stale_tables(struct guard *guard, bool has_input_ended, struct error *err)
{
    const struct ledger *ledger = guard->ledger;
    bool producer_may_copy =
        guard->start->snapshots && (!has_input_ended || (guard->is_live && guard->start->follows));

    if (producer_may_copy || guard->phase != GUARD_PHASE_STREAMING || !is_slot_stream(guard) ||
        guard->stale_check_revision == ledger->revision)
        return true;
    for (size_t i = 0; i < ledger->table_count; i++) {
        struct table_state *table = ledger->tables[i];

        if (!table->is_unpublished)
            stale_partitions_escalate(guard->ledger, table);
        if (table->stale_reason && (!table->is_unpublished || table->is_displaced))
            return guard_refuse_stale_table(guard, table, err);
    }
    guard->stale_check_revision = ledger->revision;
    return true;
}

bool guard_check_run(struct guard *guard, struct error *err)
{
    if (guard->phase == GUARD_PHASE_STREAMING)
        return true;
    if (!check_and_apply_listing(guard, err) || !check_start_gap(guard, err))
        return false;
    guard->phase = GUARD_PHASE_STREAMING;
    return guard_check_stale_tables(guard, false, err);
}

bool guard_check_applied_change(struct guard *guard, const struct table_schema *schema,
                                lsn_t commit_lsn, struct error *err)
{
    const struct ledger *ledger = guard->ledger;

    if (commit_lsn == LSN_NONE)
        return guard_error_refuse_zero_commit_lsn(err);
    /* A live slot can move back in a server crash, and then repeats what other sinks consumed. */
    if (commit_lsn >= ledger->first_lsn || guard->is_live || !schema)
        return true;

    const struct table_state *table = table_state_find(ledger, schema);
    return (table && commit_lsn < table->copied_lsn) ||
           guard_error_refuse_early_change(commit_lsn, ledger->first_lsn, err);
}

/* Limits `decision` to the positions around `commit_lsn` at which its table is treated alike. */
static void set_decision_lsn_range(struct guard_decision *decision, lsn_t commit_lsn)
{
    const struct table_state *table = decision->state;
    const lsn_t boundaries[] = {table->snapshot_lsn, table->merged_lsn, table->schema_start_lsn};

    decision->from_lsn = 0;
    decision->to_lsn = UINT64_MAX;
    for (size_t i = 0; i < COUNT_OF(boundaries); i++) {
        if (commit_lsn < boundaries[i])
            decision->to_lsn = lsn_min(decision->to_lsn, boundaries[i]);
        else
            decision->from_lsn = lsn_max(decision->from_lsn, boundaries[i]);
    }
}

/* Records where a new schema begins, so that an older change of unordered input cannot undo it. */
static void record_schema_start_lsn(struct guard *guard, struct table_state *table, lsn_t lsn)
{
    if (!guard->policy->requires_ordered_input && table->schema != table->applied_schema &&
        lsn > table->schema_start_lsn) {
        table->schema_start_lsn = lsn;
        ledger_mark_dirty(guard->ledger, table);
    }
}

/* Returns true if a change with `schema` at `commit_lsn` precedes the schema of `table`. */
static bool is_older_schema(const struct table_state *table, const struct table_schema *schema,
                            lsn_t commit_lsn)
{
    if (commit_lsn != table->schema_start_lsn)
        return commit_lsn < table->schema_start_lsn;
    /* One transaction may have several schemas, which pgcdc-kafka numbers. */
    return schema->generation < table->schema->generation;
}

/*
 * Makes a stale table adopt `schema`, and keeps it stale. A snapshot cannot restore a row that the
 * source has deleted meanwhile, so a target that retains such rows keeps applying changes.
 */
static struct table_state *adopt_schema_while_stale(struct guard *guard,
                                                    const struct table_schema *schema,
                                                    const struct table_state *stale_table)
{
    bool is_incompatible;
    struct table_state *table = table_state_adopt_schema(guard->ledger, schema, &is_incompatible);

    ledger_mark_stale(guard->ledger, table, stale_table->stale_reason);
    return table;
}

/* Updates the ledger for a change of `table`, which may be NULL, and makes a first decision. */
static void advance_table_state(struct guard *guard, struct table_state *table,
                                const struct table_schema *schema, lsn_t commit_lsn,
                                struct guard_decision *decision)
{
    bool is_from_queue = !guard->policy->requires_ordered_input && !is_slot_stream(guard);

    decision->is_replacing = false;
    if (table && schema->oid && is_older_schema(table, schema, commit_lsn)) {
        decision->action = table->stale_reason ? CHANGE_SKIP_STALE : CHANGE_APPLY;
    } else if (table && guard->is_stateless && commit_lsn < table->snapshot_lsn) {
        decision->action = CHANGE_SKIP_COVERED;
    } else if (is_change_log(guard) || is_from_queue || !schema->oid) {
        bool is_incompatible = false;

        if (guard->policy->appends_changes)
            table_state_check_continuity(guard->ledger, schema);
        table = table_state_adopt_schema(guard->ledger, schema, &is_incompatible);
        /* The sink that filled the queue has checked the migration, and copied the table if needed.
         */
        decision->is_replacing =
            is_incompatible && is_from_queue && table_schema_is_resolved(schema);
        decision->action =
            table->stale_reason && !is_change_log(guard) ? CHANGE_SKIP_STALE : CHANGE_APPLY;
    } else {
        decision->action = table_state_process_change(guard->ledger, schema, commit_lsn, &table);
    }
    decision->state = table;
}

bool guard_classify_change(struct guard *guard, const struct table_schema *schema, lsn_t commit_lsn,
                           struct guard_decision *decision, struct error *err)
{
    struct table_state *table = table_state_find(guard->ledger, schema);

    if (table && commit_lsn >= lsn_max(table->snapshot_lsn, table->merged_lsn) &&
        !is_older_schema(table, schema, commit_lsn) &&
        !filter_guard_check_table(table->schema, schema, guard->options, err))
        return false;
    advance_table_state(guard, table, schema, commit_lsn, decision);
    if (decision->action == CHANGE_SKIP_COVERED && commit_lsn == LSN_NONE)
        return guard_error_refuse_zero_commit_lsn(err);
    if (decision->action == CHANGE_REFUSE_UNPROVEN)
        return guard_error_refuse_unproven_migration(schema, err);
    if (decision->action == CHANGE_SKIP_STALE && guard->retains_rows && schema->catalog &&
        guard->start->snapshots) {
        decision->state = adopt_schema_while_stale(guard, schema, decision->state);
        decision->action = CHANGE_APPLY;
    }
    decision->is_replacing |= decision->action == CHANGE_REPLACE_TABLE;
    if (decision->action == CHANGE_SKIP_STALE && schema->oid && !schema->catalog &&
        decision->state->is_unpublished)
        decision->action = CHANGE_SKIP_UNPUBLISHED;
    record_schema_start_lsn(guard, decision->state, commit_lsn);
    set_decision_lsn_range(decision, commit_lsn);
    return decision->action != CHANGE_SKIP_STALE || guard->start->snapshots ||
           guard_refuse_stale_table(guard, decision->state, err);
}

bool guard_process_schema(struct guard *guard, const struct table_schema *schema,
                          struct table_state **table, struct error *err)
{
    *table = NULL;
    if (schema->lsn < guard->ledger->position || guard->is_stateless)
        return true;
    if (!guard_check_run(guard, err))
        return false;
    if (guard->policy->appends_changes)
        table_state_check_continuity(guard->ledger, schema);
    else
        *table = table_state_process_schema(guard->ledger, schema);
    if (*table)
        record_schema_start_lsn(guard, *table, schema->lsn);
    return guard_check_stale_tables(guard, false, err);
}

/* Returns true if `table` already has `snapshot`, or a later one. */
static bool is_snapshot_covered(const struct guard *guard, const struct table_state *table,
                                const struct snapshot_event *snapshot, enum snapshot_kind kind)
{
    lsn_t last_lsn = kind == SNAPSHOT_REPLACES ? table->snapshot_lsn
                                               : lsn_max(table->snapshot_lsn, table->merged_lsn);
    /* An idle source gives two snapshots one position, and the later one may be a repair. */
    bool is_repair = snapshot->id > table->snapshot_id && !guard->policy->appends_changes &&
                     snapshot->lsn >= guard->ledger->position;

    return snapshot->lsn < last_lsn || (snapshot->lsn == last_lsn && !is_repair);
}

static enum snapshot_kind get_snapshot_kind(const struct guard *guard,
                                            const struct table_state *table,
                                            const struct table_schema *schema,
                                            const struct snapshot_event *snapshot)
{
    /* Rows without a key cannot be merged, but a first copy has none to merge with. */
    bool is_first_keyless_copy = !table && !schema->key_count && !guard->policy->takes_over_tables;

    if (snapshot_event_is_partial(snapshot))
        return SNAPSHOT_MERGES_SOME;
    return guard->policy->shares_tables || (snapshot->merge && !is_first_keyless_copy)
               ? SNAPSHOT_MERGES_ALL
               : SNAPSHOT_REPLACES;
}

/*
 * Returns true if `snapshot` was taken after the table's last one, as its id shows, yet at a lower
 * position. For a feed with a slot, state/divergence.h detects that; and a queue has no order.
 */
static bool is_from_rewound_source(const struct guard *guard, const struct table_state *table,
                                   const struct snapshot_event *snapshot)
{
    bool is_from_queue = !guard->policy->requires_ordered_input && !guard->start->timeline;

    return !guard->start->slot && !is_from_queue && snapshot->id > table->snapshot_id &&
           snapshot->lsn < (table->snapshot_lsn ? table->snapshot_lsn : table->merged_lsn);
}

bool guard_classify_snapshot(struct guard *guard, const struct table_schema *schema,
                             const struct snapshot_event *snapshot, struct guard_decision *decision,
                             struct error *err)
{
    struct ledger *ledger = guard->ledger;
    struct table_state *table = table_state_find(ledger, schema);
    enum snapshot_kind kind = get_snapshot_kind(guard, table, schema, snapshot);
    bool has_slot = guard->start->slot != NULL;
    /* With a slot, the stream repeats the changes between this snapshot and a later merged one. */
    lsn_t target_lsn =
        table && !has_slot ? lsn_max(ledger->position, table->merged_lsn) : ledger->position;

    decision->action = CHANGE_SKIP_COVERED;
    decision->state = table;
    if (table && is_from_rewound_source(guard, table, snapshot))
        return guard_error_refuse_rewound_snapshot(
            schema, snapshot->lsn, lsn_max(table->snapshot_lsn, table->merged_lsn), err);
    /* Rows that carry a position from before a --reset would win over this snapshot's. */
    if (table && guard->has_row_versions && guard->is_live && has_slot &&
        snapshot->lsn < ledger->source.reset_lsn)
        return guard_error_refuse_snapshot_below_versions(schema, snapshot->lsn,
                                                          ledger->source.reset_lsn, err);
    if (table && (is_snapshot_covered(guard, table, snapshot, kind) ||
                  snapshot->lsn < table->schema_start_lsn))
        return true;
    if (snapshot->lsn < target_lsn && guard->policy->skips_by_feed_position)
        return guard_error_refuse_old_snapshot(schema, snapshot->lsn, target_lsn, guard->is_live,
                                               err);
    if (kind != SNAPSHOT_REPLACES && !schema->key_count &&
        (!snapshot->leaf_count || guard->retains_rows) && !is_change_log(guard))
        return guard_error_refuse_keyless_merge(schema, snapshot, err);
    if (!check_and_apply_listing(guard, err) ||
        (table && !filter_guard_check_table(table->schema, schema, guard->options, err)))
        return false;
    decision->action = CHANGE_APPLY;
    decision->is_replacing = kind == SNAPSHOT_REPLACES;
    if (!guard->policy->requires_ordered_input && table_schema_is_resolved(schema))
        decision->state = table_state_adopt_schema(ledger, schema, &decision->is_replacing);
    else
        decision->state = table_state_process_snapshot(ledger, schema, snapshot, kind);
    record_schema_start_lsn(guard, decision->state, snapshot->lsn);
    return true;
}

bool guard_check_row_count(const struct guard *guard, const struct snapshot_event *end,
                           int64_t received_count, struct error *err)
{
    bool is_plausible =
        received_count < end->row_count
            ? guard->options->filtered
            : received_count == end->row_count || !guard->policy->requires_ordered_input;

    return is_plausible || guard_error_refuse_row_count(end, received_count, err);
}

bool guard_process_checkpoint(struct guard *guard, const struct checkpoint_event *checkpoint,
                              bool *is_new, struct error *err)
{
    struct ledger *ledger = guard->ledger;
    lsn_t lsn = checkpoint->lsn;

    *is_new = lsn ? lsn > ledger->position || (lsn == ledger->position && guard->is_live)
                  : is_listing_applied(guard) || guard->is_live;
    /* A saved file may end with `diverged` too, but all of its changes precede the divergence. */
    if (guard->is_live &&
        !check_divergence_evidence(guard, mem_copy_text(checkpoint->diverged), err))
        return false;
    if (!check_divergence_evidence(
            guard, divergence_check_checkpoint(ledger, get_start_or_null(guard), checkpoint), err))
        return false;
    if (!lsn || !*is_new)
        return true;
    if (!guard_check_run(guard, err))
        return false;
    if (!ledger->position)
        ledger->first_lsn = guard->start->lsn;
    divergence_record_checkpoint(ledger, checkpoint);
    table_state_process_checkpoint(ledger, checkpoint);
    return guard_check_stale_tables(guard, false, err);
}

bool guard_is_below_watermark(const struct table_state *table, const struct row_change *change)
{
    if (change_position_compare(change->position, table->low_watermark) < 0)
        return true;
    if (change->partition.kind == VALUE_ABSENT || !table->leaf_watermark_count)
        return false;

    struct buf scratch = {0};
    struct change_position watermark =
        table_state_get_leaf_watermark(table, value_text(change->partition, &scratch));
    buf_release(&scratch);
    return change_position_compare(change->position, watermark) < 0;
}

void guard_raise_watermark(struct guard *guard, struct table_state *table,
                           const struct row_change *truncate)
{
    if (truncate->partition.kind != VALUE_ABSENT) {
        struct buf scratch = {0};

        table_state_set_leaf_watermark(table, value_text(truncate->partition, &scratch),
                                       truncate->position);
        buf_release(&scratch);
    } else if (change_position_compare(truncate->position, table->low_watermark) > 0) {
        table->low_watermark = truncate->position;
    }
    ledger_mark_dirty(guard->ledger, table);
}
