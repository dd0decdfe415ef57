#include "tools/filter/column_plan.h"

#include <stdlib.h>

/* A second mask for the same path would make the result differ from that in other tables. */
static void add_mask(struct column_masks *masks, const struct mask *mask)
{
    for (size_t i = 0; i < masks->count; i++)
        if (nullable_text_equals(masks->items[i]->rule->json_path, mask->rule->json_path))
            return;
    masks->items = mem_resize(masks->items, masks->count + 1, sizeof(const struct mask *));
    masks->items[masks->count++] = mask;
}

static void apply_protecting_rule(struct planned_column *column, const struct filter_rule *rule,
                                  const struct mask *mask)
{
    if (rule->kind > column->kind) {
        column->kind = rule->kind;
        column->masks.count = 0;
    }
    if (rule->kind == column->kind && mask->rule)
        add_mask(&column->masks, mask);
}

struct planned_column planned_column_create(const struct filter_context *context,
                                            const struct table_rules *rules, struct span name,
                                            const char *current_name)
{
    struct planned_column column = {.name = mem_copy_span(name.data, name.len),
                                    .name_len = name.len,
                                    .codec = codec_get_by_oid(0)};
    bool is_kept = !rules->has[RULE_KEEP];

    for (size_t i = 0; i < rules->count; i++) {
        const struct filter_rule *rule = rules->items[i];
        const struct compiled_rule *compiled = filter_context_get_compiled(context, rule);

        /* Either name protects a column, but only its latest name lets it pass. */
        if (rule->kind == RULE_KEEP)
            is_kept |= filter_rule_matches_column(rule, current_name ? current_name : column.name);
        else if (!filter_rule_matches_column(rule, column.name) &&
                 !filter_rule_matches_column(rule, current_name))
            continue;
        else if (rule->kind == RULE_RENAME)
            column.new_name = compiled->new_name;
        else
            apply_protecting_rule(&column, rule, &compiled->mask);
    }
    if (!is_kept && column.kind != RULE_DROP) {
        column.kind = RULE_DROP;
        column.is_unlisted = true;
        column.masks.count = 0;
    }
    column.masks.codec = column.codec;
    return column;
}

void planned_column_release(struct planned_column *column)
{
    free(column->name);
    free(column->masks.items);
}

bool planned_column_becomes_text(const struct planned_column *column)
{
    return (column->kind == RULE_HASH || column->kind == RULE_MASK) && !column->masks.count;
}

static const struct digest *hash_value(struct filter_context *context, const struct codec *codec,
                                       struct value value)
{
    if (value.kind != VALUE_ARRAY || !codec_get_element(codec))
        return hasher_digest(&context->hasher, value_text(value, &context->scratch));
    /* As a literal, an array is the same however another program has spaced or escaped it. */
    context->scratch.len = 0;
    codec_json_to_text(codec, value, false, &context->scratch);
    return hasher_digest(&context->hasher, buf_get_span(&context->scratch));
}

bool planned_column_write_value(struct filter_context *context, const struct planned_column *column,
                                struct value value, struct buf *out, struct error *err)
{
    if (column->masks.count)
        return value_masker_write(&context->masker, &column->masks, value, out, err) ||
               error_context(err, "cannot apply %s to column \"%s\"",
                             column->masks.items[0]->rule->label, column->name);
    buf_add_char(out, '"');
    buf_add_text(out, column->kind == RULE_MASK ? MASK_TEXT
                                                : hash_value(context, column->codec, value)->hex);
    buf_add_char(out, '"');
    return true;
}
