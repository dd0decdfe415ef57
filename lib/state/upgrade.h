/*
 * Converts a ledger after a pg_upgrade that preserved the slot. No I/O. The new cluster has another
 * system id and timeline, and its slot starts after the WAL of the upgrade. Tables keep their oids,
 * files and attnums, but the other catalog rows are created again.
 */
#ifndef PGCDC_STATE_UPGRADE_H
#define PGCDC_STATE_UPGRADE_H

#include "state/ledger.h"

/* Converts `ledger` if `start` announces an upgrade that it has not been converted for. */
bool upgrade_convert_ledger(struct ledger *ledger, const struct start_event *start,
                            struct error *err);
/* Copies what pg_upgrade changed from a table's first `schema` after the upgrade to its state. */
void upgrade_convert_table(struct ledger *ledger, const struct table_schema *schema);

#endif
