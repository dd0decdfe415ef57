/* A --where condition that is bound to the columns of one table, and evaluated on its rows. */
#ifndef PGCDC_TOOLS_FILTER_ROW_CONDITION_H
#define PGCDC_TOOLS_FILTER_ROW_CONDITION_H

#include "model/change.h"
#include "tools/filter/comparable.h"
#include "tools/filter/condition.h"

/* In this order, the match of several conditions is the minimum of theirs. */
enum row_match {
    ROW_EXCLUDED,  /* the condition is false or NULL */
    ROW_UNDECIDED, /* that depends on a value that the line lacks */
    ROW_INCLUDED,
};

/* Starts zeroed. It is reused from row to row, and may serve all conditions. */
struct condition_scratch {
    struct comparable_memory memory;
    struct buf unescaped;
};

/* What a line says about one version of a row. */
struct row_values {
    const struct fields *row;
    const struct fields *key;
    const struct fields *unchanged; /* the names of omitted columns, which are not NULL */
};

struct row_condition;

/*
 * Binds `condition`, which it borrows, to the resolved `schema`. Without a schema, each column has
 * the type of its literal. Returns NULL, with STATUS_PERMANENT, if a column or a literal does not
 * fit.
 */
struct row_condition *row_condition_new(const struct condition *condition,
                                        const struct table_schema *schema, struct error *err);
void row_condition_free(struct row_condition *bound);
/* Returns true if the condition reads the column with the attnum `number`. */
bool row_condition_uses_column(const struct row_condition *bound, int number);
/* Evaluates the condition on the row that has `values`. */
enum row_match row_condition_evaluate(struct row_condition *bound, const struct row_values *values,
                                      struct condition_scratch *scratch);
void condition_scratch_release(struct condition_scratch *scratch);

#endif
