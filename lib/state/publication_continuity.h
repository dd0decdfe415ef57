/*
 * Checks that the publication sent every change of a table between two catalog snapshots. The WAL
 * does not show what a publication omitted, so every possible cause counts as a gap unless the
 * catalog, or a TRUNCATE in the stream, proves it harmless. No I/O.
 */
#ifndef PGCDC_STATE_PUBLICATION_CONTINUITY_H
#define PGCDC_STATE_PUBLICATION_CONTINUITY_H

#include "state/ledger.h"

/*
 * Compares the catalog of `schema` with that of `table`. Returns NULL if no change was missed, or
 * else a reason that completes "table T ...", which the caller frees. A rewrite that a later
 * TRUNCATE in the stream may explain is recorded in `table`, and is decided at the next schema that
 * has no transaction.
 */
char *continuity_find_gap(struct ledger *ledger, struct table_state *table,
                          const struct table_schema *schema);

#endif
