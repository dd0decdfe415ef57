/* Writes batches of row changes, each in the fastest write mode that works for it. */
#ifndef PGCDC_TARGET_POSTGRES_WRITE_H
#define PGCDC_TARGET_POSTGRES_WRITE_H

#include "target/postgres/bulk_dml.h"

struct batch_writer;
struct key_change_buffer;

/* Returns a writer that borrows its arguments. */
struct batch_writer *batch_writer_new(struct target_connection *connection,
                                      const struct apply_policy *policy);
void batch_writer_free(struct batch_writer *writer);

/* Implements table_ops.write. If the policy versions rows, some changes go through `buffer`. */
bool batch_writer_write(struct batch_writer *writer, const struct change_batch *batch,
                        struct key_change_buffer *buffer, struct error *err);
/* Writes one change for the key change buffer, and waits for the result. */
bool batch_writer_write_change(struct batch_writer *writer, const struct row_change *change,
                               struct error *err);

#endif
