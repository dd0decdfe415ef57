/* Detects target tables that others have dropped, restored or retyped, and which need a resync. */
#ifndef PGCDC_TARGET_POSTGRES_DRIFT_H
#define PGCDC_TARGET_POSTGRES_DRIFT_H

#include "target/postgres/notes_json.h"
#include "target/postgres/state_store.h"

struct drift_detector;

/* Returns a detector that borrows its arguments. */
struct drift_detector *drift_detector_new(struct db *db, struct target_catalog *catalog,
                                          const struct apply_policy *policy);
void drift_detector_free(struct drift_detector *detector);

/*
 * Compares `relation`, which is NULL if the table is missing, with the `notes` of `state`. Sets
 * *reason to why the table needs a resync, completing "table T ...", or to NULL. The text is valid
 * until the detector is freed.
 */
bool drift_compare_table(struct drift_detector *detector, const struct table_state *state,
                         const struct table_notes *notes, const struct target_relation *relation,
                         const char **reason, struct error *err);
/*
 * Records `relation` in `notes`, whose columns must have their attnums in it, and stores them in
 * `state`. They then borrow from `relation`.
 */
bool drift_record_table(struct drift_detector *detector, struct table_state *state,
                        struct table_notes *notes, const struct target_relation *relation,
                        struct error *err);
/* Calls drift_compare_table() and drift_record_table() for a table that needs no migration. */
bool drift_refresh_table(struct drift_detector *detector, struct table_state *state,
                         struct table_notes *notes, const struct target_relation *relation,
                         const char **reason, struct error *err);

/* Implements state_ops.audit. */
bool drift_audit_ledger(struct drift_detector *detector, struct ledger *ledger, struct error *err);
/* Resets the state of the transaction that has just ended. */
void drift_end_transaction(struct drift_detector *detector, bool is_committed);
/*
 * At the end of a run, stores as stale the tables whose type change has not been committed. Their
 * values stay rounded if the former type is restored, and the catalog would then show no change.
 */
void drift_store_retyped_tables(struct drift_detector *detector,
                                struct postgres_state_store *store);

#endif
