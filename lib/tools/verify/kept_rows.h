/* Leaves out of a comparison the rows that the target keeps of dropped and detached partitions. */
#ifndef PGCDC_TOOLS_VERIFY_KEPT_ROWS_H
#define PGCDC_TOOLS_VERIFY_KEPT_ROWS_H

#include "apply/name_mapping.h"
#include "model/table_schema.h"
#include "pg/db.h"

/*
 * Appends " AND " and a condition that is false for the kept rows of the target's table `name`,
 * which is the copy of `schema`. Appends nothing if its stored state has no former partition, as
 * with --on-drop=follow.
 */
bool kept_rows_add_exclusion(struct buf *sql, struct db *target, const struct table_schema *schema,
                             struct table_name name, struct error *err);

#endif
