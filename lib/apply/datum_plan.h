/* Plans the columns that a table of a columnar target has after a migration. No I/O. */
#ifndef PGCDC_APPLY_DATUM_PLAN_H
#define PGCDC_APPLY_DATUM_PLAN_H

#include "apply/target.h"
#include "types/datum.h"

/* A column that the target's table has now. */
struct existing_column {
    const char *name;
    struct datum_type type;
};

struct datum_plan_request {
    const struct target_table *table;
    const struct table_schema *schema; /* that of `table`, with the metadata columns */
    const struct table_transition *transition;
    const struct existing_column *existing;
    size_t existing_count;
    struct datum_type (*get_type)(const struct column *column);
    /* Like datum_encode(), within the limits of the target. */
    bool (*encode)(struct datum_type type, const struct column *column, struct value value,
                   struct buf *out);
};

struct planned_datum_column {
    char *name;
    struct datum_type type; /* holds the values of the existing column too */
    int old_index;          /* of the existing column that has its values; or -1 */
    struct buf fill; /* without one: the encoded value of all existing rows; empty for null */
};

/* The first columns are those of the schema. In a history, those that the source dropped follow. */
struct datum_plan {
    struct planned_datum_column *columns;
    size_t count;
    const char *resync_reason; /* set if the existing rows cannot be migrated */
};

/* Returns `transition`, without is_replacing if the table has kept rows of dropped partitions,
 * which need a migration although a snapshot replaces the others. */
struct table_transition datum_plan_adjust_transition(const struct target_table *table,
                                                     const struct table_transition *transition);
/* Fills a zeroed plan. */
void datum_plan_init(struct datum_plan *plan, const struct datum_plan_request *request);
/* Appends a column with a copy of `name`, and returns it. */
struct planned_datum_column *datum_plan_append(struct datum_plan *plan, const char *name,
                                               struct datum_type type, int old_index);
void datum_plan_release(struct datum_plan *plan);

/*
 * Handles a value of `column` that `type` cannot hold. Returns true, after a warning, if the target
 * should make the column a string, and fails if the value is invalid.
 */
bool column_check_widening(const struct target_table *table, const struct column *column,
                           struct datum_type type, struct error *err);

#endif
