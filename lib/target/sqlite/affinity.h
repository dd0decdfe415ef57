/* SQLite's column affinities, which convert values without an error or a warning. */
#ifndef PGCDC_TARGET_SQLITE_AFFINITY_H
#define PGCDC_TARGET_SQLITE_AFFINITY_H

#include <stdbool.h>

enum affinity { AFFINITY_NONE, AFFINITY_TEXT, AFFINITY_INTEGER, AFFINITY_REAL, AFFINITY_NUMERIC };

/* Returns the affinity of a column that is declared with this type. */
enum affinity affinity_from_type(const char *type);
/*
 * Returns true if a column of INTEGER, REAL or NUMERIC `affinity` returns `text` unchanged: as the
 * same number if `is_number`, else as the same text.
 */
bool affinity_keeps_value(enum affinity affinity, const char *text, bool is_number);

#endif
