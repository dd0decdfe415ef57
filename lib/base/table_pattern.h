/* Name patterns as in pg_dump: [SCHEMA.]NAME, folded to lower case outside double quotes, with *
 * and ? and psql's regular expression operators. */
#ifndef PGCDC_BASE_TABLE_PATTERN_H
#define PGCDC_BASE_TABLE_PATTERN_H

#include <regex.h>

#include "base/error.h"

struct table_pattern {
    const char *text; /* borrowed */
    bool has_schema;
    bool has_name;
    regex_t schema;
    regex_t name;
};

/* Compiles [SCHEMA.]NAME. An invalid `text` is STATUS_LOCAL. Release `pattern` in either case. */
bool table_pattern_compile(struct table_pattern *pattern, const char *text, struct error *err);
/* Compiles SCHEMA into a pattern that matches every name in such schemas. */
bool table_pattern_compile_schema(struct table_pattern *pattern, const char *text,
                                  struct error *err);
/* Safe on a zeroed pattern. */
void table_pattern_release(struct table_pattern *pattern);

/* Returns true if `pattern` matches. A pattern without a schema matches in every schema. */
bool table_pattern_matches(const struct table_pattern *pattern, const char *schema_name,
                           const char *name);
/* Returns true if `pattern` provably matches everything that `other` matches. */
bool table_pattern_includes(const struct table_pattern *pattern, const struct table_pattern *other);
/* Returns true if provably no table matches both patterns. */
bool table_pattern_is_disjoint(const struct table_pattern *a, const struct table_pattern *b);

#endif
