/*
 * Finds the values that a user's mapping would index as another number, or not at all. The server
 * truncates and rounds without an error, and searches would then give wrong results.
 */
#ifndef PGCDC_TARGET_KV_OPENSEARCH_PRECISION_H
#define PGCDC_TARGET_KV_OPENSEARCH_PRECISION_H

#include "target/kv/opensearch/mapping.h"

/* A column whose field has another numeric type than pgcdc would give it. */
struct precision_check {
    size_t column_index;
    const struct opensearch_numeric_type *type;
    double scaling_factor; /* 0 unless it is a scaled_float */
    bool accepts_non_numbers;
};

/* Fills `check` and returns true if `field` can alter the values of the column. */
bool precision_check_init(struct precision_check *check, const struct table_schema *schema,
                          size_t column_index, const struct opensearch_field *field);
/* Returns the name of the field's type. */
const char *precision_get_type_name(const struct precision_check *check);
/* Returns the text of `value`, or of its first element, that the field cannot hold exactly; or
 * NULL. The caller frees it. */
char *precision_find_inexact_number(const struct precision_check *check, struct value value);

#endif
