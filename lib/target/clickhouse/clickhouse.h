/* The ClickHouse target: a ReplacingMergeTree and a view for each source table. */
#ifndef PGCDC_TARGET_CLICKHOUSE_CLICKHOUSE_H
#define PGCDC_TARGET_CLICKHOUSE_CLICKHOUSE_H

#include "apply/options.h"
#include "base/server_url.h"

struct clickhouse_options {
    struct sink_options sink;
    struct server_url server;
    const char *ca_file;
    int64_t commit_interval_ms;
};

/* Applies the input to the database of options->server, which is resolved. */
bool clickhouse_run_target(const struct clickhouse_options *options, struct error *err);
/* Implements --show-positions. */
bool clickhouse_show_positions(const struct clickhouse_options *options, struct error *err);

#endif
