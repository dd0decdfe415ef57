/* Tests the line scanner against jansson on seeded random JSON and its corruptions, and on fixed
 * cases. */
#include <stdlib.h>

#include "check.h"
#include "oracle.h"

#define SOURCE "\"source\":{\"schema\":\"s\",\"table\":\"t\",\"lsn\":1,\"commit_lsn\":2,\"seq\":0}"
#define RANDOM_ELEMENT(array) (array)[(size_t)lrand48() % COUNT_OF(array)]

static void append_random_space(struct buf *out)
{
    static const char *const spaces[] = {"", "", "", "", "", " ", "\t", "\r\n  "};

    buf_add_text(out, RANDOM_ELEMENT(spaces));
}

static void append_random_string(struct buf *out, long serial)
{
    static const char *const pieces[] = {
        "a", "plain words", "\\\"", "\\\"", "\\\\", "\\/", "\\n", "\\u00e9", "\\ud83d\\ude00",
        "é", "привет",      "日本", "ก",    "한",   "😀",   "{",   "]",       "\x7F"};

    buf_printf(out, "\"%ld", serial);
    for (long n = lrand48() % 4 ? lrand48() % 3 : lrand48() % 30; n > 0; n--)
        buf_add_text(out, RANDOM_ELEMENT(pieces));
    buf_add_char(out, '"');
}

static void append_random_value(struct buf *out, int depth)
{
    static const char *const words[] = {"null",
                                        "true",
                                        "false",
                                        "0",
                                        "-0",
                                        "12",
                                        "-3.5",
                                        "1e9",
                                        "2E-7",
                                        "0.1e+2",
                                        "123456789012345678901"};
    long kind = depth == 0 ? lrand48() % 2 : depth < 4 ? lrand48() % 8 : 2 + lrand48() % 6;

    append_random_space(out);
    if (kind > 4) {
        append_random_string(out, kind);
    } else if (kind > 1) {
        buf_add_text(out, RANDOM_ELEMENT(words));
    } else {
        buf_add_char(out, kind ? '{' : '[');
        for (long i = 0, count = lrand48() % 6; i < count; i++) {
            buf_add_text(out, i ? "," : "");
            if (kind) {
                append_random_space(out);
                append_random_string(out, i);
                append_random_space(out);
                buf_add_char(out, ':');
            }
            append_random_value(out, depth + 1);
        }
        append_random_space(out);
        buf_add_char(out, kind ? '}' : ']');
    }
    append_random_space(out);
}

/* Scans a copy of exactly the size of `text`, so that a sanitizer detects a read past the end. */
static void compare_with_jansson(struct fields *fields, struct span text)
{
    char *copy = memcpy(mem_alloc_zeroed(text.len, 1), text.data, text.len);

    if (!oracle_agrees(fields, (struct span){copy, text.len}))
        CHECK_SPAN(text, "the same result as jansson");
    free(copy);
}

static void test_against_jansson(void)
{
    static const char SYNTAX_BYTES[] =
        "\"\\{}[],:0-.eEtfnu \x1F\x80\xBF\xC0\xC3\xE0\xE3\xED\xF0\xF5";
    struct fields fields = {0};
    struct buf text = {0};

    srand48(1);
    for (int round = 0; round < 3000; round++) {
        text.len = 0;
        append_random_value(&text, 0);
        CHECK(fields_are_valid(buf_get_span(&text)));
        compare_with_jansson(&fields, buf_get_span(&text));
        compare_with_jansson(&fields, (struct span){text.data, (size_t)lrand48() % text.len});
        for (int i = 0; i < 6; i++) {
            char *corrupted = text.data + (size_t)lrand48() % text.len;
            char original = *corrupted;

            *corrupted = RANDOM_ELEMENT(SYNTAX_BYTES);
            compare_with_jansson(&fields, buf_get_span(&text));
            *corrupted = original;
        }
    }
    buf_release(&text);
    fields_release(&fields);
}

static void test_change_members(struct change *change)
{
    static const char *const variants[] = {
        "{\"op\":\"u\",\"source\":{\"schema\":\"s\",\"table\":\"é\",\"partition\":\"s.p\",\"txId\":"
        "771,\"lsn\":9223372036854775807,\"commit_lsn\":24023400,\"seq\":3,\"ts_ms\":-5},\"key\":{"
        "\"id\":1},\"before\":null,\"after\":{\"id\":1,\"v\":[{}]},\"unchanged\":[\"big\"]}",
        " { \"unchanged\" : [ \"big\" ] , \"\\u0061fter\" : { \"v\" : [{}] , \"id\" : 1 } , \"x\":{"
        "\"key\":7}, \"key\":{\"id\":1},\"source\":{\"ts_ms\":-5,\"seq\":3,\"commit_lsn\":24023400,"
        "\"ls\\u006e\":9223372036854775807,\"txId\":771,\"partition\":\"s.p\",\"table\":"
        "\"\\u00e9\","
        "\"schema\":\"s\"},\t\"op\":\"\\u0075\" }\r"};
    struct error err = {0};
    struct buf table = {0};

    for (size_t i = 0; i < COUNT_OF(variants); i++) {
        CHECK(change_scan(change, span_from_text(variants[i]), &err));
        CHECK(change->kind == LINE_CHANGE && change->op == 'u' && change->xid == 771 &&
              change->ts_ms == -5);
        CHECK(change_position_compare(change->position,
                                      (struct change_position){24023400, INT64_MAX, 3}) == 0);
        CHECK(value_spells(change->partition, span_from_text("s.p")));
        CHECK(change->has_unicode_escape == (i == 1));
        CHECK(change->key.count == 1 && change->after.count == 2 && change->unchanged.count == 1);
        CHECK(!value_is_set(change->before.whole) && change->moved_to.whole.kind == VALUE_ABSENT);
        CHECK_SPAN(value_json(fields_get(&change->after, "v")), "[{}]");
        table.len = 0;
        change_append_table_key(change, &table);
        CHECK(span_equal(buf_get_span(&table), (struct span){"s\0é", 4}));
    }
    CHECK(change_scan(change, span_from_text("{\"op\":null,\"ctl\":\"end\"}"), &err));
    CHECK(change->kind == LINE_CONTROL && change->after.count == 0);
    CHECK(change_scan(change, span_from_text(" \t"), &err) && change->kind == LINE_BLANK);
    buf_release(&table);
}

static void check_rejected(struct change *change, const char *line, const char *reason)
{
    struct error err = {0};

    if (change_scan(change, span_from_text(line), &err) || !strstr(err.message, reason) ||
        strstr(err.message, "secret") || err.status != STATUS_PERMANENT)
        CHECK_TEXT(err.message ? err.message : line, reason);
    error_clear(&err);
}

static void test_invalid_lines(struct change *change)
{
    static const char *const cases[][2] = {
        {"{", "pretty-printed"},
        {"[{\"ctl\":\"end\"}]", "JSON array"},
        {"secret", "not a JSON object"},
        {"{}", "neither"},
        {"{\"ctl\":\"end\"}{}", "more text"},
        {"{\"a\":{\"b\":\"secret\"}", "ends too early"},
        {"{\"a\":\"secret}", "ends too early"},
        {"{\"a\":\"secret", "closing bracket"},
        {"{\"a\":secret}", "byte 6: expected a value"},
        {"{\"a\":\"secret\xFF\"}", "not UTF-8"},
        {"{\"a\":\"secret\\x\"}", "invalid escape"},
        {"{\"op\":\"x\"," SOURCE "}", "none of"},
        {"{\"op\":\"c\"," SOURCE "}", "needs \"after\""},
        {"{\"op\":\"c\"," SOURCE ",\"after\":[\"secret\"]}", "neither an object"},
        {"{\"op\":\"c\"," SOURCE ",\"after\":{\"a\":\"secret\"},\"after\":{}}", "twice"},
        {"{\"ctl\":\"end\",\"ct\\u006c\":[]}", "twice"},
        {"{\"op\":\"d\"," SOURCE ",\"unchanged\":{}}", "not an array"},
        {"{\"op\":\"t\",\"source\":{\"lsn\":1,\"commit_lsn\":2,\"seq\":0}}", "source.schema"},
        {"{\"op\":\"m\",\"source\":[1]}", "whole numbers"},
    };
    static const char *const positions[] = {"-1",
                                            "1.0",
                                            "1e3",
                                            "\"1\"",
                                            "null",
                                            "12345678.5",
                                            "9223372036854775808",
                                            "1234.5678",
                                            "36893488147419103233"};

    for (size_t i = 0; i < COUNT_OF(cases); i++)
        check_rejected(change, cases[i][0], cases[i][1]);
    for (size_t i = 0; i < COUNT_OF(positions); i++) {
        char *line = mem_format("{\"op\":\"m\",\"source\":{\"lsn\":%s,\"commit_lsn\":2,\"seq\":0}}",
                                positions[i]);

        check_rejected(change, line, "whole numbers");
        free(line);
    }
}

static const char *build_row_line(struct buf *line, int columns, int depth)
{
    line->len = 0;
    buf_add_text(line, "{\"op\":\"c\"," SOURCE ",\"after\":{");
    for (int i = 1; i < columns; i++)
        buf_printf(line, "\"c%d\":1,", i);
    buf_add_text(line, "\"deep\":");
    for (int i = 0; i < 2 * (depth - 2); i++)
        buf_add_char(line, i < depth - 2 ? '[' : ']');
    buf_add_text(line, "}}");
    return buf_get_text(line);
}

static void test_limits(struct change *change)
{
    struct error err = {0};
    struct buf line = {0};

    CHECK(change_scan(
        change, span_from_text(build_row_line(&line, TABLE_MAX_COLUMNS, SCAN_MAX_DEPTH)), &err));
    check_rejected(change, build_row_line(&line, TABLE_MAX_COLUMNS + 1, 3),
                   "more than 1664 columns");
    check_rejected(change, build_row_line(&line, 1, SCAN_MAX_DEPTH + 1),
                   "nested more than 1000 deep");
    buf_release(&line);
}

int main(void)
{
    struct change change = {0};

    test_against_jansson();
    test_change_members(&change);
    test_invalid_lines(&change);
    test_limits(&change);
    change_release(&change);
    return CHECK_STATUS();
}
