/* Reports the sequences that are behind on the target. `is_required` is --sequences. */
#ifndef PGCDC_TOOLS_VERIFY_SEQUENCES_H
#define PGCDC_TOOLS_VERIFY_SEQUENCES_H

#include "tools/sequence_comparison.h"

/* Returns true if `pair` is behind, or with `is_required` cannot be compared. */
bool verify_sequences_is_reported(const struct sequence_pair *pair, bool is_required);
/* Prints a table of the reported sequences on standard output, unless there is none. */
void verify_sequences_print_report(const struct sequence_comparison *sequences, bool is_required);
/* If a sequence is reported, fails with STATUS_PERMANENT if `is_required`, and else warns. */
bool verify_sequences_check(const struct sequence_comparison *sequences, bool is_required,
                            struct error *err);

#endif
