/* The lines of the filter's state file. */
#ifndef PGCDC_TOOLS_FILTER_RULE_STATE_JSON_H
#define PGCDC_TOOLS_FILTER_RULE_STATE_JSON_H

#include "base/buf.h"
#include "base/cli.h"

enum rule_fact_kind { RULE_FACT_MATCH, RULE_FACT_BASELINE, RULE_FACT_EXCLUDED_COLUMNS };
/* The three column options share their facts, so that one can replace another. */
enum rule_fact_scope {
    RULE_SCOPE_COLUMN,
    RULE_SCOPE_KEPT_TABLE,
    RULE_SCOPE_EXCLUDED_TABLE,
    RULE_SCOPE_KEPT_COLUMN,
    RULE_SCOPE_CONDITION,
    RULE_SCOPE_RENAME,
    RULE_SCOPES
};

/* What one rule has matched in one source database. All pointers are borrowed. */
struct rule_fact {
    const char *system_id;
    const char *database;
    enum rule_fact_scope scope;
    const char *rule_text;
    enum rule_fact_kind kind;
    uint32_t oid; /* RULE_FACT_MATCH, with `number` */
    int number;
    const uint32_t *table_oids; /* RULE_FACT_BASELINE */
    size_t table_count;
    struct text_list column_names; /* RULE_FACT_EXCLUDED_COLUMNS */
};

typedef void rule_fact_fn(void *context, const struct rule_fact *fact);

/* Parses `line`, and passes its fact to `on_fact`. Ignores a line that is torn or malformed. */
void rule_fact_parse(struct span line, rule_fact_fn *on_fact, void *context);
/* Appends `fact` as one line. */
void rule_fact_write(const struct rule_fact *fact, struct buf *out);

#endif
