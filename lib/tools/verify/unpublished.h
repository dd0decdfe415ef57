/* Finds the tables that a pipeline should replicate, but that its publication does not list. */
#ifndef PGCDC_TOOLS_VERIFY_UNPUBLISHED_H
#define PGCDC_TOOLS_VERIFY_UNPUBLISHED_H

#include "tools/verify/context.h"
#include "tools/verify/result.h"

/*
 * Appends a result for each selected table that matches the publication's recorded selection but is
 * not published, and for each one that the target has but that was recreated outside the
 * publication. `published` lists the tables of context->catalog.
 */
bool unpublished_find_tables(const struct verify_context *context,
                             const struct catalog_snapshot *published,
                             struct table_result_list *results, struct error *err);

#endif
