/* Stores the records of the key change buffer in the table pgcdc_parked. */
#ifndef PGCDC_TARGET_SQLITE_KEY_CHANGE_STORAGE_H
#define PGCDC_TARGET_SQLITE_KEY_CHANGE_STORAGE_H

#include "target/sqlite/sqlite_target.h"

extern const struct key_change_storage_ops SQLITE_KEY_CHANGE_STORAGE;

/* Deletes the table's records before `position`; the waiting inserts only with `includes_waiting`.
 */
bool sqlite_delete_key_changes(struct sqlite_target *sqlite, const struct target_table *table,
                               struct change_position position, bool includes_waiting,
                               struct error *err);
/* Implements transaction_ops.finish: reports the inserts that still wait for their values. */
bool sqlite_report_waiting_key_changes(struct target *target, struct error *err);

#endif
