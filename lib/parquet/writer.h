/* Writes rows of datums as one Parquet file. It buffers one row group. */
#ifndef PGCDC_PARQUET_WRITER_H
#define PGCDC_PARQUET_WRITER_H

#include "parquet/column.h"
#include "storage/object_store.h"

struct parquet_writer;

/* Returns a writer for the object `key`, or NULL. `fields` must outlive it. */
struct parquet_writer *parquet_writer_open(struct object_store *store, const char *key,
                                           const struct parquet_field *fields, size_t field_count,
                                           struct error *err);
/* Adds a row with a datum for each field. Missing last datums are null. */
bool parquet_writer_add_row(struct parquet_writer *writer, struct span row, struct error *err);
/* Writes the footer, stores the object, and sets `*size` to its size. */
bool parquet_writer_finish(struct parquet_writer *writer, uint64_t *size, struct error *err);
/* Returns the statistics of leaf column `index`, after parquet_writer_finish(). */
const struct parquet_statistics *parquet_writer_get_statistics(const struct parquet_writer *writer,
                                                               size_t index);
/* Frees `writer`, which may be NULL, and discards an unfinished file. */
void parquet_writer_close(struct parquet_writer *writer);

#endif
