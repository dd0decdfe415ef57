/* Formats reports as text: aligned columns, or one "title: value" line for each field. */
#ifndef PGCDC_TOOLS_TABLE_PRINTER_H
#define PGCDC_TOOLS_TABLE_PRINTER_H

#include "base/buf.h"
#include "base/lsn.h"

enum report_value_kind {
    REPORT_NULL, /* prints as "-" */
    REPORT_TEXT,
    REPORT_BOOL,
    REPORT_LSN,
    REPORT_COUNT,
    REPORT_SIZE,
    REPORT_RATE,
    REPORT_DURATION,
};

/* One value of a report. */
struct report_value {
    enum report_value_kind kind;
    const char *text; /* borrowed */
    int64_t number;
};

/*
 * These construct a value. It is REPORT_NULL for an unknown value: NULL or empty text, LSN_NONE, or
 * a negative count, size or duration.
 */
struct report_value report_value_from_text(const char *text);
struct report_value report_value_from_bool(bool value);
struct report_value report_value_from_lsn(lsn_t lsn);
struct report_value report_value_from_count(int64_t count);
struct report_value report_value_from_size(int64_t bytes);
struct report_value report_value_from_duration(int64_t ms);
/* These construct a value whose number may be negative. It is REPORT_NULL unless `is_known`. */
struct report_value report_value_from_signed_size(bool is_known, int64_t bytes);
struct report_value report_value_from_rate(bool is_known, int64_t bytes_per_second);

/* Appends the text of `value`, with control characters escaped. */
void report_value_format(struct buf *out, struct report_value value);

enum table_alignment { ALIGN_LEFT, ALIGN_RIGHT };

struct table_printer_column {
    const char *title;
    enum table_alignment alignment;
};

struct table_printer;

/* Returns a printer without rows. It borrows `columns`. */
struct table_printer *table_printer_new(const struct table_printer_column *columns,
                                        size_t column_count);
/* Adds a row. `values` has one element for each column, whose text is copied. */
void table_printer_add_row(struct table_printer *printer, const struct report_value *values);
/* Appends the titles and the rows to `out`, and frees `printer`. */
void table_printer_finish(struct table_printer *printer, struct buf *out);

struct record_field {
    const char *title;
    struct report_value value;
};

/* Appends a "title: value" line for each of `fields` that is not REPORT_NULL. */
void table_printer_format_record(struct buf *out, const struct record_field *fields, size_t count);

/* Writes `text` to standard output, whose errors cli_finish() reports, and releases `text`. */
void report_print(struct buf *text);

#endif
