/* pgcdc-cutover: move an application's writes from a pipeline's source to its target. */
#include "base/wait.h"
#include "pg/slot.h"
#include "tools/cutover/cutover.h"

enum { MAX_PAUSE_LIMIT_MS = 24 * 3600 * 1000 };

static struct cutover_options options = {.max_pause_ms = 1500, .timeout_ms = 60000};

static const struct cli_option OPTIONS[] = {
    OPT_TEXT('S', "slot", "SLOT", &options.slot, "the slot of the running pipeline"),
    OPT_TEXT(0, "target", "DBNAME", &options.target.dbname,
             "the pipeline's target, which takes over the writes"),
    DB_TARGET_PASSWORD_OPTION(&options.target),
    OPT_TEXT(0, "reverse-slot", "NAME", &options.reverse_slot,
             "create this slot on the target, for a rollback"),
    OPT_FLAG('y', "yes", &options.is_confirmed,
             "perform the cutover (default: check, and print the plan)"),
    OPT_DURATION(0, "max-pause", &options.max_pause_ms,
                 "abort an attempt that suspends writes for this long (default: 1500ms)"),
    OPT_DURATION(0, "timeout", &options.timeout_ms,
                 "wait this long for the pipeline or a table's lock (default: 60s)"),
    OPT_FLAG(0, "unblock", &options.unblocks, "only remove the write block of the database of -d"),
    OPT_GROUP("Choosing objects"),
    OPT_TEXT(0, "publication", "NAME", &options.publication,
             "the pipeline's publication (default: the slot's)"),
    OPT_LIST('T', "exclude-table", "PATTERN", &options.selection.excluded,
             "exclude these unpublished tables, views or sequences"),
    OPT_LIST(0, "exclude", "KIND", &options.excluded_kinds,
             "accept schema differences of this kind, as for pgcdc-schema"),
    OPT_FLAG(0, "no-large-objects", &options.skips_large_objects, "do not copy large objects"),
    DB_OPTIONS(&options.source, "source database, connection string or URI"),
    OPT_END,
};

static const struct cli_program program = {
    .purpose = "moves an application's writes from a pipeline's source to its target.",
    .usage = "-S SLOT --target=DBNAME [OPTION]...\n--unblock [OPTION]...",
    .epilogue =
        "Examples:\n"
        "  pgcdc-cutover -d service=old -S shop --target service=new --reverse-slot back --yes\n"
        "  pgcdc-cutover -d service=new -S back --target service=old --yes\n",
    .options = OPTIONS,
};

int main(int argc, char **argv)
{
    struct error err = {0};

    cli_parse(&program, argc, argv);
    if (options.unblocks && (options.slot || options.target.dbname || options.reverse_slot))
        cli_exit_with_usage_error("--unblock takes no slot and no --target");
    if (!options.unblocks && (!options.slot || !options.target.dbname))
        cli_exit_with_usage_error("-S and --target are needed");
    if (options.max_pause_ms < 1 || options.max_pause_ms > MAX_PAUSE_LIMIT_MS)
        cli_exit_with_usage_error("--max-pause must be between 1ms and 24h");
    options.target.never_prompt = options.source.never_prompt;
    signals_catch();

    bool ok = options.unblocks
                  ? cutover_unblock(&options, &err)
                  : slot_check_name(options.slot, &err) &&
                        (!options.reverse_slot || slot_check_name(options.reverse_slot, &err)) &&
                        cutover_run(&options, &err);

    selection_release(&options.selection);
    return cli_finish(ok, &err);
}
