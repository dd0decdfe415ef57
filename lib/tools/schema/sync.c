/*
 * Decides which steps may run now, and reports the rest.
 *
 * The source's catalog is ahead of the target's rows. A constraint that exists at some LSN holds
 * for every later row, but not for the earlier ones that the pipeline has yet to apply. So such a
 * step runs only once the pipeline has passed the LSN at which a run first saw the object.
 */
#include "tools/schema/sync.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/wait.h"
#include "pg/server.h"
#include "tools/schema/ddl_runner.h"
#include "tools/schema/executor.h"
#include "tools/schema/pipeline.h"
#include "tools/schema/sequences.h"

/* Bounds the work beside a source whose schema keeps changing. */
enum { MAX_ROUND_COUNT = 20, LOCK_POLL_INTERVAL_MS = 100 };

/* Whether a step may run now, and if not, why. */
enum step_readiness {
    STEP_READY,
    STEP_IN_OTHER_SECTION,
    STEP_AHEAD_OF_PIPELINE,
    STEP_FOR_PIPELINE,
    STEP_BREAKS_PIPELINE,
    STEP_CONFLICTS,
};

struct schema_sync {
    const struct schema_sync_options *options;
    enum schema_section section;
    struct schema_comparison comparison;
    struct schema_pipeline pipeline;
    struct schema_executor executor;
    struct schema_plan plan;
    struct map early_objects; /* the keys of those that the pipeline has not reached */
    lsn_t position;           /* of the pipeline */
    int64_t deadline_ms;      /* for the pipeline */
    bool is_pipeline_behind;
    bool can_disable_triggers;
    bool can_bypass_row_security;
};

static bool lock_target(struct db *target, int64_t deadline_ms, struct error *err)
{
    /* A blocking wait would hold a snapshot, for which the other run's index builds would wait. */
    for (;;) {
        struct db_result *result =
            db_query_row(target, "SELECT pg_try_advisory_lock(hashtextextended('pgcdc schema', 0))",
                         DB_NO_ARGS, err);
        bool is_locked = result && db_get_bool(result, 0, 0);

        db_result_free(result);
        if (!result || is_locked)
            return is_locked;
        if (clock_get_monotonic_ms() >= deadline_ms)
            return error_set(err, STATUS_RETRY, "another pgcdc-schema is changing the target");
        if (!wait_sleep(LOCK_POLL_INTERVAL_MS, err))
            return false;
    }
}

/* The role is taken to be that of pgcdc-apply, which must own the same tables. */
static bool read_role_abilities(struct schema_sync *sync, struct error *err)
{
    struct db *target = sync->comparison.target_db;
    struct db_result *result =
        db_query_row(target,
                     "SELECT current_setting('session_replication_role') = 'replica', rolsuper"
                     " OR rolbypassrls FROM pg_roles WHERE rolname = current_user",
                     DB_NO_ARGS, err);

    if (!result)
        return false;
    sync->can_bypass_row_security = db_get_bool(result, 0, 1);
    sync->can_disable_triggers =
        db_get_bool(result, 0, 0) ||
        db_execute(target, "SET LOCAL session_replication_role = replica; SELECT", DB_NO_ARGS, err);
    db_result_free(result);
    if (error_has_sqlstate(err, "42501"))
        error_clear(err);
    return !err->message;
}

static bool needs_current_rows(const struct schema_step *step)
{
    const struct schema_object *object = step->object;
    const struct schema_object *table = schema_object_get_root_table(object);

    return step->action != ACTION_DROP && step->action != ACTION_CONFLICT &&
           (object->kind->needs_current_rows || (table && object->kind_id <= KIND_COLUMN));
}

static bool is_pipeline_table(const struct schema_sync *sync, const struct schema_object *table)
{
    /* `copy` creates the missing tables, unless a running pipeline may be creating them. */
    if (table && !table->counterpart && sync->options->is_copy && !sync->pipeline.is_running)
        return false;
    return table && schema_pipeline_owns_table(&sync->pipeline, table);
}

/* Returns true if `object`, of the source, or the column or table that it is part of, is missing.
 */
static bool is_created_by_pipeline(const struct schema_sync *sync,
                                   const struct schema_object *object)
{
    const struct schema_object *column =
        object->kind->is_column_property
            ? schema_catalog_find(&sync->comparison.source, KIND_COLUMN, object->parent_name,
                                  object->name)
            : NULL;

    if (object->kind_id == KIND_COLUMN || (column && column->step))
        return true;
    for (; object; object = object->parent)
        if (object->kind_id == KIND_TABLE && !object->counterpart)
            return true;
    return false;
}

static enum step_readiness classify_step(const struct schema_sync *sync,
                                         const struct schema_step *step)
{
    const struct schema_object *object = step->object;
    bool is_in_pipeline = is_pipeline_table(sync, schema_object_get_root_table(object));

    if (sync->section == SECTION_PRE_DATA && !step->is_atomic && object->is_post_data)
        return STEP_IN_OTHER_SECTION;
    if (step->action == ACTION_CONFLICT)
        return STEP_CONFLICTS;
    if (step->action == ACTION_DROP || step->is_atomic)
        return STEP_READY;
    if (is_in_pipeline && is_created_by_pipeline(sync, object))
        return STEP_FOR_PIPELINE;
    if (is_in_pipeline && sync->pipeline.feed_count &&
        (object->kind_id == KIND_TRIGGER || object->kind_id == KIND_RULE
             ? !sync->can_disable_triggers
             : object->kind_id == KIND_FORCED_ROW_SECURITY && !sync->can_bypass_row_security))
        return STEP_BREAKS_PIPELINE;
    return map_get(&sync->early_objects, span_from_text(object->key)) ? STEP_AHEAD_OF_PIPELINE
                                                                      : STEP_READY;
}

/* Fills sync->early_objects. Sets *has_moved if the pipeline has advanced since the plan was made.
 */
static bool wait_for_pipeline(struct schema_sync *sync, bool *has_moved, struct error *err)
{
    struct schema_object_list objects = {0};

    for (size_t i = 0; i < sync->plan.count; i++)
        if (needs_current_rows(sync->plan.steps[i]) ||
            sync->plan.steps[i]->action == ACTION_CONFLICT)
            schema_object_list_append(&objects, sync->plan.steps[i]->object);

    lsn_t *first_seen_lsns = mem_alloc_zeroed(objects.count + 1, sizeof *first_seen_lsns);
    lsn_t lsn = LSN_NONE;
    lsn_t required_lsn = LSN_NONE;
    lsn_t previous_position = sync->position;
    bool ok =
        (!objects.count || server_read_flushed_end_lsn(sync->comparison.source_db, &lsn, err)) &&
        schema_records_update_pending(&sync->comparison.records, &objects, lsn, first_seen_lsns,
                                      err);

    for (size_t i = 0; i < objects.count; i++)
        required_lsn = lsn_max(required_lsn, first_seen_lsns[i]);
    if (ok && required_lsn > sync->position)
        ok = schema_pipeline_wait(&sync->pipeline, &sync->comparison, required_lsn,
                                  sync->deadline_ms - clock_get_monotonic_ms(), &sync->position,
                                  err);
    map_clear(&sync->early_objects);
    for (size_t i = 0; i < objects.count; i++)
        if (first_seen_lsns[i] > sync->position)
            *map_put(&sync->early_objects, span_from_text(objects.items[i]->key)) = sync;
    sync->is_pipeline_behind = required_lsn > sync->position;
    *has_moved = sync->position > previous_position && !sync->is_pipeline_behind;
    free(first_seen_lsns);
    free(objects.items);
    return ok;
}

static bool read_plan(struct schema_sync *sync, struct error *err)
{
    schema_plan_release(&sync->plan);
    schema_pipeline_release(&sync->pipeline);
    return schema_comparison_read(&sync->comparison, err) &&
           schema_records_store_objects(&sync->comparison.records, &sync->comparison.target, err) &&
           schema_pipeline_read(&sync->pipeline, &sync->comparison, sync->options->slot, err) &&
           schema_plan_build(&sync->plan, &sync->comparison, err);
}

static bool run_ready_steps(struct schema_sync *sync, struct error *err)
{
    struct schema_step **steps =
        mem_alloc_zeroed(sync->plan.count + 1, sizeof(struct schema_step *));
    size_t count = 0;

    for (size_t i = 0; i < sync->plan.count; i++)
        if (classify_step(sync, sync->plan.steps[i]) == STEP_READY)
            steps[count++] = sync->plan.steps[i];
    sync->executor.is_online = !sync->options->is_copy || sync->pipeline.is_running;

    bool ok = schema_executor_run(&sync->executor, steps, count, err);

    free(steps);
    return ok;
}

/* Plans and runs steps until none succeeds. The last plan then has the remaining differences. */
static bool run_section(struct schema_sync *sync, enum schema_section section, struct error *err)
{
    sync->section = section;
    for (int round = 1; round <= MAX_ROUND_COUNT; round++) {
        size_t success_count = sync->executor.success_count;
        bool has_moved = false;

        if (!read_plan(sync, err) ||
            (sync->pipeline.feed_count && !wait_for_pipeline(sync, &has_moved, err)))
            return false;
        if (round == MAX_ROUND_COUNT)
            break;
        /* A running pipeline may have changed the target's tables during the wait. */
        if (has_moved && sync->pipeline.is_running)
            continue;
        if (!run_ready_steps(sync, err))
            return false;
        if (sync->executor.success_count == success_count)
            break;
    }
    return true;
}

/* Logs why `step` has not been applied. Returns the exit status that this calls for. */
static enum status report_step(struct schema_sync *sync, const struct schema_step *step)
{
    enum step_readiness readiness = classify_step(sync, step);
    const struct error *outcome = schema_executor_get_outcome(&sync->executor, step);
    enum status status = sync->is_pipeline_behind ? STATUS_RETRY : STATUS_PERMANENT;
    char *description = schema_object_describe(step->object);

    if (readiness == STEP_IN_OTHER_SECTION) {
        status = STATUS_OK;
    } else if (readiness == STEP_CONFLICTS) {
        log_warning("%s", step->sql);
        log_hint("Drop it on the target, or leave it out with --exclude.");
    } else if (readiness == STEP_BREAKS_PIPELINE) {
        log_warning("cannot create %s: pgcdc-apply would then refuse the table", description);
        log_hint(step->object->kind_id == KIND_FORCED_ROW_SECURITY
                     ? "Give the role BYPASSRLS, or use --exclude=%s."
                     : "Let the role set session_replication_role, as pgcdc-apply(1) describes, or "
                       "use --exclude=%s.",
                 step->object->kind->name);
        status = STATUS_PERMANENT;
    } else if (readiness != STEP_READY && sync->is_pipeline_behind) {
        log_notice("%s waits for the pipeline", description);
    } else if (readiness != STEP_READY) {
        log_warning("%s is missing or differs, and is left to pgcdc-apply", description);
        /* The stream may not have described or copied the table yet. */
        status =
            sync->pipeline.is_running || !schema_object_get_root_table(step->object)->counterpart
                ? STATUS_RETRY
                : STATUS_PERMANENT;
    } else if (outcome && outcome->message) {
        log_warning("could not %s %s: %s", step->action == ACTION_DROP ? "drop" : "create or alter",
                    description, outcome->message);
        if (outcome->detail)
            log_line("detail", "%s", outcome->detail);
        if (outcome->hint)
            log_hint("%s", outcome->hint);
        status = outcome->status == STATUS_RETRY ? STATUS_RETRY : status;
    } else {
        log_warning("%s still differs", description);
        status = outcome ? status : STATUS_RETRY;
    }
    free(description);
    return status;
}

static bool report_remaining_steps(struct schema_sync *sync, struct error *err)
{
    enum status worst_status = STATUS_OK;
    size_t count = 0;

    for (size_t i = 0; i < sync->plan.count; i++) {
        enum status status = report_step(sync, sync->plan.steps[i]);

        count += status != STATUS_OK;
        worst_status = status > worst_status ? status : worst_status;
    }
    if (!count)
        return true;
    error_set(err, worst_status, "%zu %s", count,
              count == 1 ? "difference remains" : "differences remain");
    if (worst_status == STATUS_RETRY)
        return error_hint(err, "Run the command again once the pipeline has caught up.");
    return error_hint(err, "pgcdc-schema diff prints the statements. --exclude leaves out an "
                           "object that is meant to differ.");
}

/* Analyzes the target's tables. A partitioned table's ANALYZE includes its partitions. */
static bool analyze_tables(const struct schema_sync *sync, struct error *err)
{
    const struct schema_object_list *objects = &sync->comparison.source.objects;
    struct parallel_statement *statements =
        mem_alloc_zeroed(objects->count + 1, sizeof *statements);
    size_t count = 0;

    for (size_t i = 0; i < objects->count; i++) {
        const struct schema_object *object = objects->items[i];
        bool has_rows = object->kind_id == KIND_MATERIALIZED_VIEW ||
                        (object->kind_id == KIND_TABLE && !object->parent &&
                         strncmp(object->detail, "FOREIGN", 7) != 0);

        if (has_rows && !object->is_excluded && object->counterpart)
            statements[count++].sql = mem_format("ANALYZE %s", object->name);
    }

    bool ok = ddl_runner_run_parallel(sync->comparison.target_db, statements, count,
                                      sync->options->job_count, sync->options->timeout_ms, err);

    for (size_t i = 0; i < count; i++) {
        if (ok && statements[i].err.message) {
            error_move(err, &statements[i].err);
            ok = error_context(err, "could not run %s", statements[i].sql);
        }
        error_clear(&statements[i].err);
        free(statements[i].sql);
    }
    free(statements);
    return ok;
}

static bool run_sections(struct schema_sync *sync, struct error *err)
{
    enum schema_section section = (enum schema_section)sync->options->section;

    if (!sync->options->is_copy)
        return run_section(sync, SECTION_ALL, err) &&
               schema_advance_sequences(&sync->comparison, err);
    if (section != SECTION_POST_DATA && !run_section(sync, SECTION_PRE_DATA, err))
        return false;
    /* Post-data also creates what pre-data could not, and what the source has added since. */
    return section == SECTION_PRE_DATA || (run_section(sync, SECTION_ALL, err) &&
                                           schema_advance_sequences(&sync->comparison, err) &&
                                           (section == SECTION_ALL || analyze_tables(sync, err)));
}

bool schema_sync_run(struct db *source, struct db *target,
                     const struct schema_sync_options *options, struct error *err)
{
    struct schema_sync sync = {
        .options = options,
        .comparison = {.source_db = source, .target_db = target, .scope = &options->scope},
        .executor = {.comparison = &sync.comparison,
                     .job_count = options->job_count,
                     .timeout_ms = options->timeout_ms},
        .deadline_ms = clock_get_monotonic_ms() + options->timeout_ms,
    };
    bool ok = (!options->is_copy || schema_dump_check_programs(source, err)) &&
              ddl_runner_configure_session(target, err) &&
              lock_target(target, sync.deadline_ms, err) && read_role_abilities(&sync, err) &&
              schema_records_create_tables(target, err) && run_sections(&sync, err) &&
              schema_records_flush(target, err) && report_remaining_steps(&sync, err);

    map_release(&sync.early_objects);
    schema_plan_release(&sync.plan);
    schema_executor_release(&sync.executor);
    schema_pipeline_release(&sync.pipeline);
    schema_comparison_release(&sync.comparison);
    return ok;
}
