/* The text report of pgcdc-verify. */
#ifndef PGCDC_TOOLS_VERIFY_RESULT_TEXT_H
#define PGCDC_TOOLS_VERIFY_RESULT_TEXT_H

#include "tools/verify/result.h"

/* Prints the listed differences, and then a summary row for each table, on standard output. */
void result_text_print_report(const struct table_result_list *results);

#endif
