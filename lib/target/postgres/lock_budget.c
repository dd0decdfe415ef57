#include "target/postgres/lock_budget.h"

#include "pg/scan_plan.h"
#include "target/postgres/many_partitions.h"

/* With fewer tables and partitions than this, no transaction is limited. */
enum { MIN_RELEVANT_LOCK_COUNT = 100 };

static bool read_capacity(struct lock_budget *budget, struct db *db, struct error *err)
{
    struct db_result *result = db_query_row(db, "SELECT " SQL_LOCK_BUDGET, DB_NO_ARGS, err);

    if (!result)
        return false;
    budget->capacity = (size_t)db_get_int(result, 0, 0);
    db_result_free(result);
    return true;
}

bool lock_budget_add_table(struct lock_budget *budget, struct db *db,
                           const struct target_relation *relation, size_t *max_tables,
                           struct error *err)
{
    /* A generic plan locks every partition. */
    size_t locked_partitions =
        relation->partition_count <= MAX_LOCKED_PARTITIONS ? (size_t)relation->partition_count : 0;

    budget->table_count++;
    budget->lock_count += (1 + relation->definition.index_count) * (1 + locked_partitions);
    if (!budget->capacity && budget->lock_count >= MIN_RELEVANT_LOCK_COUNT &&
        !read_capacity(budget, db, err))
        return false;
    *max_tables = budget->capacity * budget->table_count / budget->lock_count;
    return true;
}
