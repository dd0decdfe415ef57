/* A table as it exists on a SQL target. A dialect reads it, and the migration planner uses it. */
#ifndef PGCDC_TARGET_SQL_TABLE_DEFINITION_H
#define PGCDC_TARGET_SQL_TABLE_DEFINITION_H

#include <stdbool.h>
#include <stddef.h>

struct column_definition {
    char *name;
    char *type;               /* as the target spells it; empty for a column without a type */
    char *default_expression; /* NULL if there is none, or if the dialect does not need it */
    char *inherited_from; /* the quoted name of the table that defines it; NULL for this table */
    int id;               /* survives a rename, like attnum; 0 without `has_column_ids` */
    bool is_not_null;
    bool is_generated;
    bool is_in_primary_key; /* needed only without `can_alter_columns` */
};

/* A list of column ids. The id 0 stands for an expression, or for a column that does not exist. */
struct column_id_list {
    int *ids;
    size_t count;
};

struct index_definition {
    char *name;            /* quoted and qualified; may be NULL if there is a `constraint_name` */
    char *constraint_name; /* the constraint that the index implements, unquoted; or NULL */
    struct column_id_list columns;
    bool is_primary;
    bool is_unique;    /* also set for an exclusion constraint */
    bool is_immediate; /* its constraint is not deferrable */
    bool is_exclusion;
    bool supports_equality;   /* it is valid, not partial, and usable by the = operator */
    bool is_replica_identity; /* by REPLICA IDENTITY USING INDEX */
};

/* The replica identity of a table on the target. */
enum target_identity {
    TARGET_IDENTITY_UNSUPPORTED, /* the target has no logical replication */
    TARGET_IDENTITY_DEFAULT,
    TARGET_IDENTITY_FULL,
    TARGET_IDENTITY_INDEX,
    TARGET_IDENTITY_NOTHING,
};

/* It owns its arrays and strings. A dialect may embed it in a struct with further details. */
struct table_definition {
    struct column_definition *columns;
    size_t column_count;
    struct index_definition *indexes; /* needed only with `can_alter_columns` */
    size_t index_count;
    enum target_identity replica_identity;
    bool is_partitioned;
    bool is_created_by_pgcdc;
};

/* Frees the arrays and strings of `definition`, and zeroes it. */
void table_definition_release(struct table_definition *definition);

/* Returns the column `name`, or NULL. With `ignores_case`, ASCII letters match in either case. */
const struct column_definition *
table_definition_find_column(const struct table_definition *definition, const char *name,
                             bool ignores_case);
/* Returns the column with this id, or NULL. */
const struct column_definition *
table_definition_find_column_by_id(const struct table_definition *definition, int id);
/* Returns true if one of the table's indexes is its primary key. */
bool table_definition_has_primary_index(const struct table_definition *definition);
/* Returns the index that best finds rows by the columns of `key`, preferably a unique one; or NULL.
 */
const struct index_definition *
table_definition_find_key_index(const struct table_definition *definition,
                                struct column_id_list key);

/* Returns true if `id` is in `list`. */
bool column_id_list_contains(struct column_id_list list, int id);
/* Returns true if `index` can find rows by all columns of `key`, or enforces that key. */
bool index_definition_covers_key(const struct index_definition *index, struct column_id_list key);
/* Returns true if `index` immediately rejects a second row with the same `key`. */
bool index_definition_enforces_key(const struct index_definition *index, struct column_id_list key);

#endif
