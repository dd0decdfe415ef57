/* Compacts one table's row operations, or splits them where one depends on an earlier one. */
#include "target/postgres/dml_scheduler.h"

#include <stdlib.h>

/* The first 1/HEAD_DIVISOR of a list of at least LARGE_LIST_SIZE operations is sent separately. */
enum { LARGE_LIST_SIZE = 8192, HEAD_DIVISOR = 12 };

static const struct table_schema *get_schema(const struct dml_scheduler *scheduler)
{
    const struct bound_table *table = scheduler->dml->table;

    return table->schema;
}

/* Sends operations that do not depend on each other. */
static bool send_group(struct dml_scheduler *scheduler, struct operation_slice operations,
                       struct error *err)
{
    if (get_schema(scheduler)->key_count)
        return bulk_dml_send(scheduler->dml, operations, err);
    return keyless_lookup_rewrite(&scheduler->keyless_lookup, scheduler->dml, operations,
                                  &scheduler->located, err) &&
           bulk_dml_send(scheduler->dml, operation_slice_from_list(&scheduler->located), err);
}

/* A statement processes its rows in order, but does not see its own writes. */
static bool send_in_order(struct dml_scheduler *scheduler, const struct table_schema *schema,
                          struct operation_slice operations, struct error *err)
{
    size_t start = 0;

    map_clear(&scheduler->written_rows);
    for (size_t i = 0; i < operations.count; i++) {
        const struct row_operation *operation = &operations.items[i];

        if (operation->match &&
            map_get(&scheduler->written_rows,
                    row_get_identity(schema, operation->match, &scheduler->scratch))) {
            if (!send_group(scheduler,
                            (struct operation_slice){operations.items + start, i - start}, err))
                return false;
            map_clear(&scheduler->written_rows);
            start = i;
        }
        if (operation->values)
            *map_put(&scheduler->written_rows,
                     row_get_identity(schema, operation->values, &scheduler->scratch)) = scheduler;
    }
    return send_group(scheduler,
                      (struct operation_slice){operations.items + start, operations.count - start},
                      err);
}

/* Fills `compacted`, with the key of `schema` as row identity. Returns false if the operations must
 * be sent in order. */
static bool compact_operations(struct dml_scheduler *scheduler, const struct table_schema *schema,
                               const struct row_operation_list *operations)
{
    const struct bulk_dml *dml = scheduler->dml;

    scheduler->compactor.sorts_by_key = !dml->table->has_other_unique_index;
    scheduler->compactor.drops_outdated = dml->policy->versions_rows;
    return !(dml->write_mode & WRITE_ORDERED) &&
           compactor_compact(&scheduler->compactor, schema, operations, &scheduler->compacted);
}

/* Returns true if both rows lack the same columns, or if one is NULL. */
static bool has_same_columns(const struct table_schema *schema, const struct value *a,
                             const struct value *b)
{
    for (size_t i = 0; a && b && i < schema->column_count; i++)
        if ((a[i].kind == VALUE_ABSENT) != (b[i].kind == VALUE_ABSENT))
            return false;
    return true;
}

static bool send_pending(struct dml_scheduler *scheduler, struct error *err)
{
    struct operation_slice operations = operation_slice_from_list(&scheduler->pending);

    scheduler->pending.count = 0;
    return send_group(scheduler, operations, err);
}

static void add_pending(struct dml_scheduler *scheduler, const struct table_schema *schema,
                        struct row_operation operation)
{
    /* The compactor deletes each key that a row has passed through, but another leaf may use that
     * key too. */
    if (!operation.values && operation.change->op != 'd')
        return;
    if (operation.values && operation.values != operation.change->values) {
        size_t size = schema->column_count * sizeof *operation.values;

        operation.values = memcpy(arena_alloc(&scheduler->arena, size), operation.values, size);
    }
    row_operation_list_append(&scheduler->pending, operation);
}

/* Adds the operations of one leaf to `pending`. `match` has the columns that find a row, and is
 * NULL if all are inserts. */
static bool add_leaf_operations(struct dml_scheduler *scheduler,
                                struct row_operation_list operations, const struct value *match,
                                struct error *err)
{
    struct table_schema leaf_schema = *get_schema(scheduler);
    size_t *key = arena_alloc(&scheduler->arena, leaf_schema.column_count * sizeof *key);

    leaf_schema.key = key;
    for (size_t i = 0; match && i < leaf_schema.column_count; i++)
        if (match[i].kind != VALUE_ABSENT)
            key[leaf_schema.key_count++] = i;
    if (leaf_schema.key_count == leaf_schema.column_count)
        leaf_schema.key_count = 0;
    if (!compact_operations(scheduler, &leaf_schema, &operations))
        return send_pending(scheduler, err) &&
               send_in_order(scheduler, &leaf_schema, operation_slice_from_list(&operations), err);
    for (size_t i = 0; i < scheduler->compacted.count; i++)
        add_pending(scheduler, &leaf_schema, scheduler->compacted.items[i]);
    return true;
}

/* Orders operations by their partition, then by their line. */
static int compare_by_leaf(const void *left, const void *right)
{
    const struct row_change *a = ((const struct row_operation *)left)->change;
    const struct row_change *b = ((const struct row_operation *)right)->change;
    int order = (a->partition.len > b->partition.len) - (a->partition.len < b->partition.len);

    if (!order && a->partition.len)
        order = memcmp(a->partition.data, b->partition.data, a->partition.len);
    return order ? order : (a->line_number > b->line_number) - (a->line_number < b->line_number);
}

/* For a table without a key whose partitions have their own. Each leaf is compacted by its key.
 * Leaves with the same key columns are searched together, before a row that moves between them
 * exists twice. */
static bool send_by_leaf(struct dml_scheduler *scheduler, struct row_operation_list *operations,
                         struct error *err)
{
    const struct table_schema *schema = get_schema(scheduler);
    struct row_operation *end = operations->items + operations->count;
    const struct value *pending_match = NULL;

    scheduler->pending.count = 0;
    if (!(scheduler->dml->write_mode & WRITE_ORDERED))
        qsort(operations->items, operations->count, sizeof *operations->items, compare_by_leaf);
    for (struct row_operation *first = operations->items, *next = first; first < end;
         first = next) {
        struct span leaf = value_json(first->change->partition);
        const struct value *match = NULL;

        for (; next < end && span_equal(value_json(next->change->partition), leaf); next++) {
            if (!has_same_columns(schema, match, next->match))
                break;
            match = next->match ? next->match : match;
        }
        if ((!has_same_columns(schema, pending_match, match) && !send_pending(scheduler, err)) ||
            !add_leaf_operations(scheduler,
                                 (struct row_operation_list){first, (size_t)(next - first), 0},
                                 match, err))
            return false;
        pending_match = match ? match : pending_match;
    }
    return send_pending(scheduler, err);
}

static bool send_compacted(struct dml_scheduler *scheduler, const struct table_schema *schema,
                           struct row_operation_list operations, struct error *err)
{
    return compact_operations(scheduler, schema, &operations)
               ? send_group(scheduler, operation_slice_from_list(&scheduler->compacted), err)
               : send_in_order(scheduler, schema, operation_slice_from_list(&operations), err);
}

bool dml_scheduler_send(struct dml_scheduler *scheduler, struct row_operation_list *operations,
                        struct error *err)
{
    const struct table_schema *schema = get_schema(scheduler);
    bool has_only_inserts = true;

    if (!operations->count)
        return true;
    arena_reset(&scheduler->arena);
    for (const struct row_operation *operation = operations->items;
         operation < operations->items + operations->count; operation++) {
        if (operation->change->partition.kind && row_operation_has_partition_key(schema, operation))
            return send_by_leaf(scheduler, operations, err);
        has_only_inserts &= !operation->match;
    }
    if (has_only_inserts)
        return bulk_dml_send(scheduler->dml, operation_slice_from_list(operations), err);

    /* The server works on the head of the list while the rest is compacted. */
    size_t head_count = !scheduler->dml->write_mode && operations->count >= LARGE_LIST_SIZE
                            ? operations->count / HEAD_DIVISOR
                            : 0;
    return (!head_count ||
            send_compacted(scheduler, schema,
                           (struct row_operation_list){operations->items, head_count, 0}, err)) &&
           send_compacted(scheduler, schema,
                          (struct row_operation_list){operations->items + head_count,
                                                      operations->count - head_count, 0},
                          err);
}

void dml_scheduler_release(struct dml_scheduler *scheduler)
{
    compactor_release(&scheduler->compactor);
    keyless_lookup_release(&scheduler->keyless_lookup);
    map_release(&scheduler->written_rows);
    buf_release(&scheduler->scratch);
    arena_release(&scheduler->arena);
    row_operation_list_release(&scheduler->compacted);
    row_operation_list_release(&scheduler->located);
    row_operation_list_release(&scheduler->pending);
}
