/*
 * The codecs against the server at $SRC, on edge values and seeded random ones. Its text and its
 * binary form must give the same JSON, and that JSON must read back, by either way, as the value.
 * SEED and ROWS in the environment choose other and longer runs.
 */
#include <stdlib.h>

#include "base/bytes.h"
#include "base/json_util.h"
#include "check.h"
#include "format/scanner.h"
#include "pg/copy.h"
#include "types/codec.h"
#include "types/text.h"

struct sample {
    const char *type;
    const char *random;  /* an expression that casts to the type */
    const char *edges;   /* a list of SQL strings */
    const char *by_text; /* a pattern for the values that need not write binary */
};

#define BETWEEN(low, high) "floor(" #low " + random() * (" #high "::float8 - (" #low ")))"
#define DIGITS(most) \
    "left(translate(md5(random()::text), 'abcdef', '000099'), " BETWEEN(1, most) "::int)"
#define SIGN "CASE WHEN random() < 0.5 THEN '-' ELSE '' END"
#define SOMETIMES(value) "(CASE WHEN random() < 0.6 THEN " value " ELSE 0 END)"
#define WORDS                                                                            \
    "(SELECT string_agg(chr((1 + random() ^ 8 * 1000 + random() * 100)::int), '') FROM " \
    "generate_series(1, i % 50))"
#define FLOAT(low, high)                                                                      \
    SIGN " || CASE i % 3 WHEN 0 THEN round((random() * 10 ^ (i % 7))::numeric, i % 5)::text " \
         "ELSE " DIGITS(19) " || 'e' || CASE i % 3 WHEN 1 THEN " BETWEEN(                     \
             low, high) " ELSE " BETWEEN(-20, 4) " END END"
#define INSTANT "timestamp '2000-01-01' + (random() - 0.3) * 10 ^ (i % 7) * interval '1 day'"
#define HEXTET "to_hex(" SOMETIMES(SOMETIMES(BETWEEN(0, 65536))) "::int)"
#define ADDRESS                                                                              \
    "CASE i % 2 WHEN 0 THEN '0.0.0.0'::inet + " BETWEEN(                                     \
        0, 4294967296) "::int8 ELSE concat_ws(':', " HEXTET "," HEXTET "," HEXTET "," HEXTET \
                       "," HEXTET "," HEXTET "," HEXTET "," HEXTET ")::inet END"
#define MASKED "set_masklen(" ADDRESS ", CASE WHEN i % 3 = 0 THEN -1 ELSE i % 33 END)"
#define TEXTS \
    "'', ' ', 'NULL', 'null', 'a,b', '{c}', 'q\"q', 'b\\s', '\\x41', '\x01\t\n\v\x7f', 'é😀'"
#define INSTANTS                                                                           \
    "'infinity', '-infinity', '4714-11-24 00:00:00 BC', '0001-12-31 23:59:59.999999 BC', " \
    "'0001-01-01', '1999-12-31 23:59:59.000001', '2000-02-29', '1900-03-01', '9999-12-31 " \
    "23:59:59.999999', '10000-01-01', '294276-12-31 23:59:59.999999'"
#define JSONS "'null', '\"null\"', '[1.0, 1e400]', '{\"a\":\n\t{\"b\": \"\\\"\\\\\"}}'"
#define ODD_YEARS "BC|\\d{5}-"

static const struct sample samples[] = {
    {"bool", "random() < 0.5", "'t', 'f'", NULL},
    {"int2", BETWEEN(-32768, 32768), "'0', '-32768', '32767'", NULL},
    {"int4", SIGN " || " DIGITS(10), "'-2147483648', '2147483647', '99999999', '100000000'", NULL},
    {"int8", SIGN " || " DIGITS(19),
     "'-9223372036854775808', '9223372036854775807', '9007199254740992', '9007199254740993', "
     "'10000000000000000'",
     NULL},
    {"oid", BETWEEN(0, 4294967296) "::int8", "'0', '4294967295'", NULL},
    {"float4", FLOAT(-44, 20),
     "'0', '-0', 'NaN', 'Infinity', '-Infinity', '1e-45', '3.4028235e38', '999999', '1e6', "
     "'0.0001', '0.00001', '16777216'",
     NULL},
    {"float4", "2::float8 ^ (i % 277 - 149)", "", NULL},
    {"float8", FLOAT(-323, 290),
     "'0', '-0', 'NaN', 'Infinity', '-Infinity', '5e-324', '1.7976931348623157e308', "
     "'999999999999999', '1e15', '1e22', '1e23', '9007199254740993', '2.2250738585072014e-308'",
     NULL},
    {"float8", "2::float8 ^ (i % 2098 - 1074)", "", NULL},
    {"float8", "random() * 10 ^ (i % 30 - 10)", "", NULL},
    {"numeric", SIGN " || " DIGITS(30) " || 'e' || " BETWEEN(-40, 12),
     "'0', '0.000', 'NaN', 'Infinity', '-Infinity', '10000', '0.00001', '1e131071', '1e-16383'",
     NULL},
    {"text", WORDS, TEXTS, NULL},
    {"varchar", WORDS, TEXTS, NULL},
    {"bpchar", WORDS, TEXTS, NULL},
    {"name", WORDS, TEXTS, NULL},
    {"bytea", "substr(sha512(random()::text::bytea), 1, i % 65)", "'', '\\x005c22'", NULL},
    {"uuid", "md5(random()::text)", "'00000000-0000-0000-0000-000000000000'", NULL},
    {"date", INSTANT, INSTANTS, ODD_YEARS},
    {"date", "date '2000-01-01' + i", "'5874897-12-31'", ODD_YEARS},
    {"time", INSTANT, "'00:00', '24:00', '23:59:59.999999', '01:02:03.1'", NULL},
    {"timetz", "(" INSTANT ")::time || (ARRAY['+00', '-08', '+05:30', '-00:00:01'])[1 + i % 4]",
     "'24:00-15:59:59'", "."},
    {"timestamp", INSTANT, INSTANTS, ODD_YEARS},
    {"timestamptz", INSTANT, INSTANTS, ODD_YEARS},
    {"interval",
     "make_interval(0, " SOMETIMES(BETWEEN(-30, 30)) "::int, 0, " SOMETIMES(
         BETWEEN(-3, 3)) "::int, 0, 0, " SOMETIMES("(random() - 0.5) * 10 ^ (i % 9)") ")",
     "'0', '178956970 years 7 mons', '-2147483647 days', '2000000000:00:00'", "\\d{9}"},
    {"inet", MASKED,
     "'::', '::1', '::2', '::1.2.3.4', '::ffff:1.2.3.4', '1::/0', '255.255.255.255'", NULL},
    {"cidr", MASKED, "'0.0.0.0/0', '::/0', '::ffff:1.2.3.0/120'", NULL},
    {"json", "to_json(" WORDS ")", JSONS, NULL},
    {"jsonb", "jsonb_build_object('k', " WORDS ")", JSONS, NULL},
    {"pg_temp.mood", "'a b'", "'ok', 'NULL', 'q\"', ''", NULL},
    {"box", "box(point(random(), 1), point(2, random()))", "", NULL},
    {"xid8", "'1' || " DIGITS(18), "", NULL},
    {"tstzrange", "tstzrange(" INSTANT ", NULL)", "'empty'", NULL},
};

static struct db *db;

static struct db_result *run_query(char *sql)
{
    struct error err = {0};
    struct db_result *result = db_query(db, sql, DB_NO_ARGS, &err);

    if (!result) {
        fprintf(stderr, "in %s\n", sql);
        exit(error_report(&err));
    }
    free(sql);
    return result;
}

#define RUN(...) db_result_free(run_query(mem_format(__VA_ARGS__)))

/* Loads `data` by COPY, and expects the values of the table `given` that meet `condition`. */
static void check_copy(const char *format, struct buf *data, const char *condition)
{
    struct error err = {0};

    RUN("CREATE TEMP TABLE back (LIKE given); COPY back FROM STDIN (FORMAT %s)", format);
    if (!db_copy_put_data(db, buf_get_span(data), &err) || !db_copy_end(db, &err))
        exit(error_report(&err));
    struct db_result *wrong = run_query(
        mem_format("SELECT format('%%s by %s: %%s became %%s', pg_typeof(g.v), g.v, b.v) "
                   "FROM given g LEFT JOIN back b USING (i) WHERE (b.i IS NOT NULL OR %s) "
                   "AND (b.i IS NULL OR format('%%s', g.v) <> format('%%s', b.v)) LIMIT 5",
                   format, condition));
    for (int row = 0; row < db_get_row_count(wrong); row++)
        CHECK_TEXT(db_get_text(wrong, row, 0), "no change");
    db_result_free(wrong);
    RUN("DROP TABLE back");
    buf_release(data);
}

static void check_binary_agrees(const struct codec *c, const char *text, const char *hex)
{
    static const struct value_style styles[] = {{0},
                                                {.bigint = BIGINT_STRING, .json = JSON_NESTED}};
    struct buf bytes = {0};

    CHECK(text_decode_hex(&bytes, span_from_text(hex)));
    for (size_t i = 0; i < COUNT_OF(styles); i++) {
        struct buf from_text = {0};
        struct buf from_binary = {0};

        codec_text_to_json(c, span_from_text(text), &styles[i], &from_text);
        CHECK(codec_binary_to_json(c, buf_get_span(&bytes), &styles[i], &from_binary));
        CHECK_TEXT(buf_get_text(&from_binary), buf_get_text(&from_text));
        CHECK(!strchr(from_text.data, '\n'));
        buf_release(&from_text);
        buf_release(&from_binary);
    }
    buf_release(&bytes);
}

/* Takes the server's text to JSON, and from there to one row of each kind of COPY. */
static void add_rows(const struct codec *c, int64_t id, const char *text, struct buf *csv,
                     struct buf *binary)
{
    struct buf json = {0};
    struct buf value = {0};
    struct fields list = {0};
    struct error err = {0};

    buf_add_char(&json, '[');
    codec_text_to_json(c, span_from_text(text), &(struct value_style){0}, &json);
    buf_add_char(&json, ']');
    if (!fields_scan(&list, buf_get_span(&json), &err))
        exit(error_report(&err));

    codec_json_to_text(c, list.items[0].value, false, &value);
    buf_printf(csv, "%" PRId64 ",", id);
    buf_add_identifier(csv, buf_get_text(&value)); /* CSV quotes the same way */
    buf_add_char(csv, '\n');

    value.len = 0;
    if (codec_json_to_binary(c, list.items[0].value, false, &value)) {
        buf_add_be16(binary, 2);
        buf_add_be32(binary, 8);
        buf_add_be64(binary, (uint64_t)id);
        buf_add_be32(binary, (uint32_t)value.len);
        buf_add_span(binary, buf_get_span(&value));
    }
    fields_release(&list);
    buf_release(&json);
    buf_release(&value);
}

/* `values` is a query of one column. */
static void check_values(const struct sample *s, const char *values, bool array)
{
    static const char header[19] = "PGCOPY\n\xFF\r\n";
    struct buf csv = {0};
    struct buf binary = {0};

    RUN("CREATE TEMP TABLE given AS SELECT row_number() OVER () i, v FROM (%s) q(v) "
        "WHERE v IS NOT NULL",
        values);
    /* A record's binary form has 12 bytes before that of its only field. */
    struct db_result *rows = run_query(mem_format("SELECT i, v, encode(substr(record_send(ROW(v)), "
                                                  "13), 'hex'), pg_typeof(v)::oid FROM given"));
    const struct codec *c = strchr(s->type, '.')
                                ? codec_get_for_enum(array)
                                : codec_get_by_oid((uint32_t)db_get_int(rows, 0, 3));
    CHECK(!array || strchr(s->type, '.') || codec_get_kind(c) == CODEC_ARRAY);
    buf_add(&binary, header, sizeof header);
    for (int row = 0; row < db_get_row_count(rows); row++) {
        if (codec_reads_binary(c))
            check_binary_agrees(c, db_get_text(rows, row, 1), db_get_text(rows, row, 2));
        add_rows(c, db_get_int(rows, row, 0), db_get_text(rows, row, 1), &csv, &binary);
    }
    db_result_free(rows);

    char *due = mem_format("%s AND %s AND %s%s%s", codec_writes_binary(c) ? "true" : "false",
                           array ? "g.v::text !~ '^(\\[|\\{\\{)'" : "true",
                           s->by_text ? "g.v::text !~ '" : "true", s->by_text ? s->by_text : "",
                           s->by_text ? "'" : "");
    check_copy("csv", &csv, "true");
    check_copy("binary", &binary, due);
    free(due);
    RUN("DROP TABLE given");
}

static void check_sample(const struct sample *s, const char *rows)
{
    RUN("CREATE TEMP TABLE pool AS SELECT i, (%s)::%s v FROM generate_series(1, %s) i "
        "UNION ALL SELECT 0, e::%s FROM unnest(ARRAY[%s]::text[]) e",
        s->random, s->type, rows, s->type, s->edges);
    check_values(s, "SELECT v FROM pool", false);
    check_values(s,
                 "WITH few AS (SELECT * FROM pool WHERE i < 100) "
                 "SELECT array_agg(v) FROM few GROUP BY i / 7 "
                 "UNION ALL SELECT (ARRAY[v])[2:] FROM few WHERE i = 1 "
                 "UNION ALL SELECT ARRAY[NULL, v] FROM few "
                 "UNION ALL SELECT ARRAY[[v, NULL], [v, v]] FROM few "
                 "UNION ALL SELECT array_fill(v, '{2}', ARRAY[-i]) FROM few "
                 "UNION ALL SELECT array_fill(v, '{1,2}', '{1,0}') FROM few",
                 true);
    RUN("DROP TABLE pool");
}

/* Every array of a built-in type must be in the table, whatever the server's version. */
static void check_all_arrays_are_known(void)
{
    struct db_result *types =
        run_query(mem_format("SELECT typname, oid, typarray FROM pg_type "
                             "WHERE oid < 10000 AND typarray <> 0 AND typtype NOT IN ('c', 'p')"));

    CHECK(db_get_row_count(types) > 60);
    for (int row = 0; row < db_get_row_count(types); row++) {
        const struct codec *array = codec_get_by_oid((uint32_t)db_get_int(types, row, 2));

        if (codec_get_element(array) != codec_get_by_oid((uint32_t)db_get_int(types, row, 1)))
            CHECK_TEXT(db_get_text(types, row, 0), "a known type");
    }
    db_result_free(types);
}

int main(void)
{
    struct error err = {0};
    const char *seed = getenv("SEED");
    const char *rows = getenv("ROWS");

    if (!getenv("SRC")) {
        fputs("set SRC to the connection string of a scratch database\n", stderr);
        return 1;
    }
    db = db_connect(&(struct db_address){.dbname = getenv("SRC")}, DB_ORDINARY, &err);
    if (!db)
        return error_report(&err);
    RUN("SET jit = off; SET enable_nestloop = off; SELECT setseed(%s / 2147483648.0); "
        "CREATE TYPE pg_temp.mood AS ENUM ('ok', 'a b', 'NULL', 'q\"', '')",
        seed ? seed : "1");
    check_all_arrays_are_known();
    for (size_t i = 0; i < COUNT_OF(samples); i++)
        check_sample(&samples[i], rows ? rows : "2100");
    db_close(db);
    return CHECK_STATUS();
}
