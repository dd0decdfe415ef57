/* Which columns of one table are protected, and the checks that no rename has exposed one. A plan
 * comes from the table's schema event, which identifies columns by number too; without one, from
 * the names in its rows. */
#ifndef PGCDC_TOOLS_FILTER_TABLE_PLAN_H
#define PGCDC_TOOLS_FILTER_TABLE_PLAN_H

#include "tools/filter/column_plan.h"
#include "tools/filter/row_condition.h"

struct table_plan {
    char *nspname;
    char *relname;
    char *label;
    bool is_dropped;
    bool identity_full;
    bool hides_key;
    bool has_all_columns;  /* a schema event or a whole row has shown every column */
    bool checks_rows;      /* it has no schema event, so each row is searched for new columns */
    bool protects_columns; /* --drop, --mask or --hash applies */
    bool rewrites_rows;    /* a rule changes the names or the values in its lines */
    bool is_renamed;
    const char *new_nspname; /* its names in the output */
    const char *new_relname;
    struct table_rules rules;
    struct row_condition **conditions;
    size_t condition_count;
    uint64_t condition_fingerprint; /* changes whenever the conditions may select other rows */
    lsn_t snapshot_lsn;             /* of the last snapshot in this run that replaced its rows */
    int64_t snapshot_row_counts[2]; /* excluded and included, since the last snapshot marker */
    struct planned_column *columns;
    size_t column_count;
    size_t column_capacity;
};

/* Returns a new plan; `received` may be NULL. Fails with STATUS_PERMANENT if a value could leak. */
struct table_plan *table_plan_new(struct filter_context *context, const struct filter_table *table,
                                  const struct table_schema *received, struct error *err);
/* Safe on NULL. */
void table_plan_free(struct table_plan *plan);
/* Returns the column `name`, or NULL if the plan does not know it. */
const struct planned_column *table_plan_find_column(const struct table_plan *plan,
                                                    struct span name);
/* Adds the columns of `change` that the plan does not know. Fails if one may be a renamed one. */
bool table_plan_add_row_columns(struct filter_context *context, struct table_plan *plan,
                                const struct change *change, struct error *err);
/*
 * Returns the plan of the catalog's column `entry`. If the rows lack that column, the plan is made
 * in `temporary`, which starts zeroed and which the caller releases.
 */
const struct planned_column *table_plan_get_catalog_column(const struct filter_context *context,
                                                           const struct table_plan *plan,
                                                           const struct catalog_column *entry,
                                                           struct planned_column *temporary);
/* Returns the name that `column` has in the catalog, which may be newer than the rows; or NULL. */
const char *column_get_current_name(const struct table_schema *schema, const struct column *column);

#endif
