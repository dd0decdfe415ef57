#include "target/clickhouse/table.h"

#include <stdlib.h>

#include "target/clickhouse/partial_rows.h"

bool clickhouse_table_insert(struct clickhouse_table *table, struct span rows, struct error *err)
{
    struct buf names = {0};
    struct buf structure = {0};

    if (!rows.len)
        return true;
    layout_add_columns_sql(&names, &table->layout, COLUMN_NAMES);
    layout_add_columns_sql(&structure, &table->layout, COLUMN_INPUT_TYPES);

    bool ok = clickhouse_insert(table->client, table->layout.storage, buf_get_text(&names),
                                buf_get_text(&structure), rows, err);
    buf_release(&names);
    buf_release(&structure);
    return ok;
}

bool clickhouse_table_flush(struct clickhouse_table *table, struct error *err)
{
    table->is_just_truncated = false;
    table->has_sent_uncommitted_rows |= table->rows.len > table->committed_length;
    if (!(table->partial_row_count
              ? clickhouse_send_partial_rows(table, err)
              : clickhouse_table_insert(table, buf_get_span(&table->rows), err)))
        return false;
    buf_release(&table->rows);
    arena_release(&table->partial_row_arena);
    table->committed_length = table->partial_row_count = 0;
    return true;
}

bool clickhouse_table_begin_alter(struct clickhouse_table *table, struct error *err)
{
    if (!clickhouse_table_flush(table, err))
        return false;
    if (!table->has_savepoint)
        table->savepoint = layout_copy(&table->layout);
    table->has_savepoint = true;
    return true;
}

bool clickhouse_table_create_storage(struct clickhouse_table *table, struct error *err)
{
    struct buf sql = {0};

    layout_choose_storage(&table->layout, table->name);
    layout_add_create_sql(&sql, &table->layout);
    table->stored_version = (struct stored_row_version){0};
    table->is_stored_version_known = true;
    return clickhouse_run(table->client, &sql, NULL, err);
}

static void discard_uncommitted_rows(struct clickhouse_table *table)
{
    table->rows.len = table->committed_length;
    while (table->partial_row_count &&
           table->partial_rows[table->partial_row_count - 1].offset >= table->rows.len)
        table->partial_row_count--;
}

bool clickhouse_table_truncate(struct clickhouse_table *table, struct error *err)
{
    if (table->is_just_truncated)
        discard_uncommitted_rows(table);
    else
        table->is_just_truncated =
            clickhouse_table_begin_alter(table, err) && clickhouse_table_create_storage(table, err);
    return table->is_just_truncated;
}

void clickhouse_table_commit(struct clickhouse_table *table)
{
    table->committed_length = table->rows.len;
    table->has_sent_uncommitted_rows = table->is_just_truncated = false;
    if (!table->has_savepoint)
        return;
    layout_update_view(&table->layout);
    layout_release(&table->savepoint);
    table->has_savepoint = false;
    table->is_layout_unsaved = true;
}

void clickhouse_table_rollback(struct clickhouse_table *table)
{
    discard_uncommitted_rows(table);
    table->has_sent_uncommitted_rows = table->is_just_truncated = false;
    table->is_stored_version_known = false;
    memset(table->last_versions, 0, sizeof table->last_versions);
    if (!table->has_savepoint)
        return;
    layout_release(&table->layout);
    table->layout = table->savepoint;
    table->savepoint = (struct clickhouse_layout){0};
    table->has_savepoint = false;
}

void clickhouse_table_free(struct clickhouse_table *table)
{
    layout_release(&table->layout);
    layout_release(&table->savepoint);
    buf_release(&table->rows);
    arena_release(&table->partial_row_arena);
    free(table->partial_rows);
    free(table->source_label);
    free(table->name);
    free(table);
}
