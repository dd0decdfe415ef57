/* Tests which partition bounds are valid, and which overlap. */
#include "model/partition_bound.h"
#include "check.h"
#include "types/type_oid.h"

#define RANGE(lower, upper) "/{id} FOR VALUES FROM (" lower ") TO (" upper ")"
#define LIST(values) "/{kind} FOR VALUES IN (" values ")"
#define HASH(modulus, remainder) \
    "/{id} FOR VALUES WITH (modulus " modulus ", remainder " remainder ")"

static struct arena arena;
static struct table_schema *schema;

static struct leaf_bound parse_bound(const char *text)
{
    return leaf_bound_parse(text, schema, &arena);
}

static enum bound_overlap get_overlap(const char *former_text, const char *current_text)
{
    struct leaf_bound former = parse_bound(former_text);
    struct leaf_bound current = parse_bound(current_text);

    return leaf_bound_get_overlap(&former, &current);
}

static void test_overlaps(void)
{
    CHECK(get_overlap(RANGE("1", "5"), RANGE("1", "5")) == BOUNDS_OVERLAP);
    CHECK(get_overlap(RANGE("1", "10"), RANGE("2", "3")) == BOUNDS_OVERLAP);
    CHECK(get_overlap(RANGE("MINVALUE", "5"), RANGE("'-3'", "9")) == BOUNDS_OVERLAP);
    CHECK(get_overlap(RANGE("1", "5"), RANGE("5", "9")) == BOUNDS_DISJOINT);
    CHECK(get_overlap(LIST("'a', 'b'"), LIST("'c', 'b'")) == BOUNDS_OVERLAP);
    CHECK(get_overlap(LIST("'a, b'"), LIST("'a', 'b'")) == BOUNDS_DISJOINT);
    CHECK(get_overlap(LIST("'a'"), "/{kind} DEFAULT 5f3a") == BOUNDS_OVERLAP_BY_DEFAULT);
    CHECK(get_overlap("/{kind} DEFAULT 5f3a", LIST("'a'")) == BOUNDS_OVERLAP);
    CHECK(get_overlap(HASH("2", "0"), HASH("4", "2")) == BOUNDS_OVERLAP);
    CHECK(get_overlap(HASH("2", "0"), HASH("4", "3")) == BOUNDS_DISJOINT);
    CHECK(get_overlap(RANGE("1", "5"), RANGE("1", "5") HASH("2", "0")) == BOUNDS_OVERLAP);
    CHECK(get_overlap(NULL, RANGE("1", "5")) == BOUNDS_OVERLAP);
}

static void test_invalid_bounds(void)
{
    static const char *const INVALID[] = {
        "",
        "/{id",
        "/{\"id\\",
        LIST("'a"),
        LIST("now()"),
        LIST("1") "; DROP TABLE t",
        RANGE("1, 2", "3"),
        RANGE("NULL", "3"),
        HASH("0", "0"),
    };

    for (size_t i = 0; i < COUNT_OF(INVALID); i++)
        CHECK(parse_bound(INVALID[i]).level_count == 0);
    CHECK(parse_bound(RANGE("1", "5")).is_evaluable);
    CHECK(!parse_bound(RANGE("'x'", "5")).is_evaluable);
    CHECK(!parse_bound("/{kind} FOR VALUES FROM ('a') TO ('b')").is_evaluable);
}

int main(void)
{
    const struct column columns[] = {{.name = "id", .type = "integer", .base_oid = OID_INT4},
                                     {.name = "kind", .type = "text", .base_oid = OID_TEXT}};
    const struct table_catalog catalog = {.has_standard_bounds = true};

    schema = table_schema_derive(&(struct table_schema){.nspname = "public",
                                                        .relname = "t",
                                                        .columns = columns,
                                                        .column_count = COUNT_OF(columns),
                                                        .catalog = &catalog});
    test_overlaps();
    test_invalid_bounds();
    table_schema_unref(schema);
    arena_release(&arena);
    return CHECK_STATUS();
}
