#include "tools/verify/ranges.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/thread.h"
#include "format/scanner.h"
#include "tools/verify/row_sorter.h"

/* Each chunk returns a row for each range, so their number must be far below that of its rows. */
enum { MAX_RANGE_COUNT = 4096, PAGES_PER_RANGE = 4 };

/* Checksums are added modulo this number. */
#define CHECKSUM_MODULUS (UINT64_C(1) << 62)

static const char *const SIDE_NAMES[SIDE_COUNT] = {"source", "target"};

struct range_checksum {
    int64_t row_count;
    uint64_t checksum;
};

/* The scans of one server. */
struct side_scan {
    struct range_comparison *comparison;
    enum verify_side side;
    struct chunk_scanner *scanner;
    struct range_checksum *checksums;       /* one for each range */
    struct range_checksum *chunk_checksums; /* the same for the current chunk */
    struct row_sorter sorter;               /* the rows of the differing ranges */
    struct row_group group;                 /* the current one from `sorter` */
    struct error err;
};

/* A query that runs on both servers: `head`, a relation's FROM and WHERE clauses, and the rest. */
struct side_query {
    const char *head;
    const char *condition;
    const char *suffix;
    struct chunk_consumer consumer; /* without a context */
};

struct range_comparison {
    struct checksum_query *query;
    const struct table_schema *schema;
    struct side_scan sides[SIDE_COUNT];
    struct side_query side_query;
    atomic_int failed_side; /* the first side that has failed, or SIDE_COUNT */
    size_t range_count;     /* a power of two */
    row_difference_fn *handle_difference;
    void *context;

    /* These are reused for each difference. */
    bool *column_differs;
    struct fields identity_fields;
    struct buf scratch;
    struct arena arena;
};

/* Runs the side query on each relation of a struct side_scan. It is also a thread's routine. */
static void *scan_side(void *context)
{
    struct side_scan *scan = context;
    struct range_comparison *comparison = scan->comparison;
    const struct side_query *side_query = &comparison->side_query;
    const struct scan_table *table = &comparison->query->tables[scan->side];
    struct chunk_consumer consumer = side_query->consumer;
    struct buf sql = {0};
    bool ok = true;

    consumer.context = scan;
    for (size_t i = 0; ok && i < table->relation_count; i++) {
        const struct scan_relation *relation = &table->relations[i];

        sql.len = 0;
        buf_add_text(&sql, side_query->head);
        checksum_query_add_relation(comparison->query, scan->side, relation, &sql);
        buf_add_text(&sql, side_query->condition);

        struct chunk_statement statement = {relation, .select = buf_get_text(&sql),
                                            .suffix = side_query->suffix,
                                            .column_names = comparison->query->column_names};

        ok = chunk_scanner_read(scan->scanner, &statement,
                                (struct block_range){0, relation->block_count}, &consumer,
                                &scan->err);
    }
    if (!ok)
        atomic_compare_exchange_strong(&comparison->failed_side, &(int){SIDE_COUNT},
                                       (int)scan->side);
    buf_release(&sql);
    return NULL;
}

static bool scan_both_sides(struct range_comparison *comparison, struct side_query side_query,
                            struct error *err)
{
    pthread_t thread;

    comparison->side_query = side_query;
    if (!thread_start(&thread, scan_side, &comparison->sides[SIDE_TARGET], err))
        return false;
    scan_side(&comparison->sides[SIDE_SOURCE]);
    pthread_join(thread, NULL);

    int failed_side = comparison->failed_side;

    if (failed_side == SIDE_COUNT)
        return true;
    error_move(err, &comparison->sides[failed_side].err);
    return error_context(err, "could not read table %s on the %s", comparison->schema->label,
                         SIDE_NAMES[failed_side]);
}

static bool check_other_side(const struct side_scan *scan, struct error *err)
{
    return scan->comparison->failed_side == SIDE_COUNT ||
           error_set(err, STATUS_RETRY, "the scan of the other server has failed");
}

/* Parses `field_count` fields, none of which may be null. */
static bool parse_fields(const char *data, size_t len, struct span *fields, size_t field_count,
                         struct error *err)
{
    const char *end = data + len;

    for (size_t i = 0; i < field_count; i++)
        if (!db_copy_parse_field(&data, end, &fields[i]) || !fields[i].data)
            return error_set(err, STATUS_PERMANENT, "the server sent a malformed row");
    return true;
}

static bool store_checksum(void *context, char *data, size_t len, struct error *err)
{
    struct side_scan *scan = context;
    struct span fields[3];
    uint64_t values[COUNT_OF(fields)];

    if (!parse_fields(data, len, fields, COUNT_OF(fields), err))
        return false;
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        if (fields[i].len != sizeof values[i])
            return error_set(err, STATUS_PERMANENT, "the server sent a malformed checksum");
        values[i] = load_be64(fields[i].data);
    }
    scan->chunk_checksums[values[0] & (scan->comparison->range_count - 1)] =
        (struct range_checksum){(int64_t)values[1], values[2]};
    return true;
}

static void discard_checksums(void *context)
{
    struct side_scan *scan = context;

    memset(scan->chunk_checksums, 0, scan->comparison->range_count * sizeof *scan->chunk_checksums);
}

static bool add_chunk_checksums(void *context, int64_t next_block, struct error *err)
{
    struct side_scan *scan = context;

    (void)next_block;
    for (size_t range = 0; range < scan->comparison->range_count; range++) {
        struct range_checksum *total = &scan->checksums[range];

        total->row_count += scan->chunk_checksums[range].row_count;
        total->checksum =
            (total->checksum + scan->chunk_checksums[range].checksum) % CHECKSUM_MODULUS;
    }
    discard_checksums(scan);
    return check_other_side(scan, err);
}

/* The outer hash ties a row's columns together, so that values swapped between rows are found. */
static bool read_range_checksums(struct range_comparison *comparison,
                                 int64_t row_counts[SIDE_COUNT], struct error *err)
{
    struct checksum_query *query = comparison->query;
    char *head = mem_format("SELECT k & %zu, count(*),"
                            " (sum(hashint4extended(0, k # v)) %% %" PRIu64 ")::int8"
                            " FROM (SELECT %s k, %s v",
                            comparison->range_count - 1, CHECKSUM_MODULUS,
                            buf_get_text(&query->identity_hash), buf_get_text(&query->value_hash));
    struct side_query side_query = {
        head,
        "",
        " OFFSET 0) t GROUP BY 1",
        {.handle_tuple = store_checksum, discard_checksums, add_chunk_checksums}};
    bool ok = scan_both_sides(comparison, side_query, err);

    for (enum verify_side side = SIDE_SOURCE; side < SIDE_COUNT; side++) {
        row_counts[side] = 0;
        for (size_t range = 0; range < comparison->range_count; range++)
            row_counts[side] += comparison->sides[side].checksums[range].row_count;
    }
    free(head);
    return ok;
}

/* Appends the comma-separated numbers of the differing ranges to `list`. Returns their count. */
static size_t list_differing_ranges(const struct range_comparison *comparison, struct buf *list)
{
    size_t differing_count = 0;

    for (size_t range = 0; range < comparison->range_count; range++) {
        struct range_checksum source = comparison->sides[SIDE_SOURCE].checksums[range];
        struct range_checksum target = comparison->sides[SIDE_TARGET].checksums[range];

        if (source.row_count != target.row_count || source.checksum != target.checksum)
            buf_printf(list, "%s%zu", differing_count++ ? "," : "", range);
    }
    return differing_count;
}

static bool store_row(void *context, char *data, size_t len, struct error *err)
{
    struct side_scan *scan = context;
    struct span fields[2];

    return parse_fields(data, len, fields, COUNT_OF(fields), err) &&
           row_sorter_add_row(&scan->sorter, fields[0], fields[1], err);
}

static void discard_rows(void *context)
{
    struct side_scan *scan = context;

    row_sorter_rollback(&scan->sorter);
}

static bool commit_rows(void *context, int64_t next_block, struct error *err)
{
    struct side_scan *scan = context;

    (void)next_block;
    row_sorter_commit(&scan->sorter);
    return check_other_side(scan, err);
}

static bool advance_side(struct side_scan *scan, struct error *err)
{
    return row_sorter_read_group(&scan->sorter, &scan->group, err);
}

/* Reads and sorts the rows of the ranges in `range_list`, and advances to the first identities. */
static bool read_differing_rows(struct range_comparison *comparison, const char *range_list,
                                struct error *err)
{
    struct checksum_query *query = comparison->query;
    char *head =
        mem_format("SELECT convert_to(%s, 'UTF8'), ARRAY[%s]::int8[]::text",
                   buf_get_text(&query->identity_text), buf_get_text(&query->column_hashes));
    char *condition =
        mem_format(" AND (%s) & %zu = ANY ('{%s}'::int8[])", buf_get_text(&query->identity_hash),
                   comparison->range_count - 1, range_list);
    struct side_query side_query = {
        head, condition, NULL, {.handle_tuple = store_row, discard_rows, commit_rows}};
    bool ok = scan_both_sides(comparison, side_query, err);

    for (enum verify_side side = SIDE_SOURCE; ok && side < SIDE_COUNT; side++)
        ok = row_sorter_sort(&comparison->sides[side].sorter, err) &&
             advance_side(&comparison->sides[side], err);
    free(head);
    free(condition);
    return ok;
}

/* Each `hashes` argument is the text of an array with an element for each column outside the key.
 */
static void find_differing_columns(const struct table_schema *schema, const char *source_hashes,
                                   const char *target_hashes, bool *column_differs)
{
    for (size_t i = 0; i < schema->column_count && *source_hashes && *target_hashes; i++) {
        if (schema->columns[i].in_key)
            continue;

        struct span source_hash = {source_hashes + 1, strcspn(source_hashes + 1, ",}")};
        struct span target_hash = {target_hashes + 1, strcspn(target_hashes + 1, ",}")};

        column_differs[i] = !span_equal(source_hash, target_hash);
        source_hashes = source_hash.data + source_hash.len;
        target_hashes = target_hash.data + target_hash.len;
    }
}

/* Returns the text of the JSON string `value` in comparison->arena, or NULL for null. */
static const char *copy_value_text(struct range_comparison *comparison, struct value value)
{
    if (!value_is_set(value))
        return NULL;

    struct span text = value_text(value, &comparison->scratch);
    char *copy = arena_alloc(&comparison->arena, text.len + 1);

    copy[text.len] = '\0';
    return memcpy(copy, text.data, text.len);
}

/* Parses the JSON array `text` into *identity, which is valid until the next call. */
static bool parse_identity(struct range_comparison *comparison, const char *text,
                           struct text_list *identity, struct error *err)
{
    const struct fields *fields = &comparison->identity_fields;

    if (!fields_scan(&comparison->identity_fields, span_from_text(text), err))
        return false;
    arena_reset(&comparison->arena);
    identity->count = fields->count;
    identity->items = arena_alloc(&comparison->arena, (fields->count + 1) * sizeof(char *));
    for (size_t i = 0; i < fields->count; i++)
        identity->items[i] = copy_value_text(comparison, fields->items[i].value);
    return true;
}

/* Reports the smallest identity if its rows differ. `has_identity` says which sides are at it. */
static bool compare_identity(struct range_comparison *comparison,
                             const bool has_identity[SIDE_COUNT], struct error *err)
{
    const struct side_scan *sides = comparison->sides;
    struct row_difference difference = {0};

    for (enum verify_side side = SIDE_SOURCE; side < SIDE_COUNT; side++)
        if (has_identity[side])
            difference.row_counts[side] = sides[side].group.row_count;
    if (difference.row_counts[SIDE_SOURCE] == difference.row_counts[SIDE_TARGET]) {
        const char *source_hashes = sides[SIDE_SOURCE].group.column_hashes;
        const char *target_hashes = sides[SIDE_TARGET].group.column_hashes;

        if (strcmp(source_hashes, target_hashes) == 0)
            return true;
        find_differing_columns(comparison->schema, source_hashes, target_hashes,
                               comparison->column_differs);
        difference.column_differs = comparison->column_differs;
    }

    const char *identity =
        sides[has_identity[SIDE_SOURCE] ? SIDE_SOURCE : SIDE_TARGET].group.identity;

    return parse_identity(comparison, identity, &difference.identity, err) &&
           comparison->handle_difference(comparison->context, &difference, err);
}

static bool merge_join_sides(struct range_comparison *comparison, struct error *err)
{
    for (;;) {
        const char *source = comparison->sides[SIDE_SOURCE].group.identity;
        const char *target = comparison->sides[SIDE_TARGET].group.identity;

        if (!source && !target)
            return true;

        int order = !source ? 1 : !target ? -1 : strcmp(source, target);
        const bool has_identity[SIDE_COUNT] = {order <= 0, order >= 0};

        if (!compare_identity(comparison, has_identity, err) ||
            (has_identity[SIDE_SOURCE] && !advance_side(&comparison->sides[SIDE_SOURCE], err)) ||
            (has_identity[SIDE_TARGET] && !advance_side(&comparison->sides[SIDE_TARGET], err)))
            return false;
    }
}

static void release_comparison(struct range_comparison *comparison)
{
    for (enum verify_side side = SIDE_SOURCE; side < SIDE_COUNT; side++) {
        free(comparison->sides[side].checksums);
        free(comparison->sides[side].chunk_checksums);
        row_sorter_release(&comparison->sides[side].sorter);
        error_clear(&comparison->sides[side].err);
    }
    free(comparison->column_differs);
    fields_release(&comparison->identity_fields);
    buf_release(&comparison->scratch);
    arena_release(&comparison->arena);
}

bool ranges_compare_table(struct chunk_scanner *const scanners[SIDE_COUNT],
                          struct checksum_query *query, int64_t row_counts[SIDE_COUNT],
                          row_difference_fn *handle_difference, void *context, struct error *err)
{
    struct range_comparison comparison = {
        .query = query,
        .schema = query->schema,
        .failed_side = SIDE_COUNT,
        .range_count = 1,
        .handle_difference = handle_difference,
        .context = context,
        .column_differs = mem_alloc_zeroed(query->schema->column_count, sizeof(bool)),
    };
    struct buf range_list = {0};

    while (comparison.range_count < MAX_RANGE_COUNT &&
           (int64_t)comparison.range_count * PAGES_PER_RANGE <= query->page_count)
        comparison.range_count *= 2;
    for (enum verify_side side = SIDE_SOURCE; side < SIDE_COUNT; side++)
        comparison.sides[side] = (struct side_scan){
            .comparison = &comparison,
            .side = side,
            .scanner = scanners[side],
            .checksums = mem_alloc_zeroed(comparison.range_count, sizeof(struct range_checksum)),
            .chunk_checksums =
                mem_alloc_zeroed(comparison.range_count, sizeof(struct range_checksum)),
        };

    bool ok = read_range_checksums(&comparison, row_counts, err);
    size_t differing_count = ok ? list_differing_ranges(&comparison, &range_list) : 0;

    if (ok)
        log_verbose("table %s: %zu of %zu ranges differ", query->schema->label, differing_count,
                    comparison.range_count);
    if (differing_count > 0)
        ok = read_differing_rows(&comparison, buf_get_text(&range_list), err) &&
             merge_join_sides(&comparison, err);
    release_comparison(&comparison);
    buf_release(&range_list);
    return ok;
}
