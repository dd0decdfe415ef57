/* Copies sequence values. They are not transactional, so they are read after the rows. */
#ifndef PGCDC_CAPTURE_SNAPSHOT_SEQUENCES_H
#define PGCDC_CAPTURE_SNAPSHOT_SEQUENCES_H

#include "pg/catalog.h"
#include "pipe/event_output.h"

/*
 * Writes a `sequence` event for each sequence that one of `tables` uses, and for each one that no
 * table uses and that `selection` matches.
 */
bool sequences_write_values(struct db *db, const struct catalog_snapshot *tables,
                            const struct selection *selection, struct event_output *output,
                            struct error *err);

#endif
