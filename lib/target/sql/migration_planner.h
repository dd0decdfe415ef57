/*
 * The migration planner of all SQL targets. It compares a table's schema with its previous schema
 * and with its definition on the target, and returns typed DDL steps. It does no I/O.
 *
 * Each step is planned from the definition, so a step that a user has already run is not repeated.
 */
#ifndef PGCDC_TARGET_SQL_MIGRATION_PLANNER_H
#define PGCDC_TARGET_SQL_MIGRATION_PLANNER_H

#include "apply/policy.h"
#include "apply/row_change.h"
#include "target/sql/table_definition.h"

struct sql_dialect;

/* The planner's input. Everything is borrowed, and must outlive the plan. */
struct migration_request {
    const struct sql_dialect *dialect;
    const struct apply_policy *policy;
    struct table_name name;                     /* on the target */
    const char *label;                          /* that name, for messages */
    const struct table_definition *definition;  /* NULL if the table does not exist */
    const struct table_schema *schema;          /* the required one, with the metadata columns */
    const struct table_schema *previous_schema; /* NULL if the table is new to the feed */
    /* For each column of `previous_schema`, the id that it had on the target, or 0; or NULL. */
    const int *previous_column_ids;
    bool is_replaced;   /* a snapshot is about to replace all rows */
    bool has_kept_rows; /* except those of dropped partitions, which the source no longer has */
};

enum ddl_step_kind {
    /* Every dialect renders these. */
    DDL_CREATE_TABLE,  /* with its primary key, unless the plan has `is_key_deferred` */
    DDL_RENAME_TABLE,  /* from `previous_name` to the request's name */
    DDL_ADD_COLUMN,    /* `column_index` */
    DDL_DROP_COLUMN,   /* `existing`, `column_name` */
    DDL_RENAME_COLUMN, /* `existing`, from `column_name` to `new_column_name` */
    DDL_ADD_KEY,

    /* Only without `can_alter_columns`. It is the plan's only step, and follows its `columns`. */
    DDL_REBUILD_TABLE,

    /* Only with `can_alter_columns`. The column steps have `existing` and `column_name`. */
    DDL_DROP_NOT_NULL,
    DDL_DROP_EXPRESSION,   /* makes a generated column an ordinary one */
    DDL_ADD_ENUM_LABELS,   /* adds those of `column_index` that the type of `existing` lacks */
    DDL_ALTER_COLUMN_TYPE, /* to the type of `column_index`, unless `existing` has it */
    DDL_WIDEN_COLUMN_TYPE, /* to a type for the values of both `column_index` and `existing` */
    DDL_DROP_INDEX,        /* `index`, with its constraint */
    DDL_DELETE_TOMBSTONES,

    /* Only if the definition has a `replica_identity`, or the dialect `has_replica_identity`. */
    DDL_SET_REPLICA_IDENTITY, /* to `replica_identity` */
    /* Only if the definition `is_partitioned`: adds the leaves that are new on the source. */
    DDL_ADD_PARTITIONS,
};

/* One change to the table. Its kind says which members are set. */
struct ddl_step {
    enum ddl_step_kind kind;
    size_t column_index; /* into the request's schema */
    const struct column_definition *existing;
    char *column_name; /* the name of `existing` when this step runs */
    char *new_column_name;
    const struct index_definition *index;
    struct table_name previous_name;
    enum target_identity replica_identity;
    bool is_optional; /* the migration continues if the target rejects this step */
};

/* What the plan does with one column of the request's schema. */
struct column_plan {
    const struct column_definition *existing; /* its column on the target; NULL if it has none */
    const struct column *previous; /* its column in the plan's `baseline`; NULL if it is new */
    /* With --on-schema-change=stop, a user has dropped it before the source; it is not written. */
    bool is_omitted;
    /* It is new on the source, so the target's rows need the value that older rows have there. */
    bool needs_fill;
};

/* What the plan does with one column of the definition. */
enum existing_column_role {
    EXISTING_COLUMN_UNRELATED, /* it is not the source's, and stays as it is */
    EXISTING_COLUMN_MATCHED,   /* it stores a column of the schema */
    EXISTING_COLUMN_DROPPED,   /* the source has dropped it */
};

struct migration_plan {
    struct migration_request request;
    struct ddl_step *steps; /* in the order of execution */
    size_t step_count;
    size_t step_capacity;

    /*
     * The schema that the table is known to have had. It is NULL for a table that only gains
     * columns: a new one, a history, and one whose schema is inferred.
     */
    const struct table_schema *baseline;
    struct column_plan *columns;               /* for each column of the request's schema */
    enum existing_column_role *existing_roles; /* for each column of the definition */
    bool has_same_primary_key; /* for DDL_REBUILD_TABLE: the key keeps its columns */
    /* The snapshot's rows are loaded first; the caller then uses migration_plan_key(). */
    bool is_key_deferred;
    bool resets_replica_identity; /* the table has REPLICA IDENTITY FULL only until it has a key */
    const char *resync_reason;    /* a constant that completes "table T ..."; or NULL */
};

/* Each of these functions initializes `plan`, which the caller releases. */

/* Plans the steps that create the table, or that give it the request's schema. */
void migration_plan_table(struct migration_plan *plan, const struct migration_request *request);
/* Plans to rename the table from `previous_name` to the request's name. */
void migration_plan_rename(struct migration_plan *plan, const struct migration_request *request,
                           struct table_name previous_name);
/* Plans to add the key of the request's schema, and optionally to reset the replica identity. */
void migration_plan_key(struct migration_plan *plan, const struct migration_request *request,
                        bool resets_replica_identity);

/* Appends the step that gives the matched column `index` the type that it has in the schema. */
void migration_plan_add_retype(struct migration_plan *plan, size_t index);
/* Removes the step at `index`. */
void migration_plan_remove_step(struct migration_plan *plan, size_t index);

/* Returns true if `previous_schema`, which may be NULL, has a column that equals `column`. */
bool migration_is_column_unchanged(const struct table_schema *previous_schema,
                                   const struct column *column);

/* Frees what `plan` owns. Safe on a zeroed plan. */
void migration_plan_release(struct migration_plan *plan);

#endif
