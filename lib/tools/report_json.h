/* Building blocks of the --json reports, for the *_json.c files of the tools. */
#ifndef PGCDC_TOOLS_REPORT_JSON_H
#define PGCDC_TOOLS_REPORT_JSON_H

#include "base/json_util.h"
#include "tools/slot_report.h"

/*
 * These return a new reference. It is JSON null for an unknown value: a negative number, NULL or
 * empty text, or LSN_NONE.
 */
json_t *report_json_new_count(int64_t count);
json_t *report_json_new_seconds(int64_t ms);
json_t *report_json_new_text(const char *text);
json_t *report_json_new_lsn(lsn_t lsn);

/* Returns a new object with the members that all reports have for a slot. */
json_t *report_json_new_slot(const struct slot_report *report);

/* Appends `document` as one line. Steals `document`. */
void report_json_format(struct buf *out, json_t *document);
/* Prints `document` as one line on standard output. Steals `document`. */
void report_json_print(json_t *document);

#endif
