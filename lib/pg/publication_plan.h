/*
 * Computes the difference between a publication's table list and its recorded selection, without
 * changing either.
 */
#ifndef PGCDC_PG_PUBLICATION_PLAN_H
#define PGCDC_PG_PUBLICATION_PLAN_H

#include "pg/publication.h"
#include "pg/recorded_selection.h"

enum publication_plan_action {
    PLAN_NONE, /* the table is only reported */
    PLAN_ADD,
    PLAN_DROP,
};

/* One change to a publication, or one table to report. The strings are borrowed from the plan. */
struct publication_plan_item {
    enum publication_plan_action action;
    const struct publication_tree_node *node;
    const struct publication_tree_node *root;
    const char *name; /* qualified and quoted; may be a partition's */
    const char *root_schema;
    const char *root_table;
    const char *reason; /* why the selected table is not published; NULL for PLAN_DROP */
    const char *fix;    /* SQL that removes the reason; or NULL */
    bool is_keyless;    /* the reason is its replica identity */
    bool allows_no_identity;
    bool is_linked;       /* it must commit together with the previous item */
    bool stays_published; /* no item drops it */

    /* publication_sync_apply() sets the following members. */
    bool is_done;
    bool is_retryable; /* it failed because of a lock or of concurrent DDL */
};

/*
 * The plan for one publication. Starts zeroed. The items of one root table are adjacent, with the
 * drops first.
 */
struct publication_plan {
    struct publication_plan_item *items;
    size_t count;
    size_t capacity;
    struct publication publication;
    char *selection_text; /* as stored; NULL if the publication has no recorded selection */
    struct recorded_selection selection;
    struct publication_tree tree;
    struct arena arena;
};

/*
 * Reads the plan for the publication `name`. The plan is empty if the publication does not exist
 * or has no recorded selection. `role` is as in publication_tree_read().
 */
bool publication_plan_read(struct db *db, const char *name, const char *role,
                           struct publication_plan *plan, struct error *err);
/*
 * Reads all members of `plan` except the items, even without a recorded selection. `name` may be
 * NULL.
 */
bool publication_plan_read_state(struct db *db, const char *name, const char *role,
                                 struct publication_plan *plan, struct error *err);
/* Computes plan->items from the other members of `plan`. */
void publication_plan_compute(struct publication_plan *plan);
/* Frees the contents of `plan`, and zeroes it. */
void publication_plan_release(struct publication_plan *plan);

/* Moves the heap string `text` into `plan`, and returns its new address. */
const char *publication_plan_adopt_text(struct publication_plan *plan, char *text);

/* Returns true if the item's table is published, so that UPDATE and DELETE on it fail. */
bool plan_item_breaks_writes(const struct publication_plan_item *item);
/* Returns a message with the table and reason of an item that has a reason. The caller frees it. */
char *plan_item_describe(const struct publication_plan_item *item);
/* Logs a notice if the item has changed `publication`. */
void plan_item_log_change(const struct publication_plan_item *item, const char *publication);
/* Logs plan_item_describe() as a warning, and the fix as a hint. */
void plan_item_log_warning(const struct publication_plan_item *item);

#endif
