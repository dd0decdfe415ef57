/* Estimates how many open tables one transaction can write with half of the server's lock table. */
#ifndef PGCDC_TARGET_POSTGRES_LOCK_BUDGET_H
#define PGCDC_TARGET_POSTGRES_LOCK_BUDGET_H

#include "target/postgres/target_catalog.h"

/* Starts zeroed. */
struct lock_budget {
    size_t capacity; /* in locks; 0 until it is read */
    size_t table_count;
    size_t lock_count; /* of all these tables */
};

/* Counts the locks that a write to `relation` takes, and updates *max_tables from the mean. */
bool lock_budget_add_table(struct lock_budget *budget, struct db *db,
                           const struct target_relation *relation, size_t *max_tables,
                           struct error *err);

#endif
