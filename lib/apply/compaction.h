/* Compacts one table's changes into at most one operation per row, so that they can run in bulk. */
#ifndef PGCDC_APPLY_COMPACTION_H
#define PGCDC_APPLY_COMPACTION_H

#include "apply/row_change.h"
#include "base/map.h"

/* The insert (no `match`), delete (no `values`) or update of one row. Both are indexed by column.
 */
struct row_operation {
    const struct value *match;       /* finds the row: by its key, or else by all columns */
    const struct value *values;      /* the new row; an absent value keeps its old one */
    const struct row_change *change; /* the last change that contributed to it */
    bool changes_key;                /* `values` would not find the row that `match` finds */
    bool is_partial;                 /* some of `values` are absent */
};

/* A zeroed list is empty. */
struct row_operation_list {
    struct row_operation *items;
    size_t count;
    size_t capacity;
};

static inline void row_operation_list_append(struct row_operation_list *list,
                                             struct row_operation operation)
{
    if (list->count == list->capacity)
        list->items = mem_grow(list->items, &list->capacity, list->count + 1, sizeof operation);
    list->items[list->count++] = operation;
}

void row_operation_list_release(struct row_operation_list *list);

/*
 * Returns the operation for an `r`, `c`, `u` or `d` change of an input whose key changes are not
 * split. A partial `c` becomes an update.
 */
struct row_operation row_operation_from_change(const struct row_change *change);

/* Returns true if `schema` has no key, and `operation` has only the key of the row's partition. */
bool row_operation_has_partition_key(const struct table_schema *schema,
                                     const struct row_operation *operation);
/* The resync reason if such an operation matches several rows. */
#define RESYNC_AMBIGUOUS_PARTITION_KEY \
    "has a key only in each partition, and the target cannot tell them apart"

/*
 * Returns bytes that are equal exactly for rows with equal keys, or for equal rows if `schema` has
 * no key. They are borrowed from `values` or from `scratch`, which it overwrites.
 */
struct span row_get_identity(const struct table_schema *schema, const struct value *values,
                             struct buf *scratch);
/* Appends a JSON object of the `values` that are not absent. */
void row_format_json(const struct table_schema *schema, const struct value *values,
                     struct buf *out);

/* A zeroed compactor is ready. It keeps its memory between calls. */
struct compactor {
    bool sorts_by_key;   /* sort each kind of operation by key, not by its row's last change */
    bool drops_outdated; /* drop an operation that is not newer than its row's previous one */

    /* Private. */
    struct map slots;
    struct arena arena;
    struct buf scratch;
    struct compacted_row *rows;
    size_t row_count;
    size_t row_capacity;
};

/*
 * Replaces `output` with deletes, then key changes, updates and inserts, valid until the next call.
 * In that order they are equivalent to `input`, provided that every update finds its row and no new
 * key exists already. Returns false if `input` updates a row that it has deleted; the caller must
 * then apply `input` itself.
 */
bool compactor_compact(struct compactor *compactor, const struct table_schema *schema,
                       const struct row_operation_list *input, struct row_operation_list *output);
void compactor_release(struct compactor *compactor);

#endif
