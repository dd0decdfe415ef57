#include "tools/filter/allow_list.h"

#include <stdlib.h>

#include "tools/filter/copy_detection.h"

/* Under a --keep rule, a column's number records that it was left out. */
static struct rule_match get_match(const struct filter_rule *rule,
                                   const struct table_schema *schema, const struct column *column,
                                   bool is_kept)
{
    return (struct rule_match){rule, schema->oid,
                               is_kept ? MATCH_KEPT_COLUMN - column->number : column->number};
}

static const char *get_latest_name(const struct table_schema *schema, const struct column *column)
{
    const char *current_name = column_get_current_name(schema, column);

    return current_name ? current_name : column->name;
}

/* Fails if the column at `index` has changed sides since the rules last saw it. */
static bool check_column(struct filter_context *context, const struct table_plan *plan,
                         const struct table_schema *schema, size_t index, struct error *err)
{
    const struct column *column = &schema->columns[index];
    const char *name = get_latest_name(schema, column);
    bool is_unlisted = plan->columns[index].is_unlisted;
    const struct filter_rule *former_rule = NULL;

    for (size_t i = 0; i < plan->rules.count; i++) {
        const struct filter_rule *rule = plan->rules.items[i];

        if (rule->kind != RULE_KEEP || (!is_unlisted && !filter_rule_matches_column(rule, name)))
            continue;
        if (rule_state_has_match(&context->state, get_match(rule, schema, column, is_unlisted)))
            former_rule = rule;
        else if (!is_unlisted)
            return true;
    }
    if (!former_rule)
        return true;
    error_set(err, STATUS_PERMANENT, "a column that %s %s was renamed to \"%s\" in table %s",
              former_rule->label, is_unlisted ? "kept" : "left out", name, plan->label);
    return error_hint(err, is_unlisted ? "Name it with --keep, or with --drop."
                                       : "Add a --drop, --mask or --hash rule for it, or name it "
                                         "with --pass if its values are not confidential.");
}

static void record_columns(struct rule_state *state, const struct table_plan *plan,
                           const struct table_schema *schema, const struct filter_rule *rule)
{
    struct text_list unlisted = {mem_alloc_zeroed(plan->column_count, sizeof(char *)), 0};

    for (size_t i = 0; i < plan->column_count; i++) {
        const struct column *column = &schema->columns[i];
        bool is_unlisted = plan->columns[i].is_unlisted;

        if (is_unlisted)
            unlisted.items[unlisted.count++] = get_latest_name(schema, column);
        if (column_get_current_name(schema, column) &&
            (is_unlisted || filter_rule_matches_column(rule, get_latest_name(schema, column))))
            rule_state_add_match(state, get_match(rule, schema, column, !is_unlisted));
    }
    rule_state_add_excluded_columns(state, rule, unlisted);
    free(unlisted.items);
}

bool allow_list_check_table(struct filter_context *context, const struct table_plan *plan,
                            const struct filter_table *table, const struct table_schema *schema,
                            struct error *err)
{
    /* A column that the catalog no longer has keeps an old name, which proves nothing. */
    for (size_t i = 0; plan->rules.has[RULE_KEEP] && i < plan->column_count; i++)
        if (column_get_current_name(schema, &schema->columns[i]) &&
            (plan->columns[i].is_unlisted ||
             copy_detection_is_undecided(context, table, &plan->columns[i])) &&
            !check_column(context, plan, schema, i, err))
            return false;
    for (size_t i = 0; i < plan->rules.count; i++)
        if (plan->rules.items[i]->kind == RULE_KEEP)
            record_columns(&context->state, plan, schema, plan->rules.items[i]);
    return true;
}
