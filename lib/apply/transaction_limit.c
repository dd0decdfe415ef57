#include "apply/transaction_limit.h"

#include "base/map.h"

/* A PostgreSQL server with default settings has room for about 6400 locks, and DDL takes 8. */
enum { MAX_TABLES = 100, HASH_BITS = 16 };

/* A row of this size may have TOAST values, which lock two more relations. */
enum { TOAST_THRESHOLD_BYTES = 2000 };

/* Returns a hash of the table and partition of `item`, or 0 if it has none. */
static uint64_t hash_item_table(const struct input_item *item)
{
    if (item->kind != EVENT_CHANGE)
        return (uintptr_t)item->input_schema;

    struct value partition = item->change->change.partition;

    return (uintptr_t)item->change->input_schema +
           (value_is_set(partition) ? map_hash(value_json(partition)) : 0);
}

/* Returns true if `item` locks no more than an open table and its indexes. */
static bool is_plain_write(const struct input_item *item)
{
    const struct bound_change *bound = item->kind == EVENT_CHANGE ? item->change : NULL;

    return bound && bound->input_schema && bound->input_schema->decision.table &&
           bound->change.op != 't' && bound->change.line.len < TOAST_THRESHOLD_BYTES;
}

/* The count is approximate, because a bit set costs less for each row than a hash table. */
size_t transaction_limit_find_end(const struct input_batch *batch, size_t from, size_t to,
                                  size_t max_open_tables)
{
    if (to - from <= MAX_TABLES)
        return to;

    uint64_t seen[(1 << HASH_BITS) / 64] = {0};
    size_t open_limit = max_open_tables > MAX_TABLES ? max_open_tables : MAX_TABLES;
    /* Each table uses its share of the product of both limits. */
    size_t used = 0;

    for (size_t i = from; i < to; i++) {
        const struct input_item *item = &batch->items[i];
        bool is_plain = open_limit > MAX_TABLES && is_plain_write(item);
        uint64_t bit =
            (hash_item_table(item) + is_plain) * UINT64_C(0x9E3779B97F4A7C15) >> (64 - HASH_BITS);
        uint64_t mask = UINT64_C(1) << bit % 64;

        if (!(seen[bit / 64] & mask))
            used += is_plain ? MAX_TABLES : open_limit;
        seen[bit / 64] |= mask;
        if (used > MAX_TABLES * open_limit && item->kind == EVENT_CHECKPOINT)
            return i + 1;
    }
    return to;
}
