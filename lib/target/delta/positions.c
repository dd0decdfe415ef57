/* Reads the feeds' positions from their logs, without completing pending writes. */
#include "apply/feed_position.h"
#include "target/delta/delta.h"
#include "target/delta/feed_log.h"

static bool print_feed(struct span feed_id, struct span ledger, struct error *err)
{
    return feed_position_print(feed_id, ledger, 0, err);
}

bool delta_show_positions(const struct delta_options *options, struct error *err)
{
    struct object_store *store = object_store_open(&options->storage, err);
    bool ok = store && feed_log_visit_ledgers(store, print_feed, err);

    object_store_close(store);
    return ok;
}
