/*
 * The documents of one transaction, by key, in bounded memory: a hash table whose chains run
 * through a spool file. A zeroed write set is empty and ready.
 */
#ifndef PGCDC_TARGET_KV_WRITE_SET_H
#define PGCDC_TARGET_KV_WRITE_SET_H

#include "base/spool.h"
#include "target/kv/adapter.h"

struct write_set {
    struct spool spool;
    struct spool_view view;
    uint64_t *buckets; /* each has the address of its last record: base + offset + 1 */
    uint64_t base;     /* increases with every reset, which thereby empties all buckets */
};

/* Receives an item, which is valid during the call until the next change to the write set. */
typedef bool kv_item_fn(void *context, const struct kv_item *item, struct error *err);

/* Returns the offset at which the next item will be stored. */
static inline uint64_t write_set_get_size(const struct write_set *set)
{
    return spool_get_size(&set->spool);
}

/* Adds `item`, which supersedes earlier ones with its key. It must not point into `set`. */
bool write_set_put(struct write_set *set, const struct kv_item *item, struct error *err);
/* Looks up the keyspace and key of `item`. If *is_found, it sets item->document, which is valid
 * until the next use of `set`. */
bool write_set_get(struct write_set *set, struct kv_item *item, bool *is_found, struct error *err);
/* Visits the latest item of each key, among those put between `start_offset` and this call. */
bool write_set_for_each(struct write_set *set, uint64_t start_offset, kv_item_fn *visit,
                        void *context, struct error *err);
/* Removes all items, and keeps the memory. */
void write_set_reset(struct write_set *set);
void write_set_release(struct write_set *set);

#endif
