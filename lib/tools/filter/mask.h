/* The argument of a --mask rule: its method, and the JSON path to which the method applies. */
#ifndef PGCDC_TOOLS_FILTER_MASK_H
#define PGCDC_TOOLS_FILTER_MASK_H

#include "model/filter_rules.h"
#include "model/table_schema.h"
#include "tools/filter/format_mask.h"

#define MASK_TEXT "***"

enum json_step_kind { JSON_STEP_KEY, JSON_STEP_ANY_KEY, JSON_STEP_INDEX, JSON_STEP_ANY_INDEX };

struct json_step {
    enum json_step_kind kind;
    char *key;
    size_t index;
};

/* Without `format` and `constant`, the mask writes NULL. */
struct mask {
    const struct filter_rule *rule;
    format_mask_fn *format;
    const char *constant;
    struct json_step *steps;
    size_t step_count;
};

/* Parses the method and path of `rule`. Invalid ones are STATUS_LOCAL. Release `mask` in either
 * case. */
bool mask_parse(struct mask *mask, const struct filter_rule *rule, struct error *err);
void mask_release(struct mask *mask);
/* Fails with STATUS_PERMANENT if the results of `mask` would not fit `column` of `schema`. */
bool mask_check_column(const struct mask *mask, const struct table_schema *schema,
                       const struct column *column, struct error *err);

#endif
