/* Fetches the current values of a row's unchanged TOAST columns from its table. */
#ifndef PGCDC_CAPTURE_STREAM_RESELECT_H
#define PGCDC_CAPTURE_STREAM_RESELECT_H

#include "capture/stream/relation_cache.h"

struct reselector;

/*
 * Returns a reselector, which borrows its arguments. With `requires_privilege`, as for --reselect,
 * a table that the role may not read is an error.
 */
struct reselector *reselector_new(struct source *source, struct catalog_cache *catalog_cache,
                                  struct writer *writer, bool requires_privilege);
void reselector_free(struct reselector *reselector);

/*
 * Fills the CELL_UNCHANGED cells of `row`, which are then valid until the next call. Leaves them
 * unchanged if the row can no longer be found.
 */
bool reselector_fill_row(struct reselector *reselector, const struct relation *relation,
                         const struct change_source *change, struct cell *row, struct error *err);
/* Returns true if the last reselector_fill_row() has queried the table, with or without a match. */
bool reselector_has_queried(const struct reselector *reselector);

#endif
