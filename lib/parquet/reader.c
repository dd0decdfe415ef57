/* Finds the column chunks in the footer, and joins their datums into rows. */
#include "parquet/reader.h"

#include <stdlib.h>

#include "base/map.h"
#include "base/wait.h"
#include "parquet/page_decoder.h"
#include "parquet/thrift.h"

/* The footer is followed by its length and the magic. */
enum { TRAILER_SIZE = sizeof(uint32_t) + PARQUET_MAGIC_SIZE };

struct scanned_column {
    struct object_range chunk; /* in the current row group; zeroed if the file lacks the column */
    struct page_decoder decoder;
};

struct parquet_reader {
    struct object_store *store;
    const char *key;
    uint64_t size;
    const struct parquet_scan *scan;
    struct scanned_column *columns; /* one for each field of the scan */
    struct map columns_by_name;
    struct buf footer;
    struct thrift_reader thrift;
    struct buf chunks;
    struct buf row;
};

static bool refuse_file(const struct parquet_reader *reader, struct error *err)
{
    error_set(err, STATUS_PERMANENT, "file %s/%s is damaged, or pgcdc did not write it",
              object_store_get_location(reader->store), reader->key);
    return error_hint(err, "Restore it, or remove the table's directory and resync the table.");
}

static bool read_footer(struct parquet_reader *reader, struct error *err)
{
    struct buf *footer = &reader->footer;

    if (reader->size < TRAILER_SIZE)
        return refuse_file(reader, err);

    uint64_t end = reader->size - TRAILER_SIZE;
    if (!object_store_read(reader->store, reader->key, (struct object_range){end, TRAILER_SIZE},
                           footer, NULL, err))
        return false;

    size_t length = load_le32(footer->data);
    if (!length || length > end ||
        memcmp(footer->data + sizeof(uint32_t), PARQUET_MAGIC, PARQUET_MAGIC_SIZE) != 0)
        return refuse_file(reader, err);
    footer->len = 0;
    if (!object_store_read(reader->store, reader->key, (struct object_range){end - length, length},
                           footer, NULL, err))
        return false;
    reader->thrift.rest = buf_get_span(footer);
    return true;
}

/* Reads a ColumnMetaData, and records its range if the scan has that column. */
static void parse_chunk_metadata(struct parquet_reader *reader)
{
    struct thrift_reader *thrift = &reader->thrift;
    struct scanned_column *column = NULL;
    struct object_range chunk = {0};
    enum thrift_type type;

    for (struct thrift_field field = {0}; thrift_read_field(thrift, &field);) {
        if (field.id == CHUNK_PATH) {
            for (size_t i = 0, count = thrift_read_list(thrift, &type); i < count; i++) {
                struct span name = thrift_read_binary(thrift);

                column = i ? column : map_get(&reader->columns_by_name, name);
            }
        } else if (field.id == CHUNK_COMPRESSED_SIZE) {
            chunk.length = (size_t)thrift_read_integer(thrift);
        } else if (field.id == CHUNK_DATA_OFFSET) {
            chunk.offset = (uint64_t)thrift_read_integer(thrift);
        } else {
            thrift_skip_value(thrift, field.type);
        }
    }
    if (!chunk.length || chunk.length > reader->size || chunk.offset > reader->size - chunk.length)
        thrift->has_failed = true;
    else if (column)
        column->chunk = chunk;
}

static void parse_chunk(struct parquet_reader *reader)
{
    for (struct thrift_field field = {0}; thrift_read_field(&reader->thrift, &field);) {
        if (field.id == CHUNK_METADATA)
            parse_chunk_metadata(reader);
        else
            thrift_skip_value(&reader->thrift, field.type);
    }
}

/* Reads a RowGroup, and returns its row count. */
static int64_t parse_row_group(struct parquet_reader *reader)
{
    struct thrift_reader *thrift = &reader->thrift;
    enum thrift_type type;
    int64_t row_count = 0;

    for (size_t i = 0; i < reader->scan->field_count; i++)
        reader->columns[i].chunk = (struct object_range){0};
    for (struct thrift_field field = {0}; thrift_read_field(thrift, &field);) {
        if (field.id == ROW_GROUP_COLUMNS)
            for (size_t count = thrift_read_list(thrift, &type); count; count--)
                parse_chunk(reader);
        else if (field.id == ROW_GROUP_ROW_COUNT)
            row_count = thrift_read_integer(thrift);
        else
            thrift_skip_value(thrift, field.type);
    }
    return row_count;
}

/* Reads the scan's chunks of the current row group with one request, and decompresses them. */
static bool load_chunks(struct parquet_reader *reader, struct error *err)
{
    uint64_t start = UINT64_MAX;
    uint64_t end = 0;

    for (size_t i = 0; i < reader->scan->field_count; i++) {
        struct object_range chunk = reader->columns[i].chunk;

        start = chunk.length && chunk.offset < start ? chunk.offset : start;
        end = chunk.offset + chunk.length > end ? chunk.offset + chunk.length : end;
    }
    reader->chunks.len = 0;
    if (end &&
        !object_store_read(reader->store, reader->key, (struct object_range){start, end - start},
                           &reader->chunks, NULL, err))
        return false;
    for (size_t i = 0; i < reader->scan->field_count; i++) {
        struct scanned_column *column = &reader->columns[i];

        if (column->chunk.length &&
            !page_decoder_load(&column->decoder, reader->scan->fields[i].type,
                               (struct span){reader->chunks.data + (column->chunk.offset - start),
                                             column->chunk.length}))
            return refuse_file(reader, err);
    }
    return true;
}

static bool is_scan_done(const struct parquet_reader *reader)
{
    return reader->scan->is_done && *reader->scan->is_done;
}

static bool scan_row_group(struct parquet_reader *reader, struct error *err)
{
    const struct parquet_scan *scan = reader->scan;
    int64_t row_count = parse_row_group(reader);

    if (reader->thrift.has_failed || row_count <= 0)
        return refuse_file(reader, err);
    if (!wait_yield(err) || !load_chunks(reader, err))
        return false;
    for (; row_count && !is_scan_done(reader); row_count--) {
        reader->row.len = 0;
        for (size_t i = 0; i < scan->field_count; i++) {
            if (!reader->columns[i].chunk.length)
                datum_add_null(&reader->row);
            else if (!page_decoder_read_datum(&reader->columns[i].decoder, &reader->row))
                return refuse_file(reader, err);
        }
        if (!scan->on_row(scan->context, buf_get_span(&reader->row), err))
            return false;
    }
    return true;
}

static bool scan_row_groups(struct parquet_reader *reader, struct error *err)
{
    enum thrift_type type;

    for (struct thrift_field field = {0}; thrift_read_field(&reader->thrift, &field);) {
        if (field.id != FILE_ROW_GROUPS) {
            thrift_skip_value(&reader->thrift, field.type);
            continue;
        }
        for (size_t count = thrift_read_list(&reader->thrift, &type);
             count && !is_scan_done(reader); count--)
            if (!scan_row_group(reader, err))
                return false;
        return !reader->thrift.has_failed || refuse_file(reader, err);
    }
    return refuse_file(reader, err);
}

bool parquet_scan_file(struct object_store *store, const char *key, uint64_t size,
                       const struct parquet_scan *scan, struct error *err)
{
    struct parquet_reader reader = {
        store, key, size, scan,
        .columns = mem_alloc_zeroed(scan->field_count, sizeof *reader.columns)};

    for (size_t i = 0; i < scan->field_count; i++)
        *map_put(&reader.columns_by_name, span_from_text(scan->fields[i].name)) =
            &reader.columns[i];

    bool ok = read_footer(&reader, err) && scan_row_groups(&reader, err);

    for (size_t i = 0; i < scan->field_count; i++)
        page_decoder_release(&reader.columns[i].decoder);
    free(reader.columns);
    map_release(&reader.columns_by_name);
    buf_release(&reader.footer);
    buf_release(&reader.chunks);
    buf_release(&reader.row);
    return ok;
}
