#include "tools/filter/copy_detection.h"

#include "base/log.h"

struct copy_candidate {
    const struct filter_context *context;
    const struct table_plan *plan;
    const struct filter_table *table;
    const struct table_schema *schema; /* NULL without a schema line */
};

bool copy_detection_is_undecided(const struct filter_context *context,
                                 const struct filter_table *table,
                                 const struct planned_column *column)
{
    for (size_t i = 0; column->kind == RULE_NONE && i < context->pass_count; i++)
        if (filter_rule_matches_table(&context->passes[i], table) &&
            filter_rule_matches_column(&context->passes[i], column->name))
            return false;
    return column->kind == RULE_NONE;
}

static bool is_undecided(const struct copy_candidate *candidate,
                         const struct planned_column *column)
{
    return copy_detection_is_undecided(candidate->context, candidate->table, column);
}

/* An inheritance child holds rows of its parent, so it is suspect whenever it was created. */
static bool is_in_baseline(const struct copy_candidate *candidate, const struct filter_rule *rule)
{
    return candidate->schema && candidate->schema->oid &&
           !table_catalog_get_or_empty(candidate->schema->catalog)->inherits &&
           rule_state_has_match(&candidate->context->state,
                                (struct rule_match){rule, candidate->schema->oid, MATCH_BASELINE});
}

static bool refuse_protected_name(const struct table_plan *plan, const char *name,
                                  const struct filter_rule *rule, struct error *err)
{
    error_set(err, STATUS_PERMANENT,
              "table %s is new to the filter, and its column \"%s\" has the name that %s %s",
              plan->label, name, rule->label, rule->kind == RULE_KEEP ? "leaves out" : "protects");
    error_detail(err, "The table may be a detached partition, an inheritance child or a copy; "
                      "or the rule is misspelt.");
    return error_hint(err, "Add a rule for the column, or name it with --pass if its values "
                           "are not confidential.");
}

static bool check_column_names(const struct copy_candidate *candidate,
                               const struct filter_rule *rule, struct error *err)
{
    const struct table_plan *plan = candidate->plan;
    bool is_known = is_in_baseline(candidate, rule);

    for (size_t i = 0; (!is_known || rule->is_new) && i < plan->column_count; i++) {
        const struct planned_column *column = &plan->columns[i];
        const char *current_name =
            candidate->schema
                ? column_get_current_name(candidate->schema, &candidate->schema->columns[i])
                : NULL;

        if (!(filter_rule_matches_column(rule, column->name) ||
              filter_rule_matches_column(rule, current_name)) ||
            !is_undecided(candidate, column))
            continue;
        if (is_known) {
            log_warning("column \"%s\" of table %s passes unchanged: %s names another table",
                        column->name, plan->label, rule->label);
            continue;
        }
        return refuse_protected_name(plan, column->name, rule, err);
    }
    return true;
}

static bool has_all_columns(const struct table_schema *table,
                            const struct excluded_columns *excluded)
{
    const char *end = excluded->names.data + excluded->names.len;

    for (const char *name = excluded->names.data; name < end; name += strlen(name) + 1)
        if (table_schema_find_column(table, span_from_text(name)) < 0)
            return false;
    return true;
}

/* Fails if a column has one of the names that an allow-list leaves out of another table. */
static bool check_unlisted_names(const struct copy_candidate *candidate,
                                 const struct excluded_columns *excluded, struct error *err)
{
    const char *end = excluded->names.data + excluded->names.len;

    for (const char *name = excluded->names.data; name < end; name += strlen(name) + 1) {
        const struct planned_column *column =
            table_plan_find_column(candidate->plan, span_from_text(name));

        if (column && is_undecided(candidate, column))
            return refuse_protected_name(candidate->plan, name, excluded->rule, err);
    }
    return true;
}

static bool check_excluded_columns(const struct copy_candidate *candidate,
                                   const struct excluded_columns *excluded, struct error *err)
{
    enum rule_kind kind = excluded->rule->kind;

    /* A table with an allow-list or a condition of its own has had its decision. */
    if (candidate->plan->rules.has[kind] || is_in_baseline(candidate, excluded->rule))
        return true;
    if (kind == RULE_KEEP)
        return check_unlisted_names(candidate, excluded, err);
    if (!has_all_columns(candidate->schema, excluded))
        return true;
    for (size_t i = 0; i < candidate->plan->column_count; i++) {
        if (!is_undecided(candidate, &candidate->plan->columns[i]))
            continue;
        error_set(err, STATUS_PERMANENT,
                  "table %s is new to the filter, and has all columns of a table that %s %s",
                  candidate->plan->label, excluded->rule->label,
                  kind == RULE_WHERE ? "restricts" : "drops");
        error_detail(err, "The table may be a detached partition, an inheritance child or a copy.");
        return error_hint(err, "%s, or add --pass '%s.*' if its values are not confidential.",
                          kind == RULE_WHERE ? "Give it a --where too" : "Exclude it too",
                          candidate->plan->label);
    }
    return true;
}

/* The catalog line does not say which columns the expression reads. */
static bool check_generated_columns(const struct copy_candidate *candidate, struct error *err)
{
    for (size_t i = 0; candidate->plan->protects_columns && i < candidate->plan->column_count;
         i++) {
        const struct catalog_column *entry =
            table_schema_get_catalog_column(candidate->schema, &candidate->schema->columns[i]);

        if (!entry || !entry->is_generated ||
            !is_undecided(candidate, &candidate->plan->columns[i]))
            continue;
        error_set(err, STATUS_PERMANENT,
                  "generated column \"%s\" of table %s may be computed from a protected column",
                  candidate->plan->columns[i].name, candidate->plan->label);
        return error_hint(err, "Add a rule for the column, or name it with --pass if its values "
                               "are not confidential.");
    }
    return true;
}

bool copy_detection_check_table(const struct filter_context *context, const struct table_plan *plan,
                                const struct filter_table *table, const struct table_schema *schema,
                                struct error *err)
{
    const struct copy_candidate candidate = {context, plan, table, schema};

    for (const struct filter_rule *rule = context->rules.items;
         rule < context->rules.items + context->rules.count; rule++)
        if (filter_rule_protects_columns(rule) && !check_column_names(&candidate, rule, err))
            return false;
    for (size_t i = 0; schema && i < context->state.excluded_count; i++)
        if (!check_excluded_columns(&candidate, &context->state.excluded[i], err))
            return false;
    return !schema || check_generated_columns(&candidate, err);
}

bool copy_detection_may_be_excluded(const struct filter_context *context,
                                    const struct table_plan *plan,
                                    const struct table_schema *schema)
{
    for (const struct filter_rule *rule = context->rules.items;
         rule < context->rules.items + context->rules.count; rule++) {
        bool has_known_columns = false;

        if ((rule->kind != RULE_EXCLUDE && rule->kind != RULE_KEEP && rule->kind != RULE_WHERE) ||
            plan->rules.has[rule->kind] ||
            rule_state_has_match(&context->state,
                                 (struct rule_match){rule, schema->oid, MATCH_BASELINE}))
            continue;
        for (size_t i = 0; i < context->state.excluded_count; i++) {
            if (context->state.excluded[i].rule == rule &&
                has_all_columns(schema, &context->state.excluded[i]))
                return true;
            has_known_columns |= context->state.excluded[i].rule == rule;
        }
        if (!has_known_columns ||
            rule_state_has_match(&context->state,
                                 (struct rule_match){rule, schema->oid, MATCH_TABLE}))
            return true;
    }
    return false;
}
