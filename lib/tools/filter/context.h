/* What the modules of pgcdc-filter share: the rules, their state, and the tables that the producer
 * has listed. */
#ifndef PGCDC_TOOLS_FILTER_CONTEXT_H
#define PGCDC_TOOLS_FILTER_CONTEXT_H

#include "tools/filter/compiled_rule.h"
#include "tools/filter/rule_state.h"
#include "tools/filter/value_masker.h"

struct filter_context {
    struct filter_rules rules;
    struct compiled_rule *compiled_rules; /* one for each rule */
    struct filter_rule *passes;           /* of --pass */
    size_t pass_count;
    struct rule_state state;
    struct hasher hasher;
    struct value_masker masker;
    bool has_listing;          /* the producer has listed tables in this run */
    struct map listed_names;   /* by oid: the schema name, a NUL, and the table name */
    struct map keyless_tables; /* the labels of the tables whose lost key has been logged */
    struct map source_labels;  /* by the label in the output, if no tables are listed */
    struct buf scratch;
};

/* Returns the parsed argument of `rule`, an item of context->rules. */
static inline const struct compiled_rule *
filter_context_get_compiled(const struct filter_context *context, const struct filter_rule *rule)
{
    return &context->compiled_rules[rule - context->rules.items];
}

#endif
