/* Writes rows to new data files of a table, and reads its existing ones. */
#ifndef PGCDC_TARGET_DELTA_DATA_WRITER_H
#define PGCDC_TARGET_DELTA_DATA_WRITER_H

#include "parquet/reader.h"
#include "parquet/writer.h"
#include "target/delta/table_version.h"

#define DATA_FILE_PREFIX "part-"

/* Where a table keeps its data files. */
struct data_directory {
    struct object_store *store;
    const char *key;
    struct data_file_list uncommitted_files; /* those written since the table's last commit */
};

/* Starts with only the first three members set. */
struct data_writer {
    struct data_directory *directory;
    const struct table_version *version; /* for its columns and key */
    struct data_file_list *output;       /* receives each finished file */

    struct parquet_writer *parquet;
    struct data_file *file;
    int64_t row_count;
    size_t row_bytes;
};

/* Adds a row to the current file, or to a new one. It has the type of parquet_row_fn. */
bool data_writer_add_row(void *data_writer, struct span row, struct error *err);
/* Finishes the current file, if there is one. The next row starts another. */
bool data_writer_finish_file(struct data_writer *writer, struct error *err);
/* Discards the current file. */
void data_writer_release(struct data_writer *writer);

/* Passes the rows of `file` to scan->on_row. */
bool data_directory_scan_file(const struct data_directory *directory, const struct data_file *file,
                              const struct parquet_scan *scan, struct error *err);

#endif
