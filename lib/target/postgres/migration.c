/* Runs the phases of a table's migration: rename, detach, drift check, planned DDL, and notes. */
#include "target/postgres/migration.h"

#include <stdlib.h>

#include "base/log.h"
#include "target/postgres/constraint_migration.h"
#include "target/postgres/deferred_types.h"
#include "target/postgres/partitions.h"
#include "target/postgres/suspension.h"
#include "target/postgres/user_types.h"

/* The state of one migration. */
struct postgres_migration {
    const struct postgres_session *session;
    struct bound_table *bound;
    struct target_table *table;
    struct postgres_ddl_context context;
    struct migration_request request; /* `definition` is set before each plan */
};

static void init_migration(struct postgres_migration *migration,
                           const struct postgres_session *session, struct bound_table *bound)
{
    *migration = (struct postgres_migration){
        .session = session,
        .bound = bound,
        .table = bound->engine_table,
        .context = {.connection = session->connection,
                    .catalog = session->catalog,
                    .feed_id = postgres_store_get_feed_id(session->store)},
        .request = {.dialect = &POSTGRES_DIALECT,
                    .policy = session->policy,
                    .name = bound->engine_table->name,
                    .label = bound->engine_table->label,
                    .schema = bound->schema},
    };
}

uint32_t migration_get_fallback_oid(const struct apply_policy *policy,
                                    const struct target_table *table)
{
    const struct table_schema *applied = table->state->applied_schema;
    struct table_notes notes;

    if (policy->runs_ddl || !applied ||
        !table_schema_has_name(table->schema, applied->nspname, applied->relname) ||
        !target_table_has_stored_name(table))
        return 0;
    table_notes_load(&notes, table->state);

    uint32_t oid = notes.oid;
    table_notes_release(&notes);
    return oid;
}

static bool read_relation(struct postgres_migration *migration, struct error *err)
{
    const struct postgres_session *session = migration->session;

    return target_catalog_read_relation(
        session->catalog, migration->table->name,
        migration_get_fallback_oid(session->policy, migration->table), &migration->bound->relation,
        err);
}

static void replace_relation(struct bound_table *bound, struct target_relation *relation)
{
    target_relation_free(bound->relation);
    bound->relation = relation;
}

/* Does the same as read_relation(), but uses the catalog's cache if that has the table. */
static bool read_cached_relation(struct postgres_migration *migration, struct error *err)
{
    struct target_catalog *catalog = migration->session->catalog;
    const struct cached_relation *cached;

    if (!target_catalog_find_cached(catalog, migration->context.feed_id, migration->table, &cached,
                                    err))
        return false;
    if (!cached)
        return read_relation(migration, err);
    replace_relation(migration->bound, target_catalog_copy_cached(catalog, cached));
    return true;
}

/* Runs and releases `plan`. If it needed any DDL, the table's relation is replaced. */
static bool run_plan(struct postgres_migration *migration, struct migration_plan *plan,
                     struct error *err)
{
    struct table_definition *definition;

    migration->context.plan = plan;

    bool ok = sql_run_plan(plan, &migration->context, &definition, err);

    migration->context.plan = NULL;
    migration_plan_release(plan);
    if (definition)
        replace_relation(migration->bound, (struct target_relation *)definition);
    return ok;
}

static bool rename_table(struct postgres_migration *migration,
                         const struct table_transition *transition, struct error *err)
{
    struct migration_plan plan;

    if (migration->bound->relation || !transition->old_schema ||
        table_name_equal(transition->old_name, migration->table->name))
        return true;
    migration_plan_rename(&plan, &migration->request, transition->old_name);
    return run_plan(migration, &plan, err);
}

static bool detach_partitions(struct postgres_migration *migration, struct error *err)
{
    const struct postgres_session *session = migration->session;
    const struct bound_table *bound = migration->bound;
    const struct target_table *table = migration->table;
    struct ddl_script script = {0};

    if (!bound->relation || session->policy->shares_tables || table->state->is_unpublished)
        return true;

    bool ok = partitions_render_detaches(session->connection->db, bound->schema, bound->relation,
                                         &script, err) &&
              sql_run_script(&POSTGRES_DIALECT, &migration->context, session->policy, &script,
                             table->label, err) &&
              (!script.statement_count || read_relation(migration, err));
    ddl_script_release(&script);
    return ok;
}

/* Sets `resync_reason` if others have changed the table, unless a snapshot is about to repair it.
 */
static bool check_drift(struct postgres_migration *migration,
                        const struct table_transition *transition, const struct table_notes *notes,
                        struct error *err)
{
    struct target_table *table = migration->table;
    const char *reason = NULL;

    if (!transition->old_schema)
        return true;
    if (!drift_compare_table(migration->session->drift, table->state, notes,
                             migration->bound->relation, &reason, err))
        return false;
    if (!transition->is_replacing && !transition->is_copying)
        table->resync_reason = reason;
    return true;
}

/*
 * Returns the noted attnum of each column of `schema`, which the caller frees. Returns NULL if the
 * notes are of another table, as after a restore from a dump.
 */
static int *list_noted_attnums(const struct table_schema *schema, const struct table_notes *notes,
                               const struct target_relation *relation)
{
    if (!schema || !relation || notes->oid != relation->oid)
        return NULL;

    int *attnums = mem_alloc_zeroed(schema->column_count, sizeof *attnums);
    for (size_t i = 0; i < schema->column_count; i++)
        attnums[i] = table_notes_get_attnum(notes, schema->columns[i].name);
    return attnums;
}

/*
 * Queues the UPDATE that gives older rows their value in a column that a user added ahead of the
 * source. It is not DDL, so it also runs with --on-schema-change=stop.
 */
static void queue_column_fill(struct postgres_migration *migration,
                              const struct migration_plan *plan, size_t index)
{
    const struct postgres_session *session = migration->session;
    const struct target_relation *relation = migration->bound->relation;
    const struct table_schema *schema = plan->request.schema;
    const struct target_attribute *attribute =
        target_relation_find_by_attnum(relation, plan->columns[index].existing->id);
    char *fill =
        attribute->definition->is_not_null ? NULL : postgres_render_fill_value(plan, index);

    if (fill && !types_can_store_column(schema, &schema->columns[index], attribute)) {
        /* The UPDATE could round the value, whereas a snapshot's values are checked. */
        migration->table->resync_reason =
            "has a new column with a default, and another type on the target";
    } else if (fill) {
        char *sql = mem_format("UPDATE %s%s SET %s = %s WHERE %s IS NULL%s",
                               target_relation_get_only_keyword(relation), relation->name,
                               attribute->quoted_name, fill, attribute->quoted_name,
                               session->policy->versions_rows ? " AND NOT _cdc_deleted" : "");

        db_queue_unprepared(session->connection->db, sql);
        free(sql);
    }
    free(fill);
}

/* Replaces the columns of `notes` with those of the plan. A column that it adds has attnum 0. */
static void note_matched_columns(struct table_notes *notes, const struct migration_plan *plan)
{
    const struct table_schema *schema = plan->request.schema;

    free(notes->columns);
    notes->columns = mem_alloc_zeroed(schema->column_count, sizeof *notes->columns);
    notes->column_count = schema->column_count;
    for (size_t i = 0; i < schema->column_count; i++) {
        const struct column_plan *column = &plan->columns[i];

        notes->columns[i].name = schema->columns[i].name;
        if (column->existing)
            notes->columns[i].attnum = column->existing->id;
        if (column->is_omitted) {
            notes->columns[i].attnum = NOTED_ATTNUM_OMITTED;
            log_warning("table %s no longer has column \"%s\" on the target", plan->request.label,
                        schema->columns[i].name);
        }
    }
}

/* Sets the attnums of the columns that the migration has added. */
static bool note_added_columns(struct table_notes *notes, const struct target_relation *relation,
                               const char *label, struct error *err)
{
    for (size_t i = 0; i < notes->column_count; i++) {
        struct noted_column *noted = &notes->columns[i];

        if (noted->attnum)
            continue;

        /* The server truncates a name of more than 63 bytes. */
        const struct column_definition *column =
            table_definition_find_column(&relation->definition, noted->name, false);
        if (!column)
            return error_set(err, STATUS_PERMANENT, "table %s cannot have a column named \"%s\"",
                             label, noted->name);
        noted->attnum = column->id;
    }
    return true;
}

/* Follows the source's changes to the table's constraints and to the types of its columns. */
static bool migrate_constraints_and_types(struct postgres_migration *migration, struct error *err)
{
    const struct target_relation *relation = migration->bound->relation;
    struct target_connection *connection = migration->context.connection;

    if (relation && relation->is_table &&
        !constraints_migrate(&migration->context, &migration->request, relation->name, err))
        return false;
    /* Some constraints are also indexes, which the planner sees. */
    if (relation && connection->holds_strong_lock &&
        migration->request.previous_schema != migration->table->schema &&
        !read_relation(migration, err))
        return false;
    return user_types_migrate(&migration->context, &migration->request, err);
}

/* Restores what the migration has suspended, which may add columns and indexes to the table. */
static bool restore_dependents(struct postgres_migration *migration, struct error *err)
{
    struct target_connection *connection = migration->context.connection;

    return connection->restore_due_ms != 0 || !connection->holds_strong_lock ||
           (suspension_restore_after_ddl(connection, err) && read_relation(migration, err));
}

/* Creates or alters the table, and notes its columns. */
static bool apply_schema(struct postgres_migration *migration, struct table_notes *notes,
                         struct error *err)
{
    struct bound_table *bound = migration->bound;
    struct migration_request *request = &migration->request;
    struct target_relation *relation = bound->relation;
    struct migration_plan plan;

    if (relation && !relation->is_table) {
        error_set(err, STATUS_PERMANENT, "%s on the target is not a table", request->label);
        return error_hint(err, "Give the copy another name with --map.");
    }
    if (relation) {
        relation->definition.is_created_by_pgcdc = notes->is_created_by_pgcdc;
        request->definition = &relation->definition;
    } else {
        notes->is_created_by_pgcdc = migration->context.is_uncommitted = true;
        /* The marker of a chunked copy commits before its rows anyway. */
        if (request->is_replaced && migration->table->state->copy.phase == COPY_NONE)
            migration->context.loader = migration->session->loader;
    }

    int *attnums = list_noted_attnums(request->previous_schema, notes, relation);
    request->previous_column_ids = attnums;
    migration_plan_table(&plan, request);
    deferred_types_restore_steps(&plan, notes);
    note_matched_columns(notes, &plan);
    for (size_t i = 0; i < bound->schema->column_count; i++)
        if (bound->relation && plan.columns[i].needs_fill && plan.columns[i].existing)
            queue_column_fill(migration, &plan, i);
    if (plan.resync_reason)
        migration->table->resync_reason = plan.resync_reason;
    bound->deferred_key =
        (struct deferred_key){.is_pending = plan.is_key_deferred,
                              .resets_replica_identity = plan.resets_replica_identity};

    bool ok = deferred_types_defer_steps(&migration->context, &plan, bound, notes, err);

    if (!ok)
        migration_plan_release(&plan);
    ok = ok && run_plan(migration, &plan, err) &&
         note_added_columns(notes, bound->relation, request->label, err);
    migration->context.loader = NULL;
    bound->deferred_key.is_table_uncommitted = migration->context.is_uncommitted;
    free(attnums);
    return ok;
}

bool migration_run(const struct postgres_session *session, struct bound_table *bound,
                   const struct table_transition *transition, struct table_notes *notes,
                   struct error *err)
{
    struct postgres_migration migration;

    init_migration(&migration, session, bound);
    migration.request.previous_schema = transition->old_schema;
    migration.request.is_replaced = transition->is_replacing;
    migration.request.has_kept_rows =
        transition->is_replacing && partitions_have_kept_rows(bound->engine_table->state);
    notes->metadata_kind = session->policy->metadata_kind;

    bool ok =
        read_cached_relation(&migration, err) && rename_table(&migration, transition, err) &&
        detach_partitions(&migration, err) && check_drift(&migration, transition, notes, err) &&
        migrate_constraints_and_types(&migration, err) && apply_schema(&migration, notes, err) &&
        restore_dependents(&migration, err) &&
        drift_record_table(session->drift, bound->engine_table->state, notes, bound->relation, err);
    resolved_type_list_release(&migration.context.types);
    return ok;
}

bool migration_build_deferred_key(const struct postgres_session *session, struct bound_table *bound,
                                  struct error *err)
{
    struct postgres_migration migration;
    struct migration_plan plan;

    init_migration(&migration, session, bound);
    migration.request.definition = &bound->relation->definition;
    migration.context.is_uncommitted = bound->deferred_key.is_table_uncommitted;
    bound->deferred_key.is_pending = false;
    migration_plan_key(&plan, &migration.request, bound->deferred_key.resets_replica_identity);
    return run_plan(&migration, &plan, err);
}
