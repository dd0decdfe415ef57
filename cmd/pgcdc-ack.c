/* pgcdc-ack: makes any command a sink. */
#include "apply/etcd/state_backend.h"
#include "base/metrics/reporter.h"
#include "base/wait.h"
#include "target/command/command.h"

enum { DEFAULT_RETRY_COUNT = 3, MIN_STATE_TIMEOUT_MS = 2000 };

static struct command_options ack_options = {.max_retry_count = DEFAULT_RETRY_COUNT};
static struct etcd_options etcd_options;
static const char *state_location;

static const struct cli_option options[] = {
    OPT_GROUP("Options"),
    OPT_TEXT(0, "state", "FILE", &state_location,
             "keep the position here, or at etcd://HOST:PORT/KEY"),
    OPT_DURATION(0, "batch-time", &ack_options.batch_time_ms,
                 "collect changes this long for one batch"),
    OPT_FLAG(0, "control", &ack_options.passes_markers,
             "also pass snapshot, begin and commit lines"),
    OPT_FLAG(0, "each", &ack_options.runs_for_each_line, "run the command once for each line"),
    OPT_COUNT(0, "retries", &ack_options.max_retry_count, 0, INT32_MAX,
              "repeat a failed command this often (default: 3)"),
    SINK_OPTIONS(&ack_options.sink),
    SINK_DEAD_LETTER_OPTIONS(&ack_options.sink),
    ETCD_OPTIONS(&etcd_options),
    OPT_END,
};

static const struct cli_program program = {
    .purpose = "delivers changes to any command, at least once.",
    .usage = "[OPTION]... -- COMMAND [ARGUMENT]...\n[OPTION]...",
    .preface = "COMMAND runs for each batch, with the change lines on its standard input, and the\n"
               "batch is acknowledged if it exits with 0. Without COMMAND, the checkpoints in the\n"
               "input are acknowledged, and the messages of pgcdc-apply --reply=stdout relayed.\n",
    .epilogue = "Examples:\n"
                "  pgcdc-stream -S audit --once | pgcdc-ack -- ./upload.sh\n"
                "  pgcdc-stream -S shop --snapshot | pgcdc-ack --state shop.json -- ./index.py\n",
    .options = options,
    .shared_options = METRICS_OPTIONS,
    .takes_operands = true,
};

static bool is_state_in_etcd(void)
{
    return server_url_has_scheme(&etcd_options.server, ETCD_SCHEME) ||
           server_url_has_scheme(&etcd_options.server, ETCD_TLS_SCHEME);
}

/* Exits with a usage error if one of the options `names` was given without `requirement`. */
static void refuse_options(const char *const *names, const char *requirement)
{
    for (size_t i = 0; names[i]; i++)
        if (cli_has_option(names[i]))
            cli_exit_with_usage_error("--%s needs %s", names[i], requirement);
}

static void validate_options(void)
{
    static const char *const COMMAND_NAMES[] = {"control", "skip",        "each",
                                                "retries", "dead-letter", NULL};
    static const char *const ETCD_NAMES[] = {"state-timeout", "password-file", NULL};
    static const char *const TLS_NAMES[] = {"cacert", "cert", "key", NULL};

    sink_options_validate(&ack_options.sink);
    if (!ack_options.argv)
        refuse_options(COMMAND_NAMES, "a command");
    if (!is_state_in_etcd())
        refuse_options(ETCD_NAMES, "--state " ETCD_SCHEME);
    if (!server_url_has_scheme(&etcd_options.server, ETCD_TLS_SCHEME))
        refuse_options(TLS_NAMES, "--state " ETCD_TLS_SCHEME);
    if (cli_has_option("state-timeout") && etcd_options.server.timeout_ms < MIN_STATE_TIMEOUT_MS)
        cli_exit_with_usage_error("--state-timeout must be at least %ds",
                                  MIN_STATE_TIMEOUT_MS / 1000);
}

static struct state_backend *open_state_backend(struct error *err)
{
    if (!is_state_in_etcd())
        return state_file_open(state_location, err);
#ifdef HAVE_ETCD
    return etcd_state_open(&etcd_options, err);
#else
    error_set(err, STATUS_LOCAL, "this pgcdc-ack cannot keep its state in etcd");
    error_hint(err, "Build it where libcurl is installed.");
    return NULL;
#endif
}

int main(int argc, char **argv)
{
    struct text_list operands = cli_parse(&program, argc, argv);
    struct state_backend *backend = NULL;
    struct error err = {0};

    if (operands.count)
        ack_options.argv = argv + (argc - (int)operands.count);
    etcd_options.server.url = state_location;
    validate_options();
    signals_catch();
    if (state_location && !(backend = open_state_backend(&err)))
        return cli_finish(false, &err);

    bool ok = ack_options.argv || backend ? command_apply_input(&ack_options, backend, &err)
                                          : relay_forward_input(&ack_options.sink, &err);
    return cli_finish(ok, &err);
}
