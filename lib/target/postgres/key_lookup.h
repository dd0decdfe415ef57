/* Looks up which keys the target has, and rewrites row operations so that they act as upserts. */
#ifndef PGCDC_TARGET_POSTGRES_KEY_LOOKUP_H
#define PGCDC_TARGET_POSTGRES_KEY_LOOKUP_H

#include "apply/key_change_buffer.h"
#include "apply/metadata_columns.h"
#include "target/postgres/bulk_dml.h"

#define SQL_ROW_VERSION METADATA_POSITION_COLUMNS ", _cdc_deleted"

/* A zeroed list is empty. */
struct row_change_list {
    const struct row_change **items;
    size_t count;
    size_t capacity;
};

static inline void row_change_list_append(struct row_change_list *list,
                                          const struct row_change *change)
{
    if (list->count == list->capacity)
        list->items =
            mem_grow(list->items, &list->capacity, list->count + 1, sizeof(struct row_change *));
    list->items[list->count++] = change;
}

/* The working memory of key_lookup_rewrite(). A zeroed struct is ready. */
struct key_lookup {
    struct map key_states; /* by a key's identity, and by a row's location */
    struct arena arena;
    struct buf scratch;
    struct row_operation_list keys; /* the distinct keys to look up */
};

/*
 * Replaces `output` with operations that have the effect of `input` as upserts: each update finds
 * its row, and no insert finds its key. If the policy versions rows, it drops the operations that
 * are not newer, and appends the changes that need the key change buffer to `deferred`.
 */
bool key_lookup_rewrite(struct key_lookup *lookup, struct bulk_dml *dml,
                        const struct row_operation_list *input, struct row_operation_list *output,
                        struct row_change_list *deferred, struct error *err);
void key_lookup_release(struct key_lookup *lookup);

/* Returns the row version in the SQL_ROW_VERSION columns of `result`, from `first_column` on. */
struct row_version key_lookup_parse_version(const struct db_result *result, int row,
                                            int first_column);

#endif
