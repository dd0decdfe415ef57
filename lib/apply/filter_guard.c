/* Compares the pgcdc-filter rules of the input with those that the ledger has recorded. */
#include "apply/filter_guard.h"

#include <stdlib.h>

/* The parsed filters that one input has passed, in pipeline order. */
struct filter_chain {
    struct filter_rules *filters;
    size_t count;
};

struct filter_comparison {
    const struct ledger *ledger;
    struct filter_chain input;
    /*
     * The tables of a snapshot without a slot, else empty. Independent jobs share that feed, so
     * each needs only the rules that concern its own tables.
     */
    struct table_identity_list job_tables;
    /* The filters for the ledger. It has room for those of the ledger and of the input. */
    struct filter_spec *recorded;
    size_t recorded_count;
};

static void release_filter_chain(struct filter_chain *chain)
{
    for (size_t i = 0; i < chain->count; i++)
        filter_rules_release(&chain->filters[i]);
    free(chain->filters);
}

static bool parse_filter_chain(struct filter_chain *chain, struct filter_list specs,
                               struct error *err)
{
    chain->filters = mem_alloc_zeroed(specs.count + 1, sizeof *chain->filters);
    for (size_t i = 0; i < specs.count; i++) {
        if (!filter_rules_parse(&chain->filters[chain->count++], &specs.items[i], err)) {
            err->status = STATUS_PERMANENT;
            return error_context(err, "invalid \"filters\"");
        }
    }
    return true;
}

/* Returns true if a rule of `kind` in `filter` matches everything that `other` matches. */
static bool has_including_rule(const struct filter_rules *filter, enum rule_kind kind,
                               const struct filter_rule *other)
{
    for (size_t i = 0; i < filter->count; i++)
        if (filter->items[i].kind == kind && filter_rule_includes(&filter->items[i], other))
            return true;
    return false;
}

/* Returns true if `filter` keeps no table that the --table rules of `stored` drop. */
static bool is_table_subset(const struct filter_rules *filter, const struct filter_rules *stored)
{
    for (size_t i = 0; i < filter->count; i++)
        if (filter->items[i].kind == RULE_ONLY &&
            !has_including_rule(stored, RULE_ONLY, &filter->items[i]))
            return false;
    return filter->has[RULE_ONLY];
}

/* Returns true if `filter` has `other` itself, perhaps with a wider pattern. */
static bool has_same_rule(const struct filter_rules *filter, const struct filter_rule *other)
{
    for (size_t i = 0; i < filter->count; i++) {
        const struct filter_rule *rule = &filter->items[i];

        if (rule->kind == other->kind && filter_rule_includes(rule, other) &&
            nullable_text_equals(rule->argument, other->argument) &&
            nullable_text_equals(rule->json_path, other->json_path))
            return true;
    }
    return false;
}

/*
 * Returns true if `filter` has an allow-list for the tables of `rule`, a --keep of `stored`, with
 * no column that `stored` lacks. A --keep for other tables must not be able to match these.
 */
static bool is_column_subset(const struct filter_rules *filter, const struct filter_rules *stored,
                             const struct filter_rule *rule)
{
    bool has_allow_list = false;

    for (size_t i = 0; i < filter->count; i++) {
        const struct filter_rule *keep = &filter->items[i];

        if (keep->kind != RULE_KEEP || table_pattern_is_disjoint(&keep->tables, &rule->tables))
            continue;
        if (!has_including_rule(stored, RULE_KEEP, keep))
            return false;
        has_allow_list |= table_pattern_includes(&keep->tables, &rule->tables);
    }
    return has_allow_list;
}

/* Returns true if `filter` hides at least what `rule`, an item of `stored`, hides. */
static bool is_rule_enforced_by_filter(const struct filter_rules *filter,
                                       const struct filter_rules *stored,
                                       const struct filter_rule *rule)
{
    if (rule->kind == RULE_ONLY)
        return is_table_subset(filter, stored);
    if (rule->kind == RULE_KEEP ? is_column_subset(filter, stored, rule)
                                : has_same_rule(filter, rule))
        return true;
    /* Two masks that depend on the value hide different parts of it. */
    for (int kind = (int)rule->kind + (rule->kind < RULE_HASH); kind <= RULE_DROP; kind++)
        if (has_including_rule(filter, (enum rule_kind)kind, rule))
            return true;
    return has_including_rule(filter, RULE_EXCLUDE, rule);
}

static bool is_rule_enforced_by_chain(const struct filter_chain *chain,
                                      const struct filter_rules *stored,
                                      const struct filter_rule *rule)
{
    for (size_t i = 0; i < chain->count; i++)
        if (is_rule_enforced_by_filter(&chain->filters[i], stored, rule))
            return true;
    return false;
}

static bool is_operation_dropped(const struct filter_chain *chain, int op)
{
    for (size_t i = 0; i < chain->count; i++)
        if (chain->filters[i].drops_op[op])
            return true;
    return false;
}

/* Returns true if the input may list a table of `rule` under another name. */
static bool may_be_renamed(const struct filter_chain *chain, const struct filter_rule *rule)
{
    for (size_t i = 0; i < chain->count; i++) {
        for (size_t k = 0; k < chain->filters[i].count; k++) {
            const struct filter_rule *rename = &chain->filters[i].items[k];
            const struct table_pattern *tables =
                rename->column_pattern ? &rename->qualified_table : &rename->tables;

            if (rename->kind == RULE_RENAME && tables->text &&
                !table_pattern_is_disjoint(tables, &rule->tables))
                return true;
        }
    }
    return false;
}

/* Returns true if the input must have `rule`, an item of `stored`. */
static bool is_rule_required(const struct filter_comparison *comparison,
                             const struct filter_rules *stored, const struct filter_rule *rule)
{
    for (size_t i = 0; i < comparison->job_tables.count; i++) {
        const struct table_identity *listed = &comparison->job_tables.items[i];
        const struct table_state *state = ledger_find_by_oid(comparison->ledger, listed->oid);
        struct filter_table table = {listed->nspname, listed->relname,
                                     state ? state->schema->nspname : NULL,
                                     state ? state->schema->relname : NULL};

        if (rule->kind == RULE_ONLY ? !filter_rules_keep_table(stored, &table)
                                    : filter_rule_matches_table(rule, &table))
            return true;
    }
    return !comparison->job_tables.count || may_be_renamed(&comparison->input, rule);
}

/*
 * Appends to `missing` the required rules of `stored` that the input lacks. Returns true if the
 * input has all rules of `stored`, required or not.
 */
static bool list_missing_rules(const struct filter_comparison *comparison,
                               const struct filter_rules *stored, struct buf *missing)
{
    bool has_all = true;

    for (size_t i = 0; i < stored->count; i++) {
        const struct filter_rule *rule = &stored->items[i];

        if (is_rule_enforced_by_chain(&comparison->input, stored, rule))
            continue;
        has_all = false;
        if (is_rule_required(comparison, stored, rule))
            buf_printf(missing, " %s", rule->label);
    }
    for (int op = 0; op < (int)COUNT_OF(stored->drops_op); op++)
        if (stored->drops_op[op] && !is_operation_dropped(&comparison->input, op))
            buf_printf(missing, " --exclude-op %c", op);
    return has_all;
}

static bool add_filter_hint(struct error *err)
{
    return error_hint(err, "Pass the input through pgcdc-filter with the same rules as before. If "
                           "the rules have changed on purpose, give the sink --reset-filter once.");
}

/* Fails if the input lacks a required rule. Keeps the stored filters that it does not supersede. */
static bool compare_stored_filters(struct filter_comparison *comparison, struct error *err)
{
    struct filter_list specs = comparison->ledger->filters;
    struct filter_chain stored = {0};
    struct buf missing = {0};
    bool ok = parse_filter_chain(&stored, specs, err);

    for (size_t i = 0; ok && i < stored.count; i++)
        if (!list_missing_rules(comparison, &stored.filters[i], &missing))
            comparison->recorded[comparison->recorded_count++] = specs.items[i];
    if (ok && missing.len) {
        error_set(err, STATUS_PERMANENT,
                  "the target is fed through pgcdc-filter, but the input lacks these rules:%s",
                  buf_get_text(&missing));
        ok = add_filter_hint(err);
    }
    buf_release(&missing);
    release_filter_chain(&stored);
    return ok;
}

/* Replaces the filters of `ledger` with the stored ones that were kept, followed by `added`. */
static void record_filters(struct ledger *ledger, struct filter_comparison *comparison,
                           struct filter_list added)
{
    for (size_t i = 0; i < added.count; i++)
        comparison->recorded[comparison->recorded_count++] = added.items[i];

    struct filter_list copy =
        filter_list_copy((struct filter_list){comparison->recorded, comparison->recorded_count});
    filter_list_release(&ledger->filters);
    ledger->filters = copy;
}

bool filter_guard_check_run(struct ledger *ledger, const struct start_event *start,
                            const struct sink_options *options, bool *retains_rows,
                            struct error *err)
{
    bool is_snapshot = !start->lsn && start->listing.tables.count > 0;
    struct filter_comparison comparison = {
        .ledger = ledger,
        .recorded = mem_alloc_zeroed(ledger->filters.count + start->filters.count + 1,
                                     sizeof(struct filter_spec)),
    };

    if (is_snapshot && !start->slot)
        comparison.job_tables = start->listing.tables;

    bool ok = parse_filter_chain(&comparison.input, start->filters, err) &&
              (options->reset_filter || compare_stored_filters(&comparison, err));
    /* A backfill with extra rules must not lock out the stream that runs beside it. */
    bool is_backfill = is_snapshot && start->slot && ledger->position && !options->reset_filter;

    if (ok && !is_backfill)
        record_filters(ledger, &comparison, start->filters);
    *retains_rows = false;
    for (size_t i = 0; i < comparison.input.count; i++)
        *retains_rows |= filter_rules_retain_rows(&comparison.input.filters[i]);
    free(comparison.recorded);
    release_filter_chain(&comparison.input);
    return ok;
}

/* Returns the kind of rule that pgcdc-filter has applied to `column`. */
static enum rule_kind get_column_protection(const struct catalog_column *column)
{
    if (!column->filter)
        return RULE_NONE;
    if (text_has_prefix(column->filter, "path "))
        return RULE_MASK_PATH;
    if (text_has_prefix(column->filter, "format "))
        return RULE_MASK_FORMAT;
    return text_has_prefix(column->filter, "mask") ? RULE_MASK : RULE_HASH;
}

bool filter_guard_check_table(const struct table_schema *stored,
                              const struct table_schema *received,
                              const struct sink_options *options, struct error *err)
{
    const struct table_catalog *stored_catalog = table_catalog_get_or_empty(stored->catalog);

    if (!options->reset_filter && stored_catalog->row_filter && received->catalog &&
        !received->catalog->row_filter) {
        error_set(err, STATUS_PERMANENT,
                  "table %s has a --where condition on the target, but not in the input",
                  received->label);
        return add_filter_hint(err);
    }
    for (size_t i = 0; !options->reset_filter && i < stored_catalog->column_count; i++) {
        const struct catalog_column *stored_column = &stored_catalog->columns[i];
        enum rule_kind stored_protection = get_column_protection(stored_column);

        if (stored_protection == RULE_NONE || !stored_column->name)
            continue;

        const struct catalog_column *column =
            stored->oid == received->oid
                ? table_catalog_find_column(received->catalog, stored_column->number)
                : table_catalog_find_column_by_name(received->catalog, stored_column->name);
        if (column && get_column_protection(column) < stored_protection) {
            error_set(err, STATUS_PERMANENT,
                      "column \"%s\" of table %s is %s on the target, but not in the input",
                      stored_column->name, received->label,
                      stored_protection == RULE_HASH ? "hashed" : "masked");
            return add_filter_hint(err);
        }
    }
    return true;
}
