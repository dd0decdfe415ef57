/* pgcdc-apply: applies events to PostgreSQL, or runs the program of another target. */
#include "apply/target_program.h"
#include "base/metrics/reporter.h"
#include "base/wait.h"
#include "target/postgres/postgres.h"

static struct postgres_options postgres;

static const struct cli_option options[] = {
    SINK_OPTIONS(&postgres.sink),
    SINK_DEAD_LETTER_OPTIONS(&postgres.sink),
    SINK_TABLE_OPTIONS(&postgres.sink),
    SINK_SQL_OPTIONS(&postgres.sink),
    OPT_GROUP("PostgreSQL options"),
    OPT_COUNT('j', "jobs", &postgres.job_count, 1, POSTGRES_MAX_JOBS,
              "load snapshots over this many connections (default: 1)"),
    OPT_FLAG(0, "fire-triggers", &postgres.fire_triggers,
             "let the target's triggers and rules fire"),
    OPT_FLAG(0, "no-prefetch", &postgres.no_prefetch,
             "open no extra connections when the target waits for reads"),
    OPT_TEXT(0, "origin", "NAME", &postgres.origin, "tag all writes with this replication origin"),
    DB_OPTIONS(&postgres.address,
               "target: a database, sqlite:FILE, redis://... or opensearch+http://..."),
    OPT_END,
};

static const struct cli_program program = {
    .purpose = "applies snapshots and changes to a target, each exactly once.",
    .usage = "-d TARGET [OPTION]...",
    .epilogue = "Examples:\n"
                "  pgcdc-stream -d \"$SRC\" -S shop --snapshot | pgcdc-apply -d \"$DST\"\n"
                "  pgcdc-snapshot -d \"$SRC\" -t orders | pgcdc-apply -d sqlite:orders.db\n"
                "  pgcdc-apply -d \"$DST\" --history --map public=audit -f changes.ndjson\n",
    .options = options,
    .shared_options = METRICS_OPTIONS,
};

int main(int argc, char **argv)
{
    struct error err = {0};

    if (!target_program_exec(argc, argv, &err))
        return cli_finish(false, &err);
    cli_parse(&program, argc, argv);
    sink_options_validate(&postgres.sink);
    signals_catch();
    return cli_finish(postgres_apply(&postgres, &err), &err);
}
