/*
 * The parsers of short texts: option values, partition bounds, SQL text and the replies of servers.
 * Each of them gets the first line. The second line is a second bound, and the third a row.
 */
#include "apply/feed_position.h"
#include "apply/name_mapping.h"
#include "base/identifier.h"
#include "base/server_url.h"
#include "base/table_pattern.h"
#include "base/units.h"
#include "fuzz.h"
#include "kafka/producer/key_rules.h"
#include "model/row_predicate.h"
#include "pg/mvcc_snapshot.h"
#include "storage/aws_config.h"
#include "storage/s3_client.h"
#include "table.h"
#include "target/kv/redis/memory.h"
#include "tools/schema/sql_mapping.h"

static void check_numbers(const char *text)
{
    int64_t number;
    int64_t parsed;
    lsn_t lsn;
    lsn_t parsed_lsn;

    if (parse_size(text, &number))
        REQUIRE(number >= 0 && *format_size(number).text);
    if (parse_duration(text, &number))
        REQUIRE(number >= 0 && *format_duration(number).text);
    if (parse_i64(span_from_text(text), &number))
        REQUIRE(parse_i64(span_from_text(format_i64(number).text), &parsed) && parsed == number);
    if (lsn_parse(text, &lsn))
        REQUIRE(lsn_parse(lsn_format(lsn).text, &parsed_lsn) && parsed_lsn == lsn);
}

/* Returns true if regcomp() needs exponential time or memory for some texts like `text`. */
static bool has_nested_repetition(const char *text)
{
    return strlen(text) > 32 || strchr(text, '{') || strchr(text, '+') != strrchr(text, '+');
}

/* The display form of a name must parse as that name, and as a pattern it must match it. */
static void check_names(const char *text, struct error *err)
{
    char *label = identifier_format_qualified("public", text);
    const char *rest = label + strlen("public.");
    char *name = identifier_parse(&rest, ".", IDENTIFIER_FOLD_CASE);
    struct table_pattern literal = {0};
    struct table_pattern pattern = {0};

    REQUIRE(!*text || (name && strcmp(name, text) == 0 && !*rest));
    if (*text && !has_nested_repetition(text)) {
        REQUIRE(table_pattern_compile(&literal, label, err));
        REQUIRE(table_pattern_matches(&literal, "public", text));
        if (table_pattern_compile(&pattern, text, err) &&
            table_pattern_includes(&pattern, &literal))
            REQUIRE(table_pattern_matches(&pattern, "public", text));
        key_rules_free(key_rules_parse((struct text_list){&text, 1}, err));
    }
    table_pattern_release(&pattern);
    table_pattern_release(&literal);
    free(name);
    free(label);
}

static void check_mappings(const char *text, struct error *err)
{
    struct name_mapping names = {0};
    struct sql_mapping mapping = {0};
    struct buf sql = {0};

    if (name_mapping_parse(&names, (struct text_list){&text, 1}, err)) {
        struct table_name name = name_mapping_map_table(&names, "public", "users");

        REQUIRE(*name.nspname && *name.relname);
        table_name_release(&name);
    }
    name_mapping_release(&names);

    /* A mapping without a name that SQL can spell makes the lexer run, and must change nothing. */
    map_put(&mapping.names, span_from_text("unused"));
    sql_mapping_rewrite(&mapping, text, strlen(text) % 2, &sql);
    REQUIRE(span_equals_text(buf_get_span(&sql), text));
    sql_mapping_release(&mapping);
    buf_release(&sql);
}

static void check_url(const char *text, struct error *err)
{
    char *url = mem_format("redis://%s", text);
    struct server_url server = {.url = url};

    if (server_url_resolve(&server, "PGCDC_FUZZ_PASSWORD", err))
        REQUIRE(!strchr(server.address, '@'));
    server_url_release(&server);
    free(url);
}

static void check_aws_config(struct span file, struct error *err)
{
    enum { CONFIG_FD = 99 };
    struct aws_config config = {0};

    redirect_to_memory_file(CONFIG_FD, file);
    setenv("AWS_CONFIG_FILE", "/proc/self/fd/99", true);
    setenv("AWS_SHARED_CREDENTIALS_FILE", "/dev/null", true);
    REQUIRE(!aws_config_load(&config, err) || config.secret_access_key);
    aws_config_release(&config);
}

static void check_replies(struct span input, const char *text, struct error *err)
{
    struct span element = s3_find_element(input, "Key");
    struct mvcc_snapshot snapshot = {0};
    struct feed_position position = {0};
    char *info = mem_copy_span(input.data, input.len);

    REQUIRE(element.len < input.len);
    free(url_decode(element.data ? element : input));
    if (mvcc_snapshot_parse(&snapshot, text, err))
        REQUIRE(!mvcc_snapshot_is_visible(&snapshot, snapshot.xmax));
    mvcc_snapshot_release(&snapshot);
    feed_position_parse(&position, span_from_text(text), err);
    feed_position_release(&position);
    redis_memory_parse_info(info, false);
    free(info);
}

/* Returns true if `bound` is evaluable, and `row` is within it. */
static bool is_within_bound(const struct leaf_bound *bound, const struct value *row)
{
    if (!bound->is_evaluable || leaf_bound_has_default(bound))
        return false;

    struct row_predicate *predicate = row_predicate_new(get_table());
    for (size_t i = 0; i < bound->level_count; i++)
        row_predicate_add_levels(predicate, predicate->root,
                                 &(const struct bound_level *){&bound->levels[i]}, 1);

    bool matches = row_predicate_matches(predicate, row);
    row_predicate_free(predicate);
    return matches;
}

static void check_bounds(const char *first_text, struct span rest)
{
    struct span line = next_line(&rest);
    char *second_text = mem_copy_span(line.data, line.len);
    struct arena arena = {0};
    struct leaf_bound first = leaf_bound_parse(first_text, get_table(), &arena);
    struct leaf_bound second = leaf_bound_parse(second_text, get_table(), &arena);
    struct value row[COLUMN_COUNT];

    free(leaf_bound_rename_columns(first_text, get_table(), get_table()));
    leaf_bound_get_overlap(&first, &second);
    if (scan_row(next_line(&rest), row)) {
        is_within_bound(&first, row);
        is_within_bound(&second, row);
    }
    arena_release(&arena);
    free(second_text);
}

int LLVMFuzzerTestOneInput(const char *data, size_t size)
{
    if (!size)
        return 0;

    struct span input = {data, size};
    struct span rest = input;
    struct span line = next_line(&rest);
    char *text = mem_copy_span(line.data, line.len);
    struct error err = {0};

    check_numbers(text);
    check_names(text, &err);
    check_mappings(text, &err);
    check_url(text, &err);
    check_aws_config(input, &err);
    check_replies(input, text, &err);
    check_bounds(text, rest);
    error_clear(&err);
    free(text);
    return 0;
}
