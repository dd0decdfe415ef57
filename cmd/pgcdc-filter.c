/* pgcdc-filter: select, mask and rename the tables, rows and columns of change events. */
#include "base/metrics/reporter.h"
#include "format/line_reader.h"
#include "tools/filter/filter.h"

static struct filter_options o = {.max_line = DEFAULT_MAX_LINE};

static const struct cli_option options[] = {
    OPT_GROUP("Tables, operations and rows (each repeatable)"),
    OPT_LIST('t', "table", "TABLE", &o.rules.rules[RULE_ONLY], "keep only these tables"),
    OPT_LIST('T', "exclude-table", "TABLE", &o.rules.rules[RULE_EXCLUDE], "drop these tables"),
    OPT_LIST(0, "op", "OPS", &o.rules.only_ops,
             "keep only these of r, c, u, d, t and m, with commas between; a key change is u"),
    OPT_LIST(0, "exclude-op", "OPS", &o.rules.excluded_ops, "drop these operations"),
    OPT_LIST(0, "where", "TABLE:CONDITION", &o.rules.rules[RULE_WHERE],
             "keep only the rows for which this SQL condition is true"),
    OPT_GROUP("Columns (each repeatable)"),
    OPT_LIST(0, "keep", "TABLE.COLUMN", &o.rules.rules[RULE_KEEP],
             "remove all other columns of the table, also new ones; takes a list with commas"),
    OPT_LIST(0, "drop", "TABLE.COLUMN", &o.rules.rules[RULE_DROP], "remove the column"),
    OPT_LIST(0, "mask", "TABLE.COLUMN[:PATH][=METHOD]", &o.rules.rules[RULE_MASK],
             "replace its values, or those at a JSON path such as $.a.b, with ***; or keep their "
             "type with email, name, phone, date, shift, null or constant:TEXT"),
    OPT_LIST(0, "hash", "TABLE.COLUMN", &o.rules.rules[RULE_HASH],
             "replace them with their HMAC-SHA-256, so that keys and joins still work"),
    OPT_LIST(0, "pass", "TABLE.COLUMN", &o.passed_columns,
             "let the column pass unchanged, although it may be a copy of a protected one, or the "
             "key of a row that --where excludes"),
    OPT_GROUP("Other options"),
    OPT_LIST(0, "rename", "OLD=NEW", &o.rules.rules[RULE_RENAME],
             "rename a TABLE or a TABLE.COLUMN; repeatable"),
    OPT_LIST(0, "rules", "FILE", &o.rule_files,
             "read rules from this file, one option and its value on each line; repeatable"),
    OPT_TEXT(0, "key-file", "FILE", &o.key_file, "the secret key for --hash and for masks"),
    OPT_TEXT(0, "state", "FILE", &o.state_file,
             "remember here what the rules match, to notice renames between runs (default: "
             "~/.local/state/pgcdc/filter.ndjson)"),
    OPT_MAX_LINE(&o.max_line),
    OPT_END,
};

static const struct cli_program program = {
    .purpose = "selects, masks and renames the tables, rows and columns of change events.",
    .usage = "[OPTION]... < EVENTS",
    .epilogue = "Example:\n"
                "  pgcdc-stream -d service=source -S shop --snapshot |\n"
                "    pgcdc-filter -T sessions --drop users.password --hash users.email \\\n"
                "      --key-file hash.key |\n"
                "    pgcdc-apply -d service=analytics\n",
    .options = options,
    .shared_options = METRICS_OPTIONS,
};

int main(int argc, char **argv)
{
    struct error err = {0};

    cli_parse(&program, argc, argv);
    return cli_finish(filter_run(&o, &err), &err);
}
