/* pgcdc-filter: selects tables, operations, rows and columns, and masks or renames them. */
#ifndef PGCDC_TOOLS_FILTER_FILTER_H
#define PGCDC_TOOLS_FILTER_FILTER_H

#include "model/filter_rules.h"

struct filter_options {
    struct filter_spec rules;
    struct text_list passed_columns;
    struct text_list rule_files;
    const char *key_file;
    const char *state_file; /* NULL for the default */
    int64_t max_line;
};

/* Filters standard input to standard output. */
bool filter_run(const struct filter_options *options, struct error *err);

#endif
