/*
 * Writes through the bulk API. Its response has status 200 whatever became of the items, so each
 * item's status is checked. No key occurs twice in a transaction, so items can be retried alone.
 */
#ifndef PGCDC_TARGET_KV_OPENSEARCH_BULK_H
#define PGCDC_TARGET_KV_OPENSEARCH_BULK_H

#include "target/kv/opensearch/index.h"

struct opensearch_bulk;

/* Returns an empty writer. It borrows its arguments, and reads the revision and --skip of
 * `adapter`. */
struct opensearch_bulk *bulk_new(const struct kv_adapter *adapter, struct http_client *http,
                                 struct opensearch_indexes *indexes);
void bulk_free(struct opensearch_bulk *bulk);

/* Queues `item`, after flushing the queue if it is full. */
bool bulk_add_item(struct opensearch_bulk *bulk, const struct kv_item *item, struct error *err);
/* Sends all queued items, and retries those that fail transiently. */
bool bulk_flush(struct opensearch_bulk *bulk, struct error *err);
/* Drops the queued items. */
void bulk_discard(struct opensearch_bulk *bulk);

#endif
