/*
 * Adding, dropping and renaming columns leaves the rows where they are. ClickHouse cannot change
 * the type or the order of a key, and other type changes could not be undone, so those copy the
 * rows.
 */
#include "target/clickhouse/migration.h"

#include <stdlib.h>

#include "apply/datum_plan.h"
#include "target/clickhouse/local_predicate.h"
#include "target/clickhouse/predicate_sql.h"
#include "target/clickhouse/types.h"

/* Adds the value that the planned column has in the rows of `old`, after its null flag if it has
 * one. */
static void add_column_source(struct buf *sql, const struct planned_datum_column *planned,
                              const struct clickhouse_layout *old)
{
    if (planned->old_index < 0) {
        if (planned->type.is_list)
            buf_add_text(sql, planned->fill.len ? "0, " : "1, ");
        if (planned->fill.len)
            clickhouse_add_constant(sql, planned->type, buf_get_span(&planned->fill));
        else
            buf_add_text(sql, planned->type.is_list ? "[]" : "NULL");
        return;
    }

    const struct stored_column *column = &old->columns[planned->old_index];
    char *name = mem_format("`%s`", column->stored_name);
    bool loses_flag = column->type.is_list && !planned->type.is_list;

    if (column->type.is_list)
        buf_printf(
            sql, loses_flag ? "if(`%s" NULL_FLAG_SUFFIX "`, NULL, " : "`%s" NULL_FLAG_SUFFIX "`, ",
            column->stored_name);
    clickhouse_add_conversion(sql, name, column->type, planned->type);
    buf_add_text(sql, loses_flag ? ")" : "");
    free(name);
}

/* Copies the current rows of `old` into a new storage. Only a history needs their versions.
 * `removal`, unless it is NULL, is the condition of the rows to leave out. */
static bool rebuild_storage(struct clickhouse_table *table, const struct datum_plan *plan,
                            const struct clickhouse_layout *old, const char *removal,
                            struct error *err)
{
    struct buf sql = {0};

    if (!clickhouse_table_create_storage(table, err))
        return false;
    buf_printf(&sql, "INSERT INTO %s (", table->layout.storage);
    layout_add_columns_sql(&sql, &table->layout, COLUMN_NAMES);
    buf_add_text(&sql, ") SELECT ");
    for (size_t i = 0; i < plan->count; i++) {
        add_column_source(&sql, &plan->columns[i], old);
        buf_add_text(&sql, ", ");
    }
    buf_printf(&sql, "%s, 1%s FROM ",
               old->kind == STORAGE_HISTORY ? "_version" : "rowNumberInAllBlocks()",
               table->layout.kind == STORAGE_KEYED ? "" : ", 0");
    layout_add_current_rows_sql(&sql, old);
    if (removal)
        buf_printf(&sql, " %s NOT %s", old->kind == STORAGE_KEYLESS ? "WHERE" : "AND", removal);
    return clickhouse_run_long(table->client, &sql, err);
}

/* A default gives the existing rows their value. After a crash, the column may exist already. */
static bool add_stored_column(struct clickhouse_table *table, const struct stored_column *column,
                              const struct planned_datum_column *planned, struct error *err)
{
    struct buf sql = {0};

    buf_printf(&sql, "ALTER TABLE %s ", table->layout.storage);
    if (column->type.is_list)
        buf_printf(&sql, "ADD COLUMN IF NOT EXISTS `%s" NULL_FLAG_SUFFIX "` UInt8 DEFAULT %d, ",
                   column->stored_name, !planned->fill.len);
    buf_printf(&sql, "ADD COLUMN IF NOT EXISTS `%s` ", column->stored_name);
    clickhouse_add_type(&sql, column->type, true);
    if (planned->fill.len) {
        buf_add_text(&sql, " DEFAULT ");
        clickhouse_add_constant(&sql, column->type, buf_get_span(&planned->fill));
    }
    return clickhouse_run(table->client, &sql, NULL, err);
}

static bool needs_rebuild(const struct datum_plan *plan, const struct clickhouse_layout *old,
                          const struct clickhouse_layout *layout)
{
    int key_count_difference = 0;

    for (size_t i = 0; i < old->column_count; i++)
        key_count_difference += old->columns[i].key_position > 0;
    for (size_t i = 0; i < plan->count; i++) {
        const struct stored_column *column = &layout->columns[i];
        const struct stored_column *old_column =
            plan->columns[i].old_index < 0 ? NULL : &old->columns[plan->columns[i].old_index];

        if (old_column ? old_column->key_position != column->key_position ||
                             !datum_type_equals(old_column->type, column->type)
                       : column->key_position)
            return true;
        key_count_difference -= column->key_position > 0;
    }
    return key_count_difference || old->kind != layout->kind ||
           !nullable_text_equals(old->owner, layout->owner);
}

/* Returns a layout like `old` with the planned columns, whose key positions are not set yet. */
static struct clickhouse_layout build_layout(const struct datum_plan *plan,
                                             const struct clickhouse_layout *old)
{
    struct clickhouse_layout draft = *old;
    struct clickhouse_layout used_names = layout_copy(old);

    draft.column_count = 0;

    struct clickhouse_layout layout = layout_copy(&draft);
    bool *is_kept = mem_alloc_zeroed(old->column_count, sizeof *is_kept);

    for (size_t i = 0; i < plan->count; i++) {
        const struct planned_datum_column *planned = &plan->columns[i];
        char *stored_name = planned->old_index < 0
                                ? layout_choose_stored_name(&used_names, planned->name)
                                : mem_copy_text(old->columns[planned->old_index].stored_name);

        layout_add_column(&layout,
                          (struct stored_column){planned->name, stored_name, planned->type,
                                                 .shows_null_flag = planned->type.is_list});
        if (planned->old_index < 0)
            layout_add_dropped_name(&used_names, stored_name);
        else
            is_kept[planned->old_index] = true;
        free(stored_name);
    }
    for (size_t i = 0; i < old->column_count; i++)
        if (!is_kept[i])
            layout_add_dropped_name(&layout, old->columns[i].stored_name);
    layout_release(&used_names);
    free(is_kept);
    return layout;
}

static bool is_same_layout(const struct clickhouse_layout *a, const struct clickhouse_layout *b)
{
    struct buf a_text = {0};
    struct buf b_text = {0};

    layout_format(a, &a_text);
    layout_format(b, &b_text);

    bool is_same = a_text.len && span_equal(buf_get_span(&a_text), buf_get_span(&b_text));
    buf_release(&a_text);
    buf_release(&b_text);
    return is_same;
}

/* Makes `layout`, which it steals, that of `table`, and gives its storage the rows of the old one.
 */
static bool switch_layout(struct clickhouse_table *table, struct clickhouse_layout layout,
                          const struct datum_plan *plan, bool keeps_rows, struct error *err)
{
    bool is_unchanged = keeps_rows && is_same_layout(&table->layout, &layout);

    if (is_unchanged || !clickhouse_table_begin_alter(table, err)) {
        layout_release(&layout);
        return is_unchanged;
    }

    struct clickhouse_layout old = table->layout;
    bool ok = true;

    table->layout = layout;
    if (!keeps_rows)
        ok = clickhouse_table_create_storage(table, err);
    else if (needs_rebuild(plan, &old, &layout))
        ok = rebuild_storage(table, plan, &old, NULL, err);
    else
        for (size_t i = 0; ok && i < plan->count; i++)
            ok = plan->columns[i].old_index >= 0 ||
                 add_stored_column(table, &layout.columns[i], &plan->columns[i], err);
    layout_release(&old);
    return ok;
}

/* Plans the columns of `layout` as the continuation of the stored ones. */
static void plan_same_columns(struct datum_plan *plan, const struct clickhouse_layout *layout)
{
    for (size_t i = 0; i < layout->column_count; i++)
        datum_plan_append(plan, layout->columns[i].name, layout->columns[i].type, (int)i);
}

bool clickhouse_remove_rows(struct clickhouse_table *table, const struct row_predicate *predicate,
                            struct error *err)
{
    if (!predicate)
        return clickhouse_table_truncate(table, err);
    if (!clickhouse_table_begin_alter(table, err))
        return false;

    struct clickhouse_layout old = layout_copy(&table->layout);
    struct datum_plan plan = {0};
    struct buf condition = {0};

    plan_same_columns(&plan, &old);

    bool ok = clickhouse_add_predicate(&condition, predicate, &old);
    if (!ok) {
        condition.len = 0;
        ok = clickhouse_add_evaluated_predicate(&condition, table, predicate, err);
    }
    ok = ok && rebuild_storage(table, &plan, &old, buf_get_text(&condition), err);
    buf_release(&condition);
    datum_plan_release(&plan);
    layout_release(&old);
    return ok;
}

bool clickhouse_widen_column(struct clickhouse_table *table, size_t index, struct error *err)
{
    struct clickhouse_layout layout = layout_copy(&table->layout);
    struct datum_plan plan = {0};

    layout.columns[index].type = (struct datum_type){0};
    layout.columns[index].shows_null_flag = false;
    plan_same_columns(&plan, &layout);

    bool ok = switch_layout(table, layout, &plan, true, err);
    datum_plan_release(&plan);
    return ok;
}

static void describe_source(struct clickhouse_layout *layout,
                            const struct target_table *target_table,
                            const struct table_schema *schema, const char *owner)
{
    bool is_history = target_table->policy->appends_changes;

    free(layout->owner);
    free(layout->label);
    layout->owner = mem_copy_text(owner);
    layout->label = mem_copy_text(target_table->label);
    layout->kind = is_history          ? STORAGE_HISTORY
                   : schema->key_count ? STORAGE_KEYED
                                       : STORAGE_KEYLESS;
    for (size_t i = 0; i < schema->key_count; i++)
        layout->columns[schema->key[i]].key_position = (int)i + 1;
    for (size_t i = 0; i < schema->column_count; i++) {
        const struct column *column = &schema->columns[i];
        const struct catalog_column *catalog_column =
            table_schema_get_catalog_column(schema, column);

        if (column->is_metadata || (!is_history && catalog_column && catalog_column->not_null))
            layout->columns[i].shows_null_flag = false;
    }
}

bool clickhouse_migrate_table(struct target_table *target_table,
                              const struct table_transition *transition, const char *owner,
                              struct error *err)
{
    const struct clickhouse_binding *binding = target_table->driver_data;
    struct clickhouse_table *table = binding->table;
    bool keeps_rows = table->layout.storage && !transition->is_replacing;
    struct clickhouse_layout old = table->layout;

    if (!binding->schema->column_count) {
        error_set(err, STATUS_PERMANENT, "table %s has no columns, which ClickHouse needs",
                  binding->schema->label);
        return error_hint(err, "Leave it out with -T.");
    }
    if (!keeps_rows)
        old.column_count = old.dropped_count = 0;

    struct existing_column *existing = mem_alloc_zeroed(old.column_count, sizeof *existing);
    struct datum_plan_request request = {target_table,     binding->schema,  transition,
                                         existing,         old.column_count, clickhouse_get_type,
                                         clickhouse_encode};
    struct datum_plan plan = {0};
    bool ok = true;

    for (size_t i = 0; i < old.column_count; i++)
        existing[i] = (struct existing_column){old.columns[i].name, old.columns[i].type};
    datum_plan_init(&plan, &request);
    if (!(target_table->resync_reason = plan.resync_reason)) {
        struct clickhouse_layout layout = build_layout(&plan, &old);

        describe_source(&layout, target_table, binding->schema, owner);
        ok = switch_layout(table, layout, &plan, keeps_rows, err);
    }
    datum_plan_release(&plan);
    free(existing);
    return ok;
}
