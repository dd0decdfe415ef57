/* What the property tests of row operations share. */
#ifndef PGCDC_TESTS_RANDOM_ROWS_H
#define PGCDC_TESTS_RANDOM_ROWS_H

#include <stdlib.h>

#include "model/table_schema.h"

enum { COLUMN_COUNT = 3 };

/* Every run gives the same sequence. */
static inline size_t get_random_below(size_t limit)
{
    static unsigned seed = 1;

    return (size_t)rand_r(&seed) % limit;
}

/* Returns a new reference to a table (k, a, b), whose key is k if `has_key`. */
static inline struct table_schema *create_test_schema(bool has_key)
{
    static const struct column COLUMNS[COLUMN_COUNT] = {{.name = "k", .type = "text"},
                                                        {.name = "a", .type = "text"},
                                                        {.name = "b", .type = "text"}};

    return table_schema_derive(&(struct table_schema){
        .nspname = "s",
        .relname = "t",
        .key_names = {(const char *[]){"k"}, has_key},
        .columns = COLUMNS,
        .column_count = COLUMN_COUNT,
    });
}

#endif
