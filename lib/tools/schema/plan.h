/* The steps that give the target the source's schema. */
#ifndef PGCDC_TOOLS_SCHEMA_PLAN_H
#define PGCDC_TOOLS_SCHEMA_PLAN_H

#include "tools/schema/comparison.h"

enum schema_action {
    ACTION_CREATE,
    ACTION_REPLACE,
    ACTION_RENAME,
    ACTION_VALIDATE,
    ACTION_DROP,
    ACTION_CONFLICT, /* the change would drop an object that pgcdc-schema did not create */
};

struct schema_step {
    enum schema_action action;
    /* The source's. The target's for a drop, a privilege granted again, or an index name freed. */
    struct schema_object *object;
    char *sql;      /* without a final semicolon; for ACTION_CONFLICT, the reason */
    bool is_atomic; /* part of re-creating a view or function, in one transaction with the rest */
};

/* Starts zeroed. It borrows from the comparison, until that is read again. */
struct schema_plan {
    struct schema_step **steps; /* in an order that satisfies the dependencies */
    size_t count;
    size_t capacity;
};

/* Fills `plan`, and sets the `step` of the objects. Release it even after a failure. */
bool schema_plan_build(struct schema_plan *plan, struct schema_comparison *comparison,
                       struct error *err);
/* Adds the plan as an SQL script, in which a conflict is a comment. */
void schema_plan_add_script(const struct schema_plan *plan, struct buf *script);
/* Frees the contents of `plan`, and zeroes it. */
void schema_plan_release(struct schema_plan *plan);

#endif
