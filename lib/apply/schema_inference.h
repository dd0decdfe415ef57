/* Infers table schemas from rows, for input that has no schema lines. */
#ifndef PGCDC_APPLY_SCHEMA_INFERENCE_H
#define PGCDC_APPLY_SCHEMA_INFERENCE_H

#include "model/change.h"
#include "model/table_schema.h"

/*
 * Returns a new schema with the key of `scanned`, the columns of `previous`, which may be NULL, and
 * the further columns that `scanned` names. Returns NULL if that is not a valid schema.
 */
struct table_schema *schema_infer_from_change(const struct table_schema *previous,
                                              const struct change *scanned, struct error *err);

#endif
