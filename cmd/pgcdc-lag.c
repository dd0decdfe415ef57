/* pgcdc-lag: reports the lag and retained WAL of replication slots, and the time until their loss.
 */
#include <locale.h>
#include <stdlib.h>

#include "base/metrics/status_file.h"
#include "base/units.h"
#include "base/wait.h"
#include "pg/slot.h"
#include "tools/lag/lag.h"

enum { MAX_TIMEOUT_MS = 24 * 3600 * 1000, DEFAULT_MAX_DOWNTIME_MS = 5 * 60 * 1000 };

static struct lag_options options = {
    .interval_ms = 1000,
    .timeout_ms = 10000,
    .stalled_after_ms = 15000,
    .disk_free_bytes = -1,
    .warning = {-1, -1},
    .critical = {-1, -1},
};
static bool as_json;
static bool as_prometheus;
static bool as_check;
static struct text_list warning_limits;
static struct text_list critical_limits;

static const struct cli_option cli_options[] = {
    OPT_LIST('S', "slot", "SLOT", &options.slots, "only this slot, which must exist (repeatable)"),
    OPT_TEXT(0, "target", "TARGET", &options.target.dbname,
             "also show the position and heartbeat of this target of pgcdc-apply"),
    OPT_TEXT(0, "target-password-command", "COMMAND", &options.target.password_command,
             "get the target's password from this command"),
    OPT_LIST(0, "target-option", "OPTION", &options.helper.options,
             "pass this to the target's program, as in --cacert=FILE (repeatable)"),
    OPT_TEXT(0, "status-directory", "DIR", &options.status_directory,
             "read the status of the stages here (default: ~/.local/state/pgcdc/status)"),
    OPT_SIZE(0, "disk-free", &options.disk_free_bytes,
             "free space on the WAL's disk, for the time left"),
    OPT_DURATION(0, "stalled-after", &options.stalled_after_ms,
                 "a reader that confirms nothing for this long is stalled (default: 15s)"),
    OPT_DURATION(0, "interval", &options.interval_ms, "time between two samples (default: 1s)"),
    OPT_DURATION(0, "timeout", &options.timeout_ms, "fail after this long (default: 10s)"),
    OPT_GROUP("Output"),
    OPT_FLAG(0, "watch", &options.watch, "report at each interval, with a trend"),
    OPT_COUNT(0, "count", &options.report_count, 1, INT32_MAX,
              "end --watch after this many reports"),
    OPT_FLAG(0, "json", &as_json, "report as one line of JSON"),
    OPT_FLAG(0, "prometheus", &as_prometheus, "report as Prometheus metrics"),
    OPT_TEXT('f', "file", "FILE", &options.file, "replace this file with the report, atomically"),
    OPT_GROUP("Checking"),
    OPT_FLAG(0, "check", &as_check, "report and exit as a Nagios plugin"),
    OPT_LIST(0, "warning", "LIMIT", &warning_limits,
             "a size of retained WAL or a lag in time; give it twice for both"),
    OPT_LIST(0, "critical", "LIMIT", &critical_limits,
             "the same (default without either: 1GB and 10GB)"),
    OPT_DURATION(0, "max-downtime", &options.max_downtime_ms,
                 "a pipeline that is stopped or stalled this long is critical (default: 5min)"),
    DB_OPTIONS(&options.source, "source database, connection string or URI"),
    OPT_END,
};

static struct cli_program program = {
    .purpose = "shows the replication lag of each slot, and the stages of its pipeline.",
    .usage = "[OPTION]...",
    .epilogue = "Examples:\n"
                "  pgcdc-lag -d service=source --target service=target --watch\n"
                "  pgcdc-lag -d service=source --check --warning 1GB --critical 10GB\n",
    .options = cli_options,
};

/* With --check, a usage error must not exit with status 1, which is a Nagios warning. */
static bool has_check_option(int argc, char **argv)
{
    for (int i = 1; i < argc; i++)
        if (strncmp(argv[i], "--ch", strlen("--ch")) == 0)
            return true;
    return false;
}

/* Sets the member of `threshold` that `text` is for. Fails unless it is a size or a duration. */
static bool parse_limit(const char *text, struct lag_threshold *threshold)
{
    /* "5m" is both: in lower case it means minutes, and in upper case megabytes. */
    bool is_minutes = strchr(text, 'm') && !strpbrk(text, "bB");
    int64_t amount;

    if (!is_minutes && parse_size(text, &amount))
        threshold->retained_bytes = amount;
    else if (parse_duration(text, &amount))
        threshold->lag_ms = amount;
    else
        return false;
    return true;
}

static void parse_limits(const char *option, struct text_list texts,
                         struct lag_threshold *threshold)
{
    if (texts.count > 0 && !as_check)
        cli_exit_with_usage_error("--%s needs --check", option);
    for (size_t i = 0; i < texts.count; i++)
        if (!parse_limit(texts.items[i], threshold))
            cli_exit_with_usage_error(
                "invalid limit \"%s\" for --%s: expected a size like 10GB or a duration "
                "like 5min",
                texts.items[i], option);
}

static void parse_thresholds(void)
{
    struct lag_threshold *warning = &options.warning;
    struct lag_threshold *critical = &options.critical;

    parse_limits("warning", warning_limits, warning);
    parse_limits("critical", critical_limits, critical);
    if (warning_limits.count + critical_limits.count == 0) {
        warning->retained_bytes = GIB;
        critical->retained_bytes = 10 * GIB;
    }
    if ((critical->retained_bytes >= 0 && warning->retained_bytes > critical->retained_bytes) ||
        (critical->lag_ms >= 0 && warning->lag_ms > critical->lag_ms))
        cli_exit_with_usage_error("--warning is above --critical");
}

/* Any other option that states a time replaces the default of --max-downtime. */
static void set_max_downtime(void)
{
    if (cli_has_option("max-downtime")) {
        if (!as_check)
            cli_exit_with_usage_error("--max-downtime needs --check");
    } else if (options.warning.lag_ms < 0 && options.critical.lag_ms < 0) {
        options.max_downtime_ms =
            cli_has_option("stalled-after") ? options.stalled_after_ms : DEFAULT_MAX_DOWNTIME_MS;
    }
}

static void check_options(void)
{
    struct error err = {0};

    if (as_json + as_prometheus + as_check > 1)
        cli_exit_with_usage_error("choose one of --json, --prometheus and --check");
    if (options.watch && (as_check || options.interval_ms == 0))
        cli_exit_with_usage_error("--watch does not go with %s",
                                  as_check ? "--check" : "an interval of 0");
    if (options.report_count && !options.watch)
        cli_exit_with_usage_error("--count needs --watch");
    if (options.timeout_ms < 2 || options.timeout_ms > MAX_TIMEOUT_MS)
        cli_exit_with_usage_error("--timeout must be above 1ms and at most 1d");
    for (size_t i = 0; i < options.slots.count; i++)
        if (!slot_check_name(options.slots.items[i], &err))
            cli_exit_with_usage_error("%s", err.message);
    if (options.target.dbname && !target_helper_init(&options.helper, options.target.dbname, &err))
        cli_exit_with_usage_error("%s", err.message);
    if (options.helper.options.count && !options.helper.program)
        cli_exit_with_usage_error("--target-option needs a --target other than PostgreSQL");
}

int main(int argc, char **argv)
{
    if (has_check_option(argc, argv))
        program.misuse_status = CHECK_UNKNOWN;
    cli_parse(&program, argc, argv);
    check_options();
    parse_thresholds();
    set_max_downtime();
    if (as_json || as_prometheus || as_check)
        options.format = as_json ? LAG_JSON : as_check ? LAG_CHECK : LAG_PROMETHEUS;
    if (options.file && strcmp(options.file, "-") == 0)
        options.file = NULL;
    setlocale(LC_CTYPE, "");
    signals_catch();

    char *default_directory = status_file_get_directory();

    if (!options.status_directory)
        options.status_directory = default_directory;

    int status = lag_run(&options);
    free(default_directory);
    target_helper_release(&options.helper);
    return status;
}
