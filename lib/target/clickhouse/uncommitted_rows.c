/*
 * Deletes the rows of transactions that were inserted, but not committed.
 *
 * A history and a table without a key cannot recognize such a row when it comes again, since a copy
 * sends it at another position. So each row has the number of its transaction, and the state table
 * has the last committed one. The range of a delete ends below the numbers of any later process,
 * so that a process which has lost the feed cannot delete the rows of its successor.
 */
#include "target/clickhouse/database.h"

static bool delete_rows(struct clickhouse_database *database, const char *storage,
                        struct error *err)
{
    struct buf condition = {0};
    struct buf sql = {0};
    struct span result;

    buf_printf(&condition, "_transaction > %" PRIu64 " AND _transaction <= %" PRIu64,
               database->committed_revision, database->revision);
    buf_printf(&sql, "SELECT 1 FROM %s WHERE %s LIMIT 1", storage, buf_get_text(&condition));

    bool ok = clickhouse_run(&database->client, &sql, &result, err);
    if (ok && result.len) {
        buf_printf(&sql, "ALTER TABLE %s DELETE WHERE %s SETTINGS mutations_sync = 1", storage,
                   buf_get_text(&condition));
        ok = clickhouse_run_long(&database->client, &sql, err);
    }
    buf_release(&condition);
    return ok;
}

bool clickhouse_delete_uncommitted_rows(struct clickhouse_database *database, struct error *err)
{
    for (size_t i = 0; database->may_have_uncommitted_rows && i < database->table_count; i++) {
        const struct clickhouse_layout *layout = &database->tables[i]->layout;

        if (!layout->storage || layout->kind == STORAGE_KEYED ||
            strcmp(layout->owner, database->feed_id) != 0)
            continue;
        if (!delete_rows(database, layout->storage, err))
            return false;
        database->is_commit_unsaved = true;
    }
    database->may_have_uncommitted_rows = false;
    return true;
}
