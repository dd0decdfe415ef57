/* The sink that stores rows as JSON strings in Redis. */
#ifndef PGCDC_TARGET_KV_REDIS_REDIS_H
#define PGCDC_TARGET_KV_REDIS_REDIS_H

#include "apply/options.h"
#include "base/server_url.h"

/* A hash whose fields are the keys of all state records, so that no reader needs a SCAN. */
#define REDIS_FEED_INDEX_KEY "pgcdc:feeds"

#define REDIS_TLS_SCHEME "rediss://"

struct redis_options {
    struct sink_options sink;
    struct server_url server;
    const char *template;
    bool evict;
    bool allow_eviction;
};

/* Connects to the server, and applies the input until it ends. */
bool redis_run(const struct redis_options *options, struct error *err);
/* Implements --show-positions. */
bool redis_show_positions(const struct redis_options *options, struct error *err);

#endif
