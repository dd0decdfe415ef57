/* pgcdc-schema: copy a database's schema to a target, and keep it equal. */
#include <stdlib.h>

#include "base/wait.h"
#include "pg/publication.h"
#include "pg/slot.h"
#include "tools/schema/comparison.h"
#include "tools/schema/sync.h"
#include "tools/slot/scope.h"
#include "tools/target_state.h"

static struct schema_sync_options options = {.job_count = 4, .timeout_ms = 60000};
static struct db_address source_address;
static struct db_address target_address;

static const struct cli_option OPTIONS[] = {
    OPT_TEXT(0, "target", "DBNAME", &target_address.dbname,
             "the PostgreSQL database with the copy"),
    DB_TARGET_PASSWORD_OPTION(&target_address),
    OPT_CHOICE(0, "section", "pre-data|post-data", &options.section,
               "copy: only what precedes, or follows, the rows"),
    OPT_COUNT('j', "jobs", &options.job_count, 1, 256,
              "copy: indexes to build at a time (default: 4)"),
    OPT_DURATION(0, "timeout", &options.timeout_ms,
                 "longest wait for a lock, or for the pipeline (default: 60s)"),
    OPT_GROUP("Choosing objects"),
    OPT_TEXT('S', "slot", "SLOT", &options.slot, "only this pipeline's tables"),
    OPT_TEXT(0, "publication", "NAME", &options.scope.publication,
             "only the tables of this publication (default: the slot's)"),
    OPT_LIST(0, "exclude", "KIND[:NAME]", &options.scope.excluded_kinds,
             "exclude these objects, such as trigger (repeatable)"),
    OPT_FLAG(0, "owners", &options.scope.has_owners, "include the owners"),
    OPT_FLAG(0, "grants", &options.scope.has_grants, "include the privileges"),
    OPT_LIST(0, "map", "FROM=TO", &options.scope.map,
             "the names on the target, as for pgcdc-apply"),
    DB_OPTIONS(&source_address, "source database, connection string or URI"),
    OPT_END,
};

static const struct cli_program program = {
    .purpose = "copies a database's schema to a target, and keeps it equal.",
    .usage = "COMMAND --target=DBNAME [OPTION]...",
    .preface = "Commands:\n"
               "  copy  create the source's objects in a new target\n"
               "  diff  print the SQL for the differences\n"
               "  sync  apply the differences, also while a pipeline runs\n",
    .epilogue = "Examples:\n"
                "  pgcdc-schema copy -d service=source --target service=target\n"
                "  pgcdc-schema sync -d service=source --target service=target -S shop\n",
    .options = OPTIONS,
    .takes_operands = true,
};

static const char *parse_command(struct text_list operands)
{
    if (operands.count != 1)
        cli_exit_with_usage_error(operands.count ? "too many arguments" : "no command was given");

    const char *command = operands.items[0];

    options.is_copy = strcmp(command, "copy") == 0;
    if (!options.is_copy && strcmp(command, "diff") != 0 && strcmp(command, "sync") != 0)
        cli_exit_with_usage_error("unknown command \"%.*s\"", (int)strcspn(command, ":="), command);
    if (!options.is_copy && (options.section || cli_has_option("jobs")))
        cli_exit_with_usage_error("--section and --jobs apply only to copy");
    if (!target_address.dbname)
        cli_exit_with_usage_error("--target is needed");
    return command;
}

/* Sets *name to the publication of -S or --publication, if either was given. */
static bool find_publication(struct db *source, char **name, struct error *err)
{
    struct publication publication;

    if (!options.slot && !options.scope.publication)
        return true;
    *name = scope_find_publication(source, options.slot, options.scope.publication, err);
    options.scope.publication = *name;
    return *name && publication_require(source, *name, &publication, err);
}

static bool print_differences(struct db *source, struct db *target, struct error *err)
{
    struct buf sql = {0};
    bool ok = schema_compare_databases(source, target, &options.scope, &sql, err);

    fputs(buf_get_text(&sql), stdout);
    if (ok && sql.len)
        ok = error_set(err, STATUS_PERMANENT, "the target's schema differs from the source's");
    buf_release(&sql);
    return ok;
}

int main(int argc, char **argv)
{
    const char *command = parse_command(cli_parse(&program, argc, argv));
    struct error err = {0};
    char *publication = NULL;

    target_address.never_prompt = source_address.never_prompt;
    signals_catch();

    bool ok = (!options.slot || slot_check_name(options.slot, &err)) &&
              schema_scope_validate(&options.scope, &err);
    struct db *source = ok ? db_connect(&source_address, DB_ORDINARY, &err) : NULL;
    struct db *target = source ? target_state_connect(&target_address, &err) : NULL;

    ok = target && find_publication(source, &publication, &err) &&
         (strcmp(command, "diff") == 0 ? print_differences(source, target, &err)
                                       : schema_sync_run(source, target, &options, &err));
    free(publication);
    db_close(target);
    db_close(source);
    return cli_finish(ok, &err);
}
