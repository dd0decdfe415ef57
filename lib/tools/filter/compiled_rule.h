/* The parsed argument of a rule: a mask, a condition or a new name. */
#ifndef PGCDC_TOOLS_FILTER_COMPILED_RULE_H
#define PGCDC_TOOLS_FILTER_COMPILED_RULE_H

#include "tools/filter/condition.h"
#include "tools/filter/mask.h"

/* The rule's kind says which members are set. */
struct compiled_rule {
    struct mask mask; /* unset for a --mask without a method and a path */
    struct condition condition;
    char *new_nspname; /* NULL if --rename keeps the schema */
    char *new_name;
};

/*
 * Parses the argument of `rule`, and sets its redacted_text. An invalid one is STATUS_LOCAL.
 * Release `compiled` in either case.
 */
bool compiled_rule_init(struct compiled_rule *compiled, struct filter_rule *rule,
                        struct error *err);
/* Safe on a zeroed struct. */
void compiled_rule_release(struct compiled_rule *compiled);

#endif
