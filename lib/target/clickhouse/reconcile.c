/* Brings the views and storages of a feed in line with its stored layouts. */
#include <stdlib.h>

#include "base/hash.h"
#include "target/clickhouse/database.h"
#include "target/clickhouse/types.h"

/* The comment of a view is this, its storage, and a hash of its query. */
#define VIEW_COMMENT_PREFIX "pgcdc: "

struct server_table {
    char *name;
    char *comment;
    bool is_used;
};

struct server_table_list {
    struct server_table *items;
    size_t count;
    size_t capacity;
    struct map by_name;
};

static bool list_server_tables(struct clickhouse_client *client, struct server_table_list *list,
                               struct error *err)
{
    struct buf sql = {0};
    struct span rows, name, comment;

    buf_add_text(&sql,
                 "SELECT name, comment FROM system.tables WHERE database = currentDatabase()");
    if (!clickhouse_run(client, &sql, &rows, err))
        return false;
    while (clickhouse_consume_string(&rows, &name) && clickhouse_consume_string(&rows, &comment)) {
        list->items = mem_grow(list->items, &list->capacity, list->count + 1, sizeof *list->items);
        list->items[list->count++] =
            (struct server_table){mem_copy_span(name.data, name.len),
                                  .comment = mem_copy_span(comment.data, comment.len)};
    }
    for (size_t i = 0; i < list->count; i++)
        *map_put(&list->by_name, span_from_text(list->items[i].name)) = &list->items[i];
    /* A process that has lost the feed would drop the storages of its successor. */
    return map_get(&list->by_name, span_from_text(client->lock_table)) ||
           clickhouse_refuse_lost_lock(err);
}

static struct server_table *find_server_table(const struct server_table_list *list,
                                              const char *name)
{
    return name ? map_get(&list->by_name, span_from_text(name)) : NULL;
}

static bool drop_table(struct clickhouse_client *client, const char *name, struct error *err)
{
    struct buf sql = {0};

    buf_add_text(&sql, "DROP TABLE IF EXISTS ");
    clickhouse_add_identifier(&sql, name);
    /* By default, ClickHouse refuses to drop more than 50 GB. */
    buf_add_text(&sql, " SETTINGS max_table_size_to_drop = 0");
    return clickhouse_run(client, &sql, NULL, err);
}

static bool drop_stored_columns(const struct clickhouse_table *table, struct error *err)
{
    const struct clickhouse_layout *layout = &table->layout;
    struct buf sql = {0};

    if (!layout->dropped_count)
        return true;
    buf_printf(&sql, "ALTER TABLE %s", layout->storage);
    for (size_t i = 0; i < layout->dropped_count; i++)
        buf_printf(&sql,
                   "%s DROP COLUMN IF EXISTS `%s`, DROP COLUMN IF EXISTS `%s" NULL_FLAG_SUFFIX "`",
                   i ? "," : "", layout->dropped_names[i], layout->dropped_names[i]);
    buf_add_text(&sql, " SETTINGS alter_sync = 0, mutations_sync = 0");
    return clickhouse_run(table->client, &sql, NULL, err);
}

static bool update_view(const struct clickhouse_table *table, const struct server_table *view,
                        struct error *err)
{
    const struct clickhouse_layout *layout = &table->layout;
    char *comment = mem_format(VIEW_COMMENT_PREFIX "%s %016" PRIx64, layout->visible_storage,
                               hash_compute_stable(span_from_text(layout->view_query)));
    bool ok = true;

    if (!view || strcmp(view->comment, comment) != 0) {
        struct buf sql = {0};

        buf_add_text(&sql, "CREATE OR REPLACE VIEW ");
        clickhouse_add_identifier(&sql, table->name);
        buf_printf(&sql, " AS (%s) COMMENT '%s'", layout->view_query, comment);
        ok = clickhouse_run(table->client, &sql, NULL, err) && drop_stored_columns(table, err);
    }
    free(comment);
    return ok;
}

static bool reconcile_table(const struct clickhouse_database *database,
                            struct clickhouse_table *table, const struct server_table_list *list,
                            bool is_loading, struct error *err)
{
    const struct server_table *view = find_server_table(list, table->name);
    struct server_table *storage = find_server_table(list, table->layout.storage);
    struct server_table *visible_storage = find_server_table(list, table->layout.visible_storage);
    bool is_own_view = view && text_has_prefix(view->comment, VIEW_COMMENT_PREFIX);

    if (!table->layout.storage)
        return !table->is_renamed || !is_own_view || drop_table(table->client, table->name, err);
    if (is_loading && (!storage || !visible_storage || (view && !is_own_view)))
        layout_release(&table->layout);
    if (!table->layout.storage || !storage || !visible_storage)
        return true;
    storage->is_used = visible_storage->is_used = true;
    return strcmp(table->layout.owner, database->feed_id) != 0 || update_view(table, view, err);
}

bool clickhouse_reconcile(struct clickhouse_database *database, bool is_loading, struct error *err)
{
    struct server_table_list list = {0};
    bool ok = list_server_tables(&database->client, &list, err);

    for (size_t i = 0; ok && i < database->table_count; i++)
        ok = reconcile_table(database, database->tables[i], &list, is_loading, err);
    for (size_t i = 0; i < list.count; i++) {
        struct server_table *table = &list.items[i];

        if (ok && !table->is_used && text_has_prefix(table->name, STORAGE_PREFIX) &&
            strcmp(table->comment, database->feed_id) == 0)
            ok = drop_table(&database->client, table->name, err);
        else if (is_loading && !text_has_prefix(table->comment, VIEW_COMMENT_PREFIX))
            clickhouse_get_table(database, table->name)->is_foreign = true;
        free(table->name);
        free(table->comment);
    }
    free(list.items);
    map_release(&list.by_name);
    return ok;
}
