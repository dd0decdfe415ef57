/* Notes, restores and builds the pending key of a table. */
#include "target/postgres/deferred_key.h"

#include <stdlib.h>

#include "base/units.h"
#include "target/postgres/locks.h"
#include "target/postgres/migration.h"

#define INDEX_NAME "pgcdc_key_%" PRIu32

static void store_in_notes(struct bound_table *table)
{
    struct table_state *state = table->engine_table->state;
    struct table_notes notes;

    table_notes_load(&notes, state);
    notes.has_deferred_key = table->deferred_key.is_noted;
    notes.resets_replica_identity = table->deferred_key.resets_replica_identity;
    table_notes_store(&notes, state);
    table_notes_release(&notes);
}

void deferred_key_note(struct bound_table *table)
{
    table->deferred_key.is_noted = true;
    table->deferred_key.is_table_uncommitted = false;
    store_in_notes(table);
}

/* Returns true if an index can become the table's primary key with USING INDEX. */
static bool can_attach_index(const struct bound_table *table)
{
    const struct table_definition *definition = &table->relation->definition;

    return !definition->is_partitioned && !table_definition_has_primary_index(definition);
}

void deferred_key_restore(struct bound_table *table, const struct table_notes *notes)
{
    struct deferred_key *key = &table->deferred_key;

    table->load_destination = NULL;
    /* The notes may be older than the key, since building it does not always store them. */
    if (!notes->has_deferred_key || !table->schema->key_count ||
        (table->has_key_index && !can_attach_index(table)))
        return;
    key->is_pending = key->is_noted = true;
    key->resets_replica_identity |= notes->resets_replica_identity;
}

bool deferred_key_adopt(struct postgres_session *session, struct bound_table *table,
                        struct error *err)
{
    static const char SQL_AWAITS_POST_DATA[] =
        "SELECT FROM pg_class WHERE oid = $1 AND NOT relhasindex AND pg_has_role(relowner, 'USAGE')"
        " AND to_regclass('pgcdc.schema_objects') IS NOT NULL";

    /* Under REPLICA IDENTITY USING INDEX, the key may differ from the source's primary key. */
    if (!table->schema->key_count || table->has_key_index || table->deferred_key.is_pending ||
        !session->policy->runs_ddl || table->schema->replica_identity == REPLICA_IDENTITY_INDEX ||
        !can_attach_index(table))
        return true;

    struct db_result *result = db_query(session->connection->db, SQL_AWAITS_POST_DATA,
                                        DB_ARGS(format_i64(table->relation->oid).text), err);
    if (!result)
        return false;
    table->deferred_key.is_pending = db_get_row_count(result) > 0;
    db_result_free(result);
    return true;
}

bool deferred_key_has_separate_index(const struct bound_table *table)
{
    return table->deferred_key.is_noted && can_attach_index(table);
}

/* Unlike the lock of ALTER TABLE, it can wait until the server cancels an autovacuum. */
char *deferred_key_format_lock(const struct bound_table *table)
{
    return mem_format("LOCK ONLY %s IN SHARE ROW EXCLUSIVE MODE", table->name);
}

/* A resumed copy may repeat rows. No change has been applied without the key, so they are equal. */
struct fallback_statement deferred_key_format_index(const struct bound_table *table)
{
    struct fallback_statement statement;
    struct buf key = {0};

    bound_table_add_key_names(table, &key);
    statement.sql = mem_format("CREATE UNIQUE INDEX IF NOT EXISTS " INDEX_NAME " ON %s (%s)",
                               table->relation->oid, table->name, buf_get_text(&key));
    statement.fallback_sql =
        mem_format("DELETE FROM ONLY %s WHERE ctid = ANY (ARRAY(SELECT ctid FROM (SELECT ctid,"
                   " row_number() OVER (PARTITION BY %s) AS n FROM ONLY %s) x WHERE n > 1)); %s",
                   table->name, buf_get_text(&key), table->name, statement.sql);
    buf_release(&key);
    return statement;
}

/* Makes the index the primary key, under the server's usual name if that is free. */
static bool attach_index(struct target_connection *connection, const struct bound_table *table,
                         struct error *err)
{
    char *constraint_name = mem_format("%s_pkey", table->engine_table->name.relname);
    struct buf sql = {0};
    bool ok = false;

    for (int attempt = 0; !ok && attempt < 2 && (!attempt || error_is_rejection(err)); attempt++) {
        error_clear(err);
        sql.len = 0;
        buf_printf(&sql, "ALTER TABLE %s ADD%s", table->name, attempt ? "" : " CONSTRAINT ");
        if (!attempt)
            buf_add_identifier(&sql, constraint_name);
        buf_printf(&sql, " PRIMARY KEY USING INDEX " INDEX_NAME "%s", table->relation->oid,
                   table->deferred_key.resets_replica_identity ? ", REPLICA IDENTITY DEFAULT" : "");
        ok = locks_run_ddl(connection, buf_get_text(&sql), table->engine_table->label, err);
    }
    buf_release(&sql);
    free(constraint_name);
    return ok;
}

static bool build_index_first(struct postgres_session *session, struct bound_table *table,
                              struct error *err)
{
    struct target_connection *connection = session->connection;
    struct fallback_statement index = deferred_key_format_index(table);
    char *lock_sql = deferred_key_format_lock(table);
    bool ok = db_execute(connection->db, lock_sql, DB_NO_ARGS, err) &&
              fallback_statement_run(connection, &index, err) &&
              attach_index(connection, table, err) &&
              target_catalog_read_relation(session->catalog, table->engine_table->name, 0,
                                           &table->relation, err);

    target_catalog_clear_cache(session->catalog);
    fallback_statement_release(&index);
    free(lock_sql);
    return ok ||
           error_context(err, "could not add the key of table %s", table->engine_table->label);
}

bool deferred_key_build(struct postgres_session *session, struct bound_table *table,
                        struct error *err)
{
    bool is_noted = table->deferred_key.is_noted;
    struct table_notes notes;

    if (!table->deferred_key.is_pending)
        return true;
    if (deferred_key_has_separate_index(table) ? !build_index_first(session, table, err)
                                               : !migration_build_deferred_key(session, table, err))
        return false;
    table->deferred_key = (struct deferred_key){0};
    table->load_destination = NULL;
    if (is_noted)
        store_in_notes(table);
    table_notes_load(&notes, table->engine_table->state);
    bound_table_bind(table, &notes);
    table_notes_release(&notes);
    return true;
}

static bool has_only_copied_rows(const struct target_table *table)
{
    for (const struct row_change *change = table->first_change; change; change = change->next)
        if (change->op != 'r')
            return false;
    return true;
}

bool deferred_key_prepare_batch(struct postgres_session *session, const struct change_batch *batch,
                                struct error *err)
{
    for (size_t i = 0; i < batch->table_count; i++) {
        const struct target_table *engine_table = batch->tables[i];
        struct bound_table *table = bound_table_get(engine_table);

        /* A snapshot that has replaced the copy builds the key at its end. */
        if (!table->deferred_key.is_noted || table->staging_table)
            continue;
        if (has_only_copied_rows(engine_table) && engine_table->state->copy.is_replacing &&
            !table->has_key_index)
            table->load_destination = table->name;
        else if (!deferred_key_build(session, table, err))
            return false;
    }
    return true;
}
