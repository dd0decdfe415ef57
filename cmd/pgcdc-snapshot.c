/* pgcdc-snapshot: tables as of one position, as events. */
#include "base/metrics/reporter.h"
#include "base/wait.h"
#include "capture/snapshot/run.h"

static struct snapshot_options options;
static bool incremental;

static const struct cli_option OPTIONS[] = {
    OPT_TEXT('S', "slot", "SLOT", &options.slot,
             "copy this slot's tables, at a position of its feed"),
    OPT_TEXT(0, "publication", "NAME", &options.publication,
             "the slot's publication (default: the slot's name)"),
    SELECTION_OPTIONS(&options.selection, 'n'),
    OPT_GROUP("Snapshot options"),
    OPT_TEXT('f', "file", "FILE", &options.path, "write here; the file appears only when complete"),
    OPT_JOBS(&options.jobs),
    OPT_STALL_TIMEOUT(&options.stall_timeout_ms),
    OPT_TEXT(0, "where", "CONDITION", &options.where,
             "only rows that meet it, in SQL; implies --merge"),
    OPT_FLAG(0, "merge", &options.merge,
             "add and overwrite rows by key, and keep the target's others"),
    OPT_FLAG(0, "sequences", &options.sequences, "also carry the values of sequences"),
    WRITER_OPTIONS(&options.writer_options),
    OPT_GROUP("Incremental snapshot options"),
    OPT_FLAG(0, "incremental", &incremental,
             "ask the slot's stream to read the tables between its changes"),
    OPT_TEXT(0, "replay", "FILE", &options.replay_path,
             "read only the rows that this dead-letter file names"),
    OPT_FLAG(0, "wait", &options.wait, "return when the stream's sinks have all rows"),
    BACKFILL_LIMIT_OPTIONS(&options.limits),
    OPT_FLAG(0, "cancel", &options.cancel,
             "cancel the backfills of the tables, or all of the slot"),
    DB_OPTIONS(&options.address, "source database, connection string or URI"),
    OPT_END,
};

static const struct cli_program program = {
    .purpose = "writes tables as of one position, as events.",
    .usage = "[OPTION]...\n"
             "-S SLOT --incremental [--wait] [OPTION]...\n"
             "-S SLOT --cancel [OPTION]...",
    .epilogue = "Examples:\n"
                "  pgcdc-snapshot -d service=source | pgcdc-apply -d service=target\n"
                "  pgcdc-snapshot -d service=source -S shop -t orders --incremental --wait\n",
    .options = OPTIONS,
    .shared_options = METRICS_OPTIONS,
};

static void check_options(void)
{
    static const char *const SNAPSHOT_ONLY_OPTIONS[] = {
        "file", "jobs", "where", "sequences", "bigint", "json", "encoding", "stall-timeout"};
    static const char *const BACKFILL_ONLY_OPTIONS[] = {"replay", "wait", "chunk-size",
                                                        "rate-limit"};
    const char *mode = options.cancel ? "--cancel" : "--incremental";

    if (!options.slot && (incremental || options.cancel || options.publication))
        cli_exit_with_usage_error("%s needs -S",
                                  incremental || options.cancel ? mode : "--publication");
    for (size_t i = 0; i < COUNT_OF(SNAPSHOT_ONLY_OPTIONS); i++)
        if ((incremental || options.cancel) && cli_has_option(SNAPSHOT_ONLY_OPTIONS[i]))
            cli_exit_with_usage_error(
                "--%s cannot be used with %s, where the stream writes the rows",
                SNAPSHOT_ONLY_OPTIONS[i], mode);
    for (size_t i = 0; i < COUNT_OF(BACKFILL_ONLY_OPTIONS); i++)
        if ((!incremental || options.cancel) && cli_has_option(BACKFILL_ONLY_OPTIONS[i]))
            cli_exit_with_usage_error("--%s is only for starting a backfill with --incremental",
                                      BACKFILL_ONLY_OPTIONS[i]);
}

int main(int argc, char **argv)
{
    struct error err = {0};

    cli_parse(&program, argc, argv);
    check_options();
    if (!options.publication)
        options.publication = options.slot;
    if (options.path && strcmp(options.path, "-") == 0)
        options.path = NULL;
    signals_catch();
    return cli_finish(incremental || options.cancel ? snapshot_run_incremental(&options, &err)
                                                    : snapshot_run(&options, &err),
                      &err);
}
