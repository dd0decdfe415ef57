/* Prints the plan of one comparison. */
#include "tools/schema/compare.h"

#include "base/log.h"
#include "tools/schema/plan.h"

static void report_unpartitioned_tables(const struct schema_catalog *source)
{
    for (size_t i = 0; i < source->objects.count; i++) {
        const struct schema_object *table = source->objects.items[i];

        if (table->is_partitioned && table->counterpart && !table->counterpart->is_partitioned)
            log_notice("table %s is not partitioned on the target; its partitions are not compared",
                       table->name);
    }
}

bool schema_compare_databases(struct db *source, struct db *target,
                              const struct schema_scope *scope, struct buf *sql, struct error *err)
{
    struct schema_comparison comparison = {
        .source_db = source,
        .target_db = target,
        .scope = scope,
    };
    struct schema_plan plan = {0};
    bool ok =
        schema_comparison_read(&comparison, err) && schema_plan_build(&plan, &comparison, err);

    if (ok) {
        report_unpartitioned_tables(&comparison.source);
        schema_plan_add_script(&plan, sql);
    }
    schema_plan_release(&plan);
    schema_comparison_release(&comparison);
    return ok;
}
