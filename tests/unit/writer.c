/* Tests whole change lines, and the value encodings that need no server to check. */
#include "format/writer.h"
#include "check.h"
#include "format/event_format.h"
#include "format/scanner.h"

#define TEXT(literal)                           \
    {                                           \
        literal, sizeof(literal) - 1, CELL_TEXT \
    }
#define BINARY(literal)                           \
    {                                             \
        literal, sizeof(literal) - 1, CELL_BINARY \
    }
#define SOURCE                                                                                  \
    "\"source\":{\"schema\":\"s\",\"table\":\"t\\\"\",\"txId\":7,\"lsn\":20,\"commit_lsn\":30," \
    "\"seq\":1,\"ts_ms\":5}"

static const char SCHEMA_LINE[] =
    "{\"ctl\":\"schema\",\"schema\":\"s\",\"table\":\"t\\\"\",\"key\":[\"b\",\"a\"],\"columns\":["
    "{\"name\":\"a\",\"type\":\"integer\",\"type_oid\":23},"
    "{\"name\":\"b\",\"type\":\"text\",\"type_oid\":25},"
    "{\"name\":\"a name that is longer than a short "
    "label\",\"type\":\"json\",\"type_oid\":114,\"embed\":true}]}";
#define LONG "\"a name that is longer than a short label\""

static const struct change_source SOURCE_POSITION = {.position = {30, 20, 1}, .xid = 7, .ts_ms = 5};
static struct writer *writer;
static struct writer_table *table;
static struct buf out;

static const char *write_line(struct captured_row row)
{
    struct error err = {0};

    out.len = 0;
    if (!writer_write_row(writer, table, &SOURCE_POSITION, &row, &out, &err)) {
        CHECK(out.len == 0 && err.status == STATUS_PERMANENT);
        buf_add_text(&out, err.message);
        error_clear(&err);
    }
    return buf_get_text(&out);
}

static void test_rows(void)
{
    const struct cell complete_row[] = {BINARY("\0\0\0\1"), TEXT("x\n"), TEXT("{\r\n\"k\": 1}")};
    const struct cell old_key[] = {TEXT("2"), TEXT("y"), {.kind = CELL_ABSENT}};
    const struct cell toasted[] = {TEXT("3"), TEXT("y"), {.kind = CELL_UNCHANGED}};
    const struct cell part_of_key[] = {{.kind = CELL_NULL}, {0}, {0}};
    const struct cell new_key[] = {TEXT("3"), TEXT("y"), {0}};
    const struct cell short_integer[] = {BINARY("\1"), TEXT("y"), {0}};

    CHECK_TEXT(write_line((struct captured_row){'c', .after = complete_row}),
               "{\"op\":\"c\"," SOURCE ",\"key\":{\"b\":\"x\\n\",\"a\":1},\"before\":null,"
               "\"after\":{\"a\":1,\"b\":\"x\\n\"," LONG ":{  \"k\": 1}}}\n");
    CHECK_TEXT(write_line((struct captured_row){'d', .before = old_key, .moved_to = toasted}),
               "{\"op\":\"d\"," SOURCE
               ",\"key\":{\"b\":\"y\",\"a\":2},\"before\":{\"a\":2,\"b\":\"y\"},"
               "\"after\":null,\"unchanged\":[" LONG "],\"moved_to\":{\"b\":\"y\",\"a\":3}}\n");
    CHECK_TEXT(write_line((struct captured_row){'c', .after = toasted, .moved_from = old_key}),
               "{\"op\":\"c\"," SOURCE ",\"key\":{\"b\":\"y\",\"a\":3},\"before\":null,"
               "\"after\":{\"a\":3,\"b\":\"y\"},\"unchanged\":[" LONG "],"
               "\"moved_from\":{\"b\":\"y\",\"a\":2}}\n");
    CHECK_TEXT(write_line((struct captured_row){'d', .before = part_of_key}),
               "{\"op\":\"d\"," SOURCE ",\"key\":null,\"before\":{\"a\":null},\"after\":null}\n");
    CHECK_TEXT(write_line((struct captured_row){'u', .before = short_integer, .after = new_key}),
               "table s.\"t\"\"\", column \"a\", row at 0/14: the server sent no valid value of "
               "type integer");
}

static void test_truncate_and_message(void)
{
    struct error err = {0};

    out.len = 0;
    writer_write_truncate(writer, table, &(struct change_source){.partition = "s.leaf"}, &out);
    CHECK(strstr(buf_get_text(&out), "\"partition\":\"s.leaf\",\"txId\":null,"));
    CHECK(strstr(buf_get_text(&out), "},\"key\":null,\"before\":null,\"after\":null}\n"));
    out.len = 0;
    struct captured_message message = {
        span_from_text("p"), {"\0\xFF", 2}, .is_transactional = true};

    CHECK(writer_write_message(writer, &SOURCE_POSITION, &message, &out, &err));
    CHECK(strstr(buf_get_text(&out), "{\"op\":\"m\",\"source\":{\"schema\":\"\",\"table\":\"\","));
    CHECK(strstr(buf_get_text(&out),
                 "\"message\":{\"prefix\":\"p\",\"content\":\"AP8=\",\"transactional\":true}}\n"));
}

static void test_values(void)
{
    static const struct {
        uint32_t oid;
        int bigint;
        const char *text;
        const char *json;
    } cases[] = {
        {16, 0, "t", "true"},
        {20, 0, "-9007199254740992", "-9007199254740992"},
        {20, 0, "9007199254740993", "\"9007199254740993\""},
        {20, BIGINT_NUMBER, "9007199254740993", "9007199254740993"},
        {20, BIGINT_STRING, "1", "\"1\""},
        {23, BIGINT_STRING, "1", "1"},
        {701, 0, "1e-05", "1e-05"},
        {701, 0, "-Infinity", "\"-Infinity\""},
        {1700, 0, "1.50", "\"1.50\""},
        {1114, 0, "2024-01-02 03:04:05", "\"2024-01-02T03:04:05\""},
        {1184, 0, "2024-01-02 03:04:05.5+00", "\"2024-01-02T03:04:05.5Z\""},
        {1184, 0, "0044-03-15 12:00:00+00 BC", "\"0044-03-15 12:00:00+00 BC\""},
        {1184, 0, "10000-01-01 00:00:00+00", "\"10000-01-01 00:00:00+00\""},
        {3802, 0, "null", "\"null\""},
        {1007, 0, "{{1,NULL},{3,4}}", "[[1,null],[3,4]]"},
        {1007, 0, "[0:1]={1,2}", "\"[0:1]={1,2}\""},
        {1009, 0, "{\"NULL\",\"\",\"a\\\\\\\"\"}", "[\"NULL\",\"\",\"a\\\\\\\"\"]"},
        {1020, 0, "{(1,1),(0,0);(3,3),(2,2)}", "[\"(1,1),(0,0)\",\"(3,3),(2,2)\"]"},
        {99999, 0, "{1}", "\"{1}\""},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        out.len = 0;
        codec_text_to_json(codec_get_by_oid(cases[i].oid), span_from_text(cases[i].text),
                           &(struct value_style){.bigint = cases[i].bigint}, &out);
        CHECK_SPAN(buf_get_span(&out), cases[i].json);
    }
}

/* A value without an exact binary form stays text, for the server to validate. */
static void test_inexact_values_stay_text(void)
{
    static const struct {
        uint32_t oid;
        const char *json;
    } cases[] = {
        {21, "32768"},
        {23, "1.5"},
        {20, "1e+17"},
        {26, "-1"},
        {700, "1e39"},
        {701, "1e-400"},
        {1700, "\"1e3\""},
        {1700, "\"\""},
        {1082, "\"2023-02-29\""},
        {1083, "\"24:00:01\""},
        {1114, "\"2024-01-02T03:04:05Z\""},
        {1184, "\"2024-01-02T03:04:05\""},
        {1184, "\"2024-01-02T03:04:05.1234567Z\""},
        {1186, "\"1 day 2 years\""},
        {17, "\"\\\\x4\""},
        {2950, "\"x\""},
        {650, "\"10.0.0.0\""},
        {16, "1"},
        {1007, "[1,[2]]"},
        {1007, "[\"a\"]"},
    };
    struct fields list = {0};
    struct error err = {0};
    char json[64];

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        snprintf(json, sizeof json, "[%s]", cases[i].json);
        out.len = 0;
        CHECK(fields_scan(&list, span_from_text(json), &err));
        if (codec_json_to_binary(codec_get_by_oid(cases[i].oid), list.items[0].value, false,
                                 &out) ||
            out.len)
            CHECK_TEXT(cases[i].json, "no binary conversion");
    }
    fields_release(&list);
}

int main(void)
{
    struct error err = {0};
    struct event *event = event_parse(span_from_text(SCHEMA_LINE), &err);

    CHECK(!writer_new(&(struct writer_options){.encoding = "LATIN1//IGNORE"}, &err));
    error_clear(&err);
    writer = writer_new(&(struct writer_options){.encoding = "WIN1252"}, &err);
    table = writer_table_new(event->schema);
    test_rows();
    test_truncate_and_message();
    test_values();
    test_inexact_values_stay_text();
    writer_table_free(table);
    writer_free(writer);
    event_free(event);
    buf_release(&out);
    return CHECK_STATUS();
}
