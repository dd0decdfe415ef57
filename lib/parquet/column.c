#include "parquet/column.h"

#include <math.h>

static void finish_run(struct level_encoder *encoder)
{
    if (!encoder->run_length)
        return;
    buf_add_varint(&encoder->runs, encoder->run_length << 1);
    buf_add_char(&encoder->runs, (char)encoder->level);
    encoder->run_length = 0;
}

static inline void add_level(struct level_encoder *encoder, int level)
{
    if (level != encoder->level) {
        finish_run(encoder);
        encoder->level = level;
    }
    encoder->run_length++;
}

static void take_levels(struct level_encoder *encoder, struct buf *out)
{
    finish_run(encoder);
    datum_add_bytes(out, buf_get_span(&encoder->runs));
    encoder->runs.len = 0;
}

static double load_float(enum datum_kind kind, const char *bytes)
{
    union {
        uint32_t bits32;
        uint64_t bits64;
        float single;
        double real;
    } number;

    if (kind == DATUM_FLOAT) {
        number.bits32 = load_le32(bytes);
        return number.single;
    }
    number.bits64 = load_le64(bytes);
    return number.real;
}

/* Returns true if `a` is below `b` in the order that Parquet defines for `kind`. */
static inline bool is_less(enum datum_kind kind, struct span a, struct span b)
{
    if (kind == DATUM_FLOAT || kind == DATUM_DOUBLE)
        return load_float(kind, a.data) < load_float(kind, b.data);
    if (datum_kind_get_size(kind) == sizeof(int32_t))
        return (int32_t)load_le32(a.data) < (int32_t)load_le32(b.data);
    if (datum_kind_get_size(kind) == sizeof(int64_t))
        return (int64_t)load_le64(a.data) < (int64_t)load_le64(b.data);
    if (kind == DATUM_DECIMAL && *a.data != *b.data)
        return (signed char)*a.data < (signed char)*b.data;

    int order = memcmp(a.data, b.data, a.len < b.len ? a.len : b.len);
    return order ? order < 0 : a.len < b.len;
}

static struct span get_bound_bytes(const struct parquet_bound *bound)
{
    return (struct span){bound->bytes, bound->length};
}

static void set_bound(struct parquet_bound *bound, struct span value)
{
    memcpy(bound->bytes, value.data, value.len);
    bound->length = value.len;
}

static inline void widen_bounds(struct parquet_statistics *statistics, enum datum_kind kind,
                                struct span value)
{
    statistics->is_unbounded |=
        value.len > PARQUET_MAX_BOUND_SIZE ||
        ((kind == DATUM_FLOAT || kind == DATUM_DOUBLE) && isnan(load_float(kind, value.data)));
    if (statistics->is_unbounded)
        return;
    if (!statistics->has_values || is_less(kind, value, get_bound_bytes(&statistics->min)))
        set_bound(&statistics->min, value);
    if (!statistics->has_values || is_less(kind, get_bound_bytes(&statistics->max), value))
        set_bound(&statistics->max, value);
    statistics->has_values = true;
}

bool parquet_statistics_have_bounds(const struct parquet_statistics *statistics)
{
    return statistics->has_values && !statistics->is_unbounded;
}

void parquet_column_add(struct parquet_column *column, int repetition_level, int definition_level,
                        struct datum datum)
{
    struct buf *values = &column->values;

    column->level_count++;
    if (column->is_repeated)
        add_level(&column->repetition_levels, repetition_level);
    add_level(&column->definition_levels, definition_level);
    if (!datum_is_set(datum)) {
        column->page_statistics.null_count++;
        return;
    }
    widen_bounds(&column->page_statistics, column->kind, datum_get_bytes(datum));
    if (column->kind == DATUM_BOOL) {
        if (column->bit_count % 8 == 0)
            buf_add_char(values, 0);
        values->data[values->len - 1] =
            (char)(values->data[values->len - 1] | *datum.data << column->bit_count++ % 8);
    } else if (datum_kind_get_size(column->kind)) {
        buf_add_span(values, datum_get_bytes(datum));
    } else {
        datum_add(values, datum);
    }
}

void parquet_column_take_page(struct parquet_column *column, struct buf *out)
{
    struct parquet_statistics *page = &column->page_statistics;
    struct parquet_statistics *file = &column->file_statistics;

    out->len = 0;
    if (column->is_repeated)
        take_levels(&column->repetition_levels, out);
    take_levels(&column->definition_levels, out);
    buf_add_span(out, buf_get_span(&column->values));
    file->null_count += page->null_count;
    file->is_unbounded |= page->is_unbounded;
    if (parquet_statistics_have_bounds(page)) {
        widen_bounds(file, column->kind, get_bound_bytes(&page->min));
        widen_bounds(file, column->kind, get_bound_bytes(&page->max));
    }
    *page = (struct parquet_statistics){0};
    column->values.len = column->bit_count = 0;
    column->level_count = 0;
}

void parquet_column_release(struct parquet_column *column)
{
    buf_release(&column->repetition_levels.runs);
    buf_release(&column->definition_levels.runs);
    buf_release(&column->values);
}
