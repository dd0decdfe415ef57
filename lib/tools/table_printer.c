/* Formats report values, and aligns them in columns. */
#include "tools/table_printer.h"

#include <stdlib.h>

#include "base/units.h"

enum { COLUMN_GAP = 2 };

struct table_printer {
    const struct table_printer_column *columns;
    size_t column_count;
    size_t row_count; /* including the row of titles */
    struct buf texts; /* the text of each value, row by row, each terminated by NUL */
    int *widths;      /* for each column */
};

static struct report_value make_number(enum report_value_kind kind, bool is_known, int64_t number)
{
    return is_known ? (struct report_value){.kind = kind, .number = number}
                    : (struct report_value){.kind = REPORT_NULL};
}

struct report_value report_value_from_text(const char *text)
{
    return (struct report_value){.kind = text && *text ? REPORT_TEXT : REPORT_NULL, .text = text};
}

struct report_value report_value_from_bool(bool value)
{
    return make_number(REPORT_BOOL, true, value);
}

struct report_value report_value_from_lsn(lsn_t lsn)
{
    return make_number(REPORT_LSN, lsn != LSN_NONE, (int64_t)lsn);
}

struct report_value report_value_from_count(int64_t count)
{
    return make_number(REPORT_COUNT, count >= 0, count);
}

struct report_value report_value_from_size(int64_t bytes)
{
    return make_number(REPORT_SIZE, bytes >= 0, bytes);
}

struct report_value report_value_from_duration(int64_t ms)
{
    return make_number(REPORT_DURATION, ms >= 0, ms);
}

struct report_value report_value_from_signed_size(bool is_known, int64_t bytes)
{
    return make_number(REPORT_SIZE, is_known, bytes);
}

struct report_value report_value_from_rate(bool is_known, int64_t bytes_per_second)
{
    return make_number(REPORT_RATE, is_known, bytes_per_second);
}

/* Appends `text` with its control characters escaped, so that they cannot reach a terminal. */
static void append_escaped(struct buf *out, const char *text)
{
    for (; *text; text++)
        if ((unsigned char)*text < ' ' || *text == '\x7f')
            buf_printf(out, "\\x%02x", (unsigned)*text);
        else
            buf_add_char(out, *text);
}

void report_value_format(struct buf *out, struct report_value value)
{
    switch (value.kind) {
    case REPORT_NULL:
        buf_add_char(out, '-');
        break;
    case REPORT_TEXT:
        append_escaped(out, value.text);
        break;
    case REPORT_BOOL:
        buf_add_text(out, value.number ? "yes" : "no");
        break;
    case REPORT_LSN:
        buf_add_text(out, lsn_format((lsn_t)value.number).text);
        break;
    case REPORT_COUNT:
        buf_add_i64(out, value.number);
        break;
    case REPORT_SIZE:
        buf_add_text(out, format_size(value.number).text);
        break;
    case REPORT_RATE:
        buf_printf(out, "%s/s", format_size(value.number).text);
        break;
    case REPORT_DURATION:
        buf_add_text(out,
                     value.number < 1000 ? "0s" : format_duration(value.number / 1000 * 1000).text);
        break;
    }
}

/* Returns the number of UTF-8 characters, which is the display width of all but East Asian text. */
static int get_display_width(const char *text)
{
    int width = 0;

    for (; *text; text++)
        width += ((unsigned char)*text & 0xC0) != 0x80;
    return width;
}

static void add_value(struct table_printer *printer, size_t column, struct report_value value)
{
    size_t start = printer->texts.len;

    report_value_format(&printer->texts, value);
    buf_add_char(&printer->texts, '\0');

    int width = get_display_width(printer->texts.data + start);
    if (width > printer->widths[column])
        printer->widths[column] = width;
}

struct table_printer *table_printer_new(const struct table_printer_column *columns,
                                        size_t column_count)
{
    struct table_printer *printer = mem_alloc_zeroed(1, sizeof *printer);

    printer->columns = columns;
    printer->column_count = column_count;
    printer->row_count = 1;
    printer->widths = mem_alloc_zeroed(column_count, sizeof *printer->widths);
    for (size_t i = 0; i < column_count; i++)
        add_value(printer, i, report_value_from_text(columns[i].title));
    return printer;
}

void table_printer_add_row(struct table_printer *printer, const struct report_value *values)
{
    for (size_t i = 0; i < printer->column_count; i++)
        add_value(printer, i, values[i]);
    printer->row_count++;
}

void table_printer_finish(struct table_printer *printer, struct buf *out)
{
    const char *text = printer->texts.data;

    for (size_t row = 0; row < printer->row_count; row++) {
        /* Padding is written before the next value, so that no line has trailing spaces. */
        int pending_padding = 0;

        for (size_t i = 0; i < printer->column_count; i++, text += strlen(text) + 1) {
            int padding = printer->widths[i] - get_display_width(text);
            int left_padding = printer->columns[i].alignment == ALIGN_RIGHT ? padding : 0;

            buf_printf(out, "%*s%s", pending_padding + left_padding, "", text);
            pending_padding = padding - left_padding + COLUMN_GAP;
        }
        buf_add_char(out, '\n');
    }
    buf_release(&printer->texts);
    free(printer->widths);
    free(printer);
}

void table_printer_format_record(struct buf *out, const struct record_field *fields, size_t count)
{
    size_t title_width = 0;

    for (size_t i = 0; i < count; i++)
        if (strlen(fields[i].title) > title_width)
            title_width = strlen(fields[i].title);
    for (size_t i = 0; i < count; i++) {
        if (fields[i].value.kind == REPORT_NULL)
            continue;
        buf_printf(out, "%s:%*s", fields[i].title,
                   (int)(title_width - strlen(fields[i].title)) + COLUMN_GAP, "");
        report_value_format(out, fields[i].value);
        buf_add_char(out, '\n');
    }
}

void report_print(struct buf *text)
{
    fputs(buf_get_text(text), stdout);
    buf_release(text);
}
