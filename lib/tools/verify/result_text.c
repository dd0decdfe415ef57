#include "tools/verify/result_text.h"

#include <stdlib.h>

#include "base/identifier.h"
#include "tools/table_printer.h"

/* The values of an identity with more columns than this are truncated to MAX_VALUE_SIZE bytes. */
enum { MAX_UNTRUNCATED_COLUMNS = 2, MAX_VALUE_SIZE = 40 };

static const struct table_printer_column DIFFERENCE_COLUMNS[] = {
    {"TABLE", ALIGN_LEFT},
    {"ROW IS", ALIGN_LEFT},
    {"KEY", ALIGN_LEFT},
    {"DETAIL", ALIGN_LEFT},
};

static const struct table_printer_column SUMMARY_COLUMNS[] = {
    {"TABLE", ALIGN_LEFT},  {"ROWS", ALIGN_RIGHT},      {"MISSING", ALIGN_RIGHT},
    {"EXTRA", ALIGN_RIGHT}, {"DIFFERENT", ALIGN_RIGHT}, {"RESULT", ALIGN_LEFT},
};

/* It truncates only at the boundary of a UTF-8 character. */
static void format_quoted_text(struct buf *out, const char *text, bool may_truncate)
{
    size_t len = strlen(text);

    if (may_truncate && len > MAX_VALUE_SIZE)
        for (len = MAX_VALUE_SIZE; len && ((unsigned char)text[len] & 0xC0) == 0x80;)
            len--;
    buf_printf(out, "'%.*s%s'", (int)len, text, text[len] ? "..." : "");
}

static void format_identity(struct buf *out, const struct table_schema *schema,
                            struct text_list identity)
{
    for (size_t i = 0; i < identity.count; i++) {
        const struct column *column = &schema->columns[row_identity_get_column_index(schema, i)];
        const char *text = identity.items[i];
        int64_t number;

        buf_printf(out, "%s%s=", i ? ", " : "", column->name);
        if (identity_value_parse_number(column, text, &number))
            buf_add_i64(out, number);
        else if (text)
            format_quoted_text(out, text, identity.count > MAX_UNTRUNCATED_COLUMNS);
        else
            buf_add_text(out, "null");
    }
}

static void add_difference_row(struct table_printer *printer, const struct table_schema *schema,
                               const struct listed_difference *difference)
{
    struct buf key = {0};
    struct buf detail = {0};

    format_identity(&key, schema, difference->identity);
    for (size_t i = 0; i < difference->column_names.count; i++)
        buf_printf(&detail, "%s%s", i ? ", " : "in ", difference->column_names.items[i]);
    if (difference->row_count > 1)
        buf_printf(&detail, "%" PRId64 " times", difference->row_count);

    struct report_value values[COUNT_OF(DIFFERENCE_COLUMNS)] = {
        report_value_from_text(schema->label),
        report_value_from_text(difference_kind_get_name(difference->kind)),
        report_value_from_text(buf_get_text(&key)),
        report_value_from_text(buf_get_text(&detail)),
    };

    table_printer_add_row(printer, values);
    buf_release(&key);
    buf_release(&detail);
}

/* Appends the table of differences and a blank line, or nothing if none is listed. */
static void format_differences(struct buf *out, const struct table_result_list *results)
{
    struct table_printer *printer = NULL;

    for (size_t i = 0; i < results->count; i++) {
        const struct table_result *result = &results->items[i];

        if (result->listed_count && !printer)
            printer = table_printer_new(DIFFERENCE_COLUMNS, COUNT_OF(DIFFERENCE_COLUMNS));
        for (size_t j = 0; j < result->listed_count; j++)
            add_difference_row(printer, result->schema, &result->listed[j]);
    }
    if (printer) {
        table_printer_finish(printer, out);
        buf_add_char(out, '\n');
    }
}

/* A table whose rows were not compared has no counts. */
static struct report_value get_count_value(const struct table_result *result, int64_t count)
{
    return report_value_from_count(result->problem ? -1 : count);
}

static void add_summary_row(struct table_printer *printer, const struct table_result *result)
{
    char *label = identifier_format_qualified(result->nspname, result->relname);
    struct report_value values[COUNT_OF(SUMMARY_COLUMNS)] = {
        report_value_from_text(label),
        get_count_value(result, result->row_counts[SIDE_SOURCE]),
        get_count_value(result, result->difference_counts[ROW_MISSING]),
        get_count_value(result, result->difference_counts[ROW_EXTRA]),
        get_count_value(result, result->difference_counts[ROW_DIFFERENT]),
        report_value_from_text(result->problem ? result->problem
                                               : table_result_get_outcome(result)),
    };

    table_printer_add_row(printer, values);
    free(label);
}

void result_text_print_report(const struct table_result_list *results)
{
    struct table_printer *summary = table_printer_new(SUMMARY_COLUMNS, COUNT_OF(SUMMARY_COLUMNS));
    struct buf out = {0};

    format_differences(&out, results);
    for (size_t i = 0; i < results->count; i++)
        add_summary_row(summary, &results->items[i]);
    table_printer_finish(summary, &out);
    report_print(&out);
    fflush(stdout);
}
