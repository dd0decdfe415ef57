#include "apply/feed_position.h"
#include "base/metrics/reporter.h"
#include "base/wait.h"
#include "target/sqlite/sqlite.h"

static struct sqlite_options sqlite;
static const char *url;
static bool never_prompt;
static bool shows_positions;

static const struct cli_option options[] = {
    OPT_GROUP("Connection options"),
    OPT_TEXT('d', "dbname", "URL", &url, "sqlite:FILE, which is created if it is missing"),
    OPT_FLAG('w', "no-password", &never_prompt, "never prompt for a password (default)"),
    OPT_SHOW_POSITIONS(&shows_positions),
    SINK_TABLE_OPTIONS(&sqlite.sink),
    SINK_SQL_OPTIONS(&sqlite.sink),
    OPT_FLAG(0, "fire-triggers", &sqlite.fire_triggers, "let the file's own triggers fire"),
    SINK_OPTIONS(&sqlite.sink),
    SINK_DEAD_LETTER_OPTIONS(&sqlite.sink),
    OPT_END,
};

static const struct cli_program program = {
    .purpose = "applies events to an SQLite file.",
    .usage = "-d sqlite:FILE [OPTION]...",
    .epilogue = "Example:\n"
                "  pgcdc-snapshot -t orders | pgcdc-apply -d sqlite:orders.db\n",
    .options = options,
    .shared_options = METRICS_OPTIONS,
};

int main(int argc, char **argv)
{
    static const char SCHEME[] = "sqlite:";
    struct error err = {0};

    cli_parse(&program, argc, argv);
    if (url && strncmp(url, SCHEME, strlen(SCHEME)) == 0)
        sqlite.path = url + strlen(SCHEME);
    if (!sqlite.path || !*sqlite.path || strcmp(sqlite.path, ":memory:") == 0 ||
        (strncmp(sqlite.path, "//", 2) == 0 && sqlite.path[2] != '/'))
        cli_exit_with_usage_error(
            "-d needs a file, as in sqlite:shop.db or sqlite:/var/lib/shop.db");
    sink_options_validate(&sqlite.sink);
    signals_catch();
    return cli_finish((shows_positions ? sqlite_show_positions : sqlite_run)(&sqlite, &err), &err);
}
