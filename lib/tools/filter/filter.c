#include "tools/filter/filter.h"

#include <stdlib.h>

#include "base/file.h"
#include "pipe/rewriter.h"
#include "tools/filter/listing.h"
#include "tools/filter/renamer.h"
#include "tools/filter/row_rewriter.h"
#include "tools/filter/row_selector.h"
#include "tools/filter/rule_file.h"
#include "tools/filter/schema_rewriter.h"

struct filter {
    struct rewriter rewriter;
    struct rule_collection rule_texts;
    struct filter_context context;
    struct row_selector selector;
    struct table_plan **plans; /* since the last `start` event */
    size_t plan_count;
    size_t plan_capacity;
    struct map plans_by_name;
    struct buf table_key;
    bool has_seen_changes;
    /* These hold what the last rewritten control event points to. */
    struct arena event_arena;
    struct table_schema *filtered_schema;
};

static struct span build_table_key(struct filter *filter, const char *nspname, const char *relname)
{
    filter->table_key.len = 0;
    buf_add(&filter->table_key, nspname, strlen(nspname) + 1);
    buf_add_text(&filter->table_key, relname);
    return buf_get_span(&filter->table_key);
}

static struct table_plan *find_plan(struct filter *filter, const char *nspname, const char *relname)
{
    return map_get(&filter->plans_by_name, build_table_key(filter, nspname, relname));
}

static void clear_plans(struct filter *filter)
{
    while (filter->plan_count)
        table_plan_free(filter->plans[--filter->plan_count]);
    map_clear(&filter->plans_by_name);
}

/* Creates the plan of a table, which replaces an earlier plan of the same name. */
static struct table_plan *add_plan(struct filter *filter, struct filter_table table,
                                   const struct table_schema *schema, struct error *err)
{
    struct table_plan *plan = table_plan_new(&filter->context, &table, schema, err);

    if (!plan)
        return NULL;

    void **entry =
        map_put(&filter->plans_by_name, build_table_key(filter, plan->nspname, plan->relname));
    if (*entry) {
        struct table_plan replaced = *(struct table_plan *)*entry;

        plan->snapshot_lsn = replaced.snapshot_lsn;
        *(struct table_plan *)*entry = *plan;
        *plan = replaced;
        table_plan_free(plan);
        return *entry;
    }
    filter->plans = mem_grow(filter->plans, &filter->plan_capacity, filter->plan_count + 1,
                             sizeof(struct table_plan *));
    filter->plans[filter->plan_count++] = plan;
    *entry = plan;
    return plan;
}

static struct table_plan *get_plan_for_change(struct filter *filter, const struct change *change,
                                              struct error *err)
{
    filter->table_key.len = 0;
    change_append_table_key(change, &filter->table_key);

    struct table_plan *plan = map_get(&filter->plans_by_name, buf_get_span(&filter->table_key));
    if (plan)
        return plan;

    const char *nspname = buf_get_text(&filter->table_key);
    return add_plan(filter, (struct filter_table){nspname, strchr(nspname, '\0') + 1, NULL, NULL},
                    NULL, err);
}

static bool rewrite_change(struct rewriter *rewriter, const struct change *change, struct buf *out,
                           struct error *err)
{
    struct filter *filter = (struct filter *)rewriter;
    bool is_key_change =
        value_is_set(change->moved_to.whole) || value_is_set(change->moved_from.whole);
    struct table_plan *plan = NULL;

    filter->has_seen_changes = true;
    if (change->op != 'm' && !(plan = get_plan_for_change(filter, change, err)))
        return false;
    if (filter->context.rules.drops_op[is_key_change ? 'u' : (int)change->op] ||
        (plan && plan->is_dropped))
        return true;
    if (plan && plan->condition_count && change->op != 't')
        return row_selector_write_change(&filter->selector, plan, change, out, err);
    if (filter->selector.pending_plan && !row_selector_flush(&filter->selector, out, err))
        return false;
    if (plan)
        return row_rewriter_write_change(&filter->context, plan, change, out, err);
    rewriter_copy_change(change, out);
    return true;
}

static bool write_pending_changes(struct rewriter *rewriter, struct buf *out, struct error *err)
{
    return row_selector_flush(&((struct filter *)rewriter)->selector, out, err);
}

/* Makes `event` point to `schema`, which it steals. Returns false if that is NULL. */
static bool replace_schema(struct filter *filter, struct event *event, struct table_schema *schema)
{
    table_schema_unref(filter->filtered_schema);
    event->schema = filter->filtered_schema = schema;
    return schema != NULL;
}

static bool rewrite_schema(struct filter *filter, struct event *event, bool *keep,
                           struct error *err)
{
    const struct table_schema *schema = event->schema;
    const struct table_plan *plan = add_plan(
        filter,
        listing_resolve_table(&filter->context, schema->nspname, schema->relname, schema->oid),
        schema, err);

    if (!plan)
        return false;
    *keep = !plan->is_dropped;
    if (*keep && plan->rules.count)
        replace_schema(
            filter, event,
            schema_rewriter_filter(&filter->context, plan, schema, &filter->event_arena));
    return !*keep || !(plan->is_renamed || plan->rules.has[RULE_RENAME]) ||
           replace_schema(filter, event,
                          renamer_rewrite_schema(&filter->context, plan, event->schema,
                                                 &filter->event_arena, err));
}

/* Returns true if the rules drop `table`, or protect `column_name`; if that is NULL, any value. */
static bool is_protected(const struct filter_rules *rules, const struct filter_table *table,
                         const char *column_name)
{
    bool has_allow_list = false;
    bool is_allowed = false;

    for (const struct filter_rule *rule = rules->items; rule < rules->items + rules->count;
         rule++) {
        if (!filter_rule_matches_table(rule, table))
            continue;
        if (filter_rule_protects_columns(rule) &&
            (!column_name || filter_rule_matches_column(rule, column_name)))
            return true;
        if (rule->kind == RULE_WHERE && !column_name)
            return true;
        has_allow_list |= rule->kind == RULE_KEEP;
        is_allowed |= rule->kind == RULE_KEEP && filter_rule_matches_column(rule, column_name);
    }
    return has_allow_list != is_allowed || !filter_rules_keep_table(rules, table);
}

static bool may_have_protected_key(struct filter *filter, uint32_t oid)
{
    struct filter_table listed = listing_resolve_table(&filter->context, NULL, NULL, oid);
    struct filter_table table = {listed.listed_nspname, listed.listed_relname, NULL, NULL};

    if (!table.nspname)
        return true;
    if (!is_protected(&filter->context.rules, &table, NULL))
        return false;

    const struct table_plan *plan = find_plan(filter, table.nspname, table.relname);
    return !plan || !plan->has_all_columns || plan->hides_key || plan->condition_count;
}

/* A cursor holds key values. Without it, a backfill that is resumed starts over. */
static void remove_protected_cursors(struct filter *filter, struct backfill_list *backfill)
{
    if (!backfill->count || !filter->context.rules.count)
        return;

    struct backfill_entry *entries =
        arena_alloc(&filter->event_arena, backfill->count * sizeof *entries);
    for (size_t i = 0; i < backfill->count; i++) {
        entries[i] = backfill->items[i];
        if (may_have_protected_key(filter, entries[i].oid))
            entries[i].cursor_json = NULL;
    }
    backfill->items = entries;
}

/* A sequence's value is the last value of its column, so it is protected with that column. */
static bool keeps_sequence(const struct filter_rules *rules, const struct sequence_owner *owner)
{
    struct filter_table table = {owner->nspname, owner->relname, NULL, NULL};

    if (!table.nspname || !table.relname)
        return !rules->has[RULE_ONLY];
    return !is_protected(rules, &table, owner->column);
}

/* Replaces the names of a table with those that it has in the output. */
static void rename_table(struct filter *filter, const char **nspname, const char **relname)
{
    if (!filter->context.rules.has[RULE_RENAME] || !*nspname || !*relname)
        return;

    const struct table_plan *plan = find_plan(filter, *nspname, *relname);

    if (plan) {
        *nspname = plan->new_nspname;
        *relname = plan->new_relname;
    } else {
        renamer_rename_table(&filter->context,
                             &(struct filter_table){*nspname, *relname, NULL, NULL}, nspname,
                             relname);
    }
}

static void rename_counted_tables(struct filter *filter, struct transaction_event *commit)
{
    struct table_change_count *tables =
        arena_alloc(&filter->event_arena, commit->table_count * sizeof *tables);

    for (size_t i = 0; i < commit->table_count; i++) {
        tables[i] = commit->tables[i];
        rename_table(filter, &tables[i].nspname, &tables[i].relname);
    }
    commit->tables = tables;
}

/*
 * Subtracts the excluded rows from the count in `marker`, so that a sink still detects a lost one.
 * A producer without a listing may send rows after the end, and its count is then a lower bound.
 */
static void adjust_row_count(const struct filter *filter, struct table_plan *plan,
                             struct snapshot_event *marker)
{
    int64_t *counts = plan->snapshot_row_counts;

    if (marker->phase == SNAPSHOT_PHASE_END)
        marker->row_count = filter->context.has_listing && marker->row_count >= counts[0]
                                ? marker->row_count - counts[0]
                                : counts[1];
    counts[0] = counts[1] = 0;
}

/* Returns false if the marker must be dropped: without its rows, it would empty the table. */
static bool rewrite_snapshot_marker(struct filter *filter, struct snapshot_event *marker)
{
    const struct filter_rules *rules = &filter->context.rules;
    struct filter_table table = {marker->nspname, marker->relname, NULL, NULL};
    struct table_plan *plan = find_plan(filter, table.nspname, table.relname);

    if (plan && plan->condition_count)
        adjust_row_count(filter, plan, marker);
    if (plan && !marker->merge && !filter_rules_retain_rows(rules) && !rules->drops_op['r'])
        plan->snapshot_lsn = marker->lsn;
    rename_table(filter, &marker->nspname, &marker->relname);
    /* A snapshot that replaced the table would remove the rows whose deletes were dropped. */
    if (filter_rules_retain_rows(rules) && !marker->merge)
        marker->merge = marker->complete = true;
    return !rules->drops_op['r'] &&
           (plan ? !plan->is_dropped : filter_rules_keep_table(rules, &table));
}

/* Keeps only the status of the producer's error, whose texts may quote a row. */
static void redact_error(struct event *event)
{
    *event = (struct event){.kind = EVENT_ERROR,
                            .error = {.status = event->error.status,
                                      .log_id = event->error.log_id,
                                      .ts_ms = event->error.ts_ms,
                                      .message = "pgcdc-filter withholds the reason",
                                      .hint = "It is on the producer's standard error."}};
}

/* Adds the rules to `filters`. A sink stores them, and then refuses input that bypassed them. */
static void declare_rules(struct filter *filter, struct filter_list *filters)
{
    if (filter_rules_is_empty(&filter->context.rules))
        return;

    struct filter_spec *specs =
        arena_alloc(&filter->event_arena, (filters->count + 1) * sizeof *specs);
    for (size_t i = 0; i < filters->count; i++)
        specs[i] = filters->items[i];
    specs[filters->count++] = filter_rules_to_spec(&filter->context.rules, &filter->event_arena);
    filters->items = specs;
}

static bool rewrite_start(struct filter *filter, struct start_event *start, struct error *err)
{
    clear_plans(filter);
    listing_clear(&filter->context);
    /* In a rotated file, the ledger has the unfiltered schema of every table. */
    start->ledger_json = NULL;
    start->part = 0;
    declare_rules(filter, &start->filters);
    return rule_state_load(&filter->context.state, start, err) &&
           listing_rewrite(&filter->context, &start->listing, &filter->event_arena, err);
}

static bool rewrite_control(struct rewriter *rewriter, struct event *event, bool *keep,
                            struct error *err)
{
    struct filter *filter = (struct filter *)rewriter;

    arena_reset(&filter->event_arena);
    switch (event->kind) {
    case EVENT_START:
        return rewrite_start(filter, &event->start, err);
    case EVENT_TABLES:
        return listing_rewrite(&filter->context, &event->tables, &filter->event_arena, err);
    case EVENT_SCHEMA:
        return rewrite_schema(filter, event, keep, err);
    case EVENT_SNAPSHOT:
        *keep = rewrite_snapshot_marker(filter, &event->snapshot);
        return true;
    case EVENT_SEQUENCE:
        *keep = keeps_sequence(&filter->context.rules, &event->sequence.owner);
        renamer_rewrite_owner(&filter->context, &event->sequence.owner);
        return true;
    case EVENT_COMMIT:
        rename_counted_tables(filter, &event->transaction);
        return true;
    case EVENT_CHECKPOINT:
        remove_protected_cursors(filter, &event->checkpoint.backfill);
        return true;
    case EVENT_ERROR:
        if (filter->context.rules.count)
            redact_error(event);
        return true;
    default:
        return true;
    }
}

/* In input without control lines, only its end shows that a rule has matched no table. */
static bool check_all_rules_matched(struct rewriter *rewriter, struct error *err)
{
    const struct filter *filter = (struct filter *)rewriter;
    const struct filter_rules *rules = &filter->context.rules;

    if (filter->context.state.system_id || !filter->has_seen_changes)
        return true;
    for (size_t i = 0; i < rules->count; i++)
        if (!rules->items[i].matched)
            return error_set(err, STATUS_PERMANENT, "%s matches no table of the input",
                             rules->items[i].label);
    return true;
}

static bool collect_rules(struct rule_collection *texts, const struct filter_options *options,
                          struct error *err)
{
    struct buf contents = {0};
    bool ok = true;

    for (size_t i = 0; ok && i < options->rule_files.count; i++) {
        const char *path = options->rule_files.items[i];

        contents.len = 0;
        ok = file_read(path, &contents, err) &&
             (rule_collection_add_file(texts, buf_get_span(&contents), err) ||
              error_context(err, "rule file \"%s\"", path));
    }
    rule_collection_add_options(texts, &options->rules, options->passed_columns);
    buf_release(&contents);
    return ok;
}

static bool compile_rules(struct filter_context *context, bool has_key, struct error *err)
{
    context->compiled_rules =
        mem_alloc_zeroed(context->rules.count, sizeof *context->compiled_rules);
    for (size_t i = 0; i < context->rules.count; i++) {
        struct filter_rule *rule = &context->rules.items[i];

        if (!compiled_rule_init(&context->compiled_rules[i], rule, err))
            return false;
        if (!has_key && (rule->kind == RULE_HASH || context->compiled_rules[i].mask.format)) {
            error_set(err, STATUS_LOCAL, "%s needs --key-file",
                      rule->kind == RULE_HASH ? "--hash" : rule->label);
            return error_hint(err, KEY_FILE_HINT);
        }
    }
    return true;
}

static bool init_context(struct filter_context *context, const struct rule_collection *texts,
                         const struct filter_options *options, struct error *err)
{
    rule_state_init(&context->state, &context->rules, options->state_file);
    context->masker.format.hasher = &context->hasher;
    context->passes = mem_alloc_zeroed(texts->passed_columns.count, sizeof *context->passes);
    for (size_t i = 0; i < texts->passed_columns.count; i++)
        if (!filter_rule_parse(&context->passes[context->pass_count++], RULE_NONE,
                               texts->passed_columns.items[i], err))
            return false;
    return filter_rules_parse(&context->rules, &texts->spec, err) &&
           compile_rules(context, options->key_file != NULL, err) &&
           (!options->key_file || hasher_load(&context->hasher, options->key_file, err));
}

static void release_context(struct filter_context *context)
{
    map_release(&context->listed_names);
    map_release(&context->keyless_tables);
    buf_release(&context->scratch);
    map_release(&context->source_labels);
    value_masker_release(&context->masker);
    for (size_t i = 0; context->compiled_rules && i < context->rules.count; i++)
        compiled_rule_release(&context->compiled_rules[i]);
    free(context->compiled_rules);
    hasher_release(&context->hasher);
    rule_state_release(&context->state);
    filter_rules_release(&context->rules);
    for (size_t i = 0; i < context->pass_count; i++)
        filter_rule_release(&context->passes[i]);
    free(context->passes);
}

bool filter_run(const struct filter_options *options, struct error *err)
{
    struct filter filter = {.rewriter = {.rewrite_change = rewrite_change,
                                         .rewrite_control = rewrite_control,
                                         .write_pending = write_pending_changes,
                                         .finish = check_all_rules_matched},
                            .selector.context = &filter.context};
    bool ok = collect_rules(&filter.rule_texts, options, err) &&
              init_context(&filter.context, &filter.rule_texts, options, err) &&
              rewriter_run(&filter.rewriter, options->max_line, err);

    clear_plans(&filter);
    free(filter.plans);
    map_release(&filter.plans_by_name);
    buf_release(&filter.table_key);
    arena_release(&filter.event_arena);
    table_schema_unref(filter.filtered_schema);
    row_selector_release(&filter.selector);
    release_context(&filter.context);
    rule_collection_release(&filter.rule_texts);
    return ok;
}
