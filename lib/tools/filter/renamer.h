/* Applies --rename to control events. It comes last, so all other rules use the source's names. */
#ifndef PGCDC_TOOLS_FILTER_RENAMER_H
#define PGCDC_TOOLS_FILTER_RENAMER_H

#include "tools/filter/table_plan.h"

/* Replaces the names of `table`, which *nspname and *relname hold, if a rule renames it. */
void renamer_rename_table(const struct filter_context *context, const struct filter_table *table,
                          const char **nspname, const char **relname);
/* Renames the table and the column that own a sequence. */
void renamer_rewrite_owner(const struct filter_context *context, struct sequence_owner *owner);
/* Renames the tables of a listing, in `arena`. Fails if two of them get the same name. */
bool renamer_rewrite_listing(const struct filter_context *context,
                             struct table_identity_list *tables, struct arena *arena,
                             struct error *err);
/* Fails if another table in this run has the output name of `plan`. For input without a listing. */
bool renamer_claim_name(struct filter_context *context, const struct table_plan *plan,
                        struct error *err);
/* Returns a new reference to `schema` with the new names of `plan`; NULL if they are not unique. */
struct table_schema *renamer_rewrite_schema(const struct filter_context *context,
                                            const struct table_plan *plan,
                                            const struct table_schema *schema, struct arena *arena,
                                            struct error *err);

#endif
