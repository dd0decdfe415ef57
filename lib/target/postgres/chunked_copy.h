/*
 * Implements struct copy_ops. An empty table receives a chunked copy in place. Any other has a
 * staging table in the schema "pgcdc", whose difference a background task writes in one
 * transaction. So readers are never blocked, and see either the old rows or the new. A table
 * whose column types change is swapped instead: see table_swap.h.
 */
#ifndef PGCDC_TARGET_POSTGRES_CHUNKED_COPY_H
#define PGCDC_TARGET_POSTGRES_CHUNKED_COPY_H

#include "target/postgres/deferred_key.h"

/* Sets *is_supported, unless enforced foreign keys would reject a table that is partly copied. */
bool chunked_copy_check_support(const struct target_connection *connection, bool *is_supported,
                                struct error *err);

/* These implement the copy_ops of the same names. */
bool chunked_copy_begin(struct postgres_session *session, struct bound_table *table,
                        bool is_first_copy, struct error *err);
bool chunked_copy_can_stage_partition(const struct target_table *table,
                                      const struct row_predicate *scope);
bool chunked_copy_open_staging(struct postgres_session *session, struct target_table *staging,
                               struct error *err);
bool chunked_copy_finish(struct postgres_session *session, const struct postgres_options *options,
                         struct bound_table *table, struct background_task **task, bool *is_done,
                         struct error *err);
bool chunked_copy_end(struct postgres_session *session, const struct table_state *state,
                      struct error *err);

#endif
