/* Reads the feeds' positions from the state table, without creating it or taking a feed over. */
#include "apply/feed_position.h"
#include "target/clickhouse/clickhouse.h"
#include "target/clickhouse/database.h"
#include "target/clickhouse/types.h"

static bool print_feeds(struct clickhouse_client *client, struct error *err)
{
    struct buf sql = {0};
    struct span rows, feed_id, ledger;

    buf_add_text(&sql, "SELECT name FROM system.tables WHERE database = currentDatabase() AND "
                       "name = '" CLICKHOUSE_STATE_TABLE "'");
    if (!clickhouse_run(client, &sql, &rows, err))
        return false;
    if (!rows.len)
        return true;
    buf_add_text(&sql,
                 "SELECT name, state FROM " CLICKHOUSE_STATE_TABLE " FINAL WHERE kind = 'feed'");
    if (!clickhouse_run(client, &sql, &rows, err))
        return false;
    while (rows.len) {
        if (!clickhouse_consume_string(&rows, &feed_id) ||
            !clickhouse_consume_string(&rows, &ledger))
            return error_set(err, STATUS_RETRY,
                             "incomplete result from table " CLICKHOUSE_STATE_TABLE);
        if (!feed_position_print(feed_id, ledger, 0, err))
            return false;
    }
    return true;
}

bool clickhouse_show_positions(const struct clickhouse_options *options, struct error *err)
{
    struct clickhouse_client client = {0};

    clickhouse_client_init(&client, &options->server, options->ca_file);

    bool ok = clickhouse_check_server(&client, err) && print_feeds(&client, err);
    clickhouse_client_release(&client);
    return ok;
}
