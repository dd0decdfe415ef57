/* Reads the rows of a file that parquet/writer.h wrote. It holds one row group at a time. */
#ifndef PGCDC_PARQUET_READER_H
#define PGCDC_PARQUET_READER_H

#include "parquet/format.h"
#include "storage/object_store.h"

/* Receives a row, which is valid during the call. Returning false fails the scan. */
typedef bool parquet_row_fn(void *context, struct span row, struct error *err);

struct parquet_scan {
    /* The columns to read, by name. None is a struct or a map. One that the file lacks is null. */
    const struct parquet_field *fields;
    size_t field_count;
    parquet_row_fn *on_row;
    void *context;
    const bool *is_done; /* ends the scan early; or NULL */
};

/* Passes each row of the object `key`, which has `size` bytes, to scan->on_row. */
bool parquet_scan_file(struct object_store *store, const char *key, uint64_t size,
                       const struct parquet_scan *scan, struct error *err);

#endif
