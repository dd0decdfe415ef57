/* Parses filter rules, and matches them against tables and columns. */
#include "model/filter_rules.h"

#include <stdlib.h>

#include "base/identifier.h"
#include "model/struct_type.h"

static const struct {
    const char *letter;
    const char *word;
} OPERATIONS[] = {{"r", "snapshot"}, {"c", "insert"},   {"u", "update"},
                  {"d", "delete"},   {"t", "truncate"}, {"m", "message"}};

static const char *const OPTION_NAMES[RULE_KINDS] = {
    [RULE_NONE] = "pass",      [RULE_HASH] = "hash",        [RULE_MASK] = "mask",
    [RULE_DROP] = "drop",      [RULE_ONLY] = "table",       [RULE_EXCLUDE] = "exclude-table",
    [RULE_KEEP] = "keep",      [RULE_WHERE] = "where",      [RULE_RENAME] = "rename",
    [RULE_MASK_PATH] = "mask", [RULE_MASK_FORMAT] = "mask",
};

#define STRUCT struct filter_spec
static const struct struct_type FILTER_SPEC_TYPE = STRUCT_TYPE(
    EMBEDDED(rules[RULE_NONE], TEXT_LIST_TYPE), EMBEDDED(rules[RULE_HASH], TEXT_LIST_TYPE),
    EMBEDDED(rules[RULE_MASK], TEXT_LIST_TYPE), EMBEDDED(rules[RULE_DROP], TEXT_LIST_TYPE),
    EMBEDDED(rules[RULE_ONLY], TEXT_LIST_TYPE), EMBEDDED(rules[RULE_EXCLUDE], TEXT_LIST_TYPE),
    EMBEDDED(rules[RULE_KEEP], TEXT_LIST_TYPE), EMBEDDED(rules[RULE_WHERE], TEXT_LIST_TYPE),
    EMBEDDED(rules[RULE_RENAME], TEXT_LIST_TYPE), EMBEDDED(only_ops, TEXT_LIST_TYPE),
    EMBEDDED(excluded_ops, TEXT_LIST_TYPE), WIRE_LAYOUT);
#undef STRUCT

#define STRUCT struct filter_list
const struct struct_type FILTER_LIST_TYPE = STRUCT_TYPE(ARRAY(items, count, FILTER_SPEC_TYPE));
#undef STRUCT

static char *find_last_unquoted_dot(char *text)
{
    const char *last = NULL;

    for (const char *dot = identifier_find_delimiter(text, "."); *dot;
         dot = identifier_find_delimiter(dot + 1, "."))
        last = dot;
    return last ? text + (last - text) : NULL;
}

const char *rule_kind_get_option(enum rule_kind kind)
{
    return OPTION_NAMES[kind];
}

/* Returns `length` bytes of `text` without the spaces at their end. The caller frees them. */
static char *copy_trimmed(const char *text, size_t length)
{
    while (length && text[length - 1] == ' ')
        length--;
    return mem_copy_span(text, length);
}

/* Splits rule->text into the selector, the JSON path and the argument. */
static void split_rule_text(struct filter_rule *rule)
{
    bool has_method = rule->kind == RULE_MASK || rule->kind == RULE_RENAME;
    const char *text = rule->text;
    const char *end = identifier_find_delimiter(text, rule->kind == RULE_WHERE ? ":"
                                                      : has_method             ? "="
                                                                               : "");
    const char *path = rule->kind == RULE_MASK ? identifier_find_delimiter(text, ":") : end;

    if (*end)
        rule->argument = end + 1 + strspn(end + 1, " ");
    if (path < end && path[1] == '$') {
        rule->json_path = copy_trimmed(path + 1, (size_t)(end - path - 1));
        end = path;
    }
    rule->selector = *end ? copy_trimmed(text, (size_t)(end - text)) : mem_copy_text(text);
}

static enum rule_kind classify_mask(const struct filter_rule *rule)
{
    if (rule->json_path)
        return RULE_MASK_PATH;
    return !rule->argument || strcmp(rule->argument, MASK_METHOD_NULL) == 0 ||
                   text_has_prefix(rule->argument, MASK_CONSTANT_PREFIX)
               ? RULE_MASK
               : RULE_MASK_FORMAT;
}

static bool refuse_rule(const struct filter_rule *rule, struct error *err)
{
    error_set(err, STATUS_LOCAL, "invalid rule %s", rule->label);
    return error_hint(
        err, "Write %s, and put a name with capitals or punctuation in double quotes.",
        rule->kind == RULE_WHERE    ? "\"TABLE: CONDITION\""
        : rule->kind == RULE_RENAME ? "TABLE=NAME, TABLE=SCHEMA.NAME or TABLE.COLUMN=NAME"
                                    : "TABLE.COLUMN or SCHEMA.TABLE.COLUMN");
}

static bool names_whole_tables(const struct filter_rule *rule)
{
    if (rule->kind == RULE_RENAME)
        return !*identifier_find_delimiter(rule->selector, ".") ||
               *identifier_find_delimiter(rule->argument, ".");
    return rule->kind == RULE_ONLY || rule->kind == RULE_EXCLUDE || rule->kind == RULE_WHERE;
}

bool filter_rule_parse(struct filter_rule *rule, enum rule_kind kind, const char *text,
                       struct error *err)
{
    *rule = (struct filter_rule){.kind = kind, .text = text};
    rule->label = mem_format("--%s %s", OPTION_NAMES[kind], text);
    split_rule_text(rule);
    rule->table_pattern = mem_copy_text(rule->selector);
    if (kind == RULE_MASK)
        rule->kind = classify_mask(rule);
    if ((kind == RULE_WHERE || kind == RULE_RENAME) && !rule->argument)
        return refuse_rule(rule, err);
    if (names_whole_tables(rule))
        return table_pattern_compile(&rule->tables, rule->table_pattern, err);

    char *dot = find_last_unquoted_dot(rule->table_pattern);
    if (!dot)
        return refuse_rule(rule, err);
    *dot = '\0';
    rule->column_pattern = dot + 1;
    /* A column is matched like a table without a schema. */
    return (table_pattern_compile(&rule->tables, rule->table_pattern, err) &&
            table_pattern_compile(&rule->columns, rule->column_pattern, err) &&
            (kind != RULE_RENAME || rule->tables.has_schema ||
             table_pattern_compile(&rule->qualified_table, rule->selector, err))) ||
           refuse_rule(rule, err);
}

void filter_rule_release(struct filter_rule *rule)
{
    table_pattern_release(&rule->tables);
    table_pattern_release(&rule->columns);
    table_pattern_release(&rule->qualified_table);
    free(rule->selector);
    free(rule->table_pattern);
    free(rule->json_path);
    free(rule->redacted_text);
    free(rule->label);
}

static bool *get_drop_flag(struct filter_rules *rules, size_t operation_index)
{
    return &rules->drops_op[(int)*OPERATIONS[operation_index].letter];
}

static bool set_operation_dropped(struct filter_rules *rules, struct span name, bool is_dropped,
                                  struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(OPERATIONS); i++) {
        if (span_equals_text(name, OPERATIONS[i].word) ||
            span_equals_text(name, OPERATIONS[i].letter)) {
            *get_drop_flag(rules, i) = is_dropped;
            return true;
        }
    }
    error_set(err, STATUS_LOCAL, "unknown operation \"%.*s\"", SPAN_ARGS(name));
    return error_hint(err, "Give r, c, u, d, t or m; or snapshot, insert, update, delete, "
                           "truncate or message.");
}

/* Each of `lists` names operations, separated by commas or spaces. */
static bool parse_operation_lists(struct filter_rules *rules, struct text_list lists,
                                  bool is_dropped, struct error *err)
{
    for (size_t i = 0; i < lists.count; i++) {
        const char *rest = lists.items[i];

        do {
            struct span name = {rest, strcspn(rest, ", ")};

            if (!set_operation_dropped(rules, name, is_dropped, err))
                return false;
            rest += name.len + strspn(rest + name.len, ", ");
        } while (*rest);
    }
    return true;
}

bool filter_rules_parse(struct filter_rules *rules, const struct filter_spec *spec,
                        struct error *err)
{
    size_t rule_count = 0;

    for (size_t kind = 0; kind < RULE_KINDS; kind++)
        rule_count += spec->rules[kind].count;
    *rules = (struct filter_rules){.items = mem_alloc_zeroed(rule_count, sizeof *rules->items)};
    for (size_t kind = 0; kind < RULE_KINDS; kind++) {
        for (size_t i = 0; i < spec->rules[kind].count; i++) {
            rules->has[kind] = true;
            if (!filter_rule_parse(&rules->items[rules->count++], (enum rule_kind)kind,
                                   spec->rules[kind].items[i], err))
                return false;
        }
    }
    for (size_t i = 0; i < COUNT_OF(OPERATIONS); i++)
        *get_drop_flag(rules, i) = spec->only_ops.count > 0;
    return parse_operation_lists(rules, spec->only_ops, false, err) &&
           parse_operation_lists(rules, spec->excluded_ops, true, err);
}

struct filter_spec filter_rules_to_spec(const struct filter_rules *rules, struct arena *arena)
{
    struct filter_spec spec = {.excluded_ops.items =
                                   arena_alloc(arena, COUNT_OF(OPERATIONS) * sizeof(char *))};

    for (size_t kind = 0; kind < RULE_KINDS; kind++)
        spec.rules[kind].items = arena_alloc(arena, rules->count * sizeof(char *));
    for (size_t i = 0; i < rules->count; i++) {
        const struct filter_rule *rule = &rules->items[i];
        bool is_mask = rule->kind == RULE_MASK_PATH || rule->kind == RULE_MASK_FORMAT;
        struct text_list *texts = &spec.rules[is_mask ? RULE_MASK : rule->kind];

        texts->items[texts->count++] = rule->redacted_text ? rule->redacted_text : rule->text;
    }
    for (size_t i = 0; i < COUNT_OF(OPERATIONS); i++)
        if (rules->drops_op[(int)*OPERATIONS[i].letter])
            spec.excluded_ops.items[spec.excluded_ops.count++] = OPERATIONS[i].letter;
    return spec;
}

void filter_rules_release(struct filter_rules *rules)
{
    for (size_t i = 0; i < rules->count; i++)
        filter_rule_release(&rules->items[i]);
    free(rules->items);
    *rules = (struct filter_rules){0};
}

bool filter_rules_is_empty(const struct filter_rules *rules)
{
    return !rules->count && !memchr(rules->drops_op, true, sizeof rules->drops_op);
}

static bool matches_either_name(const struct table_pattern *pattern,
                                const struct filter_table *table)
{
    return pattern->text &&
           (table_pattern_matches(pattern, table->nspname, table->relname) ||
            (table->listed_nspname &&
             table_pattern_matches(pattern, table->listed_nspname, table->listed_relname)));
}

bool filter_rule_matches_table(const struct filter_rule *rule, const struct filter_table *table)
{
    return matches_either_name(&rule->tables, table) ||
           matches_either_name(&rule->qualified_table, table);
}

bool filter_rule_protects_columns(const struct filter_rule *rule)
{
    return rule->kind > RULE_NONE && rule->kind <= RULE_DROP;
}

bool filter_rule_renames_table(const struct filter_rule *rule, const struct filter_table *table)
{
    return rule->kind == RULE_RENAME &&
           matches_either_name(rule->column_pattern ? &rule->qualified_table : &rule->tables,
                               table);
}

bool filter_rule_matches_column(const struct filter_rule *rule, const char *name)
{
    return rule->column_pattern && name && table_pattern_matches(&rule->columns, "", name);
}

bool filter_rules_keep_table(const struct filter_rules *rules, const struct filter_table *table)
{
    bool is_selected = !rules->has[RULE_ONLY];

    for (size_t i = 0; i < rules->count; i++) {
        const struct filter_rule *rule = &rules->items[i];

        if (rule->kind == RULE_EXCLUDE && filter_rule_matches_table(rule, table))
            return false;
        is_selected |= rule->kind == RULE_ONLY && filter_rule_matches_table(rule, table);
    }
    return is_selected;
}

bool filter_rule_includes(const struct filter_rule *rule, const struct filter_rule *other)
{
    return table_pattern_includes(&rule->tables, &other->tables) &&
           (!rule->column_pattern ||
            (other->column_pattern && table_pattern_includes(&rule->columns, &other->columns)));
}

bool filter_rules_retain_rows(const struct filter_rules *rules)
{
    return rules->drops_op['d'] || rules->drops_op['t'];
}

struct filter_list filter_list_copy(struct filter_list list)
{
    list.items =
        list.count ? struct_array_copy(&FILTER_SPEC_TYPE, list.items, list.count, 0) : NULL;
    return list;
}

void filter_list_release(struct filter_list *list)
{
    free((void *)list->items);
    *list = (struct filter_list){0};
}

bool filter_list_equals(struct filter_list a, struct filter_list b)
{
    return struct_array_equals(&FILTER_LIST_TYPE, &a, &b, 1);
}
