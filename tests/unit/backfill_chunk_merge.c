/* Tests which streamed changes are merged into a chunk's rows, and how. */
#include "capture/backfill/chunk_merge.h"

#include "check.h"

#define TEXT_CELL(text) ((struct cell){text, (uint32_t)strlen(text), CELL_TEXT})
#define COLUMN(column_name, column_type)                           \
    {                                                              \
        .name = (column_name), .type = (column_type), .typmod = -1 \
    }

static struct table_schema *chunk_schema;    /* id, n, big */
static struct table_schema *streamed_schema; /* the same columns in another order: n, id, big */
static struct chunk_merger *merger;
static struct error err;
static struct buf row_text;

/* The key is `id`, followed by `n` if `key_count` is 2. */
static struct table_schema *create_schema(const struct column columns[3], size_t key_count)
{
    const char *key_names[] = {"id", "n"};

    return table_schema_derive(&(struct table_schema){.nspname = "s",
                                                      .relname = "t",
                                                      .key_names = {key_names, key_count},
                                                      .columns = columns,
                                                      .column_count = 3});
}

static void reset_merger(void)
{
    chunk_merger_free(merger);
    merger = chunk_merger_new();
}

/* Logs an update of `n`, which may be NULL, that leaves the third column unchanged. */
static bool log_update_with_schema(const struct table_schema *schema, uint32_t xid, const char *id,
                                   const char *n)
{
    struct cell after[] = {n ? TEXT_CELL(n) : (struct cell){.kind = CELL_NULL},
                           TEXT_CELL(id),
                           {.kind = CELL_UNCHANGED}};

    return chunk_merger_log_row(merger, xid, schema, span_from_text(id),
                                &(struct captured_row){'u', .after = after});
}

static void log_update(uint32_t xid, const char *id, const char *n)
{
    CHECK(log_update_with_schema(streamed_schema, xid, id, n));
}

static void log_insert_or_delete(uint32_t xid, char op, const char *id)
{
    struct cell cells[] = {TEXT_CELL("0"), TEXT_CELL(id), TEXT_CELL("new")};
    struct captured_row row = {op, .before = op == 'd' ? cells : NULL,
                               .after = op == 'c' ? cells : NULL};

    CHECK(chunk_merger_log_row(merger, xid, streamed_schema, span_from_text(id), &row));
}

/* Returns the chunk row (id, 0, 'toast') after merging, or "" if it is superseded. */
static const char *get_merged_row(char op, const char *id)
{
    struct cell cells[] = {TEXT_CELL(id), TEXT_CELL("0"), TEXT_CELL("toast")};
    struct chunk_row row = {op, .cells = cells};

    row_text.len = 0;
    CHECK(chunk_merger_build_index(merger, chunk_schema));
    if (!chunk_merger_merge_row(merger, span_from_text(id), &row))
        return "";
    for (size_t i = 0; i < COUNT_OF(cells); i++) {
        struct span value = {cells[i].data, cells[i].len};

        buf_add_text(&row_text, i ? " " : "");
        buf_add_span(&row_text, cells[i].kind == CELL_NULL ? span_from_text("null") : value);
    }
    return buf_get_text(&row_text);
}

static void test_merges_only_invisible_updates(void)
{
    reset_merger();
    log_update(100, "1", "11");
    log_update(101, "2", "22");
    CHECK(chunk_merger_set_snapshot(merger, "101:103:101", &err));
    log_update(102, "3", "33");
    log_update(103, "4", "44");
    log_update(104, "4", NULL);
    CHECK_TEXT(get_merged_row('r', "1"), "1 0 toast");
    CHECK_TEXT(get_merged_row('r', "2"), "2 22 toast");
    CHECK_TEXT(get_merged_row('r', "3"), "3 0 toast");
    CHECK_TEXT(get_merged_row('r', "4"), "4 null toast");

    /* A stalled commit stays in the log for any number of chunks. */
    CHECK(chunk_merger_set_snapshot(merger, "101:200:101", &err));
    CHECK_TEXT(get_merged_row('r', "2"), "2 22 toast");
    CHECK_TEXT(get_merged_row('r', "4"), "4 0 toast");
    log_update(200, "4", "45");
    CHECK_TEXT(get_merged_row('r', "4"), "4 45 toast");
}

static void test_inserts_and_deletes_supersede_rows(void)
{
    reset_merger();
    CHECK(chunk_merger_set_snapshot(merger, "4294967290:4294967290:", &err));
    log_insert_or_delete(7, 'd', "1");
    log_insert_or_delete(7, 'c', "2");
    log_update(8, "2", "1");
    CHECK_TEXT(get_merged_row('r', "1"), "");
    CHECK_TEXT(get_merged_row('r', "2"), "");
    CHECK_TEXT(get_merged_row('d', "2"), "");
    CHECK_TEXT(get_merged_row('d', "3"), "3 0 toast");
    CHECK(chunk_merger_has_insert_or_delete(merger, span_from_text("2")));
    CHECK(!chunk_merger_has_insert_or_delete(merger, span_from_text("3")));
}

/* Checks that transaction 7 in the log prevents a merge until it is visible. */
static void check_merge_is_blocked(void)
{
    CHECK(!chunk_merger_build_index(merger, chunk_schema));
    CHECK(chunk_merger_set_snapshot(merger, "8:8:", &err));
    CHECK(chunk_merger_build_index(merger, chunk_schema));
    reset_merger();
}

static void test_incompatible_changes_prevent_a_merge(void)
{
    struct table_schema *schemas[] = {
        create_schema((struct column[]){COLUMN("added", "integer"), COLUMN("id", "integer"),
                                        COLUMN("big", "text")},
                      1),
        create_schema((struct column[]){COLUMN("n", "bigint"), COLUMN("id", "integer"),
                                        COLUMN("big", "text")},
                      1),
        create_schema(streamed_schema->columns, 2),
    };

    reset_merger();
    CHECK(chunk_merger_log_truncate(merger, 7));
    check_merge_is_blocked();
    for (size_t i = 0; i < COUNT_OF(schemas); i++) {
        CHECK(log_update_with_schema(schemas[i], 7, "1", "2"));
        check_merge_is_blocked();
        table_schema_unref(schemas[i]);
    }
}

static void test_log_size_is_bounded(void)
{
    size_t logged_count = 0;

    reset_merger();
    while (logged_count < 1000000 && log_update_with_schema(streamed_schema, 7, "1", "1"))
        logged_count++;
    CHECK(logged_count > 1000 && logged_count < 1000000);
}

int main(void)
{
    chunk_schema = create_schema(
        (struct column[]){COLUMN("id", "integer"), COLUMN("n", "integer"), COLUMN("big", "text")},
        1);
    streamed_schema = create_schema(
        (struct column[]){COLUMN("n", "integer"), COLUMN("id", "integer"), COLUMN("big", "text")},
        1);
    test_merges_only_invisible_updates();
    test_inserts_and_deletes_supersede_rows();
    test_incompatible_changes_prevent_a_merge();
    test_log_size_is_bounded();
    chunk_merger_free(merger);
    table_schema_unref(chunk_schema);
    table_schema_unref(streamed_schema);
    buf_release(&row_text);
    return CHECK_STATUS();
}
