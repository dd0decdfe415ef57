#include "base/cli.h"

#include <errno.h>
#include <getopt.h>
#include <stdarg.h>
#include <stdlib.h>

#include "base/failure_mark.h"
#include "base/log.h"
#include "base/metrics/reporter.h"
#include "base/units.h"
#include "base/wait.h"

enum { MAX_OPTIONS = 96, FIRST_LONG = 256, HELP_COLUMN = 31, HELP_WIDTH = 80 };

static bool wants_help;
static bool wants_version;
static int log_format;

static const struct cli_option general[] = {
    OPT_GROUP("General options"),
    OPT_CHOICE(0, "log-format", LOG_FORMAT_NAMES, &log_format,
               "the format of messages on standard error (default: $" LOG_FORMAT_VARIABLE
               " or text)"),
    OPT_FLAG('v', "verbose", &log_is_verbose, "log more detail on standard error"),
    OPT_FLAG('V', "version", &wants_version, "print the version, then exit"),
    OPT_FLAG('?', "help", &wants_help, "show this help, then exit"),
    OPT_END,
};

/* There is one command line, and the lists point into it until the program ends. */
static struct {
    int misuse_status;
    size_t count;
    const struct cli_option *options[MAX_OPTIONS];
    bool given[MAX_OPTIONS];
    const char **lists[MAX_OPTIONS];
} line;

void cli_exit_with_usage_error(const char *format, ...)
{
    char *message;
    va_list args;

    va_start(args, format);
    if (vasprintf(&message, format, args) < 0)
        mem_exit_out_of_memory();
    va_end(args);

    char *hint =
        mem_format("Try \"%s --help\" for more information.", program_invocation_short_name);
    log_write_record(&(struct log_record){.level = "error", .message = message, .hint = hint});
    metrics_reporter_stop(&(struct error){.status = STATUS_LOCAL, .message = message});
    free(hint);
    free(message);
    failure_mark_pipes();
    exit(line.misuse_status ? line.misuse_status : STATUS_LOCAL);
}

static void print_wrapped(const char *text, int column)
{
    if (column > HELP_COLUMN - 2) {
        putchar('\n');
        column = 0;
    }
    while (*text) {
        int len = (int)strcspn(text, " ");

        if (column > HELP_COLUMN && column + 1 + len > HELP_WIDTH) {
            putchar('\n');
            column = 0;
        }
        column += printf("%*s%.*s", column < HELP_COLUMN ? HELP_COLUMN - column : 1, "", len, text);
        text += len + (text[len] == ' ');
    }
    putchar('\n');
}

static void print_options(const struct cli_option *o)
{
    for (; o->kind != CLI_END; o++) {
        if (o->kind == CLI_GROUP) {
            printf("\n%s:\n", o->help);
            continue;
        }

        int column =
            o->letter ? printf("  -%c, --%s", o->letter, o->name) : printf("      --%s", o->name);
        if (o->argument)
            column += printf(o->implied ? "[=%s]" : "=%s", o->argument);
        print_wrapped(o->help, column);
    }
}

static void print_help(const struct cli_program *program)
{
    const char *name = program_invocation_short_name;

    printf("%s %s\n\nUsage:\n", name, program->purpose);
    for (const char *form = program->usage; *form;) {
        int len = (int)strcspn(form, "\n");

        printf("  %s %.*s\n", name, len, form);
        form += len + (form[len] == '\n');
    }
    if (program->preface)
        printf("\n%s", program->preface);
    if (program->options->kind != CLI_GROUP)
        printf("\nOptions:\n");
    print_options(program->options);
    if (program->shared_options)
        print_options(program->shared_options);
    print_options(general);
    if (program->epilogue)
        printf("\n%s", program->epilogue);
}

/* Returns the 1-based index of `value` in `words`, which is "a|b|c"; or 0. */
static int find_word_number(const char *words, const char *value)
{
    const char *word = words;

    for (int number = 1; *word; number++) {
        size_t len = strcspn(word, "|");

        if (span_equals_text((struct span){word, len}, value))
            return number;
        word += len + (word[len] == '|');
    }
    return 0;
}

static int find_choice(const struct cli_option *o, const char *value)
{
    int number = find_word_number(o->argument, value);

    if (!number)
        cli_exit_with_usage_error("invalid value \"%s\" for --%s: expected %s", value, o->name,
                                  o->argument);
    return number;
}

static void store_option_value(size_t index, const char *value)
{
    const struct cli_option *o = line.options[index];

    line.given[index] = true;
    switch (o->kind) {
    case CLI_FLAG:
        *o->to.flag = true;
        break;
    case CLI_TEXT:
        *o->to.text = value;
        break;
    case CLI_LIST:
        line.lists[index] = mem_resize(line.lists[index], o->to.list->count + 1, sizeof value);
        o->to.list->items = line.lists[index];
        o->to.list->items[o->to.list->count++] = value;
        break;
    case CLI_COUNT:
        if (!parse_i64(span_from_text(value), o->to.number) || *o->to.number < o->min ||
            *o->to.number > o->max)
            cli_exit_with_usage_error(
                "invalid value \"%s\" for --%s: expected a number from %" PRId64 " to %" PRId64,
                value, o->name, o->min, o->max);
        break;
    case CLI_SIZE:
        if (!parse_size(value, o->to.number))
            cli_exit_with_usage_error("invalid size \"%s\" for --%s: expected one like 10GB", value,
                                      o->name);
        break;
    case CLI_DURATION:
        if (!parse_duration(value, o->to.number))
            cli_exit_with_usage_error(
                "invalid duration \"%s\" for --%s: expected one like 90s or 7d", value, o->name);
        break;
    case CLI_LSN:
        if (!lsn_parse(value, o->to.lsn))
            cli_exit_with_usage_error("invalid LSN \"%s\" for --%s: expected one like 16/B374D848",
                                      value, o->name);
        break;
    case CLI_CHOICE:
        *o->to.choice = value ? find_choice(o, value) : o->implied;
        break;
    case CLI_END:
    case CLI_GROUP:
        break;
    }
}

static void register_options(const struct cli_option *o, struct option *longs, struct buf *letters)
{
    for (; o->kind != CLI_END; o++) {
        if (o->kind == CLI_GROUP)
            continue;
        if (line.count == MAX_OPTIONS)
            abort();

        int has_value = o->implied ? optional_argument : o->argument != NULL;
        longs[line.count] = (struct option){o->name, has_value, NULL, FIRST_LONG + (int)line.count};
        line.options[line.count++] = o;
        if (o->letter && o->letter != '?')
            buf_printf(letters, o->argument ? "%c:" : "%c", o->letter);
    }
}

/* `found` is what getopt_long() returned, and `word` the argument that it stopped at. */
static size_t find_option_index(int found, const char *word)
{
    /* Whatever follows "=" may be a connection string. */
    int len = (int)strcspn(word, "=");

    if (found >= FIRST_LONG)
        return (size_t)(found - FIRST_LONG);
    if (found == ':')
        cli_exit_with_usage_error("option \"%.*s\" needs a value", len, word);
    if (found == '?' && optopt >= FIRST_LONG)
        cli_exit_with_usage_error("option \"%.*s\" takes no value", len, word);
    if (found == '?' && !optopt)
        cli_exit_with_usage_error("unknown option \"%.*s\"", len, word);

    int letter = found == '?' ? optopt : found;
    for (size_t i = 0; i < line.count; i++)
        if (line.options[i]->letter == letter)
            return i;
    cli_exit_with_usage_error("unknown option \"-%c\"", letter);
}

/* Applies --log-format or its variable before any other option can cause a usage error. */
static void configure_log(int argc, char **argv, const struct option *longs, const char *letters)
{
    /* getopt_long() reorders its argument. */
    char **copy = mem_alloc_zeroed((size_t)argc + 1, sizeof *copy);
    const char *name = getenv(LOG_FORMAT_VARIABLE);
    int found;

    memcpy(copy, argv, (size_t)argc * sizeof *copy);
    while ((found = getopt_long(argc, copy, letters, longs, NULL)) != -1) {
        if (found >= FIRST_LONG && line.options[found - FIRST_LONG]->to.choice == &log_format)
            name = optarg;
    }
    free(copy);
    optind = 0;
    if (!name || !*name)
        name = "text";

    int format = find_word_number(LOG_FORMAT_NAMES, name);
    if (!format)
        cli_exit_with_usage_error("invalid value \"%s\" for --log-format or %s: expected %s", name,
                                  LOG_FORMAT_VARIABLE, LOG_FORMAT_NAMES);
    log_set_format((enum log_format)format);
    setenv(LOG_FORMAT_VARIABLE, name, true);
}

struct text_list cli_parse(const struct cli_program *program, int argc, char **argv)
{
    struct option longs[MAX_OPTIONS + 1] = {0};
    struct buf letters = {0};
    int found;

    line.misuse_status = program->misuse_status;
    buf_add_char(&letters, ':');
    register_options(program->options, longs, &letters);
    if (program->shared_options)
        register_options(program->shared_options, longs, &letters);
    register_options(general, longs, &letters);
    configure_log(argc, argv, longs, buf_get_text(&letters));
    while ((found = getopt_long(argc, argv, buf_get_text(&letters), longs, NULL)) != -1)
        store_option_value(find_option_index(found, argv[optind - 1]), optarg);
    buf_release(&letters);

    if (wants_help)
        print_help(program);
    else if (wants_version)
        printf("%s (pgcdc) %s\n", program_invocation_short_name, PGCDC_VERSION);
    if (wants_help || wants_version)
        exit(cli_finish(true, &(struct error){0}));
    if (optind < argc && !program->takes_operands)
        cli_exit_with_usage_error("unexpected argument \"%.*s\"", (int)strcspn(argv[optind], ":="),
                                  argv[optind]);

    struct error err = {0};

    if (program->shared_options == METRICS_OPTIONS && !metrics_reporter_start(&err))
        exit(error_report(&err));
    return (struct text_list){(const char **)(argv + optind), (size_t)(argc - optind)};
}

bool cli_has_option(const char *name)
{
    for (size_t i = 0; i < line.count; i++)
        if (strcmp(line.options[i]->name, name) == 0)
            return line.given[i];
    return false;
}

int cli_finish(bool ok, struct error *err)
{
    if ((fflush(stdout) != 0 || ferror(stdout)) && ok)
        ok = error_errno(err, "could not write to standard output");
    metrics_reporter_stop(ok ? NULL : err);
    if (ok) {
        error_clear(err);
        return STATUS_OK;
    }
    if (err->interrupted)
        signals_reraise();
    return error_report(err);
}
