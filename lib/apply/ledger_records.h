/* Converts between the ledger and the opaque records that a target stores. */
#ifndef PGCDC_APPLY_LEDGER_RECORDS_H
#define PGCDC_APPLY_LEDGER_RECORDS_H

#include "apply/target.h"

struct ledger_records;

/* Returns a converter for the head format of `target`. It borrows all arguments. */
struct ledger_records *ledger_records_new(const struct target *target, const struct feed *feed,
                                          struct ledger *ledger);
void ledger_records_free(struct ledger_records *records);

/* Empties the ledger, so that the next head record counts as changed. */
void ledger_records_discard(struct ledger_records *records);
/* Parses the records in `stored` into the ledger, which must be empty if they include tables. */
bool ledger_records_load(struct ledger_records *records, const struct stored_ledger *stored,
                         struct error *err);
/* Returns the head and the dirty tables of the ledger, valid until the next call of any function.
 */
struct ledger_update ledger_records_build_update(struct ledger_records *records);
/* Records that the target has committed the last update. */
void ledger_records_mark_committed(struct ledger_records *records);

/* Frees the buffers of `stored`. */
void stored_ledger_release(struct stored_ledger *stored);

#endif
