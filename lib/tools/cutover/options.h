/* The command line of pgcdc-cutover. */
#ifndef PGCDC_TOOLS_CUTOVER_OPTIONS_H
#define PGCDC_TOOLS_CUTOVER_OPTIONS_H

#include "pg/selection.h"

/* The strings are borrowed. */
struct cutover_options {
    struct db_address source;
    struct db_address target;
    const char *slot;
    const char *publication;
    const char *reverse_slot;        /* NULL for no reverse pipeline */
    struct selection selection;      /* only -T */
    struct text_list excluded_kinds; /* of the schema comparison */
    bool skips_large_objects;
    bool is_confirmed; /* --yes */
    bool unblocks;
    int64_t max_pause_ms;
    int64_t timeout_ms;
};

#endif
