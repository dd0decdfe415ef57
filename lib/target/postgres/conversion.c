/*
 * Checks values whose column has a narrower type on the target.
 *
 * The server rounds, pads and truncates on assignment without an error. So where a column's type is
 * not known to cover the source's, each value is first cast to the target type and back, and must
 * come out unchanged. Other columns cost nothing.
 */
#include "target/postgres/conversion.h"

#include <stdlib.h>

#include "types/type_oid.h"

/* A wider field pads its fractions with zeros, which changes no value. */
#define SQL_TRIM_ZEROS(text) \
    "regexp_replace(" text ", '(\\.\\d*[1-9])0+\\M|(\\d)\\.0+\\M', '\\1\\2', 'g')"

static bool is_temporal(const char *type)
{
    return types_has_element(type, "date") || strstr(type, " time zone");
}

static bool has_time_zone(const char *type)
{
    return strstr(type, " with time zone") != NULL;
}

/* Returns the type in which the value is compared before and after the cast. The caller frees it.
 */
static char *choose_comparison_type(const struct bound_table *table,
                                    const struct bound_column *column)
{
    const struct resolved_type *source = &table->source_types.items[column->index];
    const char *base = source->base;

    if (table->schema->is_inferred) {
        const char *widest = types_get_widest_type(column->base);

        return widest ? mem_format("%s%s", widest, column->is_array ? "[]" : "")
                      : mem_copy_text(column->base);
    }
    /* The target's type of that name may be the narrow one. */
    if (!base || source->base_oid >= OID_FIRST_USER)
        return mem_copy_text("text");
    if (types_has_element(base, "smallint") || types_has_element(base, "integer") ||
        types_has_element(base, "bigint"))
        return mem_copy_text(strchr(base, '[') ? "numeric[]" : "numeric");
    return mem_copy_text(base);
}

/* Adds the condition under which `original` and its cast, `stored` or `printed`, are one value. */
static void add_equality(const struct bound_table *table, const struct bound_column *column,
                         struct buf *sql)
{
    char *type = choose_comparison_type(table, column);
    bool is_inferred = table->schema->is_inferred;
    bool is_nested = !is_inferred &&
                     (target_relation_find_by_attnum(table->relation, column->attnum)->is_nested ||
                      strstr(type, "range"));
    bool is_number = types_has_element(type, "numeric");
    bool is_builtin = table->schema->columns[column->index].base_oid < OID_FIRST_USER;

    if (!is_inferred && is_temporal(type) && is_temporal(column->base) &&
        has_time_zone(type) != has_time_zone(column->base)) {
        /* An instant and a local time are equal only in one time zone. */
        buf_add_text(sql, "false");
    } else if (is_number || types_has_element(type, "bpchar")) {
        buf_printf(sql, "%s::%s = original::%s",
                   is_number && types_has_element(column->base, "money") ? "stored" : "printed",
                   type, type);
    } else if (is_builtin || !is_nested) {
        buf_printf(sql, "printed::%s::text = original::%s::text", type, type);
    } else {
        buf_add_text(sql, "true");
    }
    if (is_nested)
        buf_printf(sql, " AND %s = " SQL_TRIM_ZEROS("original::%s::text"),
                   SQL_TRIM_ZEROS("printed"), type);
    free(type);
}

/* Sets `err` for a value that `column` cannot store. `reason` may point into `err`. */
static bool reject_value(const struct bound_table *table, const struct bound_column *column,
                         const char *reason, struct error *err)
{
    const struct column *source = &table->schema->columns[column->index];
    char *detail = mem_format("Reason: %s.", reason);
    char sqlstate[sizeof err->sqlstate];

    /* user_types_may_be_outdated() needs the server's own error for a composite. */
    memcpy(sqlstate,
           err->sqlstate[0] && column_has_composite(source) ? err->sqlstate
                                                            : SQLSTATE_INEXACT_VALUE,
           sizeof sqlstate);
    error_set(err, STATUS_PERMANENT,
              "column \"%s\" of table %s has type %s on the target, which cannot store a value of "
              "%s type %s exactly",
              source->name, table->engine_table->label, column->type,
              table->schema->is_inferred ? "inferred" : "source", source->type);
    memcpy(err->sqlstate, sqlstate, sizeof sqlstate);
    error_detail(err, "%s", detail);
    free(detail);
    return error_hint(err, "Give the target's column the source's type, or a wider one.");
}

static bool check_column(struct bulk_dml *dml, const struct bound_column *column,
                         struct operation_slice rows, struct error *err)
{
    const struct bound_table *table = dml->table;
    struct bound_column as_text = *column;

    as_text.element_oid = 0;
    as_text.base = "text";
    column_arrays_reset(&dml->arrays, false);
    column_arrays_add(&dml->arrays, &as_text, rows, OPERATION_VALUES);
    dml->sql.len = 0;
    buf_printf(&dml->sql,
               "SELECT format('%%L would become %%L', left(original, 64), left(printed, 64))"
               " FROM (SELECT original, stored, format('%%s', stored) AS printed"
               " FROM (SELECT original, original::%s::%s AS stored FROM (SELECT %s) s(original)"
               " WHERE original IS NOT NULL OFFSET 0) c) p"
               " WHERE CASE WHEN printed <> original THEN NOT (",
               column->base, column->type, buf_get_text(&dml->arrays.select_list));
    add_equality(table, column, &dml->sql);
    buf_add_text(&dml->sql, ") END LIMIT 1");
    column_arrays_queue(&dml->arrays, dml->connection->db,
                        (struct db_statement){.sql = buf_get_text(&dml->sql),
                                              .expected_row_count = DB_ANY_ROW_COUNT});

    struct db_result *result = db_fetch_pipeline_result(dml->connection->db, err);
    if (!result)
        return error_has_sqlstate(err, "22") ? reject_value(table, column, err->message, err)
                                             : false;

    bool ok =
        !db_get_row_count(result) || reject_value(table, column, db_get_text(result, 0, 0), err);
    db_result_free(result);
    return ok;
}

/* Collects the rows whose value in `column` is written, or is used to find a row. */
static void collect_rows(const struct bound_table *table, const struct bound_column *column,
                         const struct row_change *const *changes, size_t change_count,
                         struct row_operation_list *rows)
{
    bool finds_row = !table->schema->key_count || table->schema->columns[column->index].in_key;

    rows->count = 0;
    for (size_t i = 0; i < change_count; i++) {
        const struct row_change *change = changes[i];

        if (change->values && value_is_set(change->values[column->index]) &&
            (change->op != 'd' || finds_row))
            row_operation_list_append(
                rows, (struct row_operation){.values = change->values, .change = change});
        if (change->old_values && finds_row && value_is_set(change->old_values[column->index]))
            row_operation_list_append(
                rows, (struct row_operation){.values = change->old_values, .change = change});
    }
}

bool conversion_check_values(struct bulk_dml *dml, const struct row_change *const *changes,
                             size_t change_count, struct error *err)
{
    struct bound_table *table = dml->table;
    struct row_operation_list rows = {0};

    if (!table->needs_value_check)
        return true;
    /* The failure of an earlier statement must not be attributed to a column. */
    if (!db_sync_pipeline(dml->connection->db, err))
        return false;

    bool ok = types_resolve(dml->connection->db, table->schema, &table->source_types, err);
    for (const struct bound_column *column = table->columns; column < table->columns_end;
         column++) {
        if (!ok || !column->needs_value_check)
            continue;
        collect_rows(table, column, changes, change_count, &rows);
        ok = !rows.count ||
             check_column(dml, column, (struct operation_slice){rows.items, rows.count}, err);
    }
    row_operation_list_release(&rows);
    return ok;
}
