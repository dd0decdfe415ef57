/* The errors with which the guard refuses input. Each function sets `err` and returns false. */
#ifndef PGCDC_APPLY_GUARD_ERRORS_H
#define PGCDC_APPLY_GUARD_ERRORS_H

#include "state/ledger.h"

/*
 * Adds the hint to copy the table `label` again, or every table if it is NULL. `slot` may be NULL.
 * `suffix` ends the sentence. The hint prints no pipeline, since that would omit the user's filter.
 */
bool guard_error_add_copy_hint(const char *slot, const char *label, const char *suffix,
                               struct error *err);

/* Refuses a run that starts beyond `table_lsn`, up to which the target has `table`. */
bool guard_error_refuse_gap(const struct start_event *start, const struct table_identity *table,
                            lsn_t table_lsn, struct error *err);
/* Refuses a source whose history has diverged from the ledger's, as `evidence` shows. */
bool guard_error_refuse_divergence(const char *evidence, struct error *err);
/* Refuses a run from another cluster than `expected_system_id`. */
bool guard_error_refuse_other_system(const struct start_event *start,
                                     const char *expected_system_id, struct error *err);

/* Refuses a snapshot that was taken after the table's last one, but has a lower position. */
bool guard_error_refuse_rewound_snapshot(const struct table_schema *schema, lsn_t snapshot_lsn,
                                         lsn_t previous_lsn, struct error *err);
/* Refuses a snapshot whose rows would lose against row versions up to `highest_lsn`. */
bool guard_error_refuse_snapshot_below_versions(const struct table_schema *schema,
                                                lsn_t snapshot_lsn, lsn_t highest_lsn,
                                                struct error *err);
/* Refuses a snapshot below `target_lsn`. The error is retryable if the producer `is_live`. */
bool guard_error_refuse_old_snapshot(const struct table_schema *schema, lsn_t snapshot_lsn,
                                     lsn_t target_lsn, bool is_live, struct error *err);
/* Refuses a snapshot that must be merged into a table without a key. */
bool guard_error_refuse_keyless_merge(const struct table_schema *schema,
                                      const struct snapshot_event *snapshot, struct error *err);
/* Refuses a snapshot whose end marker has another count than `received_count`. */
bool guard_error_refuse_row_count(const struct snapshot_event *end, int64_t received_count,
                                  struct error *err);

/* Refuses to continue with the stale `table`, under the name that it has in `listing`. */
bool guard_error_refuse_stale_table(const char *slot, const struct table_listing *listing,
                                    const struct table_state *table, struct error *err);
/* Refuses a change of a table that was altered, and dropped before its catalog was read. */
bool guard_error_refuse_unproven_migration(const struct table_schema *schema, struct error *err);
/* Refuses a change below `first_lsn`, where the target's first stream started. */
bool guard_error_refuse_early_change(lsn_t commit_lsn, lsn_t first_lsn, struct error *err);
/* Refuses a change with commit_lsn 0 that would otherwise be skipped as already applied. */
bool guard_error_refuse_zero_commit_lsn(struct error *err);

#endif
