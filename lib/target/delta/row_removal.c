/* Reads the predicate's columns of each file, and rewrites those that have a matching row. */
#include "target/delta/row_removal.h"

#include <stdlib.h>

#include "apply/datum_codec.h"

struct row_removal {
    const struct row_predicate *predicate;
    const struct table_version *version;
    struct parquet_field *used_fields;
    size_t *used_indexes;
    size_t used_count;
    struct buf *texts; /* for each column, like `values` */
    struct value *values;
    struct data_writer writer;
    bool has_match;
};

static void set_value(struct row_removal *removal, size_t index, struct datum datum)
{
    removal->values[index] =
        datum_to_value(removal->version->columns[index].type, datum, &removal->texts[index]);
}

static bool probe_row(void *context, struct span used_datums, struct error *err)
{
    struct row_removal *removal = context;

    (void)err;
    for (size_t i = 0; i < removal->used_count; i++)
        set_value(removal, removal->used_indexes[i], datum_consume(&used_datums));
    removal->has_match = row_predicate_matches(removal->predicate, removal->values);
    return true;
}

static bool copy_unless_matching(void *context, struct span row, struct error *err)
{
    struct row_removal *removal = context;

    for (size_t i = 0; i < removal->used_count; i++)
        set_value(removal, removal->used_indexes[i], row_get_datum(row, removal->used_indexes[i]));
    return row_predicate_matches(removal->predicate, removal->values) ||
           data_writer_add_row(&removal->writer, row, err);
}

static bool filter_file(struct row_removal *removal, struct data_file *file, struct error *err)
{
    const struct table_version *version = removal->version;
    struct data_writer *writer = &removal->writer;
    struct parquet_scan probe = {removal->used_fields, removal->used_count, probe_row, removal,
                                 &removal->has_match};
    struct parquet_scan rewrite = {version->columns, version->column_count, copy_unless_matching,
                                   .context = removal};

    removal->has_match = false;
    if (!data_directory_scan_file(writer->directory, file, &probe, err))
        return false;
    if (removal->has_match)
        return data_directory_scan_file(writer->directory, file, &rewrite, err) &&
               data_writer_finish_file(writer, err);
    data_file_list_append(writer->output, data_file_ref(file));
    return true;
}

bool delta_remove_rows(struct delta_table *table, const struct row_predicate *predicate,
                       struct error *err)
{
    if (!predicate)
        return delta_table_clear(table, err);
    if (!delta_table_flush(table, err))
        return false;

    struct table_version *version = &table->working;
    size_t count = predicate->schema->column_count;
    struct data_file_list files = {0};
    struct row_removal removal = {
        .predicate = predicate,
        .version = version,
        .used_fields = mem_alloc_zeroed(count, sizeof *removal.used_fields),
        .used_indexes = mem_alloc_zeroed(count, sizeof *removal.used_indexes),
        .texts = mem_alloc_zeroed(count, sizeof *removal.texts),
        .values = mem_alloc_zeroed(count, sizeof *removal.values),
        .writer = {&table->data, version, .output = &files},
    };
    bool ok = true;

    for (size_t i = 0; i < count; i++) {
        if (!row_predicate_uses_column(predicate, i))
            continue;
        removal.used_fields[removal.used_count] = version->columns[i];
        removal.used_indexes[removal.used_count++] = i;
    }
    for (size_t i = 0; ok && i < version->files.count; i++)
        ok = filter_file(&removal, version->files.items[i], err);
    data_writer_release(&removal.writer);
    data_file_list_replace(&version->files, &files);
    for (size_t i = 0; i < count; i++)
        buf_release(&removal.texts[i]);
    free(removal.used_fields);
    free(removal.used_indexes);
    free(removal.texts);
    free(removal.values);
    return ok;
}
