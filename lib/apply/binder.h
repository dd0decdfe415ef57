/* Binds each scanned change to the last schema line of its table, which gives its values indexes.
 */
#ifndef PGCDC_APPLY_BINDER_H
#define PGCDC_APPLY_BINDER_H

#include "apply/row_change.h"
#include "state/table_state_machine.h"

/* The guard's decision on the changes of one schema line, cached until the ledger changes. */
struct guard_decision {
    uint64_t ledger_revision; /* when it was made; 0 if it was never made */
    lsn_t from_lsn;           /* it holds for a commit_lsn in [from_lsn, to_lsn) */
    lsn_t to_lsn;
    enum change_action action;
    struct table_state *state;
    bool is_replacing;          /* the table's rows need no migration, as they will be replaced */
    struct target_table *table; /* NULL if the changes are skipped */
    int *projection;            /* from row_projection_plan() */
};

/* One schema line of the input. */
struct input_schema {
    struct table_schema *schema;
    size_t *column_hints; /* for each field of the last row, the index of its column */
    struct input_schema *next_retired;
    struct guard_decision decision; /* the only member that the applying thread writes */
};

/* A change whose values are indexed by the columns of its schema line. */
struct bound_change {
    struct row_change change;
    struct input_schema *input_schema; /* NULL for a message */
    struct value *old_row;             /* the whole old row, if the line has it */
};

struct binder;

/* Returns a binder that knows no schema yet. */
struct binder *binder_new(const struct apply_policy *policy);
/* Frees the binder, with the schemas that it has not passed to binder_collect_retired(). */
void binder_free(struct binder *binder);

/* Makes `schema` the current one of its table, and retires the previous one. NULL on failure. */
struct input_schema *binder_add_schema(struct binder *binder, const struct table_schema *schema,
                                       struct error *err);
/* Returns the current schema of a table, or NULL. */
struct input_schema *binder_find_schema(struct binder *binder, struct span nspname,
                                        struct span relname);
/* Retires every schema, as a `start` line requires. */
void binder_retire_schemas(struct binder *binder);
/* Moves the retired schemas to *list. The caller frees them once no change refers to them. */
void binder_collect_retired(struct binder *binder, struct input_schema **list);
/* Frees a list of retired schemas. */
void input_schema_free_list(struct input_schema *list);

/* Returns `scanned` bound to its schema, in `arena` and pointing into the line; NULL on failure. */
struct bound_change *binder_bind_change(struct binder *binder, const struct change *scanned,
                                        struct arena *arena, struct error *err);

#endif
