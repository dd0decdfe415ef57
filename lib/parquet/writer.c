/* Splits rows into leaf columns, and writes their pages and the footer. */
#include "parquet/writer.h"

#include <stdlib.h>
#include <zstd.h>

#include "base/invariant.h"
#include "parquet/schema.h"

enum { ROW_GROUP_SIZE_LIMIT = 8 * 1024 * 1024, COMPRESSION_LEVEL = 1 };
enum { STATISTICS_NULL_COUNT = 3, STATISTICS_MAX = 5, STATISTICS_MIN, ORDER_BY_TYPE = 1 };

struct parquet_writer {
    struct object_writer *object;
    struct parquet_field root;
    struct parquet_column *columns;
    size_t column_count;
    size_t column_capacity;
    ZSTD_CCtx *compressor;
    struct buf page;
    struct buf compressed;
    struct buf row_groups; /* the footer's entries for the written ones */
    size_t row_group_count;
    uint64_t offset;
    int64_t row_count;
    int64_t buffered_row_count;
    size_t buffered_size;
};

static void append_column(struct parquet_writer *writer, struct parquet_column column,
                          const char *group, const char *leaf)
{
    if ((column.is_repeated = group != NULL)) {
        column.path[column.path_length++] = group;
        column.path[column.path_length++] = leaf;
    }
    writer->columns = mem_grow(writer->columns, &writer->column_capacity, writer->column_count + 1,
                               sizeof column);
    writer->columns[writer->column_count++] = column;
}

/* Appends the leaf columns of `field`, whose parent has the path of `column`. */
static void append_columns(struct parquet_writer *writer, const struct parquet_field *field,
                           struct parquet_column column)
{
    ASSERT(column.path_length + 2 < PARQUET_MAX_PATH_LENGTH);
    column.path[column.path_length++] = field->name;
    column.kind = field->type.kind;
    for (size_t i = 0; i < field->child_count; i++)
        append_columns(writer, &field->children[i], column);
    if (field->is_map) {
        append_column(writer, column, "key_value", "key");
        append_column(writer, column, "key_value", "value");
    } else if (!field->children) {
        append_column(writer, column, field->type.is_list ? "list" : NULL, "element");
    }
}

static bool write_bytes(struct parquet_writer *writer, struct span bytes, struct error *err)
{
    writer->offset += bytes.len;
    return object_writer_append(writer->object, bytes, err);
}

struct parquet_writer *parquet_writer_open(struct object_store *store, const char *key,
                                           const struct parquet_field *fields, size_t field_count,
                                           struct error *err)
{
    struct parquet_writer *writer = mem_alloc_zeroed(1, sizeof *writer);

    writer->root = (struct parquet_field){"schema", .children = fields, .child_count = field_count};
    for (size_t i = 0; i < field_count; i++)
        append_columns(writer, &fields[i], (struct parquet_column){0});
    if (!(writer->compressor = ZSTD_createCCtx()))
        mem_exit_out_of_memory();
    ZSTD_CCtx_setParameter(writer->compressor, ZSTD_c_compressionLevel, COMPRESSION_LEVEL);
    ZSTD_CCtx_setParameter(writer->compressor, ZSTD_c_checksumFlag, 1);
    if ((writer->object = object_writer_open(store, key, err)) &&
        write_bytes(writer, span_from_text(PARQUET_MAGIC), err))
        return writer;
    parquet_writer_close(writer);
    return NULL;
}

/* Adds a list to `column`, or a map to it and the next column. */
static void add_repeated_datum(struct parquet_column *column, bool is_map, int level,
                               struct datum datum)
{
    struct span elements = datum_get_bytes(datum);

    for (int i = 0; !elements.len && i <= is_map; i++)
        parquet_column_add(column + i, 0, datum_is_set(datum) ? level + LEVEL_EMPTY_LIST : level,
                           (struct datum){NULL, DATUM_NULL});
    for (int repetition_level = 0; elements.len; repetition_level = 1) {
        /* A key is required, so it has one level less. */
        if (is_map)
            parquet_column_add(column, repetition_level, level + LEVEL_NULL_ELEMENT,
                               datum_consume(&elements));

        struct datum element = datum_consume(&elements);
        parquet_column_add(column + is_map, repetition_level,
                           level + (datum_is_set(element) ? LEVEL_ELEMENT : LEVEL_NULL_ELEMENT),
                           element);
    }
}

/* Adds `datums`, the members of `parent` at definition level `level`, to the leaves from `column`
 * on. Returns the next leaf. */
static struct parquet_column *add_members(const struct parquet_field *parent, struct span datums,
                                          int level, struct parquet_column *column)
{
    for (size_t i = 0; i < parent->child_count; i++) {
        const struct parquet_field *field = &parent->children[i];
        struct datum datum = datum_consume(&datums);

        if (field->children) {
            column =
                add_members(field, datum_get_bytes(datum), level + datum_is_set(datum), column);
        } else if (column->is_repeated) {
            add_repeated_datum(column, field->is_map, level, datum);
            column += 1 + field->is_map;
        } else {
            parquet_column_add(column++, 0, level + datum_is_set(datum), datum);
        }
    }
    return column;
}

static void add_page_header(struct buf *out, size_t size, size_t compressed_size,
                            int64_t level_count)
{
    struct thrift_writer thrift = {.out = out};

    thrift_begin_struct(&thrift, THRIFT_ELEMENT);
    thrift_add_i32(&thrift, PAGE_TYPE, PARQUET_DATA_PAGE);
    thrift_add_i32(&thrift, PAGE_UNCOMPRESSED_SIZE, (int32_t)size);
    thrift_add_i32(&thrift, PAGE_COMPRESSED_SIZE, (int32_t)compressed_size);
    thrift_begin_struct(&thrift, PAGE_DATA_HEADER);
    thrift_add_i32(&thrift, PAGE_VALUE_COUNT, (int32_t)level_count);
    thrift_add_i32(&thrift, PAGE_ENCODING, PARQUET_PLAIN);
    thrift_add_i32(&thrift, PAGE_DEFINITION_ENCODING, PARQUET_RLE);
    thrift_add_i32(&thrift, PAGE_REPETITION_ENCODING, PARQUET_RLE);
    thrift_end_struct(&thrift);
    thrift_end_struct(&thrift);
}

/* A written column chunk. */
struct written_chunk {
    int64_t offset;
    int64_t size;
    int64_t compressed_size;
    int64_t level_count;
    struct parquet_statistics statistics;
};

static void add_chunk_metadata(struct thrift_writer *thrift, const struct parquet_column *column,
                               const struct written_chunk *chunk)
{
    const struct parquet_statistics *statistics = &chunk->statistics;

    thrift_begin_struct(thrift, THRIFT_ELEMENT);
    thrift_add_i64(thrift, CHUNK_FILE_OFFSET, 0);
    thrift_begin_struct(thrift, CHUNK_METADATA);
    thrift_add_i32(thrift, CHUNK_TYPE, parquet_get_physical_type(column->kind));
    thrift_begin_list(thrift, CHUNK_ENCODINGS, THRIFT_I32, 2);
    thrift_add_i32(thrift, THRIFT_ELEMENT, PARQUET_PLAIN);
    thrift_add_i32(thrift, THRIFT_ELEMENT, PARQUET_RLE);
    thrift_begin_list(thrift, CHUNK_PATH, THRIFT_BINARY, column->path_length);
    for (size_t i = 0; i < column->path_length; i++)
        thrift_add_binary(thrift, THRIFT_ELEMENT, span_from_text(column->path[i]));
    thrift_add_i32(thrift, CHUNK_CODEC, PARQUET_ZSTD);
    thrift_add_i64(thrift, CHUNK_VALUE_COUNT, chunk->level_count);
    thrift_add_i64(thrift, CHUNK_UNCOMPRESSED_SIZE, chunk->size);
    thrift_add_i64(thrift, CHUNK_COMPRESSED_SIZE, chunk->compressed_size);
    thrift_add_i64(thrift, CHUNK_DATA_OFFSET, chunk->offset);
    thrift_begin_struct(thrift, CHUNK_STATISTICS);
    thrift_add_i64(thrift, STATISTICS_NULL_COUNT, statistics->null_count);
    if (parquet_statistics_have_bounds(statistics)) {
        thrift_add_binary(thrift, STATISTICS_MAX,
                          (struct span){statistics->max.bytes, statistics->max.length});
        thrift_add_binary(thrift, STATISTICS_MIN,
                          (struct span){statistics->min.bytes, statistics->min.length});
    }
    thrift_end_struct(thrift);
    thrift_end_struct(thrift);
    thrift_end_struct(thrift);
}

static bool write_chunk(struct parquet_writer *writer, struct parquet_column *column,
                        struct written_chunk *chunk, struct error *err)
{
    struct buf *page = &writer->page;

    *chunk = (struct written_chunk){.offset = (int64_t)writer->offset,
                                    .level_count = column->level_count,
                                    .statistics = column->page_statistics};
    parquet_column_take_page(column, page);

    size_t size = page->len;
    size_t capacity = ZSTD_compressBound(size);
    if (capacity > INT32_MAX)
        return error_set(err, STATUS_PERMANENT,
                         "a value of column \"%s\" exceeds the 2 GB of a Parquet page",
                         column->path[0]);

    size_t compressed_size = ZSTD_compress2(
        writer->compressor, buf_reserve(&writer->compressed, capacity), capacity, page->data, size);
    if (ZSTD_isError(compressed_size))
        return error_set(err, STATUS_LOCAL, "could not compress a page: %s",
                         ZSTD_getErrorName(compressed_size));
    page->len = 0;
    add_page_header(page, size, compressed_size, chunk->level_count);
    chunk->size = (int64_t)(page->len + size);
    chunk->compressed_size = (int64_t)(page->len + compressed_size);
    return write_bytes(writer, buf_get_span(page), err) &&
           write_bytes(writer, (struct span){writer->compressed.data, compressed_size}, err);
}

static bool write_row_group(struct parquet_writer *writer, struct error *err)
{
    struct thrift_writer thrift = {.out = &writer->row_groups};
    int64_t size = 0;

    thrift_begin_struct(&thrift, THRIFT_ELEMENT);
    thrift_begin_list(&thrift, ROW_GROUP_COLUMNS, THRIFT_STRUCT, writer->column_count);
    for (size_t i = 0; i < writer->column_count; i++) {
        struct written_chunk chunk;

        if (!write_chunk(writer, &writer->columns[i], &chunk, err))
            return false;
        add_chunk_metadata(&thrift, &writer->columns[i], &chunk);
        size += chunk.size;
    }
    thrift_add_i64(&thrift, ROW_GROUP_SIZE, size);
    thrift_add_i64(&thrift, ROW_GROUP_ROW_COUNT, writer->buffered_row_count);
    thrift_end_struct(&thrift);
    writer->row_group_count++;
    writer->buffered_row_count = 0;
    writer->buffered_size = 0;
    return true;
}

bool parquet_writer_add_row(struct parquet_writer *writer, struct span row, struct error *err)
{
    add_members(&writer->root, row, 0, writer->columns);
    writer->row_count++;
    writer->buffered_row_count++;
    writer->buffered_size += row.len;
    return writer->buffered_size < ROW_GROUP_SIZE_LIMIT || write_row_group(writer, err);
}

static void add_footer(const struct parquet_writer *writer, struct buf *out)
{
    struct thrift_writer thrift = {.out = out};

    thrift_begin_struct(&thrift, THRIFT_ELEMENT);
    thrift_add_i32(&thrift, FILE_VERSION, 1);
    parquet_add_schema(&thrift, &writer->root);
    thrift_add_i64(&thrift, FILE_ROW_COUNT, writer->row_count);
    thrift_begin_list(&thrift, FILE_ROW_GROUPS, THRIFT_STRUCT, writer->row_group_count);
    buf_add_span(out, buf_get_span(&writer->row_groups));
    thrift_add_binary(&thrift, FILE_CREATED_BY, span_from_text("pgcdc version " PGCDC_VERSION));
    /* Without a column order, readers ignore the statistics. */
    thrift_begin_list(&thrift, FILE_COLUMN_ORDERS, THRIFT_STRUCT, writer->column_count);
    for (size_t i = 0; i < writer->column_count; i++) {
        thrift_begin_struct(&thrift, THRIFT_ELEMENT);
        thrift_add_empty_struct(&thrift, ORDER_BY_TYPE);
        thrift_end_struct(&thrift);
    }
    thrift_end_struct(&thrift);
    buf_add_le32(out, (uint32_t)out->len);
    buf_add_text(out, PARQUET_MAGIC);
}

bool parquet_writer_finish(struct parquet_writer *writer, uint64_t *size, struct error *err)
{
    if (writer->buffered_row_count && !write_row_group(writer, err))
        return false;
    writer->page.len = 0;
    add_footer(writer, &writer->page);
    *size = writer->offset + writer->page.len;
    return write_bytes(writer, buf_get_span(&writer->page), err) &&
           object_writer_commit(writer->object, err);
}

const struct parquet_statistics *parquet_writer_get_statistics(const struct parquet_writer *writer,
                                                               size_t index)
{
    return &writer->columns[index].file_statistics;
}

void parquet_writer_close(struct parquet_writer *writer)
{
    if (!writer)
        return;
    object_writer_close(writer->object);
    for (size_t i = 0; i < writer->column_count; i++)
        parquet_column_release(&writer->columns[i]);
    ZSTD_freeCCtx(writer->compressor);
    buf_release(&writer->page);
    buf_release(&writer->compressed);
    buf_release(&writer->row_groups);
    free(writer->columns);
    free(writer);
}
