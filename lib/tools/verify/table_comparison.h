/* Compares one table, and distinguishes its differences from replication lag. */
#ifndef PGCDC_TOOLS_VERIFY_TABLE_COMPARISON_H
#define PGCDC_TOOLS_VERIFY_TABLE_COMPARISON_H

#include "tools/verify/context.h"
#include "tools/verify/result.h"

/* How replication lag affects the result of a comparison. */
struct comparison_lag {
    lsn_t catch_up_lsn;   /* the target has the pending changes at this LSN; LSN_NONE for none */
    bool needs_repeat;    /* the table must be compared again once the target has caught up */
    bool is_explained;    /* each pending row is explained by a change of that very row */
    bool is_unidentified; /* the target is behind, and no slot shows by which changes */
};

/*
 * Compares `table`, and replaces *result and *lag. result->schema is NULL if the table is gone from
 * the source. Frees and clears context->peeker if the slot cannot be copied.
 */
bool table_comparison_run(struct verify_context *context, const struct table_identity *table,
                          struct table_result *result, struct comparison_lag *lag,
                          struct error *err);
/*
 * Waits until the target's copy of `table` has reached `lsn`. Fails with STATUS_RETRY if no stream
 * is running, or if the target does not advance within --timeout.
 */
bool table_comparison_wait_for_target(const struct verify_context *context,
                                      const struct table_schema *table, lsn_t lsn,
                                      struct error *err);

#endif
