#include "target/sqlite/key_change_storage.h"

#include "base/file_lock.h"
#include "base/units.h"
#include "target/sqlite/row_writer.h"
#include "target/sqlite/value_binding.h"

#define OF_TABLE " FROM pgcdc_parked WHERE feed = ?1 AND holding = ?2"
#define RECORD_ARGS(sqlite, table, key_change)              \
    (sqlite)->feed_id, format_i64((table)->state->id).text, \
        format_i64((int64_t)(key_change).commit_lsn).text,  \
        format_i64((int64_t)(key_change).lsn).text

/* Reads the version of the row with this key, and appends its values to `out` unless that is NULL.
 */
static bool select_row(struct sqlite_target *sqlite, struct target_table *table,
                       const struct value *key, struct row_version *row, struct buf *out,
                       struct error *err)
{
    struct sqlite_table *table_data = table->driver_data;
    int count = (int)table->schema->column_count;

    arena_reset(&sqlite->arena);

    sqlite3_stmt *statement = sqlite_bind_operation(sqlite, table_data, STATEMENT_SELECT,
                                                    &(struct row_operation){.match = key}, err);
    int code = statement ? sqlite3_step(statement) : SQLITE_ERROR;
    bool ok =
        code == SQLITE_ROW || code == SQLITE_DONE || (statement && database_fail(&sqlite->db, err));

    *row = (struct row_version){.exists = code == SQLITE_ROW};
    if (row->exists) {
        row->is_tombstone = sqlite3_column_int(statement, count + METADATA_DELETED);
        row->position = (struct change_position){
            (lsn_t)sqlite3_column_int64(statement, count + METADATA_COMMIT_LSN),
            (lsn_t)sqlite3_column_int64(statement, count + METADATA_LSN),
            (uint64_t)sqlite3_column_int64(statement, count + METADATA_SEQ)};
    }
    for (int i = 0; out && row->exists && i < count; i++) {
        buf_add_text(out, i ? "," : "");
        sqlite_read_value(statement, i, table_data->bindings[i], out);
    }
    sqlite3_reset(statement);
    return ok;
}

static bool get_row_version(void *context, struct target_table *table, const struct value *key,
                            struct row_version *row, struct error *err)
{
    return select_row(context, table, key, row, NULL, err);
}

static bool read_row(void *context, struct target_table *table, const struct value *key,
                     struct buf *out, struct error *err)
{
    struct row_version row;

    buf_add_char(out, '[');

    bool ok = select_row(context, table, key, &row, out, err);
    buf_add_char(out, ']');
    return ok;
}

static bool write_change(void *context, const struct row_change *change, struct error *err)
{
    bool lacks_row;

    return sqlite_write_change(context, change, &lacks_row, err);
}

static bool load_record(void *context, struct target_table *table,
                        struct change_position key_change, const char *waiting_key,
                        struct buf *record, struct error *err)
{
    struct sqlite_target *sqlite = context;
    struct query_rows rows;
    bool ok =
        database_query(&sqlite->db,
                       waiting_key ? "SELECT body" OF_TABLE
                                     " AND awaited_by = ?5 AND (commit_lsn, lsn) <= (?3, ?4)"
                                     " ORDER BY commit_lsn DESC, lsn DESC LIMIT 1"
                                   : "SELECT body" OF_TABLE " AND commit_lsn = ?3 AND lsn = ?4",
                       SQL_ARGS(RECORD_ARGS(sqlite, table, key_change), waiting_key), &rows, err);

    if (rows.row_count)
        buf_add_text(record, query_rows_get_text(&rows, 0, 0));
    query_rows_release(&rows);
    return ok;
}

static bool store_record(void *context, struct target_table *table,
                         struct change_position key_change, const char *waiting_key,
                         const char *record, struct error *err)
{
    struct sqlite_target *sqlite = context;

    return database_run(&sqlite->db,
                        record ? "REPLACE INTO pgcdc_parked VALUES (?, ?, ?, ?, ?, ?)"
                               : "DELETE" OF_TABLE " AND commit_lsn = ?3 AND lsn = ?4",
                        SQL_ARGS(RECORD_ARGS(sqlite, table, key_change), waiting_key, record), err);
}

const struct key_change_storage_ops SQLITE_KEY_CHANGE_STORAGE = {
    get_row_version, read_row, write_change, load_record, store_record};

bool sqlite_delete_key_changes(struct sqlite_target *sqlite, const struct target_table *table,
                               struct change_position position, bool includes_waiting,
                               struct error *err)
{
    return database_run(
        &sqlite->db,
        "DELETE" OF_TABLE " AND (commit_lsn, lsn) < (?3, ?4) AND (?5 OR awaited_by IS NULL)",
        SQL_ARGS(RECORD_ARGS(sqlite, table, position), includes_waiting ? "1" : "0"), err);
}

bool sqlite_report_waiting_key_changes(struct target *target, struct error *err)
{
    struct sqlite_target *sqlite = get_sqlite_target(target);
    struct query_rows rows;

    if (!target->policy.versions_rows || !sqlite->revision)
        return true;

    bool ok = database_query(
        &sqlite->db,
        "SELECT holding, body FROM pgcdc_parked WHERE feed = ? AND awaited_by IS NOT NULL",
        SQL_ARGS(sqlite->feed_id), &rows, err);
    for (size_t i = 0; ok && i < rows.row_count; i++) {
        int64_t id = query_rows_get_int(&rows, i, 0);
        struct target_table *table = map_get(&sqlite->tables, MAP_KEY(id));

        ok = !table || key_change_buffer_report_waiting(sqlite->key_changes, table,
                                                        query_rows_get_text(&rows, i, 1),
                                                        file_lock_is_sole_user(sqlite->db.fd), err);
    }
    query_rows_release(&rows);
    return ok;
}
