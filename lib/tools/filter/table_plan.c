#include "tools/filter/table_plan.h"

#include <stdlib.h>

#include "base/identifier.h"
#include "base/log.h"
#include "state/schema_evolution.h"
#include "tools/filter/allow_list.h"
#include "tools/filter/column_type.h"
#include "tools/filter/condition_plan.h"
#include "tools/filter/copy_detection.h"
#include "tools/filter/renamer.h"

const struct planned_column *table_plan_find_column(const struct table_plan *plan, struct span name)
{
    for (const struct planned_column *column = plan->columns;
         column < plan->columns + plan->column_count; column++)
        if (span_equal((struct span){column->name, column->name_len}, name))
            return column;
    return NULL;
}

const struct planned_column *table_plan_get_catalog_column(const struct filter_context *context,
                                                           const struct table_plan *plan,
                                                           const struct catalog_column *entry,
                                                           struct planned_column *temporary)
{
    for (size_t i = 0; entry->number && i < plan->column_count; i++)
        if (plan->columns[i].number == entry->number)
            return &plan->columns[i];
    *temporary = planned_column_create(context, &plan->rules,
                                       span_from_text(entry->name ? entry->name : ""), NULL);
    return temporary;
}

static struct planned_column *add_column(const struct filter_context *context,
                                         struct table_plan *plan, struct span name,
                                         const char *current_name)
{
    plan->columns = mem_grow(plan->columns, &plan->column_capacity, plan->column_count + 1,
                             sizeof *plan->columns);
    plan->columns[plan->column_count] =
        planned_column_create(context, &plan->rules, name, current_name);
    return &plan->columns[plan->column_count++];
}

const char *column_get_current_name(const struct table_schema *schema, const struct column *column)
{
    const struct catalog_column *entry = table_schema_get_catalog_column(schema, column);

    return entry ? entry->name : NULL;
}

static bool add_columns(const struct filter_context *context, struct table_plan *plan,
                        const struct table_schema *schema, struct error *err)
{
    for (const struct column *column = schema->columns;
         column < schema->columns + schema->column_count; column++) {
        struct planned_column *planned =
            add_column(context, plan, column->name_span, column_get_current_name(schema, column));
        enum type_class type = type_class_from_column(column);

        planned->is_opaque = type != TYPE_OTHER && type != TYPE_JSON && !type_class_is_text(type);
        planned->number = column->number;
        planned->codec = planned->masks.codec = column->codec;
        planned->masks.is_embedded = column->embedded;
        planned->masks.is_decimal = type == TYPE_DECIMAL;
        plan->hides_key |= column->in_key && planned->kind != RULE_NONE;
        for (size_t i = 0; i < planned->masks.count; i++)
            if (!mask_check_column(planned->masks.items[i], schema, column, err))
                return false;
    }
    plan->identity_full = schema->identity_full;
    plan->has_all_columns = true;
    return true;
}

/* Fails if --rename gives a column the name that another one has in the output. */
static bool check_new_column_names(const struct table_plan *plan, struct error *err)
{
    for (size_t i = 0; i < plan->column_count; i++) {
        const struct planned_column *column = &plan->columns[i];

        for (size_t k = 0; column->new_name && column->kind != RULE_DROP && k < plan->column_count;
             k++) {
            const struct planned_column *other = &plan->columns[k];

            if (k == i || other->kind == RULE_DROP ||
                strcmp(other->new_name ? other->new_name : other->name, column->new_name) != 0)
                continue;
            error_set(err, STATUS_PERMANENT,
                      "with --rename, columns \"%s\" and \"%s\" of table %s are both named \"%s\"",
                      column->name, other->name, plan->label, column->new_name);
            return error_hint(err, "Rename or drop one of them.");
        }
    }
    return true;
}

static bool refuse_unmatched_rule(const struct table_plan *plan, const struct filter_rule *rule,
                                  struct error *err)
{
    error_set(err, STATUS_PERMANENT, "%s matches no column of table %s", rule->label, plan->label);
    return error_hint(err, "Check the spelling. If the column was renamed, give its new name.");
}

static bool refuse_exposed_data(const struct filter_context *context, const struct table_plan *plan,
                                const struct filter_rule *rule, const char *column,
                                struct error *err)
{
    if (column)
        error_set(err, STATUS_PERMANENT,
                  "the column that %s protects was renamed or moved, and is \"%s\" in table %s",
                  rule->label, column, plan->label);
    else
        error_set(err, STATUS_PERMANENT, "what %s %s was renamed or moved to table %s", rule->label,
                  rule->kind == RULE_EXCLUDE ? "drops" : "restricts", plan->label);
    return error_hint(err,
                      "Add a rule for that name. To let it pass instead, delete the rule's "
                      "lines from \"%s\".",
                      context->state.path ? context->state.path : "");
}

/* Returns true if `column` is protected where `rule` would protect it. */
static bool is_covered(const struct planned_column *column, const struct filter_rule *rule)
{
    for (size_t i = 0; column->kind == RULE_MASK_PATH && i < column->masks.count; i++)
        if (nullable_text_equals(column->masks.items[i]->rule->json_path, rule->json_path))
            return true;
    return column->kind > RULE_MASK_PATH;
}

/* Fails if a table or column that `rule` has matched before now passes under another name. */
static bool check_previous_matches(const struct filter_context *context,
                                   const struct table_plan *plan, const struct table_schema *schema,
                                   const struct filter_rule *rule, struct error *err)
{
    if (!filter_rule_protects_columns(rule))
        return plan->rules.has[rule->kind] || refuse_exposed_data(context, plan, rule, NULL, err);
    for (size_t i = 0; i < schema->column_count; i++) {
        const struct column *column = &schema->columns[i];

        if (!is_covered(&plan->columns[i], rule) &&
            (filter_rule_matches_column(rule, column->name) ||
             (column->number &&
              rule_state_has_match(&context->state,
                                   (struct rule_match){rule, schema->oid, column->number}))))
            return refuse_exposed_data(context, plan, rule, column->name, err);
    }
    return true;
}

/* Fails if a column without a resolved number may be the protected one under an older name. */
static bool check_unnumbered_columns(const struct table_plan *plan,
                                     const struct table_schema *schema,
                                     const struct filter_rule *rule, struct error *err)
{
    for (size_t i = 0; i < schema->column_count; i++) {
        if (schema->columns[i].number || plan->columns[i].kind != RULE_NONE)
            continue;
        error_set(err, STATUS_PERMANENT, "cannot tell whether %s means column \"%s\" of table %s",
                  rule->label, schema->columns[i].name, plan->label);
        error_detail(err, "The table has been altered since this change.");
        return error_hint(err, "Add a rule for that column too.");
    }
    return true;
}

static bool has_matched_column(const struct rule_state *state, const struct filter_rule *rule,
                               uint32_t oid)
{
    for (size_t i = 0; i < state->match_count; i++) {
        const struct rule_match *match = &state->matches[i];

        if (match->rule == rule && match->oid == oid &&
            (rule->kind == RULE_KEEP ? match->number < MATCH_KEPT_COLUMN : match->number > 0))
            return true;
    }
    return false;
}

/* Records the columns that `rule` matches in its table. Fails if it matches none, and never has. */
static bool check_current_matches(struct filter_context *context, const struct table_plan *plan,
                                  const struct table_schema *schema, struct filter_rule *rule,
                                  struct error *err)
{
    const struct table_catalog *catalog = table_catalog_get_or_empty(schema->catalog);
    bool is_in_schema = false;
    bool is_in_catalog = false;

    for (const struct column *column = schema->columns;
         column < schema->columns + schema->column_count; column++) {
        if (filter_rule_matches_column(rule, column->name) ||
            filter_rule_matches_column(rule, column_get_current_name(schema, column))) {
            if (rule->kind != RULE_KEEP)
                rule_state_add_match(&context->state,
                                     (struct rule_match){rule, schema->oid, column->number});
            is_in_schema = true;
        }
    }
    if (is_in_schema)
        return true;
    for (size_t i = 0; i < catalog->column_count; i++)
        is_in_catalog |= filter_rule_matches_column(rule, catalog->columns[i].name);
    if (!is_in_catalog &&
        (!schema->catalog || !has_matched_column(&context->state, rule, schema->oid)))
        return refuse_unmatched_rule(plan, rule, err);
    if (!is_in_catalog && !rule->warned) {
        log_warning("%s no longer matches a column of table %s", rule->label, plan->label);
        rule->warned = true;
    }
    return !filter_rule_protects_columns(rule) || check_unnumbered_columns(plan, schema, rule, err);
}

/* Records the table and its partitions, so that a rule follows rows that are detached or attached
 * elsewhere. */
static void record_table_match(struct rule_state *state, const struct filter_rule *rule,
                               const struct table_schema *received)
{
    const struct table_catalog *catalog = table_catalog_get_or_empty(received->catalog);

    rule_state_add_match(state, (struct rule_match){rule, received->oid, MATCH_TABLE});
    for (size_t i = 0; i < catalog->storage_count; i++)
        rule_state_add_match(
            state,
            (struct rule_match){rule, catalog->storage[i].oid,
                                rule->kind == RULE_ONLY ? MATCH_KEPT_PARTITION : MATCH_TABLE});
    if (rule->kind != RULE_EXCLUDE && rule->kind != RULE_WHERE)
        return;

    struct text_list names = {mem_alloc_zeroed(received->column_count, sizeof(char *)),
                              received->column_count};

    for (size_t i = 0; i < names.count; i++)
        names.items[i] = received->columns[i].name;
    rule_state_add_excluded_columns(state, rule, names);
    free(names.items);
}

static bool has_matched_table(const struct rule_state *state, const struct filter_rule *rule,
                              const struct table_schema *received)
{
    const struct table_catalog *catalog = table_catalog_get_or_empty(received->catalog);

    for (size_t i = 0; i < catalog->storage_count; i++)
        if (rule_state_has_match(state,
                                 (struct rule_match){rule, catalog->storage[i].oid, MATCH_TABLE}))
            return true;
    return rule_state_has_match(state, (struct rule_match){rule, received->oid, MATCH_TABLE});
}

/* Returns true if `rule` names `table`, and so must match one of its columns. */
static bool needs_column(const struct filter_rule *rule, const struct filter_table *table)
{
    return rule->column_pattern && filter_rule_matches_table(rule, table) &&
           !filter_rule_renames_table(rule, table);
}

static bool check_rules(struct filter_context *context, const struct table_plan *plan,
                        const struct filter_table *table, const struct table_schema *schema,
                        struct error *err)
{
    for (struct filter_rule *rule = context->rules.items;
         rule < context->rules.items + context->rules.count; rule++) {
        if (rule->kind == RULE_ONLY)
            continue;
        if (rule->kind != RULE_RENAME && has_matched_table(&context->state, rule, schema) &&
            !check_previous_matches(context, plan, schema, rule, err))
            return false;
        if (needs_column(rule, table) && !check_current_matches(context, plan, schema, rule, err))
            return false;
    }
    return allow_list_check_table(context, plan, table, schema, err) &&
           copy_detection_check_table(context, plan, table, schema, err) &&
           check_new_column_names(plan, err);
}

static bool plan_from_schema(struct filter_context *context, struct table_plan *plan,
                             const struct filter_table *table, const struct table_schema *received,
                             struct error *err)
{
    struct table_schema *schema = schema_evolution_resolve(received);

    bool ok = add_columns(context, plan, schema, err) &&
              check_rules(context, plan, table, schema, err) &&
              condition_plan_bind_rules(context, plan, schema, err);

    table_schema_unref(schema);
    return ok;
}

static void add_rule(struct table_plan *plan, struct filter_rule *rule)
{
    if (rule->kind == RULE_ONLY || rule->kind == RULE_EXCLUDE)
        return;
    plan->rules.items[plan->rules.count++] = rule;
    plan->rules.has[rule->kind] = true;
    plan->protects_columns |= filter_rule_protects_columns(rule);
    plan->rewrites_rows |= rule->kind != RULE_WHERE;
}

static bool applies_to_former_partition(const struct filter_context *context,
                                        const struct filter_rule *rule,
                                        const struct table_schema *received)
{
    return filter_rule_protects_columns(rule) ||
           (has_matched_table(&context->state, rule, received) &&
            (rule->kind != RULE_RENAME || rule->column_pattern));
}

/* Selects the rules of a table. A partition that was dropped or detached before its changes are
 * read has no catalog and is not listed, so its root is unknown, and every column rule applies to
 * it. An allow-list or a condition applies if it has matched that partition. */
static void select_rules(struct filter_context *context, struct table_plan *plan,
                         const struct filter_table *table, const struct table_schema *received)
{
    bool is_unlisted =
        received && !received->catalog && context->has_listing && !table->listed_nspname;
    bool was_kept_partition = false;

    plan->rules.items = mem_alloc_zeroed(context->rules.count, sizeof(struct filter_rule *));
    for (struct filter_rule *rule = context->rules.items;
         rule < context->rules.items + context->rules.count; rule++) {
        bool is_named = filter_rule_matches_table(rule, table);

        rule->matched |= is_named;
        if (is_named && received)
            record_table_match(&context->state, rule, received);
        if (filter_rule_renames_table(rule, table))
            plan->is_renamed = true;
        else if (is_named || (is_unlisted && applies_to_former_partition(context, rule, received)))
            add_rule(plan, rule);
        plan->checks_rows |= rule->column_pattern && !received;
        was_kept_partition |=
            is_unlisted &&
            rule_state_has_match(&context->state,
                                 (struct rule_match){rule, received->oid, MATCH_KEPT_PARTITION});
    }
    plan->is_dropped = !was_kept_partition && !filter_rules_keep_table(&context->rules, table);
    if (is_unlisted && !plan->is_dropped &&
        copy_detection_may_be_excluded(context, plan, received)) {
        log_warning("dropping the last changes of table %s, which is no longer published and may "
                    "have been a partition of an excluded or restricted table",
                    plan->label);
        plan->is_dropped = true;
    }
}

struct table_plan *table_plan_new(struct filter_context *context, const struct filter_table *table,
                                  const struct table_schema *received, struct error *err)
{
    struct table_plan *plan = mem_alloc_zeroed(1, sizeof *plan);

    plan->columns = mem_grow(NULL, &plan->column_capacity, 1, sizeof *plan->columns);
    plan->nspname = mem_copy_text(table->nspname);
    plan->relname = mem_copy_text(table->relname);
    plan->label = identifier_format_qualified(table->nspname, table->relname);
    select_rules(context, plan, table, received);
    plan->new_nspname = plan->nspname;
    plan->new_relname = plan->relname;
    if (plan->is_renamed)
        renamer_rename_table(context,
                             &(struct filter_table){plan->nspname, plan->relname,
                                                    table->listed_nspname, table->listed_relname},
                             &plan->new_nspname, &plan->new_relname);
    plan->rewrites_rows |= plan->is_renamed || plan->checks_rows;
    if ((plan->is_dropped || (received ? plan_from_schema(context, plan, table, received, err)
                                       : condition_plan_bind_rules(context, plan, NULL, err))) &&
        renamer_claim_name(context, plan, err) && rule_state_save(&context->state, err))
        return plan;
    table_plan_free(plan);
    return NULL;
}

void table_plan_free(struct table_plan *plan)
{
    if (!plan)
        return;
    for (size_t i = 0; i < plan->column_count; i++)
        planned_column_release(&plan->columns[i]);
    for (size_t i = 0; i < plan->condition_count; i++)
        row_condition_free(plan->conditions[i]);
    free(plan->conditions);
    free(plan->columns);
    free(plan->rules.items);
    free(plan->nspname);
    free(plan->relname);
    free(plan->label);
    free(plan);
}

static struct span get_field_name(struct filter_context *context, const struct field *field)
{
    return value_text(field->name.kind ? field->name : field->value, &context->scratch);
}

static bool row_has_protected_column(struct filter_context *context, const struct table_plan *plan,
                                     const struct fields *row, const struct filter_rule *rule)
{
    for (size_t i = 0; i < row->count; i++)
        if (filter_rule_matches_column(
                rule, table_plan_find_column(plan, get_field_name(context, &row->items[i]))->name))
            return true;
    return false;
}

static bool check_row_against_rule(struct filter_context *context, const struct table_plan *plan,
                                   const struct change *change, const struct filter_rule *rule,
                                   struct error *err)
{
    struct filter_table table = {plan->nspname, plan->relname, NULL, NULL};
    bool in_row = row_has_protected_column(context, plan, &change->after, rule) ||
                  row_has_protected_column(context, plan, &change->unchanged, rule) ||
                  row_has_protected_column(context, plan, &change->before, rule);

    return !needs_column(rule, &table) || in_row || (change->op == 'd' && !plan->has_all_columns) ||
           refuse_unmatched_rule(plan, rule, err);
}

bool table_plan_add_row_columns(struct filter_context *context, struct table_plan *plan,
                                const struct change *change, struct error *err)
{
    const struct fields *rows[] = {&change->after, &change->unchanged, &change->before,
                                   &change->key,   &change->moved_to,  &change->moved_from};

    for (size_t i = 0; i < COUNT_OF(rows); i++)
        for (size_t k = 0; k < rows[i]->count; k++)
            if (!table_plan_find_column(plan, get_field_name(context, &rows[i]->items[k])))
                add_column(context, plan, get_field_name(context, &rows[i]->items[k]), NULL);
    if (plan->column_count > 2 * (size_t)TABLE_MAX_COLUMNS)
        return error_set(err, STATUS_PERMANENT, "table %s has more than %d columns", plan->label,
                         TABLE_MAX_COLUMNS);
    for (const struct filter_rule *rule = context->rules.items;
         rule < context->rules.items + context->rules.count; rule++)
        if (rule->column_pattern && !check_row_against_rule(context, plan, change, rule, err))
            return false;
    plan->has_all_columns |= change->op != 'd';
    return check_new_column_names(plan, err) &&
           (!plan->checks_rows ||
            copy_detection_check_table(
                context, plan, &(struct filter_table){plan->nspname, plan->relname, NULL, NULL},
                NULL, err));
}
