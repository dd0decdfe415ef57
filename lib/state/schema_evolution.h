/*
 * Decides whether a table's copy stays correct across a migration. DDL writes no changes to the
 * stream, even when it rewrites every row, so a migration is harmless only if the catalog proves
 * it. No I/O.
 *
 * A resolved schema has an attnum for each column, and is what a sink stores. Below, `stored` is
 * such a schema, and `received` is the schema of an event. All results are new references.
 */
#ifndef PGCDC_STATE_SCHEMA_EVOLUTION_H
#define PGCDC_STATE_SCHEMA_EVOLUTION_H

#include "model/table_schema.h"

/* Returns the resolved schema of a table that has no stored schema. */
struct table_schema *schema_evolution_resolve(const struct table_schema *received);

/*
 * Returns the resolved schema after `received`, which is `stored` itself if nothing changed.
 * Returns NULL if the table needs a new snapshot, and then sets *resync_reason, which completes
 * "table T ..." and which the caller frees.
 */
struct table_schema *schema_evolution_advance(const struct table_schema *stored,
                                              const struct table_schema *received,
                                              char **resync_reason);

/* The functions below take a `received` schema without a catalog. */

/*
 * Returns true if `stored` has each column of `received` with the same type, and `received` has
 * every column by which rows are looked up.
 */
bool schema_evolution_is_compatible(const struct table_schema *stored,
                                    const struct table_schema *received);
/*
 * Returns `stored` with the enum labels of the compatible schema `received`. Marks the columns that
 * `received` lacks as unproven.
 */
struct table_schema *schema_evolution_merge_compatible(const struct table_schema *stored,
                                                       const struct table_schema *received);
/* Returns `stored` with the columns of `received` in place of its own. */
struct table_schema *schema_evolution_replace_columns(const struct table_schema *stored,
                                                      const struct table_schema *received);
/* Returns `stored` with the columns that only `received` has appended, if the limit allows it. */
struct table_schema *schema_evolution_append_columns(const struct table_schema *stored,
                                                     const struct table_schema *received);

#endif
