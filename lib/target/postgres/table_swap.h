/*
 * Finishes the chunked copy of a table with deferred changes of type, without rewriting the table.
 *
 * A background task builds a replacement from the staging table, with the table's definition and
 * the new types. The staging table itself cannot be indexed, because the stream goes on writing to
 * it. The stream's transaction then swaps the tables, so the notes commit with the swap. If the
 * table cannot be replaced, its types are changed in place, and the copy ends like any other.
 */
#ifndef PGCDC_TARGET_POSTGRES_TABLE_SWAP_H
#define PGCDC_TARGET_POSTGRES_TABLE_SWAP_H

#include "target/postgres/background_task.h"
#include "target/postgres/bound_table.h"
#include "target/postgres/session.h"

/* The name of a replacement is that of its staging table with this suffix. */
#define REPLACEMENT_SUFFIX "_new"

/* Implements copy_ops.finish(). `staging_name` is qualified, and needs no quotes. */
bool table_swap_finish(struct postgres_session *session, const struct postgres_options *options,
                       struct bound_table *table, const char *staging_name,
                       struct background_task **task, bool *is_done, struct error *err);

#endif
