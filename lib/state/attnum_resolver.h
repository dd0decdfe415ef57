/*
 * Determines the attnums of the columns in a schema from the WAL. The WAL has the column names at
 * the time of the change, without attnums; the catalog has the attnums, but may be newer. Usually
 * only one assignment is consistent with both the stored schema and that catalog. No I/O.
 */
#ifndef PGCDC_STATE_ATTNUM_RESOLVER_H
#define PGCDC_STATE_ATTNUM_RESOLVER_H

#include "model/table_schema.h"

/*
 * Fills `attnums`, which has an element for each column of `received`. Returns false unless exactly
 * one assignment is consistent. `stored` and `catalog` may be NULL.
 */
bool attnum_resolve_columns(const struct table_schema *stored, const struct table_schema *received,
                            const struct table_catalog *catalog, int *attnums);

#endif
