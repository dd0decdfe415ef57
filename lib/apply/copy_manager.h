/*
 * Drives a target's copy_ops for the chunked copies of the ledger.
 *
 * A staged copy receives its rows and its table's changes in a staging table. Once it is complete,
 * the target merges that into the table, usually in the background. Later changes still go to the
 * staging table, so that the merge can be repeated after a crash. They also go to a log that only
 * this process has, which is applied to the table after the merge.
 */
#ifndef PGCDC_APPLY_COPY_MANAGER_H
#define PGCDC_APPLY_COPY_MANAGER_H

#include "apply/guard.h"
#include "apply/table_set.h"

struct copy_manager;

/* Returns a manager that borrows its arguments. */
struct copy_manager *copy_manager_new(struct target *target, struct guard *guard,
                                      struct table_set *tables);
void copy_manager_free(struct copy_manager *manager);

/* Finds the copies of a ledger that has just been loaded. */
void copy_manager_load(struct copy_manager *manager);
/* Forgets all copies. Call it after the tables were closed, and before the ledger is released. */
void copy_manager_unload(struct copy_manager *manager);
/* Makes each merge start again, because another process may have written its staging table. */
void copy_manager_restart_merges(struct copy_manager *manager);

/* Begins the copy that a chunked snapshot has just recorded for `table`, to replace its rows. */
bool copy_manager_begin_copy(struct copy_manager *manager, struct target_table *table,
                             struct error *err);
/* Stages the partitions that `snapshot` copies, if it names any and the target can. */
bool copy_manager_begin_partition_copy(struct copy_manager *manager, struct target_table *table,
                                       const struct snapshot_event *snapshot, struct error *err);
/* Returns true if an abandoned copy of partitions of `state` has not been removed yet. */
bool copy_manager_is_abandoned(const struct copy_manager *manager, const struct table_state *state);
/* Removes the copies that were abandoned or superseded. No changes may be pending. */
bool copy_manager_remove_obsolete(struct copy_manager *manager, struct error *err);

enum copy_route { COPY_ROUTE_STAGING, COPY_ROUTE_TABLE, COPY_ROUTE_NOWHERE };

/* Returns where `change` of `state`, whose copy is staged, is applied. It may abandon the copy. */
enum copy_route copy_manager_route_change(struct copy_manager *manager, struct table_state *state,
                                          const struct row_change *change);
/* Queues `change` for the staging table of `table`, whose copy is staged. */
bool copy_manager_stage_change(struct copy_manager *manager, struct target_table *table,
                               struct row_change *change, struct error *err);

/* Returns true if a copy has all its rows, and needs copy_manager_advance(). */
bool copy_manager_has_work(const struct copy_manager *manager);
/* Takes one bounded step for such a copy, in a transaction of its own. */
bool copy_manager_advance(struct copy_manager *manager, struct error *err);

#endif
