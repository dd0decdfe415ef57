#include "capture/snapshot/range_list.h"

#include <stdlib.h>

#include "base/map.h"
#include "base/units.h"

#define MIN_RANGE_BYTES (512 * KIB)
#define MAX_RANGE_BYTES (64 * MIB)

enum { RANGES_PER_JOB = 4 };

/* Limits `value` to the range from `low` to `high`. Returns `low` if the range is empty. */
static int64_t clamp_value(int64_t value, int64_t low, int64_t high)
{
    if (value > high)
        value = high;
    return value < low ? low : value;
}

/* Even an empty relation gets a range, because its scan detects a rewrite. */
static void add_ranges(struct range_list *list, const struct scan_relation *relation,
                       int64_t first_block, int64_t range_bytes)
{
    int64_t block_count = relation->block_count - first_block;
    int64_t range_count =
        relation->has_tids ? clamp_value(relation->byte_count / range_bytes, 1, block_count) : 1;

    list->items = mem_grow(list->items, &list->capacity, list->count + (size_t)range_count,
                           sizeof *list->items);
    for (int64_t i = 0; i < range_count; i++) {
        struct block_range blocks = {first_block + block_count * i / range_count,
                                     first_block + block_count * (i + 1) / range_count};

        list->items[list->count++] =
            (struct copy_range){relation, blocks, .next_block = blocks.begin};
    }
}

struct range_list range_list_build(const struct scan_table *table,
                                   const struct snapshot_table_options *options, size_t jobs)
{
    struct range_list list = {0};
    struct map selected_leaves = {0};
    struct snapshot_cursor resume = options->resume;
    int64_t range_bytes =
        jobs == 1 ? INT64_MAX
                  : clamp_value(scan_table_get_byte_count(table) / (RANGES_PER_JOB * (int64_t)jobs),
                                MIN_RANGE_BYTES, MAX_RANGE_BYTES);

    for (size_t i = 0; i < options->leaf_count; i++)
        *map_put(&selected_leaves, MAP_KEY(options->leaves[i])) = &selected_leaves;
    for (size_t i = 0; i < table->relation_count; i++) {
        const struct scan_relation *relation = &table->relations[i];
        bool is_selected =
            !options->leaf_count || map_get(&selected_leaves, MAP_KEY(relation->oid));
        int64_t first_block = relation->oid == resume.leaf ? resume.block : 0;

        if (relation->leaf_oids || (is_selected && relation->oid >= resume.leaf))
            add_ranges(&list, relation, clamp_value(first_block, 0, relation->block_count),
                       range_bytes);
    }
    map_release(&selected_leaves);
    return list;
}

void range_list_release(struct range_list *list)
{
    free(list->items);
    *list = (struct range_list){0};
}

struct snapshot_cursor range_list_record_progress(struct range_list *list, struct copy_range *range,
                                                  int64_t next_block)
{
    range->next_block = next_block;
    range->is_written = next_block == range->blocks.end;
    while (list->written_count + 1 < list->count && list->items[list->written_count].is_written)
        list->written_count++;

    const struct copy_range *first_open = &list->items[list->written_count];

    return (struct snapshot_cursor){first_open->relation->oid, first_open->relation->file,
                                    first_open->next_block};
}
