/* Implements the table operations that read the catalog: inspect, open, close and describe. */
#include "target/postgres/tables.h"

#include <stdlib.h>

#include "apply/metadata_columns.h"
#include "base/log.h"
#include "target/postgres/deferred_key.h"
#include "target/postgres/dialect.h"
#include "target/postgres/many_partitions.h"
#include "target/postgres/migration.h"
#include "target/postgres/partitions.h"

static const char FIND_TABLE[] =
    "SELECT (SELECT feed FROM pgcdc.claims WHERE schema_name = $1::text"
    " AND table_name = $2::text), relkind = 'p', oid::regclass, oid"
    " FROM (SELECT) one LEFT JOIN pg_class ON oid = " SQL_TABLE_OID;

/* The result columns of FIND_TABLE. */
enum { FOUND_OWNER, FOUND_IS_PARTITIONED, FOUND_NAME, FOUND_OID };

/* Lists the index of each table in $1 whose type signature differs from its entry in $2. */
static const char LIST_CHANGED_SIGNATURES[] =
    "SELECT n - 1 FROM unnest($1::text[], $2::text[]) WITH ORDINALITY t(name, signature, n)"
    " WHERE signature <> " SQL_TYPE_SIGNATURE("name::regclass::oid");

/* The cast fails, which keeps the COMMIT that is queued after it from running. */
static const char ASSERT_SIGNATURE[] = "SELECT CASE WHEN $2 <> " SQL_TYPE_SIGNATURE(
    "$1::text::regclass::oid") " THEN ('pgcdc must reload the table definition at ' || now())::int "
                               "END";

bool tables_check_empty(struct db *db, const char *only, const char *name, bool *is_empty,
                        struct error *err)
{
    bool is_checked = false;

    if (!*only && !many_partitions_check_empty(db, name, &is_checked, is_empty, err))
        return false;
    if (is_checked)
        return true;

    char *sql = mem_format("SELECT FROM %s%s LIMIT 1", only, name);
    struct db_result *result = db_query(db, sql, DB_NO_ARGS, err);
    bool ok = result != NULL;

    *is_empty = ok && !db_get_row_count(result);
    db_result_free(result);
    free(sql);
    return ok;
}

/* Sets *is_source if `table` would be written into the source table itself. */
static bool check_is_source(struct postgres_session *session, const struct target_table *table,
                            bool *is_source, struct error *err)
{
    const struct feed *feed = postgres_store_get_feed(session->store);
    struct server_identity *server = &session->server;

    if (!*feed->system_id ||
        !table_schema_has_name(table->schema, table->name.nspname, table->name.relname))
        return true;
    if (!server->system_id && !server_read_identity(session->connection->db, NULL, server, err))
        return false;
    *is_source = nullable_text_equals(server->system_id, feed->system_id) &&
                 nullable_text_equals(server->database, feed->database) &&
                 server->timeline == feed->timeline;
    return true;
}

static bool check_schema_not_reserved(const struct target_table *table, struct error *err)
{
    if (!postgres_is_reserved_schema(table->name.nspname))
        return true;
    error_set(err, STATUS_PERMANENT, "cannot write table %s: its schema is reserved", table->label);
    return error_hint(err, "Choose another with --map.");
}

/* A partition's rows belong to the feed that owns its parent. That feed may claim it. */
static bool inherit_parent_owner(const struct postgres_session *session, uint32_t oid,
                                 struct table_status *status, struct error *err)
{
    const char *feed_id = postgres_store_get_feed_id(session->store);

    if (!partitions_find_parent_owner(session->connection->db, feed_id, oid, &status->owner, err))
        return false;
    if (status->owner && strcmp(status->owner, feed_id) == 0) {
        free(status->owner);
        status->owner = NULL;
        status->is_empty = true;
    }
    return true;
}

static bool query_table_status(const struct postgres_session *session,
                               const struct target_table *table, struct table_status *status,
                               struct error *err)
{
    struct db *db = session->connection->db;
    struct db_oid_text fallback_oid =
        db_format_oid(migration_get_fallback_oid(session->policy, table));
    struct db_result *result = db_query_prepared(
        db, FIND_TABLE, DB_ARGS(table->name.nspname, table->name.relname, fallback_oid.text), err);

    if (!result)
        return false;
    status->owner = mem_copy_text(db_get_text(result, 0, FOUND_OWNER));
    status->exists = db_get_text(result, 0, FOUND_NAME) != NULL;
    status->is_empty = !status->exists;

    bool ok = true;
    if (status->exists && status->needs_is_empty && !status->owner)
        ok = inherit_parent_owner(session, db_get_oid(result, 0, FOUND_OID), status, err) &&
             (status->is_empty || status->owner ||
              tables_check_empty(db, db_get_bool(result, 0, FOUND_IS_PARTITIONED) ? "" : "ONLY ",
                                 db_get_text(result, 0, FOUND_NAME), &status->is_empty, err));
    db_result_free(result);
    return ok;
}

bool tables_inspect(struct postgres_session *session, const struct target_table *table,
                    struct table_status *status, struct error *err)
{
    const struct cached_relation *cached;

    if (!check_schema_not_reserved(table, err) ||
        !check_is_source(session, table, &status->is_source, err) ||
        !target_catalog_find_cached(session->catalog, postgres_store_get_feed_id(session->store),
                                    table, &cached, err))
        return false;
    if (cached && (cached->owner || !status->needs_is_empty)) {
        status->exists = true;
        status->owner = mem_copy_text(cached->owner);
    } else if (!query_table_status(session, table, status, err)) {
        return error_context(err, "could not inspect table %s", table->label);
    }
    postgres_store_remember_owner(session->store, table->label, status->owner);
    return true;
}

/* Fails if the table has a trigger that has presumably fired on the source already. */
static bool check_triggers(const struct postgres_session *session, const struct bound_table *table,
                           struct error *err)
{
    const char *trigger = table->relation->default_trigger;

    if (!trigger || session->connection->allows_triggers)
        return true;
    error_set(err, STATUS_PERMANENT, "table %s has %s, which would fire a second time",
              table->engine_table->label, trigger);
    return error_hint(err, "Turn triggers off for this role, by GRANT SET ON PARAMETER "
                           "session_replication_role, or let them fire with --fire-triggers.");
}

/* Fails if the table has the metadata columns of another policy. */
static bool check_metadata_kind(const struct apply_policy *policy, const struct table_notes *notes,
                                const char *label, struct error *err)
{
    enum metadata_kind kind = notes->metadata_kind;

    if (kind == policy->metadata_kind || (kind != METADATA_ROW_VERSION && kind != METADATA_HISTORY))
        return true;
    error_set(err, STATUS_PERMANENT, "table %s was written with %s", label,
              kind == METADATA_HISTORY ? "--history" : "--guard=row");
    return error_hint(err, "Continue with that option, or use --name and --map for another copy.");
}

static bool update_claim(const struct postgres_session *session, const struct target_table *table,
                         const struct table_transition *transition, struct error *err)
{
    bool is_renamed =
        transition->old_schema && !table_name_equal(transition->old_name, table->name);
    bool must_claim = transition->must_claim || (is_renamed && !session->policy->shares_tables);

    if (is_renamed)
        postgres_store_release_claim(session->store, transition->old_name);
    return !must_claim || postgres_store_claim_table(session->store, table, err);
}

bool tables_open(struct postgres_session *session, struct target_table *table,
                 const struct table_transition *transition, struct error *err)
{
    struct table_notes notes;
    /* A copy needs no index, and a user may build that afterwards. */
    bool must_check_index = !table->driver_data && !transition->is_replacing &&
                            !transition->is_copying && table->state->copy.phase == COPY_NONE;

    if (!table->driver_data)
        table->driver_data = mem_alloc_zeroed(1, sizeof(struct bound_table));

    struct bound_table *bound = bound_table_get(table);
    bound->engine_table = table;
    *map_put(&session->open_tables, MAP_KEY(table->state->id)) = table;
    table_schema_unref(bound->schema);
    bound->schema = metadata_extend_schema(session->policy->metadata_kind, table->schema, err);
    if (!bound->schema)
        return false;
    table_notes_load(&notes, table->state);

    bool ok = check_metadata_kind(session->policy, &notes, table->label, err) &&
              update_claim(session, table, transition, err) &&
              migration_run(session, bound, transition, &notes, err) &&
              check_triggers(session, bound, err);
    if (ok) {
        bound_table_bind(bound, &notes);
        deferred_key_restore(bound, &notes);
    }
    table_notes_release(&notes);
    if (ok && must_check_index && bound->schema->key_count && !bound->has_key_index &&
        !bound->deferred_key.is_pending)
        log_warning("table %s has no index on its key, so each batch will scan it", table->label);
    return ok;
}

void tables_close(struct postgres_session *session, struct target_table *table)
{
    *map_put(&session->open_tables, MAP_KEY(table->state->id)) = NULL;
    bound_table_free(bound_table_get(table));
    table->driver_data = NULL;
}

/* Returns true if `relation` has every column of `table` that is written. */
static bool has_written_columns(const struct bound_table *table, const struct table_notes *notes,
                                const struct target_relation *relation)
{
    const struct table_schema *schema = table->schema;

    for (size_t i = 0; i < schema->column_count; i++)
        if (!table->columns[i].is_skipped &&
            !target_relation_find_by_attnum(relation,
                                            table_notes_get_attnum(notes, schema->columns[i].name)))
            return false;
    return true;
}

/* Reads the relation of `bound` again after others have changed it. */
static bool rebind_table(struct postgres_session *session, struct bound_table *bound,
                         struct error *err)
{
    struct target_table *table = bound->engine_table;
    struct target_relation *relation = NULL;
    struct table_notes notes;
    const char *reason = NULL;

    table_notes_load(&notes, table->state);

    bool ok = target_catalog_read_relation(session->catalog, table->name, bound->relation->oid,
                                           &relation, err) &&
              drift_refresh_table(session->drift, table->state, &notes, relation, &reason, err);
    target_catalog_clear_cache(session->catalog);
    if (reason)
        table->resync_reason = reason;
    if (ok && relation && has_written_columns(bound, &notes, relation)) {
        target_relation_free(bound->relation);
        bound->relation = relation;
        bound_table_bind(bound, &notes);
    } else {
        /* The server rejects a write to a missing column. Others may have another binary form. */
        bound->supports_binary_copy = false;
        target_relation_free(relation);
    }
    table_notes_release(&notes);
    return ok;
}

/* Rebinds each of `tables` whose type signature has changed. */
static bool rebind_changed_tables(struct postgres_session *session, struct bound_table **tables,
                                  size_t table_count, struct error *err)
{
    struct buf names = {0};
    struct buf signatures = {0};

    for (size_t i = 0; i < table_count; i++) {
        array_parameter_add(&names, tables[i]->name);
        array_parameter_add(&signatures, tables[i]->relation->type_signature);
    }

    const char *args[] = {array_parameter_finish(&names), array_parameter_finish(&signatures)};
    struct db_result *result = db_query_prepared(session->connection->db, LIST_CHANGED_SIGNATURES,
                                                 COUNT_OF(args), args, err);
    bool ok = result != NULL;

    for (int row = 0; ok && row < db_get_row_count(result); row++)
        ok = rebind_table(session, tables[db_get_int(result, row, 0)], err);
    db_result_free(result);
    buf_release(&signatures);
    buf_release(&names);
    return ok;
}

/* Only the statement for one table is prepared, since other lists rarely recur. */
static void queue_table_locks(struct db *db, struct bound_table **tables, size_t table_count)
{
    struct buf sql = {0};

    for (size_t i = 0; i < table_count; i++)
        buf_printf(&sql, "%s ONLY %s", i ? "," : "LOCK", tables[i]->name);
    buf_add_text(&sql, " IN ROW EXCLUSIVE MODE");
    if (table_count == 1)
        db_queue_prepared(db, buf_get_text(&sql), DB_NO_ARGS);
    else if (table_count)
        db_queue_unprepared(db, buf_get_text(&sql));
    buf_release(&sql);
}

bool tables_verify_bindings(struct postgres_session *session, const struct change_batch *batch,
                            struct error *err)
{
    const struct target_connection *connection = session->connection;
    struct bound_table **unverified =
        mem_alloc_zeroed(batch->table_count + 1, sizeof(struct bound_table *));
    size_t unverified_count = 0;

    for (size_t i = 0; i < batch->table_count; i++) {
        struct bound_table *table = bound_table_get(batch->tables[i]);

        /* A snapshot has just opened its table, and nobody alters a staging table. */
        if (table->verified_before > connection->transaction_number ||
            (table->load_destination && !table->deferred_key.is_noted) ||
            batch->tables[i]->destination)
            continue;
        table->verified_before = connection->transaction_number + 1;
        unverified[unverified_count++] = table;
    }
    queue_table_locks(connection->db, unverified, unverified_count);
    for (size_t i = 0; connection->is_optimistic && i < unverified_count; i++)
        db_queue_prepared(connection->db, ASSERT_SIGNATURE,
                          DB_ARGS(unverified[i]->name, unverified[i]->relation->type_signature));

    bool ok = connection->is_optimistic || !unverified_count ||
              rebind_changed_tables(session, unverified, unverified_count, err);
    free(unverified);
    return ok;
}

struct table_description *tables_describe(struct postgres_session *session, struct table_name name,
                                          struct error *err)
{
    struct target_relation *relation = NULL;

    if (!target_catalog_read_relation(session->catalog, name, 0, &relation, err))
        return NULL;

    size_t column_count = relation ? relation->definition.column_count : 0;
    struct column *columns = mem_alloc_zeroed(column_count, sizeof *columns);
    for (size_t i = 0; i < column_count; i++) {
        const struct target_attribute *attribute = &relation->attributes[i];

        columns[i] = (struct column){.name = attribute->definition->name,
                                     .type = attribute->definition->type,
                                     .base = attribute->base,
                                     .base_oid = attribute->base_type.oid,
                                     .typmod = attribute->base_type.typmod};
    }

    struct table_description *description =
        table_description_copy(&(struct table_description){.nspname = name.nspname,
                                                           .relname = name.relname,
                                                           .has_columns = relation != NULL,
                                                           .columns = columns,
                                                           .column_count = column_count});
    free(columns);
    target_relation_free(relation);
    return description;
}
