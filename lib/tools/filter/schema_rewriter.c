#include "tools/filter/schema_rewriter.h"

#include <inttypes.h>

#include "base/log.h"
#include "format/scanner.h"
#include "types/type_oid.h"

enum { KEY_FINGERPRINT_DIGITS = 8 };

struct schema_rewriter {
    struct filter_context *context;
    const struct table_plan *plan;
    struct arena *arena;
};

static enum rule_kind get_protection(const struct table_plan *plan, const char *name)
{
    const struct planned_column *column = table_plan_find_column(plan, span_from_text(name));

    return column ? column->kind : RULE_NONE;
}

static const char *copy_text(struct arena *arena, const char *text)
{
    return arena_copy(arena, (struct span){text, strlen(text) + 1}).data;
}

static void rewrite_columns(const struct schema_rewriter *rewriter, struct table_schema *draft)
{
    struct column *columns = arena_alloc(rewriter->arena, draft->column_count * sizeof *columns);
    size_t count = 0;

    for (size_t i = 0; i < draft->column_count; i++) {
        const struct column *column = &draft->columns[i];
        const struct planned_column *planned = &rewriter->plan->columns[i];

        if (planned->kind != RULE_DROP && !planned_column_becomes_text(planned))
            columns[count++] = *column;
        else if (planned->kind != RULE_DROP)
            columns[count++] = (struct column){
                .name = column->name, .type = "text", .base_oid = OID_TEXT, .typmod = -1};
    }
    draft->columns = columns;
    draft->column_count = count;
}

static void warn_of_lost_key(const struct schema_rewriter *rewriter, const char *column_name)
{
    const struct table_plan *plan = rewriter->plan;
    void **has_warned = map_put(&rewriter->context->keyless_tables, span_from_text(plan->label));

    if (*has_warned)
        return;
    *has_warned = rewriter->context;
    log_warning("table %s loses its key with column \"%s\"", plan->label, column_name);
    if (!plan->identity_full)
        log_hint("No target can apply its updates and deletes. --hash and the format masks keep a "
                 "key usable.");
}

static void rewrite_key(const struct schema_rewriter *rewriter, struct table_schema *draft)
{
    for (size_t i = 0; i < draft->key_names.count; i++) {
        if (get_protection(rewriter->plan, draft->key_names.items[i]) < RULE_MASK)
            continue;
        warn_of_lost_key(rewriter, draft->key_names.items[i]);
        draft->key_names = (struct text_list){0};
        if (!rewriter->plan->identity_full)
            draft->replica_identity = REPLICA_IDENTITY_NOTHING;
    }
}

/* `fill` is in the server's text format, and must get the replacement that it has in a row. */
static const char *protect_fill(const struct schema_rewriter *rewriter,
                                const struct planned_column *column, const char *fill)
{
    const struct codec *codec =
        planned_column_becomes_text(column) ? codec_get_by_oid(OID_TEXT) : column->codec;
    struct value_style style = {.json = column->masks.is_embedded ? JSON_NESTED : JSON_AS_STRING};
    const char *protected_fill = NULL;
    struct error ignored = {0};
    struct fields elements = {0};
    struct buf original = {0};
    struct buf replaced = {0};

    buf_add_char(&original, '[');
    codec_text_to_json(column->codec, span_from_text(fill), &style, &original);
    buf_add_char(&original, ']');
    buf_add_char(&replaced, '[');

    bool ok = fields_scan(&elements, buf_get_span(&original), &ignored) && elements.count &&
              planned_column_write_value(rewriter->context, column, elements.items[0].value,
                                         &replaced, &ignored);

    buf_add_char(&replaced, ']');
    if (ok && fields_scan(&elements, buf_get_span(&replaced), &ignored) &&
        value_is_set(elements.items[0].value)) {
        original.len = 0;
        codec_json_to_text(codec, elements.items[0].value, column->masks.is_embedded, &original);
        protected_fill = copy_text(rewriter->arena, buf_get_text(&original));
    }
    fields_release(&elements);
    buf_release(&original);
    buf_release(&replaced);
    error_clear(&ignored);
    return protected_fill;
}

/* Returns a text that changes with the rules and the key, so that a sink notices outdated rows. */
static const char *describe_protection(const struct schema_rewriter *rewriter,
                                       const struct planned_column *column)
{
    static const char *const PREFIXES[] = {[RULE_MASK_PATH] = "path",
                                           [RULE_MASK_FORMAT] = "format",
                                           [RULE_HASH] = "hash",
                                           [RULE_MASK] = "mask"};
    bool uses_key = column->kind == RULE_HASH;
    uint64_t fingerprint = 0;
    struct buf text = {0};

    for (size_t i = 0; i < column->masks.count; i++) {
        const struct filter_rule *rule = column->masks.items[i]->rule;

        buf_printf(&text, "%s=%s", rule->json_path ? rule->json_path : "",
                   rule->argument ? rule->argument : "");
        fingerprint += fingerprint_from_text(buf_get_span(&text));
        uses_key |= column->masks.items[i]->format != NULL;
        text.len = 0;
    }
    buf_add_text(&text, PREFIXES[column->kind]);
    if (column->masks.count)
        buf_printf(&text, " %016" PRIx64, fingerprint);
    if (uses_key)
        buf_printf(&text, " %.*s", KEY_FINGERPRINT_DIGITS,
                   hasher_digest(&rewriter->context->hasher, span_from_text("pgcdc-filter"))->hex);

    const char *description = copy_text(rewriter->arena, buf_get_text(&text));
    buf_release(&text);
    return description;
}

static void protect_catalog_column(const struct schema_rewriter *rewriter,
                                   const struct planned_column *column,
                                   struct catalog_column *entry)
{
    /* If the rows lack the column, its type is unknown, and a later schema event brings its fill.
     */
    bool is_fill_known = column->number || (column->kind == RULE_MASK && !column->masks.count);

    if (planned_column_becomes_text(column))
        entry->type = "text";
    entry->fill = entry->fill && is_fill_known ? protect_fill(rewriter, column, entry->fill) : NULL;
    entry->filter = describe_protection(rewriter, column);
}

/* A bound names its partition key columns in an array literal, with NULL for an expression. */
static void remove_bounds_of_column(struct table_storage *storage, size_t count, const char *name)
{
    for (size_t i = 0; i < count; i++)
        if (storage[i].bound && (!name || strpbrk(name, "\"\\") || strstr(storage[i].bound, name) ||
                                 strstr(storage[i].bound, "NULL")))
            storage[i].bound = NULL;
}

/* A constraint's name may reveal a column's, and its rule does not hold for protected values. */
static void remove_constraints_of_column(struct constraint *constraints, size_t *count, int number)
{
    size_t kept_count = 0;

    for (size_t i = 0; i < *count; i++) {
        bool uses_column = false;

        /* The number 0 stands for an expression, or for the whole row. */
        for (size_t k = 0; k < constraints[i].number_count; k++)
            uses_column |= constraints[i].numbers[k] == number || !constraints[i].numbers[k];
        if (!uses_column)
            constraints[kept_count++] = constraints[i];
    }
    *count = kept_count;
}

static void rewrite_catalog(const struct schema_rewriter *rewriter, struct table_catalog *catalog)
{
    struct catalog_column *columns =
        arena_alloc(rewriter->arena, catalog->column_count * sizeof *columns);
    struct table_storage *storage =
        arena_alloc(rewriter->arena, catalog->storage_count * sizeof *storage);
    struct constraint *constraints =
        arena_alloc(rewriter->arena, catalog->constraint_count * sizeof *constraints);
    size_t count = 0;

    for (size_t i = 0; i < catalog->constraint_count; i++)
        constraints[i] = catalog->constraints[i];
    for (size_t i = 0; i < catalog->storage_count; i++)
        storage[i] = catalog->storage[i];
    for (size_t i = 0; i < catalog->column_count; i++) {
        struct catalog_column entry = catalog->columns[i];
        struct planned_column temporary = {0};
        const struct planned_column *column =
            table_plan_get_catalog_column(rewriter->context, rewriter->plan, &entry, &temporary);

        if (column->kind != RULE_NONE)
            remove_bounds_of_column(storage, catalog->storage_count, entry.name);
        if (column->kind == RULE_DROP || planned_column_becomes_text(column))
            remove_constraints_of_column(constraints, &catalog->constraint_count, entry.number);
        if (column->kind != RULE_NONE && column->kind != RULE_DROP)
            protect_catalog_column(rewriter, column, &entry);
        if (column->kind != RULE_DROP)
            columns[count++] = entry;
        planned_column_release(&temporary);
    }
    catalog->columns = columns;
    catalog->column_count = count;
    catalog->storage = storage;
    catalog->constraints = constraints;
}

/* An earlier filter's conditions stay part of the text. */
static void describe_conditions(const struct schema_rewriter *rewriter,
                                struct table_catalog *catalog)
{
    struct buf text = {0};

    if (catalog->row_filter)
        buf_printf(&text, "%s ", catalog->row_filter);
    buf_printf(&text, "%016" PRIx64, rewriter->plan->condition_fingerprint);
    catalog->row_filter = copy_text(rewriter->arena, buf_get_text(&text));
    buf_release(&text);
}

struct table_schema *schema_rewriter_filter(struct filter_context *context,
                                            const struct table_plan *plan,
                                            const struct table_schema *schema, struct arena *arena)
{
    const struct schema_rewriter rewriter = {context, plan, arena};
    struct table_schema draft = *schema;
    struct table_catalog catalog = *table_catalog_get_or_empty(schema->catalog);

    rewrite_key(&rewriter, &draft);
    rewrite_columns(&rewriter, &draft);
    rewrite_catalog(&rewriter, &catalog);
    if (plan->condition_count)
        describe_conditions(&rewriter, &catalog);
    draft.catalog = schema->catalog ? &catalog : NULL;
    return table_schema_derive(&draft);
}
