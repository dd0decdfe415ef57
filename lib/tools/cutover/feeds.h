/* Sets up the reverse pipeline's slot and ledger, and ends the forward pipeline. */
#ifndef PGCDC_TOOLS_CUTOVER_FEEDS_H
#define PGCDC_TOOLS_CUTOVER_FEEDS_H

#include "tools/cutover/context.h"

/* Creates the reverse slot and its publication on the target, and the source's state tables. */
bool feeds_create_reverse_slot(const struct cutover *cutover, struct error *err);
/* Drops the slot `name` and its publication if they exist, and disconnects the slot's reader. */
bool feeds_drop_slot(struct db *db, const char *name, struct error *err);

/*
 * Stores a ledger in which the source has a complete copy of each table of the reverse slot. `db`
 * is a connection to the source, in a transaction that must also call feeds_set_reverse_position().
 */
bool feeds_store_reverse_ledger(const struct cutover *cutover, struct db *db, struct error *err);
/* Records that the source has every transaction that the target committed before `position`. */
bool feeds_set_reverse_position(const struct cutover *cutover, struct db *db, lsn_t position,
                                struct error *err);

/* Makes pgcdc-apply refuse the feed `feed_id` on `target`, and releases the feed's tables. */
bool feeds_retire(struct db *target, const char *feed_id, struct error *err);

#endif
