#include <stdlib.h>

#include "apply/feed_position.h"
#include "base/metrics/reporter.h"
#include "base/wait.h"
#include "target/kv/keyspace.h"
#include "target/kv/opensearch/opensearch.h"

static struct opensearch_options search = {.template = "{schema}.{table}"};
static bool shows_positions;

static const struct cli_option options[] = {
    SERVER_URL_OPTIONS(&search.server, "opensearch+http[s]://[USER@]HOST[:PORT][/PATH]"),
    OPT_SHOW_POSITIONS(&shows_positions),
    OPT_TEXT(0, "api-key-file", "FILE", &search.api_key_file, "read an API key from this file"),
    TLS_OPTIONS(&search.server.tls_files),
    SINK_TABLE_OPTIONS(&search.sink),
    OPT_TEXT(0, "index", "TEMPLATE", &search.template,
             "names an index (default: {schema}.{table})"),
    SINK_OPTIONS(&search.sink),
    SINK_DEAD_LETTER_OPTIONS(&search.sink),
    OPT_END,
};

static const struct cli_program program = {
    .purpose = "keeps each table as an index in OpenSearch or Elasticsearch.",
    .usage = "-d opensearch+http[s]://HOST[:PORT] [OPTION]...",
    .epilogue =
        "The password may also be in the environment, as OPENSEARCH_PASSWORD, or in ~/.netrc;\n"
        "and an API key as OPENSEARCH_API_KEY.\n\n"
        "Example:\n"
        "  pgcdc-stream -S search --snapshot | pgcdc-apply -d opensearch+http://localhost:9200\n",
    .options = options,
    .shared_options = METRICS_OPTIONS,
};

int main(int argc, char **argv)
{
    struct error err = {0};

    cli_parse(&program, argc, argv);
    search.uses_tls = server_url_has_scheme(&search.server, "opensearch+https://");
    if (!search.uses_tls && !server_url_has_scheme(&search.server, "opensearch+http://"))
        cli_exit_with_usage_error(
            "-d needs a URL that begins with opensearch+http:// or opensearch+https://");
    server_url_validate_tls(&search.server, "opensearch+https://");
    sink_options_validate(&search.sink);
    keyspace_validate_template("index", search.template, false);
    signals_catch();

    bool ok = server_url_resolve(&search.server, "OPENSEARCH_PASSWORD", &err) &&
              opensearch_resolve_api_key(&search, &err) &&
              (shows_positions ? opensearch_show_positions : opensearch_run)(&search, &err);
    free(search.authorization);
    server_url_release(&search.server);
    return cli_finish(ok, &err);
}
