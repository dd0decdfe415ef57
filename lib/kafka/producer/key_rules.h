/* The rules of --key, which choose the columns of a table's record keys. */
#ifndef PGCDC_KAFKA_PRODUCER_KEY_RULES_H
#define PGCDC_KAFKA_PRODUCER_KEY_RULES_H

#include "base/error.h"
#include "model/table_schema.h"

struct key_rules;

/* Parses rules of the form TABLE=COLUMN,... or Debezium's TABLE:COLUMN,... Returns NULL on failure.
 */
struct key_rules *key_rules_parse(struct text_list arguments, struct error *err);
/* Frees the rules. Accepts NULL. */
void key_rules_free(struct key_rules *rules);
/*
 * Returns a new reference to `schema` with the key of the last matching rule, or to `schema` itself
 * if no rule changes its key. Returns NULL if the rule names a missing column.
 */
struct table_schema *key_rules_apply(const struct key_rules *rules,
                                     const struct table_schema *schema, struct error *err);

#endif
