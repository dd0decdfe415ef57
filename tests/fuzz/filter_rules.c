/*
 * The rule file, condition, JSON path and timestamp parsers of pgcdc-filter. The first line is a
 * rule, or a part of one, and the second a row to which it is applied.
 */
#include "format/scanner.h"
#include "fuzz.h"
#include "tools/filter/compiled_rule.h"
#include "tools/filter/row_condition.h"
#include "tools/filter/rule_file.h"
#include "tools/filter/value_masker.h"

/* glibc's regcomp() takes exponential time and memory on nested repetitions in a name pattern. */
static bool has_repetition(struct span text)
{
    return memchr(text.data, '{', text.len) || memmem(text.data, text.len, "++", 2);
}

static void parse_rule_file(struct span text)
{
    struct rule_collection collection = {0};
    struct error err = {0};

    REQUIRE(rule_collection_add_file(&collection, text, &err) || err.status == STATUS_LOCAL);
    rule_collection_release(&collection);
    error_clear(&err);
}

static void evaluate_condition(const struct condition *condition, const struct fields *row)
{
    struct condition_scratch scratch = {0};
    struct error err = {0};
    struct row_condition *bound = row_condition_new(condition, NULL, &err);

    if (bound) {
        row_condition_evaluate(bound, &(struct row_values){row, row, row}, &scratch);
        row_condition_free(bound);
    }
    condition_scratch_release(&scratch);
    error_clear(&err);
}

static void apply_mask(const struct mask *mask, const struct fields *row)
{
    static const struct hasher HASHER;
    struct value_masker masker = {.format.hasher = &HASHER};
    struct column_masks masks = {&mask, 1, codec_get_by_oid(0), false, false};
    struct error err = {0};
    struct buf masked = {0};

    for (size_t i = 0; i < row->count; i++) {
        masked.len = 0;
        buf_add_char(&masked, '[');
        if (!value_is_set(row->items[i].value) ||
            !value_masker_write(&masker, &masks, row->items[i].value, &masked, &err))
            continue;
        buf_add_char(&masked, ']');
        REQUIRE(fields_are_valid(buf_get_span(&masked)));
    }
    buf_release(&masked);
    value_masker_release(&masker);
    error_clear(&err);
}

/* Applies the rule that is `prefix` followed by `rest`, if that is valid. */
static void apply_rule(enum rule_kind kind, const char *prefix, struct span rest,
                       const struct fields *row)
{
    char *text = mem_format("%s%.*s", prefix, SPAN_ARGS(rest));
    struct compiled_rule compiled = {0};
    struct error err = {0};
    struct filter_rule rule;

    if (filter_rule_parse(&rule, kind, text, &err) && compiled_rule_init(&compiled, &rule, &err)) {
        if (kind == RULE_WHERE)
            evaluate_condition(&compiled.condition, row);
        else
            apply_mask(&compiled.mask, row);
    }
    compiled_rule_release(&compiled);
    filter_rule_release(&rule);
    error_clear(&err);
    free(text);
}

static void convert_to_every_type(struct span text)
{
    static const struct enum_type NO_LABELS;
    struct comparable_memory memory = {0};
    struct partition_value value;

    for (int type = TYPE_OTHER; type <= TYPE_JSON; type++)
        comparable_parse(&value, (struct comparable_type){(enum type_class)type, &NO_LABELS}, text,
                         &memory);
    comparable_memory_release(&memory);
}

int LLVMFuzzerTestOneInput(const char *data, size_t size)
{
    static const char *const METHODS[] = {"email", "name", "phone", "date", "shift"};
    struct span rest = {data, size};
    struct fields row = {0};
    struct error err = {0};

    if (!size)
        return 0;
    if (!has_repetition(rest))
        parse_rule_file(rest);

    struct span rule = next_line(&rest);

    if (!rest.len || !fields_scan(&row, next_line(&rest), &err))
        row.count = 0;
    convert_to_every_type(rule);
    apply_rule(RULE_WHERE, "t:", rule, &row);
    apply_rule(RULE_MASK, "t.c:$", rule, &row);
    apply_rule(RULE_MASK, "t.c=", span_from_text(METHODS[size % COUNT_OF(METHODS)]), &row);
    fields_release(&row);
    error_clear(&err);
    return 0;
}
