/* Checks the rules against the producer's list of tables, and removes the dropped tables from it.
 */
#ifndef PGCDC_TOOLS_FILTER_LISTING_H
#define PGCDC_TOOLS_FILTER_LISTING_H

#include "tools/filter/context.h"

/* Forgets the listed tables, at the start of a run. */
void listing_clear(struct filter_context *context);
/*
 * Fails if a rule matches no table of `listing`, and never has. Moves the tables that the rules
 * drop to `omitted`; the new lists are allocated in `arena`.
 */
bool listing_rewrite(struct filter_context *context, struct table_listing *listing,
                     struct arena *arena, struct error *err);
/* Returns the given names together with the listed names of table `oid`. All are borrowed. */
struct filter_table listing_resolve_table(const struct filter_context *context, const char *nspname,
                                          const char *relname, uint32_t oid);

#endif
