/* Tests that a producer's copy of a sink's tables follows the acks that list only changes. */
#include "pipe/table_report.h"
#include "check.h"
#include "format/event_format.h"
#include "pipe/peer_tables.h"

enum { TABLE_COUNT = 150, FIRST_OID = 20000 };

static struct ledger ledger;
static struct table_report report;
static struct peer_tables received;

/* The number of entries in the two lists of an ack. */
struct ack_size {
    size_t table_count;
    size_t changed_count;
};

static struct table_state *add_table(uint32_t oid)
{
    char name[16];

    snprintf(name, sizeof name, "t%" PRIu32, oid);
    return ledger_set_schema(
        &ledger, NULL,
        table_schema_derive(&(struct table_schema){.nspname = "s", .relname = name, .oid = oid}));
}

static void write_tables(struct sink_table_list tables, struct buf *out)
{
    channel_message_write(&(struct channel_message){.kind = CHANNEL_ACK, .tables = tables}, out);
}

/* Passes an ack to `received` as a line, and checks that it then starts with the ledger's list. */
static struct ack_size transfer_ack(struct table_identity_list omitted)
{
    struct channel_message ack = {.kind = CHANNEL_ACK};
    struct arena arena = {0};
    struct error err = {0};
    struct buf line = {0};
    struct buf expected = {0};
    struct buf actual = {0};

    table_report_add_changes(&report, &ledger, omitted, &ack, &arena);
    channel_message_write(&ack, &line);

    struct channel_message *parsed = channel_message_parse(buf_get_span(&line), &err);
    struct ack_size size = {parsed->tables.count, parsed->changed_tables.count};

    if (parsed->has_tables)
        peer_tables_replace(&received, parsed->tables);
    peer_tables_merge(&received, parsed->changed_tables);
    channel_message_free(parsed);
    write_tables(ledger_list_sink_tables(&ledger, &arena), &expected);
    write_tables((struct sink_table_list){received.items, received.count - omitted.count}, &actual);
    CHECK_SPAN(buf_get_span(&actual), buf_get_text(&expected));
    buf_release(&actual);
    buf_release(&expected);
    buf_release(&line);
    arena_release(&arena);
    return size;
}

static bool has_ack_size(size_t table_count, size_t changed_count)
{
    struct ack_size size = transfer_ack((struct table_identity_list){0});

    return size.table_count == table_count && size.changed_count == changed_count;
}

static void test_producer_without_support_gets_all_tables(void)
{
    for (uint32_t i = 0; i < TABLE_COUNT; i++)
        add_table(FIRST_OID + i);
    CHECK(has_ack_size(TABLE_COUNT, 0));
}

static void test_only_changed_tables_are_listed(void)
{
    report.accepts_changed_tables = true;
    CHECK(has_ack_size(0, 0));
    ledger_mark_stale(&ledger, ledger.tables[7], "is stale");
    add_table(FIRST_OID + TABLE_COUNT);
    CHECK(has_ack_size(0, 2));
    CHECK(has_ack_size(0, 0));
}

static void test_removed_oid_lists_all_tables(void)
{
    ledger_detach_table(&ledger, ledger.tables[3]);
    CHECK(has_ack_size(TABLE_COUNT, 0));
    ledger_release(&ledger);
    for (uint32_t i = 0; i < TABLE_COUNT; i++)
        add_table(FIRST_OID + 2 * i);
    CHECK(has_ack_size(TABLE_COUNT, 0));
}

static void test_new_omitted_table_lists_all_tables(void)
{
    struct table_identity_list omitted = {
        &(struct table_identity){.nspname = "s", .relname = "omitted", .oid = 1}, 1};

    ledger_mark_stale(&ledger, ledger.tables[1], "is stale");
    CHECK(transfer_ack(omitted).table_count == TABLE_COUNT + 1);
    ledger_mark_stale(&ledger, ledger.tables[2], "is stale");
    CHECK(transfer_ack(omitted).changed_count == 1);
}

int main(void)
{
    test_producer_without_support_gets_all_tables();
    test_only_changed_tables_are_listed();
    test_removed_oid_lists_all_tables();
    test_new_omitted_table_lists_all_tables();
    peer_tables_release(&received);
    ledger_release(&ledger);
    return CHECK_STATUS();
}
