/* Runs the steps of a plan on the target, and keeps the outcome of each. */
#ifndef PGCDC_TOOLS_SCHEMA_EXECUTOR_H
#define PGCDC_TOOLS_SCHEMA_EXECUTOR_H

#include "tools/schema/plan.h"

/* Set the first four members, and zero the rest. */
struct schema_executor {
    struct schema_comparison *comparison;
    bool is_online; /* other sessions use the tables, so indexes are built concurrently */
    int64_t job_count;
    int64_t timeout_ms;
    size_t success_count;
    struct map outcomes; /* a struct error for the SQL of each step that has run */
    struct error **owned_outcomes;
    size_t outcome_count;
    size_t outcome_capacity;
};

/*
 * Runs those of `steps` that have not run yet, or have failed for lack of another object. A step
 * that the server rejects does not stop the others. Fails only on a signal or a lost connection.
 */
bool schema_executor_run(struct schema_executor *executor, struct schema_step *const *steps,
                         size_t count, struct error *err);
/* Returns the result of `step`, whose status is STATUS_OK on success, or NULL if it has not run. */
struct error *schema_executor_get_outcome(const struct schema_executor *executor,
                                          const struct schema_step *step);
/* Frees what `executor` owns. */
void schema_executor_release(struct schema_executor *executor);

#endif
