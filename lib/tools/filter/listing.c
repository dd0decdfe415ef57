#include "tools/filter/listing.h"

#include <stdlib.h>

#include "base/identifier.h"
#include "base/log.h"
#include "tools/filter/renamer.h"

static struct filter_table get_table_names(const struct table_identity *table)
{
    return (struct filter_table){table->nspname, table->relname, NULL, NULL};
}

void listing_clear(struct filter_context *context)
{
    context->has_listing = false;
    map_clear(&context->listed_names);
    map_clear(&context->source_labels);
}

struct filter_table listing_resolve_table(const struct filter_context *context, const char *nspname,
                                          const char *relname, uint32_t oid)
{
    const char *names = oid ? map_get(&context->listed_names, MAP_KEY(oid)) : NULL;

    return (struct filter_table){nspname, relname, names, names ? strchr(names, '\0') + 1 : NULL};
}

static void record_listed_names(struct filter_context *context, const struct table_identity *table)
{
    struct filter_table known = listing_resolve_table(context, NULL, NULL, table->oid);

    if (nullable_text_equals(known.listed_nspname, table->nspname) &&
        nullable_text_equals(known.listed_relname, table->relname))
        return;
    context->scratch.len = 0;
    buf_printf(&context->scratch, "%s%c%s%c", table->nspname, '\0', table->relname, '\0');

    struct span names = arena_copy(&context->listed_names.keys, buf_get_span(&context->scratch));
    *map_put(&context->listed_names, MAP_KEY(table->oid)) = (char *)names.data;
}

/* Records the tables that `rule` matches. Returns true if there is one. */
static bool record_matching_tables(struct filter_context *context, struct filter_rule *rule,
                                   struct table_identity_list tables)
{
    bool has_match = false;

    for (size_t i = 0; i < tables.count; i++) {
        struct filter_table table = get_table_names(&tables.items[i]);

        if (filter_rule_matches_table(rule, &table)) {
            rule_state_add_match(&context->state,
                                 (struct rule_match){rule, tables.items[i].oid, MATCH_TABLE});
            has_match = rule->matched = true;
        }
    }
    return has_match;
}

static bool check_kept_table_name(const struct filter_context *context,
                                  const struct filter_rule *rule,
                                  const struct table_identity *entry, struct error *err)
{
    struct filter_table table = get_table_names(entry);

    if (filter_rules_keep_table(&context->rules, &table))
        return true;

    char *label = identifier_format_qualified(table.nspname, table.relname);
    error_set(err, STATUS_PERMANENT, "the table that %s keeps was renamed to %s", rule->label,
              label);
    free(label);
    return error_hint(err, "Give its new name.");
}

/* A rule that has matched before stays valid, because the slot may hold changes of its table. */
static bool check_unmatched_rule(struct filter_context *context, struct filter_rule *rule,
                                 struct table_identity_list tables, struct error *err)
{
    bool has_matched = rule->matched;

    for (size_t i = 0; i < context->state.match_count; i++) {
        const struct rule_match *match = &context->state.matches[i];
        bool is_kept_table =
            match->rule == rule && rule->kind == RULE_ONLY && match->number == MATCH_TABLE;
        const struct table_identity *entry =
            is_kept_table ? table_identity_list_find(tables, match->oid) : NULL;

        has_matched |= match->rule == rule;
        if (entry && !check_kept_table_name(context, rule, entry, err))
            return false;
    }
    if (!has_matched) {
        error_set(err, STATUS_PERMANENT, "%s matches no table of the input", rule->label);
        return error_hint(err, "Check the spelling. A name with capitals needs double quotes, and "
                               "a partition goes by the name of its root table. For a snapshot of "
                               "other tables, give the --state file of the pipeline.");
    }
    if (!rule->warned)
        log_warning("%s no longer matches a table of the input", rule->label);
    rule->warned = true;
    return true;
}

static void omit_dropped_tables(const struct filter_rules *rules, struct table_listing *listing,
                                struct arena *arena)
{
    size_t size = (listing->tables.count + listing->omitted.count) * sizeof(struct table_identity);
    struct table_identity *kept = arena_alloc(arena, size);
    struct table_identity *omitted = arena_alloc(arena, size);
    size_t kept_count = 0;
    size_t omitted_count = 0;

    for (size_t i = 0; i < listing->omitted.count; i++)
        omitted[omitted_count++] = listing->omitted.items[i];
    for (size_t i = 0; i < listing->tables.count; i++) {
        struct filter_table table = get_table_names(&listing->tables.items[i]);

        if (filter_rules_keep_table(rules, &table))
            kept[kept_count++] = listing->tables.items[i];
        else
            omitted[omitted_count++] = listing->tables.items[i];
    }
    listing->tables = (struct table_identity_list){kept, kept_count};
    listing->omitted = (struct table_identity_list){omitted, omitted_count};
}

bool listing_rewrite(struct filter_context *context, struct table_listing *listing,
                     struct arena *arena, struct error *err)
{
    struct table_identity_list tables = listing->tables;

    /* A producer that discovers its tables as it reads, such as pgcdc-kafka, lists none. */
    if (!context->has_listing && !tables.count)
        return true;
    context->has_listing = true;
    for (size_t i = 0; i < tables.count; i++)
        record_listed_names(context, &tables.items[i]);
    for (size_t i = 0; i < context->rules.count; i++) {
        struct filter_rule *rule = &context->rules.items[i];

        if (!record_matching_tables(context, rule, tables) &&
            !check_unmatched_rule(context, rule, tables, err))
            return false;
        if (rule->kind != RULE_ONLY && rule->kind != RULE_RENAME &&
            rule_state_add_baseline(&context->state, rule, tables))
            rule->is_new = true;
    }
    omit_dropped_tables(&context->rules, listing, arena);
    return renamer_rewrite_listing(context, &listing->tables, arena, err) &&
           rule_state_save(&context->state, err);
}
