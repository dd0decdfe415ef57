/* Renders a layout as SQL. Stored names have only letters, digits and underscores. */
#include <stdlib.h>

#include "target/clickhouse/client.h"
#include "target/clickhouse/layout.h"
#include "target/clickhouse/types.h"

void layout_add_column_sql(struct buf *sql, const struct stored_column *column,
                           enum column_list_style style)
{
    bool has_types = style == COLUMN_INPUT_TYPES || style == COLUMN_DEFINITIONS;

    if (column->type.is_list)
        buf_printf(sql, "`%s" NULL_FLAG_SUFFIX "`%s, ", column->stored_name,
                   has_types ? " UInt8" : "");
    buf_printf(sql,
               style == COLUMN_INPUT_VALUES ? "CAST(`%s` AS "
               : has_types                  ? "`%s` "
                                            : "`%s`",
               column->stored_name);
    if (style != COLUMN_NAMES)
        clickhouse_add_type(sql, column->type,
                            style != COLUMN_DEFINITIONS || !column->key_position);
    buf_add_text(sql, style == COLUMN_INPUT_VALUES ? "), " : ", ");
}

void layout_add_columns_sql(struct buf *sql, const struct clickhouse_layout *layout,
                            enum column_list_style style)
{
    bool has_types = style == COLUMN_INPUT_TYPES || style == COLUMN_DEFINITIONS;

    for (size_t i = 0; i < layout->column_count; i++)
        layout_add_column_sql(sql, &layout->columns[i], style);
    buf_add_text(sql, has_types ? "_version UInt128, _sign Int8" : "_version, _sign");
    if (layout->kind != STORAGE_KEYED)
        buf_add_text(sql, has_types ? ", _transaction UInt64" : ", _transaction");
}

void layout_add_key_sql(struct buf *sql, const struct clickhouse_layout *layout)
{
    int position = 1;

    for (size_t i = 0; i < layout->column_count; i++) {
        if (layout->columns[i].key_position != position)
            continue;
        buf_printf(sql, "%s`%s`", position++ > 1 ? ", " : "", layout->columns[i].stored_name);
        i = (size_t)-1;
    }
}

static void add_history_order(struct buf *sql, const struct clickhouse_layout *layout)
{
    buf_add_text(sql, "_version");
    /* A restored source uses positions again. */
    for (size_t i = 0; i < layout->column_count; i++)
        if (strcmp(layout->columns[i].name, "_cdc_commit_time") == 0)
            buf_printf(sql, ", ifNull(toUnixTimestamp64Milli(`%s`), 0)",
                       layout->columns[i].stored_name);
}

void layout_add_create_sql(struct buf *sql, const struct clickhouse_layout *layout)
{
    buf_printf(sql, "CREATE TABLE IF NOT EXISTS %s (", layout->storage);
    layout_add_columns_sql(sql, layout, COLUMN_DEFINITIONS);
    buf_add_text(sql, layout->kind == STORAGE_KEYED ? ", INDEX _version_range _version"
                                                    : ", INDEX _transaction_range _transaction");
    buf_add_text(sql,
                 " TYPE minmax GRANULARITY 1) ENGINE = ReplacingMergeTree(_version) ORDER BY (");
    if (layout->kind == STORAGE_KEYED)
        layout_add_key_sql(sql, layout);
    else
        add_history_order(sql, layout);
    buf_add_text(sql, ") SETTINGS allow_nullable_key = 1, " DURABILITY_SETTINGS " COMMENT ");
    clickhouse_add_literal(sql, layout->owner);
}

/* GROUP BY takes 0 and -0 for equal, so floats are grouped by their text. */
static void add_grouped_column(struct buf *items, struct buf *groups, const char *name,
                               const char *suffix, bool is_float)
{
    buf_printf(items, is_float ? "any(_changes.`%s%s`)" : "_changes.`%s%s`", name, suffix);
    buf_printf(items, " AS `%s%s`, ", name, suffix);
    buf_add_text(groups, groups->len ? ", " : "");
    buf_printf(groups, is_float ? "toString(_changes.`%s%s`)" : "_changes.`%s%s`", name, suffix);
}

void layout_add_current_rows_sql(struct buf *sql, const struct clickhouse_layout *layout)
{
    struct buf groups = {0};

    if (layout->kind != STORAGE_KEYLESS) {
        buf_printf(sql, "%s AS _rows FINAL WHERE _sign > 0", layout->storage);
        return;
    }
    buf_add_text(sql, "(SELECT ");
    for (size_t i = 0; i < layout->column_count; i++) {
        const struct stored_column *column = &layout->columns[i];

        if (column->type.is_list)
            add_grouped_column(sql, &groups, column->stored_name, NULL_FLAG_SUFFIX, false);
        add_grouped_column(sql, &groups, column->stored_name, "",
                           column->type.kind == DATUM_FLOAT || column->type.kind == DATUM_DOUBLE);
    }
    buf_printf(sql,
               "arrayJoin(range(toUInt64(greatest(sum(_sign), 0)))) AS _copy FROM %s AS _changes "
               "FINAL GROUP BY %s) AS _rows",
               layout->storage, buf_get_text(&groups));
    buf_release(&groups);
}

static void add_view_column(struct buf *sql, const struct stored_column *column, const char *suffix)
{
    char *name = mem_format("%s%s", column->name, suffix);

    buf_printf(sql, "%s_current.`%s%s` AS ", sql->len ? ", " : "SELECT ", column->stored_name,
               suffix);
    clickhouse_add_identifier(sql, name);
    free(name);
}

void layout_update_view(struct clickhouse_layout *layout)
{
    struct buf sql = {0};

    if (layout->is_staged || !layout->storage)
        return;
    for (size_t i = 0; i < layout->column_count; i++) {
        add_view_column(&sql, &layout->columns[i], "");
        if (layout->columns[i].shows_null_flag)
            add_view_column(&sql, &layout->columns[i], NULL_FLAG_SUFFIX);
    }
    /* In the subquery, a source column named _sign cannot hide the storage's. */
    buf_add_text(&sql, " FROM (SELECT * FROM ");
    layout_add_current_rows_sql(&sql, layout);
    buf_add_text(&sql, ") AS _current");
    free(layout->view_query);
    free(layout->visible_storage);
    layout->view_query = buf_detach(&sql);
    layout->visible_storage = mem_copy_text(layout->storage);
}
