#include "target/delta/data_writer.h"

#include <stdlib.h>

#include "apply/datum_codec.h"
#include "base/random.h"
#include "base/wait.h"
#include "types/text.h"

/* An update rewrites a whole file, so files are smaller than an append-only table would like. */
enum { MAX_FILE_ROW_BYTES = 64 * 1024 * 1024 };
/* Delta's own writers index as many columns. Readers parse a decimal's bounds as doubles. */
enum { MAX_INDEXED_COLUMNS = 32, MAX_INDEXED_PRECISION = 15 };

enum statistic_kind { STATISTIC_MIN, STATISTIC_MAX, STATISTIC_NULL_COUNT };

static bool has_delta_bounds(struct datum_type type, const struct parquet_statistics *statistics)
{
    return parquet_statistics_have_bounds(statistics) && type.kind != DATUM_BINARY &&
           type.precision <= MAX_INDEXED_PRECISION && type.kind != DATUM_FLOAT &&
           type.kind != DATUM_DOUBLE;
}

static void add_bound(struct datum_type type, const struct parquet_bound *bound, struct buf *out)
{
    size_t start = out->len;

    datum_format_json(type, (struct datum){bound->bytes, (uint32_t)bound->length}, out);
    /* In Delta's statistics, a number never has quotes. */
    if (out->data[start] == '"' && (type.kind == DATUM_DECIMAL || type.kind == DATUM_INT64)) {
        out->len -= 2;
        memmove(out->data + start, out->data + start + 1, out->len - start);
    }
}

static void add_statistics_object(const struct data_writer *writer, const char *name,
                                  enum statistic_kind kind, struct buf *out)
{
    const char *separator = "";

    buf_printf(out, ",\"%s\":{", name);
    for (size_t i = 0; i < writer->version->column_count && i < MAX_INDEXED_COLUMNS; i++) {
        const struct parquet_field *column = &writer->version->columns[i];
        const struct parquet_statistics *statistics =
            parquet_writer_get_statistics(writer->parquet, i);

        if (column->type.is_list ||
            (kind != STATISTIC_NULL_COUNT && !has_delta_bounds(column->type, statistics)))
            continue;
        buf_add_text(out, separator);
        separator = ",";
        text_quote(out, span_from_text(column->name));
        buf_add_char(out, ':');
        if (kind == STATISTIC_NULL_COUNT)
            buf_add_i64(out, statistics->null_count);
        else
            add_bound(column->type, kind == STATISTIC_MIN ? &statistics->min : &statistics->max,
                      out);
    }
    buf_add_char(out, '}');
}

static char *format_statistics(const struct data_writer *writer)
{
    struct buf out = {0};

    buf_printf(&out, "{\"numRecords\":%" PRId64, writer->row_count);
    add_statistics_object(writer, "minValues", STATISTIC_MIN, &out);
    add_statistics_object(writer, "maxValues", STATISTIC_MAX, &out);
    add_statistics_object(writer, "nullCount", STATISTIC_NULL_COUNT, &out);
    buf_add_char(&out, '}');
    return buf_detach(&out);
}

static bool start_file(struct data_writer *writer, struct error *err)
{
    char *uuid = random_format_uuid();

    writer->file = data_file_new();
    writer->file->name =
        mem_format(DATA_FILE_PREFIX "%013" PRId64 "-%s.zstd.parquet", clock_get_wall_ms(), uuid);
    writer->file->key_names = table_version_format_key_names(writer->version);
    writer->row_count = 0;
    writer->row_bytes = 0;

    char *key = mem_format("%s/%s", writer->directory->key, writer->file->name);
    writer->parquet = parquet_writer_open(writer->directory->store, key, writer->version->columns,
                                          writer->version->column_count, err);
    free(key);
    free(uuid);
    return writer->parquet != NULL;
}

bool data_writer_add_row(void *data_writer, struct span row, struct error *err)
{
    struct data_writer *writer = data_writer;

    if (!writer->file && !start_file(writer, err))
        return false;
    if (writer->version->key_count) {
        struct key_prefix key = table_version_get_key_prefix(writer->version, row);

        if (!writer->row_count || memcmp(&key, &writer->file->min_key, sizeof key) < 0)
            writer->file->min_key = key;
        if (memcmp(&key, &writer->file->max_key, sizeof key) > 0)
            writer->file->max_key = key;
    }
    writer->row_count++;
    writer->row_bytes += row.len;
    return parquet_writer_add_row(writer->parquet, row, err) &&
           (writer->row_bytes < MAX_FILE_ROW_BYTES || data_writer_finish_file(writer, err));
}

bool data_writer_finish_file(struct data_writer *writer, struct error *err)
{
    struct data_file *file = writer->file;

    if (!file)
        return true;
    if (!parquet_writer_finish(writer->parquet, &file->size, err))
        return false;
    file->modified_ms = clock_get_wall_ms();
    file->is_full = writer->row_bytes >= MAX_FILE_ROW_BYTES / 2;
    file->statistics = format_statistics(writer);
    data_file_list_append(writer->output, data_file_ref(file));
    data_file_list_append(&writer->directory->uncommitted_files, data_file_ref(file));
    data_writer_release(writer);
    return true;
}

void data_writer_release(struct data_writer *writer)
{
    parquet_writer_close(writer->parquet);
    if (writer->file)
        data_file_unref(writer->file);
    writer->parquet = NULL;
    writer->file = NULL;
}

bool data_directory_scan_file(const struct data_directory *directory, const struct data_file *file,
                              const struct parquet_scan *scan, struct error *err)
{
    char *key = mem_format("%s/%s", directory->key, file->name);
    bool ok = parquet_scan_file(directory->store, key, file->size, scan, err);

    free(key);
    return ok;
}
