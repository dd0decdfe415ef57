/* Implements struct key_change_storage_ops for PostgreSQL. */
#include "target/postgres/key_change_storage.h"

#include "base/units.h"
#include "target/postgres/key_lookup.h"

#define FROM_TABLE_RECORDS " FROM pgcdc.parked WHERE feed = $1 AND holding = $2"
/* Expands to the parameters $1 to $4, which identify a record. */
#define RECORD_ARGS(session, table, position)                                          \
    postgres_store_get_feed_id((session)->store), format_i64((table)->state->id).text, \
        format_i64((int64_t)(position).commit_lsn).text, format_i64((int64_t)(position).lsn).text

static const char FIND_RECORD[] =
    "SELECT body" FROM_TABLE_RECORDS " AND commit_lsn = $3 AND lsn = $4";

static const char FIND_WAITING_RECORD[] =
    "WITH found AS MATERIALIZED (SELECT * FROM pgcdc.parked WHERE awaited_by = $5)"
    " SELECT body FROM found WHERE feed = $1 AND holding = $2 AND (commit_lsn, lsn) <= ($3, $4)"
    " ORDER BY commit_lsn DESC, lsn DESC LIMIT 1";

void key_change_storage_init(struct key_change_storage *storage, struct postgres_session *session,
                             struct batch_writer *writer)
{
    *storage = (struct key_change_storage){
        .session = session,
        .db = session->connection->db,
        .writer = writer,
        .dml = {.connection = session->connection, .policy = session->policy}};
}

void key_change_storage_release(struct key_change_storage *storage)
{
    bulk_dml_release(&storage->dml);
}

/* Selects `columns` of the row with this key. The caller frees the result. */
static struct db_result *select_row(struct key_change_storage *storage,
                                    const struct target_table *table, const struct value *key,
                                    const char *columns, struct error *err)
{
    storage->dml.table = bound_table_get(table);
    bulk_dml_begin_match(&storage->dml,
                         (struct operation_slice){&(struct row_operation){.match = key}, 1});
    return bulk_dml_select_matches(&storage->dml, columns, err);
}

static bool get_row_version(void *context, struct target_table *table, const struct value *key,
                            struct row_version *version, struct error *err)
{
    struct db_result *result = select_row(context, table, key, SQL_ROW_VERSION, err);

    if (!result)
        return false;
    *version =
        db_get_row_count(result) ? key_lookup_parse_version(result, 0, 0) : (struct row_version){0};
    db_result_free(result);
    return true;
}

static bool read_row(void *context, struct target_table *table, const struct value *key,
                     struct buf *out, struct error *err)
{
    const struct bound_column *columns = bound_table_get(table)->columns;
    size_t column_count = table->schema->column_count;
    struct buf select_list = {0};

    for (size_t i = 0; i < column_count; i++)
        buf_printf(&select_list, "%s%s%s", i ? ", " : "", columns[i].is_skipped ? "NULL" : "t.",
                   columns[i].is_skipped ? "" : columns[i].name);

    struct db_result *result = select_row(context, table, key, buf_get_text(&select_list), err);
    buf_release(&select_list);
    if (!result)
        return false;
    buf_add_char(out, '[');
    for (size_t i = 0; db_get_row_count(result) && i < column_count; i++) {
        const struct value_style style = {.json = columns[i].is_embedded ? JSON_NESTED
                                                                         : JSON_AS_STRING};
        const char *text = db_get_text(result, 0, (int)i);

        buf_add_text(out, i ? "," : "");
        if (text)
            codec_text_to_json(columns[i].codec, span_from_text(text), &style, out);
        else
            buf_add_text(out, "null");
    }
    buf_add_char(out, ']');
    db_result_free(result);
    return true;
}

static bool write_change(void *context, const struct row_change *change, struct error *err)
{
    const struct key_change_storage *storage = context;

    return batch_writer_write_change(storage->writer, change, err);
}

static bool load_record(void *context, struct target_table *table,
                        struct change_position key_change, const char *waiting_key,
                        struct buf *record, struct error *err)
{
    const struct key_change_storage *storage = context;
    struct db_result *result =
        waiting_key
            ? db_query_prepared(
                  storage->db, FIND_WAITING_RECORD,
                  DB_ARGS(RECORD_ARGS(storage->session, table, key_change), waiting_key), err)
            : db_query_prepared(storage->db, FIND_RECORD,
                                DB_ARGS(RECORD_ARGS(storage->session, table, key_change)), err);

    if (!result)
        return false;
    if (db_get_row_count(result))
        buf_add_text(record, db_get_text(result, 0, 0));
    db_result_free(result);
    return true;
}

static bool store_record(void *context, struct target_table *table,
                         struct change_position key_change, const char *waiting_key,
                         const char *record, struct error *err)
{
    const struct key_change_storage *storage = context;

    db_queue_prepared(storage->db, "DELETE" FROM_TABLE_RECORDS " AND commit_lsn = $3 AND lsn = $4",
                      DB_ARGS(RECORD_ARGS(storage->session, table, key_change)));
    if (record)
        db_queue_prepared(
            storage->db, "INSERT INTO pgcdc.parked VALUES ($1, $2, $3, $4, $5, $6)",
            DB_ARGS(RECORD_ARGS(storage->session, table, key_change), waiting_key, record));
    return db_sync_pipeline(storage->db, err);
}

const struct key_change_storage_ops POSTGRES_KEY_CHANGE_OPS = {
    .get_row_version = get_row_version,
    .read_row = read_row,
    .write_change = write_change,
    .load_record = load_record,
    .store_record = store_record,
};

void key_change_storage_delete_older(const struct postgres_session *session,
                                     const struct target_table *table,
                                     struct change_position position, bool includes_waiting)
{
    db_queue_prepared(session->connection->db,
                      "DELETE" FROM_TABLE_RECORDS
                      " AND (commit_lsn, lsn) < ($3, $4) AND ($5 OR awaited_by IS NULL)",
                      DB_ARGS(RECORD_ARGS(session, table, position), includes_waiting ? "t" : "f"));
}

bool key_change_storage_report_waiting(const struct postgres_session *session,
                                       struct key_change_buffer *buffer, struct error *err)
{
    const char *feed_id = postgres_store_get_feed_id(session->store);
    bool is_only_process = false;

    if (!session->policy->versions_rows || !feed_id)
        return true;
    if (!postgres_store_check_only_process(session->store, &is_only_process, err))
        return false;

    struct db_result *result = db_query_prepared(
        session->connection->db,
        "SELECT holding, body FROM pgcdc.parked WHERE feed = $1 AND awaited_by IS NOT NULL",
        DB_ARGS(feed_id), err);
    bool ok = result != NULL;

    for (int row = 0; ok && row < db_get_row_count(result); row++) {
        int64_t state_id = db_get_int(result, row, 0);
        struct target_table *table = map_get(&session->open_tables, MAP_KEY(state_id));

        ok = !table || key_change_buffer_report_waiting(buffer, table, db_get_text(result, row, 1),
                                                        is_only_process, err);
    }
    db_result_free(result);
    return ok;
}
