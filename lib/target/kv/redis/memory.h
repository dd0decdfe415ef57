/* Checks that a transaction fits into the memory of Redis, which would otherwise evict keys. */
#ifndef PGCDC_TARGET_KV_REDIS_MEMORY_H
#define PGCDC_TARGET_KV_REDIS_MEMORY_H

#include "target/kv/write_set.h"

/* The memory state of a server. Sizes are in bytes. */
struct redis_memory {
    int64_t limit;    /* maxmemory; 0 if there is none */
    int64_t capacity; /* what an empty server would have free */
    int64_t available;
    bool is_volatile; /* it has no append-only file */
    bool evicts;
    bool may_have_evicted; /* keys without a time to live */
};

/* Parses the reply to INFO. With `allows_eviction`, evictable keys count as available memory. */
struct redis_memory redis_memory_parse_info(const char *info, bool allows_eviction);
/* Fails unless `required` bytes are available. */
bool redis_memory_require(const struct redis_memory *memory, int64_t required, struct error *err);
/* Fails unless the transaction fits. If it fits only in chunks, lowers plan->chunk_size and sets
 * plan->is_chunked. Sets *chunk_cost to the memory that each chunk with documents needs, or to 0.
 */
bool redis_memory_plan_delivery(const struct redis_memory *memory, struct kv_delivery_plan *plan,
                                int64_t *chunk_cost, struct error *err);

#endif
