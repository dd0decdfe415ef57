/* Tests the transitions of table states, and the stored form of the resulting ledgers. */
#include "state/table_state_machine.h"
#include "check.h"
#include "format/event_format.h"
#include "source_table.h"
#include "state/ledger_json.h"

static struct table_state *
process_snapshot(struct ledger *ledger, const struct source_table *source, enum snapshot_kind kind)
{
    struct table_schema *schema = source_build_schema(NULL, source);
    struct snapshot_event snapshot = {.lsn = (lsn_t)source->clock, .id = 7};
    struct table_state *table = table_state_process_snapshot(ledger, schema, &snapshot, kind);

    table_schema_unref(schema);
    return table;
}

/* Returns the action for a change with `schema`, which it steals. */
static enum change_action process_change_with_schema(struct ledger *ledger,
                                                     struct table_schema *schema, int commit_lsn)
{
    struct table_state *table;
    enum change_action action =
        table_state_process_change(ledger, schema, (lsn_t)commit_lsn, &table);

    table_schema_unref(schema);
    return action;
}

static enum change_action process_change(struct ledger *ledger, const struct source_table *source,
                                         int commit_lsn)
{
    return process_change_with_schema(ledger, source_build_schema(source, source), commit_lsn);
}

static enum change_action process_unpublished_change(struct ledger *ledger,
                                                     const struct source_table *source)
{
    return process_change_with_schema(ledger, source_build_schema(source, NULL), source->clock);
}

/* Processes a listing that has only `source`, or no table if that is NULL. */
static void process_listing(struct ledger *ledger, const struct source_table *source, int seen_at)
{
    struct table_identity identity = {0};
    struct table_listing listing = {.tables = {&identity, source ? 1 : 0},
                                    .seen_at = (lsn_t)seen_at};

    if (source)
        identity = (struct table_identity){.nspname = "public",
                                           .relname = source->name,
                                           .oid = source->oid,
                                           .membership = source->membership};
    table_state_process_listing(ledger, &listing);
}

static void process_checkpoint(struct ledger *ledger, lsn_t lsn)
{
    table_state_process_checkpoint(ledger, &(struct checkpoint_event){.lsn = lsn});
}

/* Processes a checkpoint whose backfill list has only `entry`, or is empty if that is NULL. */
static void process_backfill_checkpoint(struct ledger *ledger, lsn_t lsn,
                                        const struct backfill_entry *entry)
{
    struct checkpoint_event checkpoint = {
        .lsn = lsn, .has_backfill = true, .backfill = {entry, entry ? 1 : 0}};

    table_state_process_checkpoint(ledger, &checkpoint);
}

static void test_snapshot_covers_changes_and_clears_stale(struct ledger *ledger,
                                                          struct source_table source)
{
    struct table_state *table = process_snapshot(ledger, &source, SNAPSHOT_REPLACES);

    CHECK(table->copied_lsn);
    CHECK(process_change(ledger, &source, source.clock - 1) == CHANGE_SKIP_COVERED);
    CHECK(process_change(ledger, &source, source.clock) == CHANGE_APPLY);
    source_alter_type(&source, 2, "date", true);
    CHECK(process_change(ledger, &source, source.clock) == CHANGE_SKIP_STALE);
    source.clock += 10;
    CHECK(process_snapshot(ledger, &source, SNAPSHOT_MERGES_SOME)->stale_reason);
    CHECK(process_snapshot(ledger, &source, SNAPSHOT_REPLACES) == table && !table->stale_reason);
    CHECK(process_change(ledger, &source, source.clock) == CHANGE_APPLY);
}

static void test_rename(struct ledger *ledger, struct source_table source)
{
    struct table_state *table = process_snapshot(ledger, &source, SNAPSHOT_REPLACES);

    source.name = "u";
    CHECK(process_change(ledger, &source, source.clock) == CHANGE_APPLY);
    CHECK(ledger_find_by_name(ledger, "public", "u") == table);
    CHECK(!ledger_find_by_name(ledger, "public", "t"));
    CHECK(ledger->table_count == 1);
}

static void test_swap_by_rename(struct ledger *ledger, struct source_table old_source)
{
    struct source_table new_source = source_create_table("t_new", 2);
    struct table_state *table = process_snapshot(ledger, &old_source, SNAPSHOT_REPLACES);
    struct table_state *other = process_snapshot(ledger, &new_source, SNAPSHOT_REPLACES);

    new_source.name = "t";
    new_source.clock += 10;
    CHECK(process_change(ledger, &new_source, new_source.clock) == CHANGE_SKIP_STALE);
    process_listing(ledger, &new_source, new_source.clock);
    CHECK(table->stale_reason);
    CHECK(process_snapshot(ledger, &new_source, SNAPSHOT_REPLACES) == table);
    CHECK(ledger_find_by_oid(ledger, 2) == table && !ledger_find_by_oid(ledger, 1));
    CHECK(other->oid == 0);
}

static void test_unpublish_and_republish(struct ledger *ledger, struct source_table source)
{
    struct table_state *table = process_snapshot(ledger, &source, SNAPSHOT_REPLACES);

    process_listing(ledger, NULL, source.clock - 1);
    CHECK(!table->is_unpublished);
    process_listing(ledger, NULL, source.clock + 1);
    CHECK(table->is_unpublished && !table->stale_reason);
    process_listing(ledger, &source, source.clock + 2);
    CHECK(table->stale_reason);
}

static void test_last_changes_of_dropped_table(struct ledger *ledger, struct source_table source)
{
    struct table_state *table = process_snapshot(ledger, &source, SNAPSHOT_REPLACES);

    CHECK(process_unpublished_change(ledger, &source) == CHANGE_APPLY);
    source_add_column(&source, "c", "text");
    CHECK(process_unpublished_change(ledger, &source) == CHANGE_REFUSE_UNPROVEN);
    table_state_mark_empty(ledger, table);
    CHECK(process_unpublished_change(ledger, &source) == CHANGE_REPLACE_TABLE);
    CHECK(table_schema_find_column(table->schema, span_from_text("c")) >= 0);
    CHECK(process_unpublished_change(ledger, &source) == CHANGE_APPLY);
    source_add_column(&source, "d", "text");
    CHECK(process_unpublished_change(ledger, &source) == CHANGE_REFUSE_UNPROVEN);
}

static void test_merge_across_migration(struct ledger *ledger, struct source_table source)
{
    struct table_state *table = process_snapshot(ledger, &source, SNAPSHOT_REPLACES);

    process_checkpoint(ledger, 101);
    source_add_column(&source, "c", "text");
    process_snapshot(ledger, &source, SNAPSHOT_MERGES_SOME);
    process_checkpoint(ledger, 109);
    CHECK(table->snapshot_lsn == 100 && !table->stale_reason);
    process_checkpoint(ledger, 110);
    CHECK(table->stale_reason);
}

static void test_checkpoints(struct ledger *ledger, struct source_table source)
{
    CHECK(process_change(ledger, &source, 100) == CHANGE_APPLY && !ledger->tables[0]->copied_lsn);
    process_backfill_checkpoint(ledger, 200, &(struct backfill_entry){.oid = 1});
    process_checkpoint(ledger, 150);
    process_checkpoint(ledger, LSN_NONE);
    CHECK(ledger->position == 200 && ledger->backfill.count && !ledger->tables[0]->copied_lsn);
    process_backfill_checkpoint(ledger, 200, &(struct backfill_entry){.oid = 1, .is_copied = true});
    process_backfill_checkpoint(ledger, 210, NULL);
    CHECK(ledger->position == 210 && !ledger->backfill.count && ledger->tables[0]->copied_lsn);
}

static void test_dirty_only_after_migration(struct ledger *ledger, struct source_table source)
{
    process_snapshot(ledger, &source, SNAPSHOT_REPLACES);
    CHECK(ledger->has_dirty_tables);
    ledger_mark_stored(ledger);
    source.clock += 10;
    CHECK(process_change(ledger, &source, source.clock) == CHANGE_APPLY);
    CHECK(!ledger->has_dirty_tables);
    source_add_column(&source, "c", "text");
    CHECK(process_change(ledger, &source, source.clock) == CHANGE_APPLY);
    CHECK(ledger->has_dirty_tables && ledger->tables[0]->is_dirty);
}

/* Appends the stored document of `ledger`, and its hello. */
static void format_ledger(const struct ledger *ledger, struct buf *out)
{
    struct arena arena = {0};
    struct channel_message hello = ledger_build_hello(ledger, &arena);

    ledger_json_write_document(ledger, out);
    channel_message_write(&hello, out);
    arena_release(&arena);
}

/* Checks that storing and loading `ledger` changes neither its document nor its hello. */
static void check_round_trip(const struct ledger *ledger)
{
    struct ledger loaded = {0};
    struct error err = {0};
    struct buf expected = {0};
    struct buf actual = {0};

    ledger_json_write_document(ledger, &expected);
    CHECK(ledger_json_load(&loaded, buf_get_span(&expected), &err));
    CHECK(loaded.last_table_id == ledger->last_table_id && !loaded.has_dirty_tables);
    expected.len = 0;
    format_ledger(ledger, &expected);
    format_ledger(&loaded, &actual);
    CHECK_SPAN(buf_get_span(&actual), buf_get_text(&expected));
    buf_release(&expected);
    buf_release(&actual);
    error_clear(&err);
    ledger_release(&loaded);
}

static void test_unknown_version_is_refused(void)
{
    struct ledger ledger = {0};
    struct error err = {0};

    CHECK(!ledger_json_load(&ledger, span_from_text("{\"version\":2}"), &err));
    CHECK(err.status == STATUS_PERMANENT);
    error_clear(&err);
    ledger_release(&ledger);
}

/* Every stored member of "extra", and one from a later version. */
#define EXTRA_JSON                                                                              \
    "\"extra\":{\"target\":{\"oid\":5},\"into\":{\"schema\":\"s\",\"table\":\"u\"},"            \
    "\"misplaced\":true,\"left_at\":30,\"reported\":true,\"empty\":true,"                       \
    "\"matched_by_name\":true,\"leaf_floors\":{\"s.a\":{\"commit_lsn\":3,\"lsn\":2,\"seq\":1}," \
    "\"s.b\":{\"commit_lsn\":6,\"lsn\":5,\"seq\":4}},\"expected_truncates\":{\"9\":"            \
    "{\"oid\":9,\"table\":\"p\",\"via_root\":true,\"txId\":7}},"                                \
    "\"former_leaves\":[{\"oid\":8,\"bound\":\"b\",\"left_at\":20}],\"later\":[1]}"

static void test_extra_members_are_preserved(void)
{
    const char *record = "{\"id\":1," EXTRA_JSON ",\"shape\":{\"ctl\":\"schema\","
                         "\"schema\":\"s\",\"table\":\"t\",\"columns\":[]}}";
    struct error err = {0};
    struct table_state *table = ledger_json_parse_table(span_from_text(record), &err);
    struct buf actual = {0};

    if (!table)
        exit(error_report(&err));
    CHECK(table_state_get_leaf_watermark(table, span_from_text("s.b")).commit_lsn == 6);
    CHECK(table_state_get_leaf_watermark(table, span_from_text("s.")).commit_lsn == LSN_NONE);
    ledger_json_write_table(table, &actual);
    CHECK(strstr(buf_get_text(&actual), EXTRA_JSON));
    buf_release(&actual);
    table_state_free(table);
}

int main(void)
{
    static void (*const TESTS[])(struct ledger *, struct source_table) = {
        test_snapshot_covers_changes_and_clears_stale,
        test_rename,
        test_swap_by_rename,
        test_unpublish_and_republish,
        test_last_changes_of_dropped_table,
        test_merge_across_migration,
        test_checkpoints,
        test_dirty_only_after_migration,
    };

    for (size_t i = 0; i < COUNT_OF(TESTS); i++) {
        struct ledger ledger = {0};

        TESTS[i](&ledger, source_create_table("t", 1));
        check_round_trip(&ledger);
        ledger_release(&ledger);
    }
    test_unknown_version_is_refused();
    test_extra_members_are_preserved();
    return CHECK_STATUS();
}
