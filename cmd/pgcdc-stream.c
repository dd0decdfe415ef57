/* pgcdc-stream: writes the changes in the WAL as events. */
#include <stdlib.h>
#include <unistd.h>

#include "base/metrics/reporter.h"
#include "base/units.h"
#include "capture/snapshot/snapshot.h"
#include "capture/stream/stream.h"
#include "pg/slot.h"
#include "pipe/ack_tracker.h"

enum { MAX_SINKS = 16, MIN_TAKEOVER_TIMEOUT_MS = 2000 };

static struct stream_options options = {
    .sink_count = 1,
    .sink_timeout_ms = 10000,
    .warn_after_ms = 15000,
    .heartbeat_ms = 10000,
    .status_interval_ms = 10000,
    .takeover_timeout_ms = 20000,
    .fsync_interval_ms = 1000,
    .catch_up_bytes = 128 * MIB,
    .spool_bytes = 8 * GIB,
};

static bool is_bare;
static bool is_pretty;

static const struct cli_option cli_options[] = {
    OPT_GROUP("What to read"),
    OPT_TEXT('S', "slot", "SLOT", &options.slot, "read this slot (default: a temporary one)"),
    OPT_TEXT(0, "publication", "NAME", &options.publication,
             "its publication (default: the slot's name)"),
    OPT_FLAG(0, "allow-omitted-operations", &options.allow_omitted_operations,
             "accept a publication whose publish option omits an operation"),
    SELECTION_OPTIONS(&options.selection, 0),
    OPT_FLAG(0, "once", &options.once, "end after all that was committed before the start"),
    OPT_LSN('I', "startpos", &options.start_lsn, "skip transactions that commit before LSN"),
    OPT_LSN('E', "endpos", &options.end_lsn, "end after the transactions that commit before LSN"),
    OPT_FLAG(0, "messages", &options.messages, "also write logical messages"),
    {CLI_LIST, 0, "skip-origin", "NAME", "skip transactions with this replication origin, or any",
     .implied = 1, .to.list = &options.skipped_origins},
    OPT_TEXT(0, "upgraded-from", "ID", &options.upgraded_from,
             "continue the slot that pg_upgrade kept from the cluster with this system id"),

    OPT_GROUP("Snapshot options"),
    OPT_MODE("snapshot", "missing|when-needed|always|incremental", STREAM_SNAPSHOT_MISSING,
             &options.snapshot_mode,
             "initial snapshots and resyncs; when-needed: also after a gap or a lost slot; "
             "always: of every table; incremental: between live changes"),
    OPT_JOBS(&options.jobs),
    OPT_STALL_TIMEOUT(&options.stall_timeout_ms),
    BACKFILL_LIMIT_OPTIONS(&options.backfill_limits),
    OPT_SIGNAL_TABLE(&options.signal_table),

    OPT_GROUP("Confirming"),
    OPT_CHOICE(0, "ack", "sink|write|none", &options.ack_mode,
               "advance the slot when the sink has the changes, once they are written, or never "
               "(default: sink)"),
    OPT_COUNT(0, "sinks", &options.sink_count, 1, MAX_SINKS,
              "wait for this many sinks (default: 1)"),
    OPT_DURATION(0, "sink-timeout", &options.sink_timeout_ms,
                 "how long --snapshot and --once wait for a sink to connect (default: 10s)"),
    OPT_DURATION(0, "warn-after", &options.warn_after_ms,
                 "warn when a sink has not acknowledged for this long (default: 15s)"),
    OPT_DURATION(0, "heartbeat", &options.heartbeat_ms,
                 "maximum checkpoint interval (default: 10s)"),

    OPT_GROUP("Output"),
    OPT_TEXT('f', "file", "FILE", &options.path, "append to this file, and confirm what is synced"),
    OPT_DURATION('F', "fsync-interval", &options.fsync_interval_ms,
                 "fsync interval of the file (default: 1s)"),
    OPT_SIZE(0, "rotate-size", &options.rotate_bytes, "begin a new file at this size"),
    OPT_DURATION(0, "rotate-interval", &options.rotate_interval_ms, "begin a new file at this age"),
    OPT_FLAG(0, "bare", &is_bare, "write only the changes, without control lines"),
    OPT_FLAG(0, "pretty", &is_pretty, "write one line a change, for people"),
    OPT_FLAG(0, "transactions", &options.transactions, "write begin and commit lines, with counts"),
    OPT_FLAG(0, "reselect", &options.reselect, "fetch unchanged TOAST columns from the table"),
    WRITER_OPTIONS(&options.writer_options),

    OPT_GROUP("Catching up"),
    OPT_FLAG(0, "no-catch-up", &options.no_catch_up,
             "read even a large backlog through the walsender"),
    OPT_SIZE(0, "catch-up-size", &options.catch_up_bytes,
             "maximum WAL that the source decodes in one step (default: 128MB)"),
    OPT_SIZE(0, "spool-size", &options.spool_bytes,
             "maximum disk space in $TMPDIR for open transactions (default: 8GB)"),

    DB_OPTIONS(&options.address, "the source: a database name, connection string or URI"),
    OPT_FLAG('n', "no-loop", &options.no_loop, "exit when the connection is lost"),
    OPT_DURATION('s', "status-interval", &options.status_interval_ms,
                 "maximum status update interval (default: 10s)"),
    OPT_DURATION(0, "takeover-timeout", &options.takeover_timeout_ms,
                 "lose the slot to a standby when frozen for this long (default: 20s)"),
    OPT_END,
};

static const struct cli_program program = {
    .purpose = "writes the changes of a PostgreSQL database as JSON lines.",
    .usage = "-S SLOT [OPTION]...\n-t TABLE [OPTION]...",
    .epilogue = "Examples:\n"
                "  pgcdc-stream -d \"$SRC\" -S shop --snapshot | pgcdc-apply -d \"$DST\"\n"
                "  pgcdc-stream -d \"$SRC\" -S audit -f changes.ndjson --rotate-size=1GB\n"
                "  pgcdc-stream -d \"$SRC\" -t orders --pretty\n",
    .options = cli_options,
    .shared_options = METRICS_OPTIONS,
    .takes_operands = true,
};

/* getopt takes an optional value only after "=", but "--skip-origin NAME" can mean nothing else. */
static void parse_origin_operands(struct text_list operands)
{
    size_t used_count = 0;

    for (size_t i = 0; i < options.skipped_origins.count && used_count < operands.count; i++)
        if (!options.skipped_origins.items[i])
            options.skipped_origins.items[i] = operands.items[used_count++];
    if (used_count < operands.count)
        cli_exit_with_usage_error(
            "unexpected argument \"%.*s\"%s", (int)strcspn(operands.items[used_count], ":="),
            operands.items[used_count],
            options.snapshot_mode ? "; a mode is written --snapshot=MODE" : "");
}

static void check_options(void)
{
    if (options.path && strcmp(options.path, "-") == 0)
        options.path = NULL;
    if (!options.slot && !options.publication && !options.selection.tables.count &&
        !options.selection.schemas.count)
        cli_exit_with_usage_error("name a slot with -S, or tables to watch with -t");
    if (options.upgraded_from && !options.slot)
        cli_exit_with_usage_error("--upgraded-from needs -S");
    if (options.upgraded_from && !parse_u64(span_from_text(options.upgraded_from), &(uint64_t){0}))
        cli_exit_with_usage_error("--upgraded-from takes a system id, which is a number");
    if (!options.path && (options.rotate_bytes || options.rotate_interval_ms))
        cli_exit_with_usage_error("rotation needs -f FILE");
    if (is_bare && is_pretty)
        cli_exit_with_usage_error("--bare and --pretty exclude each other");
    if ((is_bare || is_pretty) && (options.path || options.ack_mode == ACK_BY_SINK))
        cli_exit_with_usage_error("--%s leaves out the checkpoints that %s needs",
                                  is_bare ? "bare" : "pretty", options.path ? "-f" : "a sink");
    if (options.path && options.sink_count > 1)
        cli_exit_with_usage_error("--sinks is for a pipe: with -f, the file is the only sink");
    if (options.catch_up_bytes < MIB || options.catch_up_bytes > 16 * GIB)
        cli_exit_with_usage_error("--catch-up-size must be from 1MB to 16GB");
    if (options.takeover_timeout_ms && options.takeover_timeout_ms < MIN_TAKEOVER_TIMEOUT_MS)
        cli_exit_with_usage_error("--takeover-timeout must be 0 or at least %ds",
                                  MIN_TAKEOVER_TIMEOUT_MS / 1000);
    if (cli_has_option("endpos") && options.end_lsn <= options.start_lsn)
        cli_exit_with_usage_error("--endpos must be beyond %s",
                                  options.start_lsn ? "--startpos" : "0/0");
}

static enum line_style choose_line_style(void)
{
    if (is_pretty)
        return isatty(STDOUT_FILENO) && !getenv("NO_COLOR") ? LINE_STYLE_PRETTY_COLOR
                                                            : LINE_STYLE_PRETTY;
    return is_bare ? LINE_STYLE_BARE : LINE_STYLE_FULL;
}

int main(int argc, char **argv)
{
    struct error err = {0};

    parse_origin_operands(cli_parse(&program, argc, argv));
    check_options();
    options.writer_options.line_style = choose_line_style();

    bool ok = (!options.slot || slot_check_name(options.slot, &err)) &&
              selection_compile(&options.selection, &err) && stream_run(&options, &err);
    selection_release(&options.selection);
    return cli_finish(ok, &err);
}
