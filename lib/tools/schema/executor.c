/* Chooses the least blocking form of each step, runs it, and records the objects it creates. */
#include "tools/schema/executor.h"

#include <stdlib.h>

#include "base/wait.h"
#include "tools/schema/ddl_runner.h"

struct error *schema_executor_get_outcome(const struct schema_executor *executor,
                                          const struct schema_step *step)
{
    return map_get(&executor->outcomes, span_from_text(step->sql));
}

/* Returns the cleared outcome of `step`. */
static struct error *reset_outcome(struct schema_executor *executor, const struct schema_step *step)
{
    void **slot = map_put(&executor->outcomes, span_from_text(step->sql));

    if (!*slot) {
        executor->owned_outcomes = mem_grow(executor->owned_outcomes, &executor->outcome_capacity,
                                            executor->outcome_count + 1, sizeof(struct error *));
        *slot = executor->owned_outcomes[executor->outcome_count++] =
            mem_alloc_zeroed(1, sizeof(struct error));
    }
    error_clear(*slot);
    return *slot;
}

void schema_executor_release(struct schema_executor *executor)
{
    for (size_t i = 0; i < executor->outcome_count; i++) {
        error_clear(executor->owned_outcomes[i]);
        free(executor->owned_outcomes[i]);
    }
    free(executor->owned_outcomes);
    map_release(&executor->outcomes);
}

/* A failure of these classes is quick, and may be due to a step that has not run yet. */
static bool is_due(const struct schema_executor *executor, const struct schema_step *step)
{
    static const char *const SQLSTATES[] = {"42", "2B", "3F", "0A", "55000"};
    const struct error *outcome = schema_executor_get_outcome(executor, step);

    for (size_t i = 0; outcome && i < COUNT_OF(SQLSTATES); i++)
        if (error_has_sqlstate(outcome, SQLSTATES[i]))
            return true;
    return !outcome;
}

/* Returns true if the target's table of `object`, a source object or not, is partitioned. */
static bool is_on_partitioned_table(const struct schema_step *step)
{
    const struct schema_object *table = step->object->parent;

    if (table && table->counterpart && step->action != ACTION_DROP)
        table = table->counterpart;
    return table && table->is_partitioned;
}

/* A partitioned table has no rows of its own, and supports no staged form but that of a CHECK. */
static bool is_staged(const struct schema_executor *executor, const struct schema_step *step)
{
    const struct schema_object *object = step->object;

    if (step->action != ACTION_CREATE || !object->kind->staged_sql[0] || object->is_invalid ||
        step->is_atomic || (is_on_partitioned_table(step) && object->kind_id != KIND_CHECK))
        return false;
    return object->kind->builds_index || (executor->is_online && object->parent->counterpart);
}

static bool run_template(const struct schema_executor *executor, const struct schema_object *object,
                         const char *template, struct error *err)
{
    struct db *db = executor->comparison->target_db;
    char *sql = schema_object_render(object, template, executor->is_online);
    bool ok = executor->is_online && strstr(template, "%C")
                  ? ddl_runner_run_concurrently(db, sql, err)
                  : ddl_runner_run_with_retry(db, sql, executor->timeout_ms, err);

    free(sql);
    return ok;
}

/*
 * Runs the stages from `first_stage` on. After a failure it removes what they left, since an
 * invalid unique index or a NOT VALID constraint would still reject the pipeline's rows.
 */
static void run_stages(const struct schema_executor *executor, const struct schema_object *object,
                       size_t first_stage, struct error *outcome)
{
    const struct object_kind *kind = object->kind;
    size_t stage = first_stage;

    while (stage < MAX_STAGE_COUNT && kind->staged_sql[stage] &&
           run_template(executor, object, kind->staged_sql[stage], outcome))
        stage++;
    /* If the first stage failed with class 42, the name may be that of another object. */
    if (!outcome->message || outcome->interrupted ||
        (stage == 0 && (!kind->builds_index || error_has_sqlstate(outcome, "42"))))
        return;

    struct error cleanup_error = {0};

    if (!run_template(executor, object, kind->cleanup_sql, &cleanup_error))
        error_warn(&cleanup_error);
}

static bool is_recorded_by(const struct schema_step *step)
{
    const struct schema_object *object = step->object;

    return object->kind->drop_sql &&
           (step->action == ACTION_CREATE ||
            (step->action == ACTION_REPLACE && object->counterpart->is_recorded));
}

/* Adds or removes the intent for each object that `step` creates. */
static bool update_intents(const struct schema_executor *executor, const struct schema_step *step,
                           bool is_added, struct error *err)
{
    const struct schema_comparison *comparison = executor->comparison;
    const struct schema_object *object = step->object;
    bool (*update)(const struct schema_records *, const char *, struct error *) =
        is_added ? schema_records_add_intent : schema_records_remove_intent;
    bool ok = true;

    /* A privilege of the target's own is granted again after its view is re-created. */
    if (map_get(&comparison->source.objects_by_key, span_from_text(object->key)) != object)
        return true;
    if (is_recorded_by(step))
        ok = update(&comparison->records, object->key, err);
    /* A key starts as an index. */
    if (ok && object->kind_id == KIND_KEY && step->action == ACTION_CREATE &&
        !schema_catalog_find(&comparison->target, KIND_UNIQUE_INDEX, object->parent_name,
                             object->name)) {
        char *key = schema_catalog_format_key(KIND_UNIQUE_INDEX, object->parent_name, object->name);

        ok = update(&comparison->records, key, err);
        free(key);
    }
    if (object->kind_id == KIND_TABLE) {
        struct schema_object_list parts =
            schema_catalog_list_related(&comparison->source, object, DEPENDENTS);

        for (size_t i = 0; ok && i < parts.count; i++)
            if (parts.items[i]->kind_id == KIND_GENERATED_COLUMN)
                ok = update(&comparison->records, parts.items[i]->key, err);
        free(parts.items);
    }
    return ok;
}

/* Counts a success. Fails if `outcome` is a failure after which no other step can run. */
static bool finish_step(struct schema_executor *executor, const struct schema_step *step,
                        struct error *outcome, struct error *err)
{
    if (!outcome->message) {
        executor->success_count++;
        return true;
    }
    if (outcome->interrupted || !db_is_alive(executor->comparison->target_db)) {
        error_move(err, outcome);
        return false;
    }
    /* After a timeout the cleanup may have failed too, and the next run must repeat it. */
    return outcome->status == STATUS_RETRY || update_intents(executor, step, false, err);
}

static bool run_step(struct schema_executor *executor, const struct schema_step *step,
                     struct error *err)
{
    struct error *outcome = reset_outcome(executor, step);

    if (!update_intents(executor, step, true, err))
        return false;
    if (is_staged(executor, step))
        run_stages(executor, step->object, 0, outcome);
    else if (step->action == ACTION_DROP && !is_on_partitioned_table(step))
        run_template(executor, step->object, step->object->kind->drop_sql, outcome);
    else
        ddl_runner_run_with_retry(executor->comparison->target_db, step->sql, executor->timeout_ms,
                                  outcome);
    return finish_step(executor, step, outcome, err);
}

/* Runs all atomic steps in one transaction, so that no reader finds a view missing. */
static bool run_atomic_steps(struct schema_executor *executor, struct schema_step *const *steps,
                             size_t count, struct error *err)
{
    struct buf script = {0};
    struct error failure = {0};
    bool is_any_due = false;
    bool ok = true;

    for (size_t i = 0; i < count; i++)
        is_any_due |= steps[i]->is_atomic && is_due(executor, steps[i]);
    if (!is_any_due)
        return true;
    for (size_t i = 0; ok && i < count; i++) {
        if (steps[i]->is_atomic) {
            buf_printf(&script, "%s;\n", steps[i]->sql);
            ok = update_intents(executor, steps[i], true, err);
        }
    }
    if (ok)
        ddl_runner_run_with_retry(executor->comparison->target_db, buf_get_text(&script),
                                  executor->timeout_ms, &failure);
    for (size_t i = 0; ok && i < count; i++) {
        if (!steps[i]->is_atomic)
            continue;

        struct error *outcome = reset_outcome(executor, steps[i]);

        *outcome = failure;
        outcome->message = mem_copy_text(failure.message);
        outcome->detail = mem_copy_text(failure.detail);
        outcome->hint = mem_copy_text(failure.hint);
        ok = finish_step(executor, steps[i], outcome, err);
    }
    error_clear(&failure);
    buf_release(&script);
    return ok;
}

/* The index of a materialized view is left out, because the view may not exist yet. */
static bool is_parallel(const struct schema_executor *executor, const struct schema_step *step)
{
    return !executor->is_online && step->object->kind->builds_index && is_staged(executor, step) &&
           step->object->parent->counterpart && !schema_executor_get_outcome(executor, step);
}

/* Builds the indexes in parallel, then runs the remaining stages, which need exclusive locks. */
static bool run_index_steps(struct schema_executor *executor, struct schema_step *const *steps,
                            size_t count, struct error *err)
{
    struct parallel_statement *statements = mem_alloc_zeroed(count + 1, sizeof *statements);
    const struct schema_step **index_steps =
        mem_alloc_zeroed(count + 1, sizeof(struct schema_step *));
    size_t index_count = 0;
    bool ok = true;

    for (size_t i = 0; ok && i < count; i++) {
        const struct schema_object *object = steps[i]->object;

        if (!is_parallel(executor, steps[i]))
            continue;
        index_steps[index_count] = steps[i];
        statements[index_count++].sql =
            schema_object_render(object, object->kind->staged_sql[0], false);
        ok = update_intents(executor, steps[i], true, err);
    }
    ok = ok && ddl_runner_run_parallel(executor->comparison->target_db, statements, index_count,
                                       executor->job_count, executor->timeout_ms, err);
    for (size_t i = 0; i < index_count; i++) {
        struct error *outcome = reset_outcome(executor, index_steps[i]);

        error_move(outcome, &statements[i].err);
        if (ok && !outcome->message)
            run_stages(executor, index_steps[i]->object, 1, outcome);
        ok = ok && finish_step(executor, index_steps[i], outcome, err);
        free(statements[i].sql);
    }
    free(index_steps);
    free(statements);
    return ok;
}

bool schema_executor_run(struct schema_executor *executor, struct schema_step *const *steps,
                         size_t count, struct error *err)
{
    size_t last_atomic_index = count;
    bool ok = true;

    for (size_t i = 0; i < count; i++)
        if (steps[i]->is_atomic)
            last_atomic_index = i;
    for (size_t i = 0; ok && i < count; i++) {
        if (i == last_atomic_index)
            ok = run_atomic_steps(executor, steps, count, err);
        else if (is_parallel(executor, steps[i]))
            ok = run_index_steps(executor, steps, count, err);
        else if (!steps[i]->is_atomic && is_due(executor, steps[i]))
            ok = run_step(executor, steps[i], err);
    }
    return ok;
}
