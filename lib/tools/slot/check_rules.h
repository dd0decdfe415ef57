/* The checks of pgcdc-slot check that are one query each. */
#ifndef PGCDC_TOOLS_SLOT_CHECK_RULES_H
#define PGCDC_TOOLS_SLOT_CHECK_RULES_H

#include <stdbool.h>

/* The columns of a rule's query. The last two are optional: a setting to change, and its value. */
enum { RULE_PROBLEM, RULE_FIX, RULE_SETTING, RULE_VALUE };

/*
 * `sql` returns a row for each problem. $1 is the array of table OIDs, $2 the slot's name or null,
 * and $3 the role.
 */
struct check_rule {
    const char *name;
    const char *level;
    bool needs_restart; /* for its setting to take effect */
    const char *sql;
};

/* The rules that always apply. The array ends with a zeroed element. */
extern const struct check_rule CHECK_RULES[];
/* The rule that applies only if the publication does not exist yet. */
extern const struct check_rule PUBLISHING_RULE;

#endif
