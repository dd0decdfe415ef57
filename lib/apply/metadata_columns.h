/* The columns that the row guard and the history add to a table, after the source's columns. */
#ifndef PGCDC_APPLY_METADATA_COLUMNS_H
#define PGCDC_APPLY_METADATA_COLUMNS_H

#include "apply/compaction.h"

/* Offsets from the first added column. Only METADATA_ROW_VERSION has the last one. */
enum { METADATA_COMMIT_LSN, METADATA_LSN, METADATA_SEQ, METADATA_DELETED };
#define METADATA_POSITION_COLUMNS "_cdc_commit_lsn, _cdc_lsn, _cdc_seq"

/*
 * Returns a new reference to `schema` with the columns of `kind` added; a history has no key.
 * Returns NULL if row versions need a key that it lacks, or if it has a column of such a name.
 */
struct table_schema *metadata_extend_schema(enum metadata_kind kind, struct table_schema *schema,
                                            struct error *err);

/*
 * Returns the operation that `change` performs on the extended table, with values from `arena`. A
 * history gets an insert. With row versions, the two parts of a key change are independent, and a
 * delete is an update to a tombstone.
 */
struct row_operation metadata_build_operation(enum metadata_kind kind,
                                              const struct row_change *change, struct arena *arena,
                                              struct buf *scratch);

#endif
