/* The command line of pgcdc-verify. */
#ifndef PGCDC_TOOLS_VERIFY_OPTIONS_H
#define PGCDC_TOOLS_VERIFY_OPTIONS_H

#include "pg/selection.h"

/* The strings are borrowed. */
struct verify_options {
    struct db_address source;
    struct db_address target;
    const char *slot; /* NULL compares the whole database, and counts lag as a difference */
    const char *publication;
    struct selection selection;
    struct text_list map;
    bool json;
    bool repair;
    bool allows_pending;     /* pending rows count as equal before the target has applied them */
    bool requires_sequences; /* a sequence that is behind or cannot be compared is a failure */
    bool is_quiet;           /* it ignores sequences, and reports only if a table differs */
    int64_t limit;           /* the maximum number of differences that are listed for one table */
    int64_t timeout_ms;
};

#endif
