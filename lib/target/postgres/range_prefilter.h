/* Reduces the keys that a backfill must look up. */
#ifndef PGCDC_TARGET_POSTGRES_RANGE_PREFILTER_H
#define PGCDC_TARGET_POSTGRES_RANGE_PREFILTER_H

#include "target/postgres/bulk_dml.h"

/* Removes from `keys` those of snapshot rows that dml->table lacks, where that is cheap to tell. */
bool range_prefilter_remove_absent(struct bulk_dml *dml, struct row_operation_list *keys,
                                   struct error *err);

#endif
