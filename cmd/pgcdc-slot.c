/* pgcdc-slot: create, inspect and drop replication slots and their publications. */
#include <stdlib.h>

#include "base/wait.h"
#include "pg/slot.h"
#include "tools/slot/command.h"

enum slot_name_rule { NAME_FORBIDDEN, NAME_OPTIONAL, NAME_REQUIRED };

struct slot_subcommand {
    const char *name;
    slot_command_fn *run;
    enum slot_name_rule slot_name_rule;
    const char *allowed_options;  /* long options, with a space on both sides of each */
    const char *required_options; /* one of these, in the same form; or NULL */
    const char *required_options_text;
};

#define TABLE_OPTIONS " table exclude-table schema "

static const struct slot_subcommand commands[] = {
    {"check", slot_command_check, NAME_OPTIONAL,
     TABLE_OPTIONS "all-tables publication allow-no-identity allow-omitted-operations role json ",
     NULL, NULL},
    {"create", slot_command_create, NAME_REQUIRED,
     TABLE_OPTIONS "all-tables publication allow-no-identity allow-omitted-operations failover "
                   "set-identity-full if-not-exists print-sql role ",
     " table schema all-tables publication ", "-t, -n, --all-tables or --publication"},
    {"list", slot_command_list, NAME_FORBIDDEN, " json ", NULL, NULL},
    {"show", slot_command_show, NAME_REQUIRED, " publication json ", NULL, NULL},
    {"add", slot_command_add, NAME_REQUIRED,
     TABLE_OPTIONS "all-tables publication allow-no-identity set-identity-full role ",
     " table schema all-tables ", "-t, -n or --all-tables"},
    {"remove", slot_command_remove, NAME_REQUIRED, TABLE_OPTIONS "publication ", " table schema ",
     "-t or -n"},
    {"sync", slot_command_sync, NAME_REQUIRED,
     " all-tables exclude-table publication allow-no-identity set-identity-full role ", NULL, NULL},
    {"advance", slot_command_advance, NAME_REQUIRED, " publication to yes json ", NULL, NULL},
    {"drop", slot_command_drop, NAME_REQUIRED, " force if-exists ", NULL, NULL},
    {"prune", slot_command_prune, NAME_FORBIDDEN, " idle retained yes json ", " idle retained ",
     "--idle or --retained"},
    {"prune-outbox", slot_command_prune_outbox, NAME_REQUIRED,
     " table publication older-than yes json ", " table ", "-t"},
};

static struct db_address address;
static bool is_json;
static struct slot_request request = {.idle_ms = -1, .retained_bytes = -1, .older_than_ms = -1};

static const struct cli_option options[] = {
    OPT_TEXT('S', "slot", "SLOT", &request.name, "another way to give the slot's name"),
    OPT_FLAG(0, "json", &is_json, "report as JSON"),
    OPT_GROUP("Choosing tables"),
    SELECTION_OPTIONS(&request.selection, 'n'),
    OPT_FLAG(0, "all-tables", &request.all_tables, "every table of the database, also future ones"),
    OPT_TEXT(0, "publication", "NAME", &request.publication,
             "this existing publication (default: the one made for the slot)"),
    OPT_FLAG(0, "set-identity-full", &request.set_identity_full,
             "set REPLICA IDENTITY FULL on tables without a key, also on future ones"),
    OPT_FLAG(0, "allow-no-identity", &request.allow_no_identity,
             "publish tables that only see inserts; UPDATE and DELETE on them will fail"),
    OPT_FLAG(0, "allow-omitted-operations", &request.allow_omitted_operations,
             "accept a publication whose publish option omits an operation"),
    OPT_GROUP("Creating"),
    OPT_FLAG(0, "if-not-exists", &request.if_not_exists, "keep a slot that exists already"),
    OPT_FLAG(0, "failover", &request.failover, "sync the slot to standbys (PostgreSQL 17)"),
    OPT_FLAG(0, "print-sql", &request.print_sql, "print the SQL for a DBA, and change nothing"),
    OPT_TEXT(0, "role", "NAME", &request.role,
             "the pipeline's role (default: pgcdc for --print-sql, your own for check)"),
    OPT_GROUP("Advancing and dropping"),
    OPT_LSN(0, "to", &request.target_lsn, "advance to here (default: the end of the WAL)"),
    OPT_FLAG(0, "if-exists", &request.if_exists, "a missing slot is no error"),
    OPT_FLAG(0, "force", &request.force, "drop an active or physical slot"),
    OPT_DURATION(0, "idle", &request.idle_ms, "prune slots unused for this long"),
    OPT_SIZE(0, "retained", &request.retained_bytes, "prune slots that retain this much WAL"),
    OPT_DURATION(0, "older-than", &request.older_than_ms,
                 "prune partitions that ended this long ago (default: 0)"),
    OPT_FLAG('y', "yes", &request.is_confirmed, "advance or prune, instead of a dry run"),
    DB_OPTIONS(&address, "source database, connection string or URI"),
    OPT_END,
};

static const struct cli_program program = {
    .purpose = "creates, inspects and drops replication slots and their publications.",
    .usage = "COMMAND [SLOT] [OPTION]...",
    .preface = "Commands:\n"
               "  check         report what would stop or endanger a pipeline, with the fixes\n"
               "  create        create a publication, then a slot\n"
               "  list          list the slots of the server\n"
               "  show          describe one slot and its tables\n"
               "  add           publish more tables\n"
               "  remove        stop publishing tables\n"
               "  sync          publish the tables that now match --all-tables or --schema\n"
               "  advance       discard a slot's pending changes\n"
               "  drop          drop a slot, and the publication made for it\n"
               "  prune         list or drop abandoned slots\n"
               "  prune-outbox  list or drop old partitions that a slot has confirmed\n",
    .epilogue = "Examples:\n"
                "  pgcdc-slot create shop -d service=source -t orders -t customers\n"
                "  pgcdc-slot prune -d service=source --idle 7d\n",
    .options = options,
    .takes_operands = true,
};

static bool is_option_listed(const char *list, const char *option)
{
    char *padded = mem_format(" %s ", option);
    bool found = list && strstr(list, padded);

    free(padded);
    return found;
}

static const struct slot_subcommand *find_command(struct text_list operands)
{
    if (operands.count == 0)
        cli_exit_with_usage_error("no command was given");
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        if (strcmp(commands[i].name, operands.items[0]) == 0)
            return &commands[i];
    cli_exit_with_usage_error("unknown command \"%.*s\"", (int)strcspn(operands.items[0], ":="),
                              operands.items[0]);
}

static void parse_slot_name(const struct slot_subcommand *command, struct text_list operands)
{
    size_t name_count = operands.count - 1 + (request.name != NULL);

    if (name_count > (command->slot_name_rule != NAME_FORBIDDEN))
        cli_exit_with_usage_error("%s takes %s slot name", command->name,
                                  command->slot_name_rule == NAME_FORBIDDEN ? "no" : "one");
    if (name_count == 0 && command->slot_name_rule == NAME_REQUIRED)
        cli_exit_with_usage_error("%s needs the name of a slot", command->name);
    if (operands.count > 1)
        request.name = operands.items[1];
}

/* Refuses each option that `command` does not use: "drop --print-sql" must not drop a slot. */
static void check_options(const struct slot_subcommand *command)
{
    bool is_satisfied = !command->required_options;

    for (const struct cli_option *option = options; option->kind != CLI_END; option++) {
        if (!option->name || !cli_has_option(option->name))
            continue;
        is_satisfied |= is_option_listed(command->required_options, option->name);
        for (size_t i = 0; i < COUNT_OF(commands); i++)
            if (is_option_listed(commands[i].allowed_options, option->name) &&
                !is_option_listed(command->allowed_options, option->name))
                cli_exit_with_usage_error("%s does not take --%s", command->name, option->name);
    }
    if (!is_satisfied)
        cli_exit_with_usage_error("%s needs %s", command->name, command->required_options_text);
    if (request.all_tables && (cli_has_option("table") || cli_has_option("schema")))
        cli_exit_with_usage_error("--all-tables does not go with -t or -n");
    if (command->run == slot_command_sync && !request.all_tables &&
        (cli_has_option("exclude-table") || request.allow_no_identity))
        cli_exit_with_usage_error("sync takes -T and --allow-no-identity only with --all-tables");
    if (request.set_identity_full && request.allow_no_identity)
        cli_exit_with_usage_error("--set-identity-full does not go with --allow-no-identity");
    if (command->run != slot_command_create)
        return;
    if (request.publication &&
        (request.all_tables || request.set_identity_full || cli_has_option("table") ||
         cli_has_option("schema") || cli_has_option("exclude-table")))
        cli_exit_with_usage_error(
            "--publication uses a publication as it is, so it takes no choice of tables");
    if (request.role && !request.print_sql)
        cli_exit_with_usage_error("create takes --role only with --print-sql");
}

int main(int argc, char **argv)
{
    struct text_list operands = cli_parse(&program, argc, argv);
    const struct slot_subcommand *command = find_command(operands);
    struct error err = {0};
    struct db *db = NULL;

    parse_slot_name(command, operands);
    check_options(command);
    request.printer = is_json ? &SLOT_JSON_PRINTER : &SLOT_TEXT_PRINTER;
    signals_catch();
    if ((!request.name || slot_check_name(request.name, &err)) &&
        selection_compile(&request.selection, &err))
        db = db_connect(&address, DB_ORDINARY, &err);

    bool ok = db && command->run(db, &request, &err);
    db_close(db);
    selection_release(&request.selection);
    return cli_finish(ok, &err);
}
