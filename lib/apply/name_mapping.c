/* Parses the rules of --map, and applies them to table names. */
#include "apply/name_mapping.h"

#include <stdlib.h>

#include "base/identifier.h"
#include "model/table_schema.h"

/* In a rule for a whole schema, both relnames are NULL. */
struct name_mapping_rule {
    struct table_name source;
    struct table_name target;
};

void table_name_release(struct table_name *name)
{
    free(name->nspname);
    free(name->relname);
    *name = (struct table_name){0};
}

bool table_name_equal(struct table_name a, struct table_name b)
{
    return nullable_text_equals(a.nspname, b.nspname) && nullable_text_equals(a.relname, b.relname);
}

/* Parses NAME or NAME.NAME at *text, and the `terminator` that must follow it. */
static bool parse_qualified_name(const char **text, struct table_name *name, char terminator)
{
    static const char DELIMITERS[] = ".= ";

    name->nspname = identifier_parse(text, DELIMITERS, IDENTIFIER_FOLD_CASE);
    if (name->nspname && **text == '.') {
        ++*text;
        name->relname = identifier_parse(text, DELIMITERS, IDENTIFIER_FOLD_CASE);
        if (!name->relname)
            return false;
    }
    return name->nspname && *(*text)++ == terminator;
}

static bool parse_mapping_rule(const char *text, struct name_mapping_rule *rule)
{
    if (!parse_qualified_name(&text, &rule->source, '=') ||
        !parse_qualified_name(&text, &rule->target, '\0'))
        return false;
    if (rule->source.relname && !rule->target.relname)
        rule->target =
            (struct table_name){mem_copy_text(rule->source.nspname), rule->target.nspname};
    return !rule->source.relname == !rule->target.relname;
}

bool name_mapping_parse(struct name_mapping *mapping, struct text_list rules, struct error *err)
{
    mapping->rules = mem_alloc_zeroed(rules.count, sizeof *mapping->rules);
    for (size_t i = 0; i < rules.count; i++) {
        struct name_mapping_rule *rule = &mapping->rules[mapping->count++];

        if (!parse_mapping_rule(rules.items[i], rule)) {
            error_set(err, STATUS_LOCAL, "invalid --map \"%s\"", rules.items[i]);
            return error_hint(err, "Write SCHEMA=SCHEMA or SCHEMA.TABLE=SCHEMA.TABLE.");
        }
        for (size_t j = 0; j < i; j++)
            if (table_name_equal(rule->source, mapping->rules[j].source) &&
                !table_name_equal(rule->target, mapping->rules[j].target))
                return error_set(err, STATUS_LOCAL, "--map \"%s\" contradicts --map \"%s\"",
                                 rules.items[i], rules.items[j]);
    }
    return true;
}

void name_mapping_release(struct name_mapping *mapping)
{
    for (size_t i = 0; i < mapping->count; i++) {
        table_name_release(&mapping->rules[i].source);
        table_name_release(&mapping->rules[i].target);
    }
    free(mapping->rules);
    *mapping = (struct name_mapping){0};
}

struct table_name name_mapping_map_table(const struct name_mapping *mapping,
                                         const char *schema_name, const char *table_name)
{
    const char *target_schema_name = schema_name;

    for (size_t i = 0; i < mapping->count; i++) {
        const struct name_mapping_rule *rule = &mapping->rules[i];

        if (strcmp(rule->source.nspname, schema_name) != 0)
            continue;
        if (!rule->source.relname)
            target_schema_name = rule->target.nspname;
        else if (strcmp(rule->source.relname, table_name) == 0)
            return (struct table_name){mem_copy_text(rule->target.nspname),
                                       mem_copy_text(rule->target.relname)};
    }
    return (struct table_name){mem_copy_text(target_schema_name), mem_copy_text(table_name)};
}
