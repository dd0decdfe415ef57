#include "pipe/table_report.h"

/* A shorter list is always sent whole. */
enum { MIN_TABLES_FOR_CHANGES = 100 };

static uint32_t hash_identities(struct table_identity_list list)
{
    uint32_t hash = 0;

    for (size_t i = 0; i < list.count; i++) {
        const uint32_t key[] = {hash, list.items[i].oid, list.items[i].membership};

        hash = map_hash(MAP_KEY(key));
    }
    return hash;
}

static struct sink_table_list append_omitted_tables(struct sink_table_list tables,
                                                    struct table_identity_list omitted,
                                                    struct arena *arena)
{
    if (!omitted.count)
        return tables;

    struct sink_table *items = arena_alloc(arena, (tables.count + omitted.count) * sizeof *items);
    for (size_t i = 0; i < tables.count; i++)
        items[i] = tables.items[i];
    for (size_t i = 0; i < omitted.count; i++)
        items[tables.count + i] = (struct sink_table){.nspname = omitted.items[i].nspname,
                                                      .relname = omitted.items[i].relname,
                                                      .oid = omitted.items[i].oid,
                                                      .membership = omitted.items[i].membership,
                                                      .is_copied = true};
    return (struct sink_table_list){items, tables.count + omitted.count};
}

void table_report_add_all(struct table_report *report, const struct ledger *ledger,
                          struct table_identity_list omitted, struct channel_message *message,
                          struct arena *arena)
{
    message->has_tables = true;
    message->tables = append_omitted_tables(ledger_list_sink_tables(ledger, arena), omitted, arena);
    report->revision = ledger->revision;
    report->omitted_hash = hash_identities(omitted);
}

void table_report_add_changes(struct table_report *report, const struct ledger *ledger,
                              struct table_identity_list omitted, struct channel_message *message,
                              struct arena *arena)
{
    if (report->revision == ledger->revision)
        return;
    if (!report->accepts_changed_tables || ledger->table_count < MIN_TABLES_FOR_CHANGES ||
        ledger->removal_revision > report->revision ||
        report->omitted_hash != hash_identities(omitted)) {
        table_report_add_all(report, ledger, omitted, message, arena);
        return;
    }
    message->changed_tables = ledger_list_changed_sink_tables(ledger, report->revision, arena);
    report->revision = ledger->revision;
}
