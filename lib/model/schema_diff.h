/*
 * The one column matcher: which columns were added, dropped, renamed or retyped between two schemas
 * of a table, and which column of the target's table each one corresponds to.
 */
#ifndef PGCDC_MODEL_SCHEMA_DIFF_H
#define PGCDC_MODEL_SCHEMA_DIFF_H

#include "model/table_schema.h"

/* What happened to one column of the new schema. */
struct column_diff {
    int old_index;                   /* -1 if the column was added */
    const struct column *old_column; /* NULL if the column was added */
    bool is_renamed;
    bool is_retyped; /* its declared type, base type or type modifier differs */
};

/* Borrows both schemas. */
struct schema_diff {
    const struct table_schema *old_schema; /* NULL for a new table, whose columns are all added */
    const struct table_schema *new_schema;
    struct column_diff *columns; /* one for each new column */
    int *new_indexes;            /* for each old column: its new index, or -1 if it was dropped */
    size_t added_count;
    size_t dropped_count;
    size_t renamed_count;
    size_t retyped_count;
    bool is_key_changed;   /* other columns form the key; false for a new table */
    bool is_key_reordered; /* the same columns form the key, in another order */
};

/* Compares the schemas. `old_schema` may be NULL. */
void schema_diff_init(struct schema_diff *diff, const struct table_schema *old_schema,
                      const struct table_schema *new_schema);
/* Safe on a zeroed struct. */
void schema_diff_release(struct schema_diff *diff);

/*
 * Returns the index in `old_schema` of the column that became new_schema->columns[new_index], or -1
 * if that column was added. Columns match by attnum where both have one, and otherwise by name.
 */
int schema_diff_find_old_column(const struct table_schema *old_schema,
                                const struct table_schema *new_schema, size_t new_index);
/* Returns true if the same columns form both keys, in any order and under any names. */
bool schema_diff_has_same_key(const struct table_schema *old_schema,
                              const struct table_schema *new_schema);

enum {
    TARGET_COLUMN_MISSING = -1, /* the target's table lacks the column */
    TARGET_COLUMN_IGNORED = -2, /* it lacks the column, which must not be added again */
};

/* The actual columns of a target's table, which a user may have altered, by their indexes. */
struct target_column_lookup {
    size_t column_count;
    /* Returns the column with this name by the target's rules, or TARGET_COLUMN_MISSING. */
    int (*find_by_name)(void *context, const char *name);
    /* Returns the column that stores the old schema's column `old_index`, or one of the constants
     * above. NULL means the column with its name. */
    int (*find_old_column)(void *context, size_t old_index);
    void *context;
    bool ignores_old_schema; /* the table is already migrated, so only the new names count */
    bool reuses_dropped;     /* an added column may use a dropped one that has its name */
};

struct target_column_match {
    int *target_indexes; /* for each new column: a target column, or one of the constants above */
    bool *is_dropped; /* for each target column: the source dropped it, and it has its old name */
};

/* Matches the new columns with the target's: first through the old schema, then by name. */
void schema_diff_match_target(const struct schema_diff *diff,
                              const struct target_column_lookup *lookup,
                              struct target_column_match *match);
/* Safe on a zeroed struct. */
void target_column_match_release(struct target_column_match *match);

#endif
