/*
 * Parses table_storage.bound. That text has, for each level of the partition tree, a slash, the key
 * columns as an array literal with NULL for an expression, the expressions' node tree, and then the
 * bound specification as the server prints it; or DEFAULT and a hash of the siblings' bounds.
 */
#ifndef PGCDC_MODEL_PARTITION_BOUND_H
#define PGCDC_MODEL_PARTITION_BOUND_H

#include "model/partition_value.h"

enum partition_strategy { PARTITION_RANGE, PARTITION_LIST, PARTITION_HASH, PARTITION_DEFAULT };

/* The condition that one level of the tree puts on a row. */
struct bound_level {
    enum partition_strategy strategy;
    bool is_evaluable; /* the values are converted, and compare or hash as on the source */
    size_t key_count;
    const char **key_names; /* NULL for an expression */
    size_t *key_indexes;    /* into the schema's columns; valid if `is_evaluable` */
    /* A list's values; or a range's lower bound and then its upper bound, `key_count` each. */
    struct partition_value *values;
    size_t value_count;
    int64_t modulus;
    int64_t remainder;

    /* These are parts of the parsed text. */
    struct span expressions;
    struct span spec; /* empty for a default partition */
    /* These identify nodes in any tree with the same column names. */
    struct span key_path; /* the levels above, and this level's key */
    struct span path;     /* the same with this level's `spec` */
};

struct leaf_bound {
    struct bound_level *levels; /* from the root down */
    size_t level_count;         /* 0 if the text is NULL or invalid */
    bool is_evaluable;          /* it has levels, and all of them are */
};

/* Returns the bound `text` of a leaf of `schema`. It borrows `text`, and allocates in `arena`. */
struct leaf_bound leaf_bound_parse(const char *text, const struct table_schema *schema,
                                   struct arena *arena);
/* Returns true if a level of `bound` is a default partition. */
bool leaf_bound_has_default(const struct leaf_bound *bound);
/* Returns `text` with the column names of `new_schema` instead of those of `old_schema`, for
 * free(). */
char *leaf_bound_rename_columns(const char *text, const struct table_schema *old_schema,
                                const struct table_schema *new_schema);

enum bound_overlap {
    BOUNDS_DISJOINT,
    BOUNDS_OVERLAP,
    BOUNDS_OVERLAP_BY_DEFAULT, /* only because a default partition takes what no sibling does */
};

/*
 * Returns whether the leaf `current` may hold rows that the leaf `former` held. Ranges that are not
 * evaluable count as overlapping only if they share an endpoint.
 */
enum bound_overlap leaf_bound_get_overlap(const struct leaf_bound *former,
                                          const struct leaf_bound *current);
/* Returns true if the list level `level` has `value`. */
bool bound_level_has_value(const struct bound_level *level, const struct partition_value *value);

#endif
