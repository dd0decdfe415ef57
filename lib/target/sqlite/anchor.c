#include "target/sqlite/anchor.h"

#include <stdlib.h>

#include "base/units.h"
#include "state/ledger_json.h"
#include "target/sqlite/state_tables.h"

static const char FIND_NEWER_TABLE[] =
    "SELECT 1 FROM sqlite_schema"
    " WHERE rowid > (SELECT rowid FROM sqlite_schema WHERE name = 'pgcdc_anchor')"
    " AND type = 'table' AND name = ? COLLATE NOCASE";

static const char LIST_RECORDS_IF_ANY_RECREATED[] =
    "SELECT feed, state FROM pgcdc_holdings WHERE EXISTS (SELECT 1 FROM sqlite_schema m"
    " JOIN pgcdc_claims c ON c.name = m.name WHERE m.type = 'table'"
    " AND m.rowid > (SELECT rowid FROM sqlite_schema WHERE name = 'pgcdc_anchor'))";

static bool check_is_after_anchor(struct sqlite_target *sqlite, const char *name, bool *is_after,
                                  struct error *err)
{
    struct query_rows rows;
    bool ok = database_query(&sqlite->db, FIND_NEWER_TABLE, SQL_ARGS(name), &rows, err);

    *is_after = rows.row_count > 0;
    query_rows_release(&rows);
    return ok;
}

bool anchor_adopt_table(struct sqlite_target *sqlite, const char *name, struct error *err)
{
    bool is_after;

    return check_is_after_anchor(sqlite, name, &is_after, err) &&
           (!is_after || database_exec(&sqlite->db, SQL_MOVE_ANCHOR, err));
}

/* Stores `table` as stale. The new revision makes the process of its feed reload the ledger. */
static bool store_stale_table(struct sqlite_target *sqlite, const char *feed_id,
                              struct table_state *table, struct error *err)
{
    if (table->stale_reason)
        return true;
    table->stale_reason = mem_copy_text("was recreated or restored on the target");
    sqlite->scratch.len = 0;
    ledger_json_write_table(table, &sqlite->scratch);
    return database_run(
               &sqlite->db, "UPDATE pgcdc_holdings SET state = ? WHERE feed = ? AND id = ?",
               SQL_ARGS(buf_get_text(&sqlite->scratch), feed_id, format_i64(table->id).text),
               err) &&
           database_run(&sqlite->db, "UPDATE pgcdc_feeds SET revision = revision + 1 WHERE id = ?",
                        SQL_ARGS(feed_id), err);
}

static bool check_table_record(struct sqlite_target *sqlite, const char *feed_id,
                               const char *record, bool *has_recreated_table, struct error *err)
{
    struct table_state *table = ledger_json_parse_table(span_from_text(record), err);

    if (!table)
        return false;

    char *name = table->target_nspname && table->target_relname
                     ? sqlite_format_table_name(
                           (struct table_name){table->target_nspname, table->target_relname})
                     : NULL;
    bool is_after = false;
    bool ok = (!name || check_is_after_anchor(sqlite, name, &is_after, err)) &&
              (!is_after || store_stale_table(sqlite, feed_id, table, err));

    *has_recreated_table |= is_after;
    free(name);
    table_state_free(table);
    return ok;
}

bool anchor_mark_recreated_tables(struct sqlite_target *sqlite, struct error *err)
{
    struct query_rows rows;
    bool has_recreated_table = false;
    bool ok = database_query(&sqlite->db, LIST_RECORDS_IF_ANY_RECREATED, NULL, &rows, err);

    for (size_t i = 0; ok && i < rows.row_count; i++)
        ok = check_table_record(sqlite, query_rows_get_text(&rows, i, 0),
                                query_rows_get_text(&rows, i, 1), &has_recreated_table, err);
    query_rows_release(&rows);
    return ok && (!has_recreated_table || database_exec(&sqlite->db, SQL_MOVE_ANCHOR, err));
}
