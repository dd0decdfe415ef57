/* Carries the values of sequences, which logical decoding does not send. */
#ifndef PGCDC_TOOLS_SCHEMA_SEQUENCES_H
#define PGCDC_TOOLS_SCHEMA_SEQUENCES_H

#include "tools/schema/comparison.h"

/*
 * Advances each compared sequence of the target that is behind the source's. It skips a sequence on
 * which either role lacks the privileges.
 */
bool schema_advance_sequences(const struct schema_comparison *comparison, struct error *err);

#endif
