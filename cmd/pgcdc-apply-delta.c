#include "apply/feed_position.h"
#include "base/metrics/reporter.h"
#include "base/wait.h"
#include "target/delta/delta.h"

enum { DEFAULT_COMMIT_INTERVAL_MS = 10 * 1000, DEFAULT_RETENTION_MS = 3600 * 1000 };
enum { READERS_OWNER = 1, READERS_GROUP, READERS_ALL };

static struct delta_options delta = {.commit_interval_ms = DEFAULT_COMMIT_INTERVAL_MS,
                                     .retention_ms = DEFAULT_RETENTION_MS};
static const char *url;
static int readers;
static bool never_prompt;
static bool shows_positions;

static const struct cli_option options[] = {
    OPT_GROUP("Connection options"),
    OPT_TEXT('d', "dbname", "URL", &url, "delta:DIRECTORY or delta+s3://BUCKET[/PREFIX]"),
    OPT_FLAG('w', "no-password", &never_prompt, "never prompt for a password (default)"),
    OPT_SHOW_POSITIONS(&shows_positions),
    OBJECT_STORE_OPTIONS(&delta.storage),
    OPT_GROUP("Table options"),
    OPT_LIST(0, "map", "FROM=TO", &delta.sink.map, "rename a schema or a SCHEMA.TABLE"),
    OPT_FLAG(0, "replace", &delta.sink.mode.replace, "take over the tables of another feed"),
    SINK_DROP_OPTION(&delta.sink),
    OPT_FLAG(0, "history", &delta.sink.mode.history, "append every change to a table of changes"),
    OPT_DURATION(0, "commit-interval", &delta.commit_interval_ms,
                 "time between commits (default: 10s)"),
    OPT_DURATION(0, "retention", &delta.retention_ms,
                 "keep replaced files that long (default: 1h)"),
    OPT_CHOICE(0, "readers", "owner|group|all", &readers,
               "who may read new files (default: owner)"),
    SINK_OPTIONS(&delta.sink),
    OPT_END,
};

static const struct cli_program program = {
    .purpose = "applies events to Delta Lake tables in a directory or on S3.",
    .usage = "-d delta:DIRECTORY [OPTION]...\n"
             "-d delta+s3://BUCKET[/PREFIX] [OPTION]...",
    .epilogue = "Example:\n"
                "  pgcdc-stream -S shop --snapshot | pgcdc-apply -d delta:/data/lake\n",
    .options = options,
    .shared_options = METRICS_OPTIONS,
};

int main(int argc, char **argv)
{
    struct error err = {0};

    cli_parse(&program, argc, argv);
    if (text_has_prefix(url, "delta+s3://") ||
        (text_has_prefix(url, "delta:") &&
         (!text_has_prefix(url, "delta://") || text_has_prefix(url, "delta:///"))))
        delta.storage.location = url + strlen("delta:");
    else
        cli_exit_with_usage_error(
            "-d needs a location, as in delta:/data/lake or delta+s3://bucket/lake");
    if (!delta.commit_interval_ms)
        cli_exit_with_usage_error("--commit-interval must be above 0");
    delta.storage.file_mode = readers == READERS_ALL     ? 0644
                              : readers == READERS_GROUP ? 0640
                                                         : 0600;
    sink_options_validate(&delta.sink);
    signals_catch();
    return cli_finish((shows_positions ? delta_show_positions : delta_run)(&delta, &err), &err);
}
