/* Creates, binds, merges and drops the staging tables of chunked copies. */
#include "target/postgres/chunked_copy.h"

#include <stdlib.h>

#include "base/hash.h"
#include "base/log.h"
#include "pg/predicate_sql.h"
#include "target/postgres/constraint_migration.h"
#include "target/postgres/deferred_types.h"
#include "target/postgres/difference.h"
#include "target/postgres/locks.h"
#include "target/postgres/many_partitions.h"
#include "target/postgres/table_swap.h"
#include "target/postgres/tables.h"

#define STAGING_SCHEMA "pgcdc"

static const char IS_SUPPORTED[] =
    "SELECT ($1 OR NOT EXISTS (SELECT FROM pg_constraint WHERE contype = 'f')) AND NOT EXISTS"
    " (SELECT FROM pg_namespace WHERE nspname = '" STAGING_SCHEMA "'"
    " AND NOT has_schema_privilege(oid, 'CREATE'))";

struct staging_name {
    char text[64];
};

/* Returns the qualified name of a table's staging table, which needs no quotes. */
static struct staging_name format_staging_name(const struct postgres_session *session,
                                               const struct table_state *state)
{
    struct staging_name name;

    snprintf(name.text, sizeof name.text, STAGING_SCHEMA ".staging_%016" PRIx64 "_%" PRId64,
             hash_compute_stable(span_from_text(postgres_store_get_feed_id(session->store))),
             state->id);
    return name;
}

bool chunked_copy_check_support(const struct target_connection *connection, bool *is_supported,
                                struct error *err)
{
    struct db_result *result = db_query_row(connection->db, IS_SUPPORTED,
                                            DB_ARGS(connection->is_replica ? "t" : "f"), err);

    if (!result)
        return false;
    *is_supported = db_get_bool(result, 0, 0);
    db_result_free(result);
    return true;
}

static bool drop_staging_table(struct postgres_session *session, const struct table_state *state,
                               struct error *err)
{
    struct staging_name name = format_staging_name(session, state);
    char *sql = mem_format("DROP TABLE IF EXISTS %s, %s" REPLACEMENT_SUFFIX, name.text, name.text);
    bool ok = locks_run_ddl(session->connection, sql, name.text, err);

    free(sql);
    return ok;
}

/* An autovacuum would delay its DROP. With a replica identity, a publication may include it. */
static bool create_staging_table(struct postgres_session *session, const struct bound_table *table,
                                 struct error *err)
{
    const struct table_state *state = table->engine_table->state;
    struct staging_name name = format_staging_name(session, state);
    char *columns = difference_format_staging_columns(table);
    char *alter_types = deferred_types_format_alter(table, name.text);
    struct buf sql = {0};

    buf_printf(&sql, "CREATE TABLE %s (%s", name.text, columns);
    if (table->schema->key_count) {
        buf_add_text(&sql, ", PRIMARY KEY (");
        bound_table_add_key_names(table, &sql);
        buf_add_char(&sql, ')');
    }
    buf_add_text(&sql, ") WITH (autovacuum_enabled = off, toast.autovacuum_enabled = off)");
    if (!table->schema->key_count)
        buf_printf(&sql, "; ALTER TABLE %s REPLICA IDENTITY FULL", name.text);
    if (alter_types)
        buf_printf(&sql, "; %s", alter_types);

    /* One may be left from a feed whose state a user has deleted. */
    bool ok = drop_staging_table(session, state, err) &&
              db_execute(session->connection->db, buf_get_text(&sql), DB_NO_ARGS, err);
    buf_release(&sql);
    free(alter_types);
    free(columns);
    return ok || error_context(err, "could not stage table %s", table->engine_table->label);
}

/* Otherwise ADD PRIMARY KEY would scan the loaded table while it blocks the readers. */
static bool set_key_not_null(struct postgres_session *session, const struct bound_table *table,
                             struct error *err)
{
    struct buf sql = {0};

    buf_printf(&sql, "ALTER TABLE %s", table->name);
    for (size_t k = 0; k < table->schema->key_count; k++)
        buf_printf(&sql, "%s ALTER %s SET NOT NULL", k ? "," : "",
                   table->columns[table->schema->key[k]].name);

    bool ok =
        locks_run_ddl(session->connection, buf_get_text(&sql), table->engine_table->label, err);
    buf_release(&sql);
    return ok;
}

bool chunked_copy_begin(struct postgres_session *session, struct bound_table *table,
                        bool is_first_copy, struct error *err)
{
    struct table_copy *copy = &table->engine_table->state->copy;
    bool is_empty;

    if (copy->leaves.count) {
        copy->is_staged = true;
        return create_staging_table(session, table, err);
    }
    if (!tables_check_empty(session->connection->db, table->only, table->name, &is_empty, err) ||
        (is_empty && !deferred_key_adopt(session, table, err)))
        return false;

    bool is_key_pending = table->deferred_key.is_pending;
    if (is_key_pending)
        deferred_key_note(table);
    /* Without an index on its key, each chunk would scan the table. */
    copy->is_staged = !is_empty || deferred_types_exist(table) ||
                      (table->schema->key_count && !table->has_key_index && !is_key_pending);
    if (copy->is_staged)
        return create_staging_table(session, table, err);
    if (is_first_copy && deferred_key_has_separate_index(table))
        return set_key_not_null(session, table, err);
    copy->is_replacing = false;
    return deferred_key_build(session, table, err);
}

bool chunked_copy_can_stage_partition(const struct target_table *table,
                                      const struct row_predicate *scope)
{
    return bound_table_get(table)->relation->partition_count <= MAX_LOCKED_PARTITIONS ||
           predicate_sql_allows_pruning(scope);
}

/* Binds each column to that of `destination`'s name. Returns false if one is missing. */
static bool bind_staging_table(struct bound_table *table, const struct bound_table *destination)
{
    const struct table_schema *schema = table->schema;
    struct table_notes notes = {
        .columns = mem_alloc_zeroed(schema->column_count, sizeof(struct noted_column)),
        .column_count = schema->column_count};
    bool is_complete = true;

    for (size_t i = 0; i < schema->column_count; i++) {
        const struct target_attribute *original =
            target_relation_find_by_attnum(destination->relation, destination->columns[i].attnum);
        const struct target_attribute *staged =
            original ? target_relation_find_by_name(table->relation, original->definition->name)
                     : NULL;

        notes.columns[i].name = schema->columns[i].name;
        notes.columns[i].attnum = staged ? staged->definition->id : NOTED_ATTNUM_OMITTED;
        is_complete &= staged || destination->columns[i].is_skipped;
    }
    bound_table_bind(table, &notes);
    table_notes_release(&notes);
    return is_complete;
}

bool chunked_copy_open_staging(struct postgres_session *session, struct target_table *staging,
                               struct error *err)
{
    const struct bound_table *destination = bound_table_get(staging->destination);
    struct bound_table *table = staging->driver_data = mem_alloc_zeroed(1, sizeof *table);
    struct staging_name name = format_staging_name(session, staging->state);
    char nspname[] = STAGING_SCHEMA;

    table->engine_table = staging;
    table->schema = table_schema_ref(destination->schema);
    if (!target_catalog_read_relation(session->catalog,
                                      (struct table_name){nspname, name.text + sizeof nspname}, 0,
                                      &table->relation, err))
        return false;
    if (!table->relation || !bind_staging_table(table, destination))
        staging->resync_reason = "lost its staging table, or was altered, on the target";
    return true;
}

static char *format_difference(const struct bound_table *table, const char *staging_name,
                               bool uses_update)
{
    struct buf sql = {0};

    difference_add_ctes(table, staging_name, 0, uses_update, &sql);
    buf_add_text(&sql, " SELECT");
    return buf_detach(&sql);
}

/* Starts the task that writes the difference and builds a pending index. It may leave *task NULL.
 */
static bool start_task(struct postgres_session *session, const struct postgres_options *options,
                       const struct bound_table *table, struct background_task **task,
                       struct error *err)
{
    const struct table_state *state = table->engine_table->state;
    struct staging_name name = format_staging_name(session, state);
    char *lock_sql =
        deferred_key_has_separate_index(table) ? deferred_key_format_lock(table) : NULL;
    bool ok = background_task_open(session->connection, options, name.text, lock_sql, task, err);

    if (*task && state->copy.is_staged)
        background_task_add(
            *task, (struct fallback_statement){format_difference(table, name.text, true),
                                               format_difference(table, name.text, false)});
    if (*task && lock_sql)
        background_task_add(*task, deferred_key_format_index(table));
    free(lock_sql);
    return ok && (!*task || background_task_start(*task, err));
}

bool chunked_copy_finish(struct postgres_session *session, const struct postgres_options *options,
                         struct bound_table *table, struct background_task **task, bool *is_done,
                         struct error *err)
{
    enum task_status status = TASK_COMMITTED;

    if (deferred_types_exist(table))
        return table_swap_finish(session, options, table,
                                 format_staging_name(session, table->engine_table->state).text,
                                 task, is_done, err);
    if (table->engine_table->state->copy.is_staged || table->deferred_key.is_pending) {
        if (!*task)
            return start_task(session, options, table, task, err);
        if (!background_task_poll(*task, session->connection->db, &status, err)) {
            struct staging_name name = format_staging_name(session, table->engine_table->state);

            if (!constraints_suspend_violated(session->connection, table, name.text, err))
                return false;
            background_task_free(*task);
            *task = NULL;
            *is_done = false;
            return true;
        }
    }
    if (status == TASK_BLOCKING) {
        log_notice(
            "replacing the rows of table %s blocked another session on the target; starting again",
            table->engine_table->label);
        background_task_free(*task);
        *task = NULL;
    }
    *is_done = status == TASK_COMMITTED;
    return !*is_done || deferred_key_build(session, table, err);
}

bool chunked_copy_end(struct postgres_session *session, const struct table_state *state,
                      struct error *err)
{
    return drop_staging_table(session, state, err);
}
