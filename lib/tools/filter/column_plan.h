/* What the rules of a table do to one of its columns. */
#ifndef PGCDC_TOOLS_FILTER_COLUMN_PLAN_H
#define PGCDC_TOOLS_FILTER_COLUMN_PLAN_H

#include "tools/filter/context.h"

/* The rules that apply to one table, except --table and --exclude-table. */
struct table_rules {
    struct filter_rule **items;
    size_t count;
    bool has[RULE_KINDS];
};

struct planned_column {
    char *name;
    size_t name_len;
    enum rule_kind kind; /* RULE_NONE, or how it is protected */
    bool is_unlisted;    /* it is dropped only because --keep does not name it */
    bool is_opaque;      /* its type is a number, uuid, enum or time, which names nobody */
    int number;          /* 0 if it is not known */
    const struct codec *codec;
    struct column_masks masks; /* empty unless a --mask with a method or a path applies */
    const char *new_name;      /* of --rename; or NULL */
};

/*
 * Plans the column that has `name` in the rows, and `current_name` in the catalog, which may be
 * newer. `current_name` may be NULL.
 */
struct planned_column planned_column_create(const struct filter_context *context,
                                            const struct table_rules *rules, struct span name,
                                            const char *current_name);
void planned_column_release(struct planned_column *column);
/* Returns true if the column is masked or hashed into a value of type text. */
bool planned_column_becomes_text(const struct planned_column *column);
/* Appends the JSON that replaces the non-null `value` of a masked or hashed column. */
bool planned_column_write_value(struct filter_context *context, const struct planned_column *column,
                                struct value value, struct buf *out, struct error *err);

#endif
