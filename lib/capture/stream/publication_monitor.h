/*
 * Checks the stream's publication, and keeps its table list equal to its recorded selection as far
 * as the stream's role may. It never waits for a table's lock. Each table that is selected but not
 * published is reported once.
 */
#ifndef PGCDC_CAPTURE_STREAM_PUBLICATION_MONITOR_H
#define PGCDC_CAPTURE_STREAM_PUBLICATION_MONITOR_H

#include "capture/stream/catalog_cache.h"

struct publication_monitor;

/* Returns a monitor, which borrows its arguments. */
struct publication_monitor *publication_monitor_new(const struct stream_options *options,
                                                    struct source *source,
                                                    struct catalog_cache *catalog_cache);
void publication_monitor_free(struct publication_monitor *monitor);

/* Syncs the publication on a new connection. Call it before the catalog cache is reloaded. */
bool publication_monitor_start(struct publication_monitor *monitor, struct error *err);
/* Syncs the publication after DDL or when a retry is due, and refreshes the cache if it changed. */
bool publication_monitor_poll(struct publication_monitor *monitor, struct error *err);

#endif
