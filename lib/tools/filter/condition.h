/* The syntax tree of a --where condition, which is a subset of SQL's boolean expressions. */
#ifndef PGCDC_TOOLS_FILTER_CONDITION_H
#define PGCDC_TOOLS_FILTER_CONDITION_H

#include "base/arena.h"
#include "base/error.h"

enum operand_kind { OPERAND_NULL, OPERAND_COLUMN, OPERAND_NUMBER, OPERAND_STRING, OPERAND_BOOL };

struct operand {
    enum operand_kind kind;
    const char *text; /* a column's name, or a literal's value */
};

enum condition_kind {
    CONDITION_AND,
    CONDITION_OR,
    CONDITION_NOT,
    CONDITION_IS_TRUE,
    /* These have operands instead of children. */
    CONDITION_COMPARE,
    CONDITION_NOT_DISTINCT, /* IS NULL is this, with NULL as the second operand */
    CONDITION_LIKE,
    CONDITION_ILIKE,
};

enum { ORDER_LESS = 1, ORDER_EQUAL = 2, ORDER_GREATER = 4 };

struct condition_node {
    enum condition_kind kind;
    struct condition_node *first_child;
    struct condition_node *next_sibling;
    struct operand operands[2];
    unsigned accepted_orders; /* a set of ORDER_ flags */
    bool is_list_item;        /* of an IN with several items, which take the column's type */
    size_t index;             /* counts the nodes with operands */
};

struct condition {
    struct condition_node *root;
    size_t comparison_count;
    /* The tokens in a normal form, without literals; and a fingerprint that includes those. */
    struct buf redacted_text;
    uint64_t fingerprint;
    struct arena arena;
};

/* Parses `text`. A syntax error is STATUS_LOCAL. Release `condition` in either case. */
bool condition_parse(struct condition *condition, const char *text, struct error *err);
/* Safe on a zeroed struct. */
void condition_release(struct condition *condition);

#endif
