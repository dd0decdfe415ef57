/* lib/base: what people type, the map, buffers, and command lines. */
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/backoff.h"
#include "base/cli.h"
#include "base/identifier.h"
#include "base/map.h"
#include "base/table_pattern.h"
#include "base/units.h"
#include "check.h"

enum { REFUSED = -1 };

struct typed {
    const char *text;
    int64_t value;
};

static void check_parsed_value(bool (*parse)(const char *, int64_t *), const struct typed *c,
                               size_t count)
{
    for (const struct typed *end = c + count; c < end; c++) {
        int64_t actual;

        if ((parse(c->text, &actual) ? actual : REFUSED) != c->value)
            CHECK_TEXT(c->text, "read as the table says");
    }
}

static void test_sizes(void)
{
    static const struct typed cases[] = {
        {"0", 0},
        {"512", 512},
        {"1kB", KIB},
        {"10GB", 10 * GIB},
        {"10 gb", 10 * GIB},
        {" 2 MiB ", 2 * MIB},
        {"1.5G", 1536 * MIB},
        {".5k", 512},
        {"3 bytes", 3},
        {"1TB", 1024 * GIB},
        {"", REFUSED},
        {"GB", REFUSED},
        {"-1", REFUSED},
        {"1,5GB", REFUSED},
        {"1.2.3", REFUSED},
        {"1e3", REFUSED},
        {"0x10", REFUSED},
        {"1GB 1MB", REFUSED},
        {"1 000", REFUSED},
        {"10s", REFUSED},
        {"nan", REFUSED},
        {"99999999TB", REFUSED},
        {".", REFUSED},
    };

    check_parsed_value(parse_size, cases, COUNT_OF(cases));
    CHECK_TEXT(format_size(0).text, "0 B");
    CHECK_TEXT(format_size(1023).text, "1023 B");
    CHECK_TEXT(format_size(1536).text, "1.5 kB");
    CHECK_TEXT(format_size(-2 * MIB).text, "-2 MB");
    CHECK_TEXT(format_size(INT64_MAX).text, "8388608 TB");
}

static void test_durations(void)
{
    static const struct typed cases[] = {
        {"0", 0},
        {"90", 90000},
        {"250ms", 250},
        {"0.5s", 500},
        {"5 min", 300000},
        {"5M", 300000},
        {"1h30m", 5400000},
        {"1h 30m 1s", 5401000},
        {"2 Days", 172800000},
        {"1w", 604800000},
        {"", REFUSED},
        {"1h30", REFUSED},
        {"1 30m", REFUSED},
        {"1:30", REFUSED},
        {"-5s", REFUSED},
        {"1month", REFUSED},
        {"5GB", REFUSED},
        {"s", REFUSED},
        {"99999999999999999d", REFUSED},
    };

    check_parsed_value(parse_duration, cases, COUNT_OF(cases));
    CHECK_TEXT(format_duration(999).text, "999ms");
    CHECK_TEXT(format_duration(59999).text, "59s");
    CHECK_TEXT(format_duration(5400000).text, "1h 30m");
    CHECK_TEXT(format_duration(691200000).text, "8d");
}

static void test_whole_numbers(void)
{
    static const char *const bad[] = {"",
                                      "-",
                                      "+1",
                                      " 1",
                                      "1 ",
                                      "1.0",
                                      "9223372036854775808",
                                      "-9223372036854775809",
                                      "18446744073709551616"};
    int64_t n;
    uint64_t u;

    CHECK(parse_i64(span_from_text("-9223372036854775808"), &n) && n == INT64_MIN);
    CHECK(parse_i64(span_from_text("9223372036854775807"), &n) && n == INT64_MAX);
    CHECK(parse_u64(span_from_text("18446744073709551615"), &u) && u == UINT64_MAX);
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        CHECK(!parse_i64(span_from_text(bad[i]), &n));
}

static void test_positions(void)
{
    static const char *const bad[] = {"",     "/",     "1/",          "/1",   "0/16Bx", "1/2/3",
                                      " 0/1", "0x1/2", "0/100000000", "-1/0", "16B",    "1.5"};
    lsn_t lsn;

    CHECK(lsn_parse("16/B374D848", &lsn) && lsn == 0x16B374D848);
    CHECK(lsn_parse("16/0b374d84", &lsn) && lsn == 0x160B374D84);
    CHECK(lsn_parse("24023128", &lsn) && lsn == 24023128);
    CHECK_TEXT(lsn_format(0x1600000001).text, "16/1");
    CHECK_TEXT(lsn_format(UINT64_MAX).text, "FFFFFFFF/FFFFFFFF");
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        CHECK(!lsn_parse(bad[i], &lsn));
}

static void test_map(void)
{
    static const size_t rounds[] = {10, 50000, 3, 3, 200};
    static char values[50000];
    struct map m = {0};

    for (size_t round = 0; round < COUNT_OF(rounds); round++) {
        CHECK(!map_get(&m, span_from_text("")));
        for (size_t i = 0; i < rounds[round]; i++) {
            void **slot = map_put(&m, MAP_KEY(i));

            CHECK(!*slot);
            *slot = &values[i];
        }
        /* Keys that differ only in how many zero bytes they have. */
        for (size_t len = 0; len < sizeof(size_t); len++)
            *map_put(&m, (struct span){values, len}) = &values[len];
        for (size_t len = 0; len < sizeof(size_t); len++)
            CHECK(map_get(&m, (struct span){values, len}) == &values[len]);
        for (size_t i = 0; i < 2 * rounds[round]; i++)
            CHECK(map_get(&m, MAP_KEY(i)) == (i < rounds[round] ? &values[i] : NULL));
        map_clear(&m);
    }
    map_release(&m);
}

static void test_quoting(void)
{
    struct buf out = {0};

    buf_add_qualified(&out, "a\"b", "c.d");
    CHECK_SPAN(buf_get_span(&out), "\"a\"\"b\".\"c.d\"");
    out.len = 0;
    buf_add_shell_word(&out, "it's $HOME");
    CHECK_SPAN(buf_get_span(&out), "'it'\\''s $HOME'");
    out.len = 0;
    buf_add_i64(&out, INT64_MIN);
    CHECK_SPAN(buf_get_span(&out), "-9223372036854775808");
    buf_release(&out);
}

static _Noreturn void parse_and_print(char *words)
{
    static struct text_list tables;
    static const char *name = "";
    static int64_t jobs = 1;
    static int64_t size;
    static int mode;
    static bool once;
    static const struct cli_option options[] = {
        OPT_LIST('t', "table", "TABLE", &tables, "tables"),
        OPT_TEXT('d', "dbname", "NAME", &name, "database"),
        OPT_COUNT('j', "jobs", &jobs, 1, 8, "workers"),
        OPT_SIZE(0, "size", &size, "size"),
        OPT_MODE("mode", "a|b|c", 2, &mode, "mode"),
        OPT_FLAG('1', "once", &once, "once"),
        OPT_END,
    };
    static const struct cli_program program = {"tests.", "[OPTION]...", .options = options};
    char *argv[16];
    int argc = 0;

    while ((argv[argc] = strsep(&words, " ")))
        argc++;
    cli_parse(&program, argc, argv);
    printf("%zu %s %" PRId64 " %" PRId64 " %d %d %d", tables.count, name, jobs, size, mode, once,
           cli_has_option("jobs"));
    fflush(stdout);
    _exit(0);
}

/* In a child, because a command line is parsed once, and misuse exits. */
static void check_command(const char *words, int status, const char *says)
{
    char output[4096] = {0};
    FILE *file = tmpfile();
    int ended;

    if (!file)
        abort();
    if (fork() == 0) {
        char line[128];

        dup2(fileno(file), STDOUT_FILENO);
        dup2(fileno(file), STDERR_FILENO);
        snprintf(line, sizeof line, "test %s", words);
        parse_and_print(line);
    }
    wait(&ended);
    CHECK(pread(fileno(file), output, sizeof output - 1, 0) > 0);
    if (ended != W_EXITCODE(status, 0) || !strstr(output, says) || strstr(output, "secret"))
        CHECK_TEXT(output, says);
    fclose(file);
}

static void test_command_lines(void)
{
    check_command("-t a --table=b -1dx --jobs 8 --size=1k --mode", 0, "2 x 8 1024 2 1 1");
    check_command("--mode=c --db x", 0, "0 x 1 0 3 0 0");
    check_command("-?", 0, "      --mode[=a|b|c]");
    check_command("--version", 0, "(pgcdc) " PGCDC_VERSION);
    check_command("-j 9", 1, "from 1 to 8");
    check_command("-j 2x", 1, "invalid value \"2x\" for --jobs");
    check_command("--size=big", 1, "invalid size \"big\"");
    check_command("--mode=", 1, "expected a|b|c");
    check_command("--once=secret", 1, "\"--once\" takes no value");
    check_command("-1d", 1, "needs a value");
    check_command("-d password=secret -x1", 1, "unknown option \"-x\"");
    check_command("--database=password=secret", 1, "unknown option \"--database\"");
    check_command("postgres://u:secret@h/d", 1, "unexpected argument");
    check_command("-d host=h password=secret", 1, "unexpected argument");
}

static void check_identifier(const char *text, const char *expected, const char *expected_rest)
{
    char *name = identifier_parse(&text, ".=", IDENTIFIER_FOLD_CASE);

    CHECK_TEXT(name ? name : "(invalid)", expected);
    CHECK_TEXT(text, expected_rest);
    free(name);
}

static void test_identifiers(void)
{
    check_identifier(" Orders .id", "orders", ".id");
    check_identifier("\"A.\"\"b \"=c", "A.\"b ", "=c");
    check_identifier("\"unclosed", "(invalid)", "");
    check_identifier(".id", "(invalid)", ".id");
    CHECK_TEXT(identifier_find_delimiter("\"a,b\",c", ","), ",c");
}

static bool pattern_includes(const char *text, const char *other_text)
{
    struct table_pattern pattern = {0};
    struct table_pattern other = {0};
    struct error err = {0};

    CHECK(table_pattern_compile(&pattern, text, &err) &&
          table_pattern_compile(&other, other_text, &err));

    bool includes = table_pattern_includes(&pattern, &other);
    table_pattern_release(&pattern);
    table_pattern_release(&other);
    return includes;
}

static void test_table_patterns(void)
{
    CHECK(pattern_includes("USERS", "public.\"users\""));
    CHECK(pattern_includes("u?e*", "users"));
    CHECK(pattern_includes("\"a.b\"", "s.\"a.b\""));
    CHECK(!pattern_includes("\"a.b\"", "axb"));
    CHECK(!pattern_includes("\"u*\"", "users"));
    CHECK(!pattern_includes("public.users", "users"));
    CHECK(!pattern_includes("u?", "u*"));
}

static void test_backoff(void)
{
    static const int64_t expected_ms[] = {10, 20, 40, 50, 50};
    struct backoff backoff = backoff_new(10, 50);

    for (size_t i = 0; i < COUNT_OF(expected_ms); i++)
        CHECK(backoff_next_delay(&backoff) == expected_ms[i]);
}

int main(void)
{
    test_command_lines();
    test_sizes();
    test_durations();
    test_whole_numbers();
    test_positions();
    test_map();
    test_quoting();
    test_identifiers();
    test_table_patterns();
    test_backoff();
    return CHECK_STATUS();
}
