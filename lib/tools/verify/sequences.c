#include "tools/verify/sequences.h"

#include "base/units.h"
#include "tools/table_printer.h"

static const struct table_printer_column COLUMNS[] = {
    {"SEQUENCE", ALIGN_LEFT},
    {"SOURCE", ALIGN_RIGHT},
    {"TARGET", ALIGN_RIGHT},
    {"RESULT", ALIGN_LEFT},
};

bool verify_sequences_is_reported(const struct sequence_pair *pair, bool is_required)
{
    return sequence_pair_is_behind(pair) || (is_required && sequence_pair_get_problem(pair));
}

static size_t count_reported(const struct sequence_comparison *sequences, bool is_required)
{
    size_t count = 0;

    for (size_t i = 0; i < sequences->count; i++)
        count += verify_sequences_is_reported(&sequences->pairs[i], is_required);
    return count;
}

static void add_sequence_row(struct table_printer *printer, const struct sequence_pair *pair)
{
    const char *problem = sequence_pair_get_problem(pair);
    struct unit_text source_value = format_i64(pair->source.last_value);
    struct unit_text target_value = format_i64(pair->target.last_value);
    struct report_value values[COUNT_OF(COLUMNS)] = {
        report_value_from_text(pair->source.name),
        report_value_from_text(problem ? NULL : source_value.text),
        report_value_from_text(problem ? NULL : target_value.text),
        report_value_from_text(problem ? problem : "behind"),
    };

    table_printer_add_row(printer, values);
}

void verify_sequences_print_report(const struct sequence_comparison *sequences, bool is_required)
{
    if (!count_reported(sequences, is_required))
        return;

    struct table_printer *printer = table_printer_new(COLUMNS, COUNT_OF(COLUMNS));
    struct buf out = {0};

    for (size_t i = 0; i < sequences->count; i++)
        if (verify_sequences_is_reported(&sequences->pairs[i], is_required))
            add_sequence_row(printer, &sequences->pairs[i]);
    buf_add_char(&out, '\n');
    table_printer_finish(printer, &out);
    report_print(&out);
    fflush(stdout);
}

bool verify_sequences_check(const struct sequence_comparison *sequences, bool is_required,
                            struct error *err)
{
    size_t count = count_reported(sequences, is_required);

    if (!count)
        return true;
    error_set(err, STATUS_PERMANENT, "%zu sequence%s behind%s, so an INSERT on the target may fail",
              count, count == 1 ? " is" : "s are", is_required ? " or not comparable" : "");
    error_hint(err, "pgcdc-cutover sets the sequences when it moves the writes to the target.");
    if (!is_required)
        error_warn(err);
    return !is_required;
}
