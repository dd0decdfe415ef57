/* The --json report of pgcdc-verify. */
#ifndef PGCDC_TOOLS_VERIFY_RESULT_JSON_H
#define PGCDC_TOOLS_VERIFY_RESULT_JSON_H

#include "tools/verify/result.h"
#include "tools/verify/sequences.h"

/* Prints the report on standard output. `after_repair` is NULL unless a repair was performed. */
void result_json_print_report(bool is_equal, const struct table_result_list *results,
                              const struct table_result_list *after_repair,
                              const struct sequence_comparison *sequences, bool requires_sequences);

#endif
