/* Empties tables with DELETE or TRUNCATE, whichever disturbs their readers less. */
#include "target/postgres/truncate.h"

#include <stdlib.h>

#include "apply/metadata_columns.h"
#include "pg/predicate_sql.h"
#include "target/postgres/key_change_storage.h"
#include "target/postgres/locks.h"
#include "target/postgres/partitions.h"

/* DELETE blocks no reader and hides no row from one, and is fast enough below this size. */
static const char IS_LARGE[] =
    "SELECT sum(pg_relation_size(t.oid)) > pg_size_bytes('64MB') FROM pg_class c,"
    " LATERAL (" SQL_PARTITION_TREE "TABLE tree) t WHERE c.oid = to_regclass($1)";

/* Each DELETE reads the rows that the earlier ones of its transaction have deleted. */
enum { MAX_DELETES_PER_TRANSACTION = 4 };

/* A table or a leaf to empty. */
struct truncated_table {
    const struct row_change *change;
    const struct bound_table *table;       /* the table, or the root of the leaf */
    char *name;                            /* quoted and qualified */
    const struct row_predicate *predicate; /* NULL for all rows */
};

void truncate_add_predicate(const struct bound_table *table, const struct row_predicate *predicate,
                            const char *prefix, struct buf *sql)
{
    if (!predicate) {
        buf_add_text(sql, "true");
        return;
    }

    size_t count = predicate->schema->column_count;
    char **columns = mem_alloc_zeroed(count, sizeof *columns);

    for (size_t i = 0; i < count; i++)
        columns[i] = table->columns[i].name ? mem_format("%s%s", prefix, table->columns[i].name)
                                            : mem_copy_text("NULL");
    predicate_sql_add_condition(sql, predicate, (const char *const *)columns);
    for (size_t i = 0; i < count; i++)
        free(columns[i]);
    free(columns);
}

/* Deletes the rows in one statement, because of foreign keys among the tables. */
static bool delete_rows(const struct postgres_session *session,
                        const struct truncated_table *tables, size_t count, struct error *err)
{
    struct buf sql = {0};

    for (size_t i = 0; i < count; i++) {
        struct change_position position = tables[i].change->position;

        if (i + 1 < count)
            buf_printf(&sql, "%s d%zu AS (", i ? "," : "WITH", i);
        buf_printf(&sql, "DELETE FROM %s%s WHERE ", tables[i].table->only, tables[i].name);
        truncate_add_predicate(tables[i].table, tables[i].predicate, "", &sql);
        if (session->policy->versions_rows)
            buf_printf(&sql,
                       " AND (" METADATA_POSITION_COLUMNS ") < (%" PRIu64 ", %" PRIu64 ", %" PRIu64
                       ")",
                       position.commit_lsn, position.lsn, position.seq);
        buf_add_text(&sql, i + 1 < count ? ") " : "");
    }
    connection_allow_scans(session->connection, true);

    bool ok = db_execute(session->connection->db, buf_get_text(&sql), DB_NO_ARGS, err);
    connection_allow_scans(session->connection, false);
    buf_release(&sql);
    return ok;
}

/* Counts `truncate` unless it is of one leaf. Returns its table's count in this transaction. */
static unsigned count_truncate(const struct target_connection *connection,
                               const struct row_change *truncate)
{
    struct bound_table *table = bound_table_get(truncate->table);

    if (table->truncating_transaction != connection->transaction_number)
        table->truncate_count = 0;
    table->truncating_transaction = connection->transaction_number;
    return truncate->scope ? 0 : ++table->truncate_count;
}

/* Sets *prefers_truncate if DELETE would be slow, or would fire the wrong triggers. */
static bool check_prefers_truncate(const struct target_connection *connection,
                                   const struct truncated_table *tables, size_t count,
                                   bool *prefers_truncate, struct error *err)
{
    struct db *db = connection->db;

    for (size_t i = 0; i < count; i++)
        *prefers_truncate |=
            count_truncate(connection, tables[i].change) > MAX_DELETES_PER_TRANSACTION ||
            tables[i].table->relation->has_user_triggers;
    for (size_t i = 0; !*prefers_truncate && i < count; i++) {
        struct db_result *result = db_query_prepared(db, IS_LARGE, DB_ARGS(tables[i].name), err);

        if (!result)
            return false;
        *prefers_truncate = db_get_bool(result, 0, 0);
        db_result_free(result);
    }
    return true;
}

/* Sets *is_truncated, unless a reader, a foreign key or a missing privilege prevents TRUNCATE. */
static bool try_truncate(struct target_connection *connection, const struct truncated_table *tables,
                         size_t count, bool *is_truncated, struct error *err)
{
    struct buf names = {0};

    /* The lock timeout of an earlier statement must not be ignored below. */
    if (!db_sync_pipeline(connection->db, err))
        return false;
    for (size_t i = 0; i < count; i++)
        buf_printf(&names, "%s%s%s", i ? ", " : "", tables[i].table->only, tables[i].name);

    char *sql =
        mem_format("LOCK %s NOWAIT; TRUNCATE %s", buf_get_text(&names), buf_get_text(&names));
    *is_truncated = connection_run_in_savepoint(connection, sql, err);
    if (*is_truncated)
        locks_record_strong_lock(connection);
    if (error_is_rejection(err) || error_has_sqlstate(err, "55"))
        error_clear(err);
    free(sql);
    buf_release(&names);
    return !err->status;
}

static bool empty_tables(const struct postgres_session *session,
                         const struct truncated_table *tables, size_t count, struct error *err)
{
    struct target_connection *connection = session->connection;
    bool prefers_truncate = false;
    bool is_truncated = false;

    if (session->policy->versions_rows) {
        for (size_t i = 0; i < count; i++) {
            const struct row_change *change = tables[i].change;

            if (!value_is_set(change->partition))
                key_change_storage_delete_older(session, change->table, change->position, true);
        }
        return delete_rows(session, tables, count, err);
    }
    if (tables[0].predicate)
        return delete_rows(session, tables, count, err);
    return check_prefers_truncate(connection, tables, count, &prefers_truncate, err) &&
           (!prefers_truncate || try_truncate(connection, tables, count, &is_truncated, err)) &&
           (is_truncated || delete_rows(session, tables, count, err));
}

bool truncate_tables(const struct postgres_session *session, struct row_change *const *truncates,
                     size_t count, bool *is_unsupported, struct error *err)
{
    struct truncated_table *tables = mem_alloc_zeroed(count, sizeof *tables);
    bool ok = true;

    for (size_t i = 0; ok && i < count; i++) {
        const struct bound_table *table = bound_table_get(truncates[i]->table);
        const struct partition_scope *scope = truncates[i]->scope;

        tables[i] = (struct truncated_table){.change = truncates[i], .table = table};
        if (scope && scope->bound && table->relation->definition.is_partitioned)
            ok = partitions_find_by_bound(session->connection->db, table->relation, scope->bound,
                                          &tables[i].name, err);
        if (!tables[i].name && (!scope || scope->predicate)) {
            tables[i].name = mem_copy_text(table->name);
            tables[i].predicate = scope ? scope->predicate : NULL;
        }
        *is_unsupported = !tables[i].name;
    }
    if (ok && !*is_unsupported && !empty_tables(session, tables, count, err))
        ok = error_is_rejection(err) ? row_change_add_error_context(truncates[0], err) : false;
    for (size_t i = 0; i < count; i++)
        free(tables[i].name);
    free(tables);
    return ok;
}

bool truncate_purge_tombstones(const struct postgres_session *session,
                               const struct target_table *table, lsn_t lsn, struct error *err)
{
    const struct bound_table *bound = bound_table_get(table);
    char *sql = mem_format("DELETE FROM %s%s WHERE _cdc_deleted AND _cdc_commit_lsn < %" PRIu64,
                           bound->only, bound->name, lsn);

    key_change_storage_delete_older(session, table, (struct change_position){.commit_lsn = lsn},
                                    false);

    bool ok = db_execute(session->connection->db, sql, DB_NO_ARGS, err);
    free(sql);
    return ok;
}
