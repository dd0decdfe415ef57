/* Carries over the data that logical decoding does not show, except for sequences. */
#ifndef PGCDC_TOOLS_CUTOVER_UNREPLICATED_H
#define PGCDC_TOOLS_CUTOVER_UNREPLICATED_H

#include "tools/cutover/inventory.h"

/* In each function, `inventory` is that of the source. */

/* Refreshes each materialized view on `target` that is populated on the source. */
bool unreplicated_refresh_views(const struct inventory *inventory, struct db *target,
                                struct error *err);
/* Replaces the rows of the unlogged tables of `target`, in the caller's transaction. */
bool unreplicated_copy_tables(const struct inventory *inventory, struct db *source,
                              struct db *target, struct error *err);
/* Copies each large object with its owner and grants, in the caller's transaction on `target`. */
bool unreplicated_copy_large_objects(struct db *source, struct db *target, struct error *err);

#endif
