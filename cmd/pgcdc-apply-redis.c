#include "apply/feed_position.h"
#include "base/metrics/reporter.h"
#include "base/wait.h"
#include "target/kv/keyspace.h"
#include "target/kv/redis/redis.h"

static struct redis_options redis = {.template = "{schema}.{table}:{key}"};
static bool shows_positions;

static const struct cli_option options[] = {
    SERVER_URL_OPTIONS(&redis.server, "redis[s]://[USER@]HOST[:PORT][/DATABASE]"),
    TLS_OPTIONS(&redis.server.tls_files),
    OPT_SHOW_POSITIONS(&shows_positions),
    SINK_TABLE_OPTIONS(&redis.sink),
    OPT_TEXT(0, "key", "TEMPLATE", &redis.template,
             "names a row (default: {schema}.{table}:{key})"),
    OPT_FLAG(0, "evict", &redis.evict, "store no rows: only delete the keys of changed ones"),
    OPT_FLAG(0, "allow-eviction", &redis.allow_eviction, "write even if Redis evicts keys for it"),
    SINK_OPTIONS(&redis.sink),
    SINK_DEAD_LETTER_OPTIONS(&redis.sink),
    OPT_END,
};

static const struct cli_program program = {
    .purpose = "keeps each row as JSON under a key in Redis.",
    .usage = "-d redis[s]://HOST[:PORT] [OPTION]...",
    .epilogue = "The password may also be in the environment, as REDISCLI_AUTH.\n\n"
                "Example:\n"
                "  pgcdc-stream -S cache --snapshot | pgcdc-apply -d redis://localhost\n",
    .options = options,
    .shared_options = METRICS_OPTIONS,
};

int main(int argc, char **argv)
{
    struct error err = {0};

    cli_parse(&program, argc, argv);
    if (!server_url_has_scheme(&redis.server, "redis://") &&
        !server_url_has_scheme(&redis.server, REDIS_TLS_SCHEME))
        cli_exit_with_usage_error("-d needs a URL that begins with redis:// or rediss://");
    server_url_validate_tls(&redis.server, REDIS_TLS_SCHEME);
    sink_options_validate(&redis.sink);
    keyspace_validate_template("key", redis.template, true);
    signals_catch();

    bool ok = server_url_resolve(&redis.server, "REDISCLI_AUTH", &err) &&
              (shows_positions ? redis_show_positions : redis_run)(&redis, &err);
    server_url_release(&redis.server);
    return cli_finish(ok, &err);
}
