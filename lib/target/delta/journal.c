#include "target/delta/journal.h"

#include <stdlib.h>

#include "apply/datum_codec.h"
#include "apply/datum_plan.h"
#include "apply/metadata_columns.h"
#include "target/delta/merge.h"
#include "target/delta/migration.h"

/* What a merge allocates for an operation that is not an append. */
enum { MERGE_OVERHEAD_BYTES = 160, ALL_COLUMNS_FIT = -1 };

/* Adds `values` as one datum, and returns the index of a column that they do not fit. A match needs
 * only its key. An absent key value of a row is that of its match. */
static int encode_row(const struct delta_binding *binding, const struct value *values,
                      const struct value *match)
{
    const struct table_schema *schema = binding->schema;
    struct buf *journal = &binding->table->journal;

    if (!values) {
        datum_add_null(journal);
        return ALL_COLUMNS_FIT;
    }

    size_t start = datum_begin(journal);
    for (size_t i = 0; i < schema->column_count; i++) {
        const struct column *column = &schema->columns[i];
        struct value value =
            values[i].kind == VALUE_ABSENT && column->in_key && match ? match[i] : values[i];

        if (!match && schema->key_count && !column->in_key)
            datum_add_null(journal);
        else if (!datum_encode(binding->table->working.columns[i].type, column, value, journal))
            return (int)i;
    }
    datum_end(journal, start);
    return ALL_COLUMNS_FIT;
}

/* A journal matches all its rows by the same columns, so it is flushed when those change. They are
 * fewer than all only where a partition has a key and its table has none. */
static bool select_match_columns(const struct delta_binding *binding,
                                 const struct row_operation *operation, struct error *err)
{
    struct delta_table *table = binding->table;
    size_t column_count = binding->schema->column_count;
    bool is_same = true;

    for (size_t i = 0; i < column_count; i++)
        is_same &= (operation->match[i].kind != VALUE_ABSENT) ==
                   (!table->is_match_column || table->is_match_column[i]);
    if (is_same)
        return true;
    if (!delta_table_flush(table, err))
        return false;
    if (row_operation_has_partition_key(binding->schema, operation)) {
        table->is_match_column = mem_alloc_zeroed(column_count, sizeof(bool));
        for (size_t i = 0; i < column_count; i++)
            table->is_match_column[i] = operation->match[i].kind != VALUE_ABSENT;
    }
    return true;
}

static bool add_operation(const struct target_table *target_table,
                          const struct row_operation *operation, struct error *err)
{
    const struct delta_binding *binding = target_table->driver_data;
    struct delta_table *table = binding->table;
    bool is_append = !operation->match && (table->is_replacing || !binding->schema->key_count);
    int flags = (is_append ? MERGE_APPEND : 0) | (operation->is_partial ? MERGE_PARTIAL : 0) |
                (target_table->is_copy_pending ? MERGE_MAY_LACK_ROW : 0);

    for (;;) {
        if (operation->match && !binding->schema->key_count &&
            !select_match_columns(binding, operation, err))
            return false;

        size_t start = table->journal.len;
        buf_add_char(&table->journal, (char)flags);

        int misfit = encode_row(binding, operation->match, NULL);
        if (misfit == ALL_COLUMNS_FIT)
            misfit = encode_row(binding, operation->values,
                                operation->match ? operation->match : operation->values);
        if (misfit == ALL_COLUMNS_FIT) {
            table->journal_memory +=
                table->journal.len - start + (is_append ? 0 : MERGE_OVERHEAD_BYTES);
            return true;
        }
        table->journal.len = start;
        if (!column_check_widening(target_table, &binding->schema->columns[misfit],
                                   table->working.columns[misfit].type, err) ||
            !delta_widen_column(table, (size_t)misfit, err))
            return false;
    }
}

bool delta_journal_add_changes(struct target_table *target_table, struct error *err)
{
    struct delta_table *table = ((struct delta_binding *)target_table->driver_data)->table;
    struct arena arena = {0};
    struct buf scratch = {0};
    bool ok = true;

    table->is_modified = true;
    for (const struct row_change *change = target_table->first_change; ok && change;
         change = change->next) {
        struct row_operation operation =
            metadata_build_operation(target_table->policy->metadata_kind, change, &arena, &scratch);

        ok = add_operation(target_table, &operation, err) ||
             row_change_add_error_context(change, err);
        arena_reset(&arena);
    }
    arena_release(&arena);
    buf_release(&scratch);
    /* Only now can the table still be marked stale. */
    ok = ok && (!table->is_match_column || delta_table_flush(table, err));
    if (table->is_ambiguous)
        target_table->resync_reason = RESYNC_AMBIGUOUS_PARTITION_KEY;
    table->is_ambiguous = false;
    return ok;
}
