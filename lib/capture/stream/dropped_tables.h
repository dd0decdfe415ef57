/* Tells the sinks that follow drops which of their tables no longer exist on the source. */
#ifndef PGCDC_CAPTURE_STREAM_DROPPED_TABLES_H
#define PGCDC_CAPTURE_STREAM_DROPPED_TABLES_H

#include "capture/stream/catalog_cache.h"
#include "capture/stream/sinks.h"

/*
 * Between transactions: writes a `tables` event with the dropped tables, if there are any. Does
 * nothing unless the catalog or a sink's tables have changed since *revision, which it updates.
 */
bool dropped_tables_announce(struct catalog_cache *cache, struct sinks *sinks,
                             struct event_output *output, uint64_t *revision, struct error *err);

#endif
