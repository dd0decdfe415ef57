#include "tools/filter/condition_plan.h"

#include <inttypes.h>

/*
 * Adds to the fingerprint of `plan` what decides the rows of `rule`. A sink notices a rewrite of a
 * column that it receives, but a dropped one needs its stamps here.
 */
static void add_condition_fingerprint(struct filter_context *context, struct table_plan *plan,
                                      const struct filter_rule *rule,
                                      const struct table_catalog *catalog)
{
    const struct row_condition *condition = plan->conditions[plan->condition_count - 1];
    struct buf facts = {0};

    buf_add_u64(&facts, filter_context_get_compiled(context, rule)->condition.fingerprint);
    for (size_t i = 0; i < catalog->column_count; i++) {
        const struct catalog_column *entry = &catalog->columns[i];
        struct planned_column temporary = {0};

        if (!row_condition_uses_column(condition, entry->number))
            continue;
        buf_printf(&facts, " %d", entry->number);
        if (table_plan_get_catalog_column(context, plan, entry, &temporary)->kind == RULE_DROP) {
            buf_printf(&facts, ":%" PRId64, entry->stamp);
            for (size_t k = 0; k < entry->label_stamp_count; k++)
                buf_printf(&facts, ":%" PRId64, entry->label_stamps[k].stamp);
        }
        planned_column_release(&temporary);
    }
    plan->condition_fingerprint += fingerprint_from_text(buf_get_span(&facts));
    buf_release(&facts);
}

/* Records the columns that a condition reads. Fails if another has taken the name of one of them.
 */
static bool check_condition_columns(struct filter_context *context, const struct table_plan *plan,
                                    const struct filter_rule *rule,
                                    const struct table_schema *schema, struct error *err)
{
    const struct table_catalog *catalog = table_catalog_get_or_empty(schema->catalog);

    for (size_t i = 0; i < catalog->column_count; i++) {
        struct rule_match match = {rule, schema->oid, catalog->columns[i].number};

        if (row_condition_uses_column(plan->conditions[plan->condition_count - 1], match.number)) {
            rule_state_add_match(&context->state, match);
        } else if (match.number > 0 && rule_state_has_match(&context->state, match)) {
            error_set(err, STATUS_PERMANENT,
                      "a column that %s reads was renamed to \"%s\" in table %s", rule->label,
                      catalog->columns[i].name ? catalog->columns[i].name : "", plan->label);
            return error_hint(err,
                              "Give its new name. To use the column that has its former name, "
                              "delete the rule's lines from \"%s\".",
                              context->state.path ? context->state.path : "");
        }
    }
    return true;
}

bool condition_plan_bind_rules(struct filter_context *context, struct table_plan *plan,
                               const struct table_schema *schema, struct error *err)
{
    plan->conditions = mem_alloc_zeroed(plan->rules.count, sizeof(struct row_condition *));
    for (size_t i = 0; i < plan->rules.count; i++) {
        const struct filter_rule *rule = plan->rules.items[i];

        if (rule->kind != RULE_WHERE)
            continue;

        struct row_condition *condition =
            row_condition_new(&filter_context_get_compiled(context, rule)->condition, schema, err);

        if (!condition)
            return error_context(err, "%s does not fit table %s", rule->label, plan->label);
        plan->conditions[plan->condition_count++] = condition;
        if (schema && !check_condition_columns(context, plan, rule, schema, err))
            return false;
        add_condition_fingerprint(context, plan, rule,
                                  table_catalog_get_or_empty(schema ? schema->catalog : NULL));
    }
    return true;
}
