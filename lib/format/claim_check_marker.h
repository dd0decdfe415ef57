/* The member by which pgcdc-claim-check marks a line in which references stand for values. */
#ifndef PGCDC_FORMAT_CLAIM_CHECK_MARKER_H
#define PGCDC_FORMAT_CLAIM_CHECK_MARKER_H

#include "base/error.h"
#include "format/tokenizer.h"

#define CLAIM_CHECK_MARKER "claim_check"

/* Returns the member of `fields` that is named CLAIM_CHECK_MARKER, or NULL. */
static inline const struct field *claim_check_find_marker(const struct fields *fields)
{
    for (size_t i = 0; i < fields->count; i++)
        if (NAME_EQUALS(fields->items[i].name, CLAIM_CHECK_MARKER))
            return &fields->items[i];
    return NULL;
}

/* Fails if `change` has references, for a program that would take them for the values. */
static inline bool claim_check_refuse_references(const struct change *change, struct error *err)
{
    if (!claim_check_find_marker(&change->members))
        return true;
    error_set(err, STATUS_PERMANENT, "the change has claim check references in place of values");
    return error_hint(err, "Run pgcdc-claim-check fetch before this program, or store after it. "
                           "Only pgcdc-ack, and pgcdc-kafka with --format=lines and without "
                           "--key, pass references on.");
}

#endif
