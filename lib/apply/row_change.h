/* Row changes as a target receives them: accepted by the guard, with values indexed by column. */
#ifndef PGCDC_APPLY_ROW_CHANGE_H
#define PGCDC_APPLY_ROW_CHANGE_H

#include "apply/name_mapping.h"
#include "apply/policy.h"
#include "state/partition_scope.h"

struct target_table;

#define NULL_VALUE ((struct value){"null", 4, VALUE_NULL, false})

/*
 * `values` and `old_values` have an entry for each column of the table's schema. A value is absent
 * only where it is unknown: an unchanged TOAST column, or a non-key column of a delete. Strings are
 * valid text.
 *
 *   op       values                  old_values, with a key      old_values, without a key
 *   r, c     the new row             NULL, or moved_from         NULL
 *   u        the new row             NULL, or the previous key   the whole old row
 *   d        the key, and `before`   NULL, or moved_to           the whole old row
 *   t, m     NULL                    NULL                        NULL
 *
 * If only the row's partition has a key, "the whole old row" is just that key. A key change is one
 * `u`, unless the target or the policy sets splits_key_changes.
 */
struct row_change {
    struct target_table *table; /* NULL for `m` */
    struct row_change *next;    /* the next change of the same table in the batch */
    struct value *values;
    struct value *old_values;
    struct change_position position;
    int64_t ts_ms;
    uint64_t xid;
    struct value partition;
    const struct partition_scope *scope; /* of a `t` that removes only some rows; else NULL */
    struct span line;                    /* the input line; both lines if a key change was joined */
    uint64_t line_number;
    char op;
    bool is_partial; /* a `c` or `u` with absent values; under the row guard also its `d` */
    /* The previous change of the row was lost, so the target's unchanged columns may be old. */
    bool is_predecessor_lost;
    bool is_superseded; /* set only by mark_superseded_updates() */
};

/* One table of the target, from table_ops.open() to table_ops.close(). */
struct target_table {
    struct table_schema *schema; /* the schema of its row changes, under the source's name */
    struct table_name name;      /* on the target */
    char *label;                 /* `name` formatted for messages */
    struct table_state *state;   /* its entry in the ledger */
    const struct apply_policy *policy;
    void *driver_data; /* owned by the target; NULL before the first open() */
    /* The target sets this to make the table stale. It completes "table T ...", and is borrowed. */
    const char *resync_reason;

    /* Set in a staging table: the table whose copy it receives. Its own `name` is unset. */
    struct target_table *destination;

    /* Its changes in the current batch, in source order. */
    struct row_change *first_change;
    struct row_change *last_change;
    size_t change_count;

    /* Private to the engine. */
    const char *slot;
    bool is_copy_pending; /* a snapshot or backfill will still deliver all of its rows */
    bool can_resync;      /* the producer copies it again if it becomes stale */
    bool is_open;
    int64_t snapshot_row_count; /* rows of an unordered snapshot since the last commit */
};

struct change_batch {
    struct row_change **changes; /* in source order */
    size_t count;
    struct target_table **tables; /* those with changes, ordered by their first change */
    size_t table_count;
};

/* Appends the key in `values` for a message, as in (id, kind)=(7, "a"). Shortens long values. */
void row_format_key(struct buf *out, const struct table_schema *schema, const struct value *values);

/*
 * Adds the table, key and position of `change` to `err`, the error with which the target rejected
 * it, and a hint that names --skip. Returns false.
 */
bool row_change_add_error_context(const struct row_change *change, struct error *err);

/*
 * Handles a partial change whose row the target lacks. Returns true if the target must skip it,
 * because a pending copy or a resync will deliver the row. Otherwise fails with a hint to copy the
 * table.
 */
bool row_change_handle_missing_row(const struct row_change *change, struct error *err);

#endif
