/* Creates and frees the driver data of a table. */
#include <stdlib.h>

#include "target/sqlite/statements.h"
#include "target/sqlite/value_binding.h"

struct sqlite_table *sqlite_table_new(struct target_table *table,
                                      struct table_schema *extended_schema, char *name)
{
    struct sqlite_table *table_data = mem_alloc_zeroed(1, sizeof *table_data);
    size_t column_count = extended_schema->column_count;
    struct buf quoted = {0};

    buf_add_identifier(&quoted, name);
    *table_data = (struct sqlite_table){
        .table = table,
        .extended_schema = extended_schema,
        .name = name,
        .quoted_name = buf_detach(&quoted),
        .bindings = mem_alloc_zeroed(column_count, sizeof *table_data->bindings),
        .is_match_column = mem_alloc_zeroed(column_count, sizeof *table_data->is_match_column),
    };
    statements_set_match_columns(table_data, NULL);
    return table_data;
}

void sqlite_table_free(struct sqlite_table *table_data)
{
    for (size_t i = 0; i < STATEMENT_KINDS; i++)
        sqlite3_finalize(table_data->statements[i]);
    for (size_t i = 0; i < table_data->extended_schema->column_count; i++)
        free(table_data->bindings[i].type_mismatch);
    table_schema_unref(table_data->extended_schema);
    free(table_data->name);
    free(table_data->quoted_name);
    free(table_data->bindings);
    free(table_data->is_match_column);
    free(table_data);
}

bool sqlite_check_snapshot_row_count(struct sqlite_target *sqlite,
                                     const struct sqlite_table *table_data, int64_t expected_count,
                                     struct error *err)
{
    struct buf sql = {0};

    buf_printf(&sql, "SELECT count(*) FROM %s", table_data->quoted_name);

    sqlite3_stmt *statement = database_prepare(&sqlite->db, &sql, err);
    bool ok =
        statement && (sqlite3_step(statement) == SQLITE_ROW || database_fail(&sqlite->db, err));

    /* Kept rows of former partitions add to the count. */
    if (ok && sqlite3_column_int64(statement, 0) < expected_count) {
        error_set(err, STATUS_PERMANENT,
                  "the snapshot of table %s breaks a unique index of the target",
                  table_data->table->label);
        ok = error_hint(err, "Drop that index, and run it again.");
    }
    sqlite3_finalize(statement);
    return ok;
}
