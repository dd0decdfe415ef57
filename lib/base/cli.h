/* Command lines. One table of options feeds both getopt_long() and --help. */
#ifndef PGCDC_BASE_CLI_H
#define PGCDC_BASE_CLI_H

#include "base/error.h"
#include "base/lsn.h"

/* The items are borrowed from argv; the array lasts as long as the program. */
struct text_list {
    const char **items;
    size_t count;
};

enum cli_kind {
    CLI_END,
    CLI_GROUP,
    CLI_FLAG,
    CLI_TEXT,
    CLI_LIST,
    CLI_COUNT,
    CLI_SIZE,
    CLI_DURATION,
    CLI_LSN,
    CLI_CHOICE,
};

struct cli_option {
    enum cli_kind kind;
    char letter; /* 0 for none */
    const char *name;
    const char *argument; /* as --help shows it */
    const char *help;
    int64_t min;
    int64_t max;
    int implied; /* the choice that a bare option means; 0 if it needs a value */
    union {
        bool *flag;
        const char **text;
        struct text_list *list;
        int64_t *number;
        lsn_t *lsn;
        int *choice;
    } to;
};

/* clang-format off */
#define OPT_GROUP(title) {.kind = CLI_GROUP, .help = (title)}
#define OPT_FLAG(l, n, p, h) {CLI_FLAG, l, n, NULL, h, .to.flag = (p)}
#define OPT_TEXT(l, n, arg, p, h) {CLI_TEXT, l, n, arg, h, .to.text = (p)}
#define OPT_LIST(l, n, arg, p, h) {CLI_LIST, l, n, arg, h, .to.list = (p)}
#define OPT_COUNT(l, n, p, low, high, h) {CLI_COUNT, l, n, "N", h, low, high, .to.number = (p)}
#define OPT_SIZE(l, n, p, h) {CLI_SIZE, l, n, "SIZE", h, .to.number = (p)}
#define OPT_DURATION(l, n, p, h) {CLI_DURATION, l, n, "DURATION", h, .to.number = (p)}
#define OPT_LSN(l, n, p, h) {CLI_LSN, l, n, "LSN", h, .to.lsn = (p)}
/* `words` is "a|b|c", which store 1, 2 and 3; so an enum's 0 can mean "not given". */
#define OPT_CHOICE(l, n, words, p, h) {CLI_CHOICE, l, n, words, h, .to.choice = (p)}
/* Like OPT_CHOICE, but --name without a value stores `bare`. */
#define OPT_MODE(n, words, bare, p, h) \
    {CLI_CHOICE, 0, n, words, h, .implied = (bare), .to.choice = (p)}
#define OPT_END {.kind = CLI_END}
/* clang-format on */

struct cli_program {
    const char *purpose;  /* completes "NAME ..." */
    const char *usage;    /* what follows the name; one form a line */
    const char *preface;  /* printed before the options, such as a list of commands; or NULL */
    const char *epilogue; /* printed after them, such as examples; or NULL */
    const struct cli_option *options;
    const struct cli_option *shared_options; /* a module's own table of options; or NULL */
    bool takes_operands;
    int misuse_status; /* 0 for STATUS_LOCAL */
};

/*
 * Stores the options and returns the operands. Adds --log-format, -v, -V and -?. Exits after
 * --help, --version and misuse. `program` must last as long as cli_exit_with_usage_error() may be
 * called.
 */
struct text_list cli_parse(const struct cli_program *program, int argc, char **argv);
/* Returns true if the option with this long name was on the command line. */
bool cli_has_option(const char *name);
/* Prints the message and a hint that names --help, and exits. */
_Noreturn PRINTF_LIKE(1, 2) void cli_exit_with_usage_error(const char *format, ...);
/* Returns the exit status for main(). Reports `err` or a failed stdout, and re-raises a caught
 * signal. */
int cli_finish(bool ok, struct error *err);

#endif
