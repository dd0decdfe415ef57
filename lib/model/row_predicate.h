/* A condition on the partition key columns of a row. Targets evaluate it, or translate it to SQL.
 */
#ifndef PGCDC_MODEL_ROW_PREDICATE_H
#define PGCDC_MODEL_ROW_PREDICATE_H

#include "model/partition_bound.h"

enum predicate_kind {
    PREDICATE_ALL,    /* all operands hold */
    PREDICATE_ANY,    /* one operand holds */
    PREDICATE_NONE,   /* no operand holds */
    PREDICATE_LEVELS, /* the row is within one of `levels` */
};

struct predicate_node {
    enum predicate_kind kind;
    struct predicate_node *first_operand;
    struct predicate_node *next; /* the next operand of its parent */
    /*
     * They are evaluable, and have one key and one strategy, which is not PARTITION_DEFAULT. Ranges
     * are sorted and disjoint. A list is one level with sorted values.
     */
    struct bound_level *levels;
    size_t level_count;
};

struct row_predicate {
    struct table_schema *schema; /* a reference; its columns are those of the rows */
    struct predicate_node *root; /* an empty PREDICATE_ALL at first */
    struct arena arena;          /* for the nodes and their bounds */
    struct arena *scratch;       /* private */
};

/* Returns a predicate that holds for every row of `schema`. */
struct row_predicate *row_predicate_new(const struct table_schema *schema);
/* Frees `predicate`. Accepts NULL. */
void row_predicate_free(struct row_predicate *predicate);

/* Adds an operand of `kind`, which has no operands yet, to `parent`, and returns it. */
struct predicate_node *row_predicate_add_node(struct row_predicate *predicate,
                                              struct predicate_node *parent,
                                              enum predicate_kind kind);
/*
 * Adds to `parent` an operand that holds for the rows within one of `levels`. These are evaluable,
 * have one key and strategy, and must last as long as the predicate.
 */
void row_predicate_add_levels(struct row_predicate *predicate, struct predicate_node *parent,
                              const struct bound_level *const *levels, size_t count);

/*
 * Returns true if `predicate` holds for `row`, which has a value for each column. Returns false if
 * that depends on a value that is absent or invalid.
 */
bool row_predicate_matches(const struct row_predicate *predicate, const struct value *row);
/* Returns true if `predicate` reads the column at `index`. */
bool row_predicate_uses_column(const struct row_predicate *predicate, size_t index);

#endif
