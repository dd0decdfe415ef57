/* Parses --key, and applies it to table schemas. */
#include "kafka/producer/key_rules.h"

#include <stdlib.h>

#include "base/identifier.h"
#include "base/table_pattern.h"

struct key_rule {
    char *pattern_text;
    struct table_pattern pattern;
    char **columns;
    size_t column_count;
};

struct key_rules {
    size_t count;
    struct key_rule items[];
};

/* Returns false if a name in the comma-separated `list` is invalid. */
static bool parse_column_list(struct key_rule *rule, const char *list)
{
    do {
        char *name = identifier_parse(&list, ",", IDENTIFIER_KEEP_CASE);

        if (!name)
            return false;
        rule->columns = mem_resize(rule->columns, rule->column_count + 1, sizeof(char *));
        rule->columns[rule->column_count++] = name;
    } while (*list++);
    return true;
}

static bool parse_rule(struct key_rule *rule, const char *text, struct error *err)
{
    const char *separator = identifier_find_delimiter(text, "=:");

    if (!*separator || separator == text || !parse_column_list(rule, separator + 1))
        return error_set(err, STATUS_LOCAL, "--key needs TABLE=COLUMN[,COLUMN]..., not \"%s\"",
                         text);
    rule->pattern_text = mem_copy_span(text, (size_t)(separator - text));
    return table_pattern_compile(&rule->pattern, rule->pattern_text, err);
}

struct key_rules *key_rules_parse(struct text_list arguments, struct error *err)
{
    struct key_rules *rules =
        mem_alloc_zeroed(1, sizeof *rules + arguments.count * sizeof *rules->items);

    rules->count = arguments.count;
    for (size_t i = 0; i < arguments.count; i++)
        if (!parse_rule(&rules->items[i], arguments.items[i], err)) {
            key_rules_free(rules);
            return NULL;
        }
    return rules;
}

void key_rules_free(struct key_rules *rules)
{
    for (size_t i = 0; rules && i < rules->count; i++) {
        struct key_rule *rule = &rules->items[i];

        while (rule->column_count)
            free(rule->columns[--rule->column_count]);
        free(rule->columns);
        table_pattern_release(&rule->pattern);
        free(rule->pattern_text);
    }
    free(rules);
}

struct table_schema *key_rules_apply(const struct key_rules *rules,
                                     const struct table_schema *schema, struct error *err)
{
    struct table_schema draft = *schema;

    for (const struct key_rule *rule = rules->items; rule && rule < rules->items + rules->count;
         rule++)
        if (table_pattern_matches(&rule->pattern, schema->nspname, schema->relname))
            draft.key_names = (struct text_list){(const char **)rule->columns, rule->column_count};
    if (text_list_equals(draft.key_names, schema->key_names))
        return table_schema_ref(schema);
    for (size_t i = 0; i < draft.key_names.count; i++) {
        if (table_schema_find_column(schema, span_from_text(draft.key_names.items[i])) < 0) {
            error_set(err, STATUS_LOCAL, "--key names column \"%s\", which table %s does not have",
                      draft.key_names.items[i], schema->label);
            return NULL;
        }
    }
    return table_schema_new(&draft, err);
}
