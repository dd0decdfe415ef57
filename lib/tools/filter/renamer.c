#include "tools/filter/renamer.h"

#include <stdlib.h>

#include "base/identifier.h"
#include "model/partition_bound.h"

void renamer_rename_table(const struct filter_context *context, const struct filter_table *table,
                          const char **nspname, const char **relname)
{
    for (size_t i = 0; i < context->rules.count; i++) {
        const struct compiled_rule *compiled = &context->compiled_rules[i];

        if (filter_rule_renames_table(&context->rules.items[i], table)) {
            *nspname = compiled->new_nspname ? compiled->new_nspname : table->nspname;
            *relname = compiled->new_name;
        }
    }
}

void renamer_rewrite_owner(const struct filter_context *context, struct sequence_owner *owner)
{
    const struct filter_table table = {owner->nspname, owner->relname, NULL, NULL};
    const char *column = owner->column;

    if (!table.nspname || !table.relname)
        return;
    renamer_rename_table(context, &table, &owner->nspname, &owner->relname);
    for (size_t i = 0; i < context->rules.count; i++) {
        const struct filter_rule *rule = &context->rules.items[i];

        if (rule->kind == RULE_RENAME && !filter_rule_renames_table(rule, &table) &&
            filter_rule_matches_table(rule, &table) && filter_rule_matches_column(rule, column))
            owner->column = context->compiled_rules[i].new_name;
    }
}

/* Records that the table `source_label` has the given name in the output. */
static bool claim_name(struct map *source_labels, const char *source_label, const char *nspname,
                       const char *relname, struct error *err)
{
    char *label = identifier_format_qualified(nspname, relname);
    void **owner = map_put(source_labels, span_from_text(label));

    if (!*owner)
        *owner = (char *)arena_copy(&source_labels->keys,
                                    (struct span){source_label, strlen(source_label) + 1})
                     .data;

    bool ok = strcmp(*owner, source_label) == 0;

    if (!ok) {
        error_set(err, STATUS_PERMANENT, "with --rename, tables %s and %s are both named %s",
                  (const char *)*owner, source_label, label);
        error_hint(err, "Rename or exclude one of them.");
    }
    free(label);
    return ok;
}

bool renamer_rewrite_listing(const struct filter_context *context,
                             struct table_identity_list *tables, struct arena *arena,
                             struct error *err)
{
    if (!context->rules.has[RULE_RENAME])
        return true;

    struct table_identity *renamed = arena_alloc(arena, tables->count * sizeof *renamed);
    struct map source_labels = {0};
    bool ok = true;

    for (size_t i = 0; ok && i < tables->count; i++) {
        struct filter_table table = {tables->items[i].nspname, tables->items[i].relname, NULL,
                                     NULL};
        char *label = identifier_format_qualified(table.nspname, table.relname);

        renamed[i] = tables->items[i];
        renamer_rename_table(context, &table, &renamed[i].nspname, &renamed[i].relname);
        ok = claim_name(&source_labels, label, renamed[i].nspname, renamed[i].relname, err);
        free(label);
    }
    tables->items = renamed;
    map_release(&source_labels);
    return ok;
}

bool renamer_claim_name(struct filter_context *context, const struct table_plan *plan,
                        struct error *err)
{
    return context->has_listing || !context->rules.has[RULE_RENAME] || plan->is_dropped ||
           claim_name(&context->source_labels, plan->label, plan->new_nspname, plan->new_relname,
                      err);
}

static const char *get_new_name(const struct table_plan *plan, const char *name)
{
    const struct planned_column *column = table_plan_find_column(plan, span_from_text(name));

    return column && column->new_name ? column->new_name : name;
}

static void rename_columns(const struct table_plan *plan, struct table_schema *draft,
                           struct arena *arena)
{
    struct column *columns = arena_alloc(arena, draft->column_count * sizeof *columns);
    const char **key_names = arena_alloc(arena, draft->key_names.count * sizeof *key_names);

    for (size_t i = 0; i < draft->column_count; i++) {
        columns[i] = draft->columns[i];
        columns[i].name = get_new_name(plan, columns[i].name);
    }
    for (size_t i = 0; i < draft->key_names.count; i++)
        key_names[i] = get_new_name(plan, draft->key_names.items[i]);
    draft->columns = columns;
    draft->key_names.items = key_names;
}

static void rename_catalog_columns(const struct filter_context *context,
                                   const struct table_plan *plan, struct table_catalog *catalog,
                                   struct arena *arena)
{
    struct catalog_column *columns = arena_alloc(arena, catalog->column_count * sizeof *columns);

    for (size_t i = 0; i < catalog->column_count; i++) {
        struct planned_column temporary = {0};
        const struct planned_column *column =
            table_plan_get_catalog_column(context, plan, &catalog->columns[i], &temporary);

        columns[i] = catalog->columns[i];
        if (column->new_name)
            columns[i].name = column->new_name;
        planned_column_release(&temporary);
    }
    catalog->columns = columns;
}

/* Renames the table's own entry, and the key columns in the bounds of its partitions. */
static const struct table_storage *rename_storage(const struct table_schema *schema,
                                                  const struct table_schema *draft,
                                                  struct arena *arena)
{
    struct table_storage *storage =
        arena_alloc(arena, draft->catalog->storage_count * sizeof *storage);

    for (size_t i = 0; i < draft->catalog->storage_count; i++) {
        storage[i] = draft->catalog->storage[i];
        if (storage[i].oid == schema->oid) {
            storage[i].nspname = draft->nspname;
            storage[i].relname = draft->relname;
        }

        char *bound =
            storage[i].bound ? leaf_bound_rename_columns(storage[i].bound, schema, draft) : NULL;

        storage[i].bound =
            bound ? arena_copy(arena, (struct span){bound, strlen(bound) + 1}).data : NULL;
        free(bound);
    }
    return storage;
}

struct table_schema *renamer_rewrite_schema(const struct filter_context *context,
                                            const struct table_plan *plan,
                                            const struct table_schema *schema, struct arena *arena,
                                            struct error *err)
{
    struct table_schema draft = *schema;
    struct table_catalog catalog = *table_catalog_get_or_empty(schema->catalog);

    draft.nspname = plan->new_nspname;
    draft.relname = plan->new_relname;
    rename_columns(plan, &draft, arena);
    if (schema->catalog) {
        draft.catalog = &catalog;
        rename_catalog_columns(context, plan, &catalog, arena);
        catalog.storage = rename_storage(schema, &draft, arena);
    }
    return table_schema_new(&draft, err);
}
