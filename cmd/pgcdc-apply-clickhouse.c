#include "apply/feed_position.h"
#include "base/metrics/reporter.h"
#include "base/wait.h"
#include "target/clickhouse/clickhouse.h"

enum { DEFAULT_COMMIT_INTERVAL_MS = 1000 };

static struct clickhouse_options clickhouse = {.commit_interval_ms = DEFAULT_COMMIT_INTERVAL_MS};
static bool shows_positions;

static const struct cli_option options[] = {
    SERVER_URL_OPTIONS(&clickhouse.server, "clickhouse+http[s]://[USER@]HOST:PORT/DATABASE"),
    OPT_SHOW_POSITIONS(&shows_positions),
    OPT_TEXT(0, "cacert", "FILE", &clickhouse.ca_file, "trust this certificate authority"),
    OPT_GROUP("Table options"),
    OPT_LIST(0, "map", "FROM=TO", &clickhouse.sink.map, "rename a schema or a SCHEMA.TABLE"),
    OPT_FLAG(0, "replace", &clickhouse.sink.mode.replace, "take over tables that hold other rows"),
    SINK_DROP_OPTION(&clickhouse.sink),
    OPT_FLAG(0, "history", &clickhouse.sink.mode.history,
             "append every change to a table of changes"),
    OPT_DURATION(0, "commit-interval", &clickhouse.commit_interval_ms,
                 "time between inserts (default: 1s)"),
    SINK_OPTIONS(&clickhouse.sink),
    OPT_END,
};

static const struct cli_program program = {
    .purpose = "applies events to ClickHouse.",
    .usage = "-d clickhouse+http[s]://[USER@]HOST:PORT/DATABASE [OPTION]...",
    .epilogue = "Example:\n"
                "  pgcdc-stream -S shop --snapshot | pgcdc-apply -d "
                "clickhouse+http://localhost:8123/shop\n",
    .options = options,
    .shared_options = METRICS_OPTIONS,
};

int main(int argc, char **argv)
{
    struct server_url *server = &clickhouse.server;
    struct error err = {0};

    cli_parse(&program, argc, argv);
    if (!server_url_has_scheme(server, "clickhouse+http://") &&
        !server_url_has_scheme(server, "clickhouse+https://"))
        cli_exit_with_usage_error("-d needs a URL, as in clickhouse+https://host:8443/database");
    if (!clickhouse.commit_interval_ms)
        cli_exit_with_usage_error("--commit-interval must be above 0");
    sink_options_validate(&clickhouse.sink);
    signals_catch();

    bool ok =
        server_url_resolve(server, "CLICKHOUSE_PASSWORD", &err) &&
        (shows_positions ? clickhouse_show_positions : clickhouse_run_target)(&clickhouse, &err);
    server_url_release(server);
    return cli_finish(ok, &err);
}
