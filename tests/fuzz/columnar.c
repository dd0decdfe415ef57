/*
 * What the columnar targets store: datums, Parquet files, Delta logs and ClickHouse layouts.
 * Leading lines that are rows must survive a Parquet file, whose footer the rest then modifies.
 */
#include <zstd.h>

#include "apply/datum_codec.h"
#include "fuzz.h"
#include "parquet/page_decoder.h"
#include "parquet/reader.h"
#include "parquet/writer.h"
#include "storage/backend.h"
#include "table.h"
#include "target/clickhouse/layout.h"
#include "target/delta/log_state.h"
#include "types/text.h"

enum { MAX_ROW_COUNT = 100, TRAILER_SIZE = 8 };

/* The only object of `store`. */
static struct buf file;

static bool read_file(struct object_store *store, const char *key, struct object_range range,
                      struct buf *out, bool *exists, struct error *err)
{
    (void)store, (void)key, (void)err;
    *exists = true;
    REQUIRE(range.offset <= file.len && range.length <= file.len - range.offset);
    buf_add(out, file.data + range.offset, range.length);
    return true;
}

static struct object_writer *open_file(struct object_store *store, const char *key,
                                       struct error *err)
{
    static struct object_writer writer;

    (void)key, (void)err;
    file.len = 0;
    writer.store = store;
    return &writer;
}

static bool append_to_file(struct object_writer *writer, struct span bytes, struct error *err)
{
    (void)writer, (void)err;
    buf_add_span(&file, bytes);
    return true;
}

static bool commit_file(struct object_writer *writer, struct error *err)
{
    (void)writer, (void)err;
    return true;
}

static void close_file(struct object_writer *writer)
{
    (void)writer;
}

static const struct object_store_ops MEMORY_OPS = {.read = read_file,
                                                   .open_writer = open_file,
                                                   .append = append_to_file,
                                                   .commit = commit_file,
                                                   .close_writer = close_file};
static struct object_store store = {&MEMORY_OPS, (char[]){"memory"}};
static struct parquet_field fields[COLUMN_COUNT];

/* Adds the datum of `value`, or a null. Its JSON must encode as the same datum again. */
static void encode_value(size_t index, struct value value, struct buf *row)
{
    const struct column *column = &get_table()->columns[index];
    struct datum_type type = fields[index].type;
    struct buf json = {0};
    struct buf second = {0};
    size_t start = row->len;

    /* The binder refuses a value with \u0000 or half a surrogate pair before a target sees it. */
    if ((value_is_set(value) && !text_unescape(&json, value_json(value))) ||
        !datum_encode(type, column, value, row))
        datum_add_null(row);

    struct span encoded = {row->data + start, row->len - start};
    struct datum datum = datum_consume(&(struct span){encoded.data, encoded.len});
    REQUIRE(datum_encode(type, column, datum_to_value(type, datum, &json), &second));
    REQUIRE(span_equal(encoded, buf_get_span(&second)));
    datum_convert(type, (struct datum_type){.kind = DATUM_STRING}, datum, &second);
    buf_release(&second);
    buf_release(&json);
}

/* Writes the leading rows of *rest to `file`, and appends their datums to `rows`. */
static void write_rows(struct span *rest, struct buf *rows, struct error *err)
{
    struct parquet_writer *writer = NULL;
    struct value values[COLUMN_COUNT];
    uint64_t size;

    for (int count = 1; count < MAX_ROW_COUNT && scan_row(next_line(rest), values); count++) {
        size_t start = rows->len;

        for (size_t i = 0; i < COLUMN_COUNT; i++)
            encode_value(i, values[i], rows);
        writer = writer ? writer : parquet_writer_open(&store, "file", fields, COLUMN_COUNT, err);
        REQUIRE(parquet_writer_add_row(writer, (struct span){rows->data + start, rows->len - start},
                                       err));
    }
    REQUIRE(!writer || (parquet_writer_finish(writer, &size, err) && size == file.len));
    parquet_writer_close(writer);
}

struct scanned_rows {
    struct buf datums;
    int count;
    bool is_full;
};

static bool collect_row(void *context, struct span row, struct error *err)
{
    struct scanned_rows *rows = context;

    (void)err;
    buf_add_span(&rows->datums, row);
    rows->is_full = ++rows->count == MAX_ROW_COUNT;
    return true;
}

static void check_file(struct span rest, struct error *err)
{
    struct buf written = {0};
    struct scanned_rows scanned = {0};
    struct parquet_scan scan = {fields, COLUMN_COUNT, collect_row, &scanned, &scanned.is_full};

    write_rows(&rest, &written, err);
    if (written.len) {
        REQUIRE(parquet_scan_file(&store, "file", file.len, &scan, err));
        REQUIRE(span_equal(buf_get_span(&written), buf_get_span(&scanned.datums)));

        /* Each group of five bytes is an offset from the end of the file, and a new byte. */
        size_t footer_size = load_le32(file.data + file.len - TRAILER_SIZE) + (size_t)TRAILER_SIZE;
        for (struct span patch; span_consume_bytes(&rest, 5, &patch);)
            file.data[file.len - 1 - load_le32(patch.data) % footer_size] = patch.data[4];
        REQUIRE(parquet_scan_file(&store, "file", file.len, &scan, err) ||
                err->status == STATUS_PERMANENT);
    }
    buf_release(&scanned.datums);
    buf_release(&written);
}

/* A page has a checksum, so it is compressed here. Its first byte chooses the column. */
static void check_page(struct span input)
{
    struct page_decoder decoder = {0};
    struct buf chunk = {0};
    struct buf row = {0};
    size_t capacity = ZSTD_compressBound(input.len);

    buf_add_char(&chunk, 0); /* an empty header */
    chunk.len +=
        ZSTD_compress(buf_reserve(&chunk, capacity), capacity, input.data + 1, input.len - 1, 1);

    bool ok = page_decoder_load(&decoder, fields[(unsigned char)*input.data % COLUMN_COUNT].type,
                                buf_get_span(&chunk));
    for (int i = 0; ok && i < MAX_ROW_COUNT; i++)
        ok = page_decoder_read_datum(&decoder, &row);
    page_decoder_release(&decoder);
    buf_release(&row);
    buf_release(&chunk);
}

/* The summary of a log must load, and have the same files. */
static void check_log(struct span actions, struct error *err)
{
    struct log_state state = {0};
    struct log_state loaded = {0};
    struct buf summary = {0};

    if (log_state_apply_actions(&state, actions, err) && state.table_id &&
        log_state_apply_actions(&state, actions, err)) {
        log_state_format_summary(&state, &summary);
        REQUIRE(log_state_apply_actions(&loaded, buf_get_span(&summary), err));
        REQUIRE(loaded.contents.files.count == state.contents.files.count);
        REQUIRE(table_version_has_same_metadata(&loaded.contents, &state.contents));
    }
    buf_release(&summary);
    log_state_release(&loaded);
    log_state_release(&state);
}

static void check_layout(struct span text)
{
    struct clickhouse_layout layout = {0};
    struct clickhouse_layout loaded = {0};
    struct buf stored = {0};

    if (layout_parse(&layout, text)) {
        layout_format(&layout, &stored);
        REQUIRE(layout_parse(&loaded, buf_get_span(&stored)));
    }
    buf_release(&stored);
    layout_release(&loaded);
    layout_release(&layout);
}

int LLVMFuzzerTestOneInput(const char *data, size_t size)
{
    struct span input = {data, size};
    struct error err = {0};

    if (!size)
        return 0;
    for (size_t i = 0; i < COLUMN_COUNT; i++)
        fields[i] = (struct parquet_field){.name = COLUMNS[i].name,
                                           .type = datum_type_for_column(&get_table()->columns[i])};
    check_file(input, &err);
    check_page(input);
    check_log(input, &err);
    check_layout(input);
    error_clear(&err);
    return 0;
}
