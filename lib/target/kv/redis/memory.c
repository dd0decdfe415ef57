/* Estimates the memory that a transaction needs, and compares it with the output of INFO. */
#include "target/kv/redis/memory.h"

#include <stdlib.h>

#include "base/units.h"

enum {
    /* Two object headers, the argument slots, the hash table entry and its buckets. */
    DOCUMENT_OVERHEAD = 150,
    REMOVAL_OVERHEAD = 50,
    QUERY_BUFFER_SIZE = 512 * KIB,
    MIN_CHUNK_COST = 64 * KIB,
};

struct redis_memory_estimate {
    int64_t payload_size; /* as kv_delivery_plan.chunk_size counts it */
    int64_t document_count;
    int64_t document_cost;
    int64_t removal_cost;
};

/* Returns the value after "NAME:", or "". */
static const char *find_info_field(const char *info, const char *name)
{
    char *prefix = mem_format("\n%s:", name);
    const char *line = strstr(info, prefix);
    const char *value = line ? line + strlen(prefix) : "";

    free(prefix);
    return value;
}

static int64_t get_info_number(const char *info, const char *name)
{
    return strtoll(find_info_field(info, name), NULL, 10);
}

static bool has_eviction_policy(const char *info, const char *prefix)
{
    return strncmp(find_info_field(info, "maxmemory_policy"), prefix, strlen(prefix)) == 0;
}

struct redis_memory redis_memory_parse_info(const char *info, bool allows_eviction)
{
    struct redis_memory memory = {
        .limit = get_info_number(info, "maxmemory"),
        .is_volatile = *find_info_field(info, "aof_enabled") == '0',
        .evicts = has_eviction_policy(info, "allkeys") || has_eviction_policy(info, "volatile"),
        /* The policy may have been changed since. */
        .may_have_evicted =
            has_eviction_policy(info, "allkeys") ||
            (!has_eviction_policy(info, "volatile") && get_info_number(info, "evicted_keys") > 0),
    };
    int64_t used =
        get_info_number(info, "used_memory") - get_info_number(info, "mem_not_counted_for_evict");

    memory.capacity = memory.limit - get_info_number(info, "used_memory_startup");
    memory.available = memory.evicts && allows_eviction ? memory.capacity
                       : used < memory.limit            ? memory.limit - used
                                                        : 0;
    return memory;
}

bool redis_memory_require(const struct redis_memory *memory, int64_t required, struct error *err)
{
    bool can_fit = required <= memory->capacity;

    if (!memory->limit || required <= memory->available)
        return true;
    /* Only a server that does not evict gets free memory again when keys expire or are deleted. */
    error_set(err, can_fit && !memory->evicts ? STATUS_RETRY : STATUS_PERMANENT,
              "Redis is out of memory (OOM): the write needs about %s, and %s of maxmemory %s is "
              "available",
              format_size(required).text, format_size(memory->available).text,
              format_size(memory->limit).text);
    if (memory->evicts)
        error_detail(err, "It was not sent, because Redis would evict other keys to make room.");
    return error_hint(err, "Raise maxmemory, delete keys, or publish fewer rows%s.",
                      can_fit && memory->evicts ? "; or add --allow-eviction" : "");
}

/* The allocator rounds sizes up by at most a quarter. A stored key is copied from its argument. */
static bool add_item_cost(void *context, const struct kv_item *item, struct error *err)
{
    struct redis_memory_estimate *estimate = context;
    int64_t key_size =
        (int64_t)(item->keyspace->prefix.len + item->key.len + item->keyspace->suffix.len);

    (void)err;
    estimate->payload_size += (int64_t)(item->key.len + item->document.len);
    if (item->document.data) {
        estimate->document_count++;
        estimate->document_cost +=
            (2 * key_size + (int64_t)item->document.len) * 5 / 4 + DOCUMENT_OVERHEAD;
    } else {
        estimate->removal_cost += key_size * 5 / 4 + REMOVAL_OVERHEAD;
    }
    return true;
}

static int64_t add_query_buffer(int64_t cost)
{
    return cost + (cost < QUERY_BUFFER_SIZE ? cost : QUERY_BUFFER_SIZE);
}

bool redis_memory_plan_delivery(const struct redis_memory *memory, struct kv_delivery_plan *plan,
                                int64_t *chunk_cost, struct error *err)
{
    struct redis_memory_estimate estimate = {0};

    *chunk_cost = 0;
    if (!memory->limit)
        return true;
    if (!write_set_for_each(plan->write_set, 0, add_item_cost, &estimate, err))
        return false;

    int64_t total_cost = estimate.document_cost + estimate.removal_cost;
    bool only_removes = !estimate.document_count;
    if (!total_cost || (!plan->is_chunked && add_query_buffer(total_cost) <= memory->available))
        return true;
    if (!plan->is_snapshot && !(only_removes && plan->is_idempotent))
        return redis_memory_require(memory, add_query_buffer(total_cost), err);

    /* Each chunk frees the documents that it overwrites, assumed to be as large as the new ones. */
    int64_t added_count = estimate.document_count - plan->replaced_count;
    int64_t growth = only_removes || added_count <= 0
                         ? 0
                         : estimate.document_cost / estimate.document_count * added_count;
    int64_t cost = (memory->available - growth) / 4;

    cost = cost < MIN_CHUNK_COST ? MIN_CHUNK_COST : cost;
    cost = cost < total_cost ? cost : total_cost;

    size_t chunk_size =
        (size_t)((double)cost / (double)total_cost * (double)estimate.payload_size) + 1;
    if (chunk_size < plan->chunk_size)
        plan->chunk_size = chunk_size;
    else
        cost = (int64_t)((double)cost * (double)plan->chunk_size / (double)chunk_size);
    plan->is_chunked = true;
    *chunk_cost = only_removes ? 0 : add_query_buffer(cost);
    return only_removes || redis_memory_require(memory, growth + *chunk_cost, err);
}
