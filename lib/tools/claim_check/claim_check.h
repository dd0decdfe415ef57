/*
 * pgcdc-claim-check: moves large values from change lines to an object store, and back.
 *
 * No value is a reference by its own form. A line's marker member lists the columns, or the message
 * content, that are references; an outbox event has its reference in a header of the same name.
 */
#ifndef PGCDC_TOOLS_CLAIM_CHECK_CLAIM_CHECK_H
#define PGCDC_TOOLS_CLAIM_CHECK_CLAIM_CHECK_H

#include "storage/object_store.h"

/* The values follow the words of --unresolved. */
enum unresolved_option { UNRESOLVED_STOP = 1, UNRESOLVED_PASS };

struct claim_check_options {
    struct object_store_options storage;
    int64_t threshold;
    int64_t line_threshold;
    int64_t max_line;
    int on_unresolved; /* enum unresolved_option */
};

/* These run the command of their name from standard input to standard output. */
bool claim_check_store(const struct claim_check_options *options, struct error *err);
bool claim_check_fetch(const struct claim_check_options *options, struct error *err);

#endif
