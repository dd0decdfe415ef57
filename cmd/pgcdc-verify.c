/* pgcdc-verify: prove that a target equals its source. */
#include "base/wait.h"
#include "pg/slot.h"
#include "tools/verify/verify.h"

static struct verify_options options = {.limit = 1000, .timeout_ms = 60000};

static const struct cli_option OPTIONS[] = {
    OPT_TEXT(0, "target", "DBNAME", &options.target.dbname,
             "the PostgreSQL database with the copy"),
    DB_TARGET_PASSWORD_OPTION(&options.target),
    OPT_TEXT('S', "slot", "SLOT", &options.slot,
             "compare this pipeline's tables, and do not count its lag"),
    OPT_FLAG(0, "repair", &options.repair, "have the running stream repair the differences"),
    OPT_FLAG(0, "allow-pending", &options.allows_pending,
             "do not wait for the changes in the slot, as between runs from cron"),
    OPT_FLAG(0, "sequences", &options.requires_sequences,
             "fail if a sequence is behind or missing"),
    OPT_FLAG(0, "json", &options.json, "report as JSON"),
    OPT_COUNT(0, "limit", &options.limit, 0, INT32_MAX,
              "maximum differences to list per table (default: 1000)"),
    OPT_DURATION(0, "timeout", &options.timeout_ms,
                 "timeout for a target that lags and does not advance (default: 60s)"),
    OPT_GROUP("Choosing tables"),
    SELECTION_OPTIONS(&options.selection, 'n'),
    OPT_TEXT(0, "publication", "NAME", &options.publication,
             "the tables of this publication (default: the slot's)"),
    OPT_LIST(0, "map", "FROM=TO", &options.map, "the names on the target, as for pgcdc-apply"),
    DB_OPTIONS(&options.source, "source database, connection string or URI"),
    OPT_END,
};

static const struct cli_program program = {
    .purpose = "compares a target with its source, and names the rows that differ.",
    .usage = "--target=DBNAME [OPTION]...",
    .epilogue = "Examples:\n"
                "  pgcdc-verify -d service=source -S shop --target service=target\n"
                "  pgcdc-verify -d service=source -S shop --target service=target --repair\n",
    .options = OPTIONS,
};

int main(int argc, char **argv)
{
    struct error err = {0};

    cli_parse(&program, argc, argv);
    if (!options.target.dbname)
        cli_exit_with_usage_error("--target is needed");
    if (options.repair && !options.slot)
        cli_exit_with_usage_error("--repair needs -S, since it works through the slot's stream");
    if (options.allows_pending && !options.slot)
        cli_exit_with_usage_error("--allow-pending needs -S, since it reads the slot's changes");
    options.target.never_prompt = options.source.never_prompt;
    signals_catch();

    bool ok = (!options.slot || slot_check_name(options.slot, &err)) && verify_run(&options, &err);
    selection_release(&options.selection);
    return cli_finish(ok, &err);
}
