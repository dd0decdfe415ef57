/* Renders the planner's steps as PostgreSQL DDL, and runs the scripts. */
#include "target/postgres/dialect.h"

#include <stdlib.h>

#include "base/invariant.h"
#include "base/log.h"
#include "target/postgres/constraint_migration.h"
#include "target/postgres/dependents.h"
#include "target/postgres/locks.h"
#include "target/postgres/parallel_loader.h"
#include "target/postgres/partitions.h"
#include "target/postgres/suspension.h"
#include "target/postgres/user_types.h"

char *postgres_quote_identifier(const char *name)
{
    struct buf sql = {0};

    buf_add_identifier(&sql, name);
    return buf_detach(&sql);
}

char *postgres_quote_qualified(const char *nspname, const char *name)
{
    struct buf sql = {0};

    buf_add_qualified(&sql, nspname, name);
    return buf_detach(&sql);
}

bool postgres_is_reserved_schema(const char *nspname)
{
    return strcmp(nspname, "pgcdc") == 0 || strncmp(nspname, "pg_", 3) == 0 ||
           strcmp(nspname, "information_schema") == 0;
}

static char *quote_table_name(const struct migration_plan *plan)
{
    return postgres_quote_qualified(plan->request.name.nspname, plan->request.name.relname);
}

static void add_table_name(struct buf *sql, struct table_name name)
{
    buf_add_qualified(sql, name.nspname, name.relname);
}

/* Returns the relation that the plan alters, or NULL if it creates the table. */
static const struct target_relation *get_relation(const struct migration_plan *plan)
{
    return (const struct target_relation *)plan->request.definition;
}

static const struct target_attribute *get_attribute(const struct migration_plan *plan,
                                                    const struct ddl_step *step)
{
    return target_relation_find_by_attnum(get_relation(plan), step->existing->id);
}

/* Returns the target's spelling of the type of a column of the plan's schema; NULL on failure. */
static const struct resolved_type *resolve_type(struct postgres_ddl_context *context,
                                                const struct migration_plan *plan,
                                                size_t column_index, struct error *err)
{
    return types_resolve(context->connection->db, plan->request.schema, &context->types, err)
               ? &context->types.items[column_index]
               : NULL;
}

/* Calls resolve_type() after creating the types that the target lacks for the column. */
static const struct resolved_type *resolve_or_create_type(struct postgres_ddl_context *context,
                                                          const struct migration_plan *plan,
                                                          size_t column_index, struct error *err)
{
    const struct column *column = &plan->request.schema->columns[column_index];
    const struct resolved_type *resolved = resolve_type(context, plan, column_index, err);

    if (!resolved || !column->user_type_count || (resolved->base && !resolved->lacks_domain))
        return resolved;
    if (!user_types_create(context, &plan->request, column, err)) {
        /* Without its domain, the column gets the base type. */
        if (!resolved->base || err->status != STATUS_PERMANENT)
            return NULL;
        log_verbose("%s", err->message);
        error_clear(err);
    }
    resolved_type_list_release(&context->types);
    return resolve_type(context, plan, column_index, err);
}

/* Implements sql_dialect.map_type. */
static char *map_type(void *opaque_context, const struct migration_plan *plan, size_t column_index,
                      struct ddl_script *script, struct error *err)
{
    struct postgres_ddl_context *context = opaque_context;
    const struct table_schema *schema = plan->request.schema;
    const struct column *column = &schema->columns[column_index];
    const struct enum_type *enum_type = column->enum_type;
    const struct resolved_type *resolved = resolve_or_create_type(context, plan, column_index, err);
    bool is_enum = enum_type && enum_type->nspname && enum_type->name;

    if (!resolved ||
        (is_enum && !user_types_render_enum(context->connection->db, enum_type->nspname,
                                            enum_type->name, enum_type->labels, script, err)))
        return NULL;
    if (resolved->type)
        return mem_copy_text(resolved->type);
    if (is_enum) {
        struct buf sql = {0};

        buf_add_qualified(&sql, enum_type->nspname, enum_type->name);
        buf_add_text(&sql, column->is_array ? "[]" : "");
        return buf_detach(&sql);
    }
    error_set(err, STATUS_PERMANENT, "the target has no type %s, for column \"%s\" of table %s",
              column->base, column->name, schema->label);
    error_hint(err, "Create it there first, as by pgcdc-schema copy.");
    return NULL;
}

static void render_rename_table(struct table_name from, struct table_name to,
                                struct ddl_script *script)
{
    char *old_name = postgres_quote_qualified(from.nspname, from.relname);
    char *intermediate_name = postgres_quote_qualified(to.nspname, from.relname);
    char *nspname = postgres_quote_identifier(to.nspname);
    char *relname = postgres_quote_identifier(to.relname);

    if (strcmp(from.nspname, to.nspname) != 0)
        ddl_script_add(script, mem_format("ALTER TABLE %s SET SCHEMA %s", old_name, nspname));
    if (strcmp(from.relname, to.relname) != 0)
        ddl_script_add(script,
                       mem_format("ALTER TABLE %s RENAME TO %s", intermediate_name, relname));
    free(relname);
    free(nspname);
    free(intermediate_name);
    free(old_name);
}

char *postgres_render_fill_value(const struct migration_plan *plan, size_t column_index)
{
    const struct table_schema *schema = plan->request.schema;
    const struct column *column = &schema->columns[column_index];
    const struct catalog_column *facts = table_schema_get_catalog_column(schema, column);
    bool is_new = plan->baseline && !plan->columns[column_index].previous;
    const char *fill = column->is_metadata ? column->fill : is_new && facts ? facts->fill : NULL;
    struct buf literal = {0};

    if (!fill)
        return NULL;
    db_add_literal(&literal, fill);
    return buf_detach(&literal);
}

/* Older rows get their value from a temporary constant default, so the server rewrites no row. */
static bool render_add_column(struct postgres_ddl_context *context,
                              const struct migration_plan *plan, size_t column_index,
                              struct ddl_script *script, struct error *err)
{
    char *type = map_type(context, plan, column_index, script, err);

    if (!type)
        return false;

    const struct column *column = &plan->request.schema->columns[column_index];
    const char *base = context->types.items[column_index].base;
    char *table = quote_table_name(plan);
    char *name = postgres_quote_identifier(column->name);
    char *fill = postgres_render_fill_value(plan, column_index);

    ddl_script_add(script, mem_format("ALTER TABLE %s ADD COLUMN %s %s%s%s", table, name, type,
                                      fill ? " DEFAULT " : "", fill ? fill : ""));
    /* A domain may reject the nulls that the column has until the snapshot arrives. */
    if (!fill && base && strcmp(column->type, column->base) != 0)
        ddl_script_add_alternative(
            script, mem_format("ALTER TABLE %s ADD COLUMN %s %s", table, name, base));
    if (fill)
        ddl_script_add(script,
                       mem_format("ALTER TABLE %s ALTER COLUMN %s DROP DEFAULT", table, name));
    free(fill);
    free(name);
    free(table);
    free(type);
    return true;
}

/* Changes the column of `step` to `type`. Each alternative preserves less than the previous one. */
static void render_type_change(const struct migration_plan *plan, const struct ddl_step *step,
                               const char *type, struct ddl_script *script)
{
    const struct migration_request *request = &plan->request;
    const char *inherited_from = step->existing->inherited_from;
    char *table = quote_table_name(plan);
    char *name = postgres_quote_identifier(step->column_name);
    char *alter =
        mem_format("ALTER TABLE %s ALTER COLUMN %s", inherited_from ? inherited_from : table, name);

    ddl_script_add(script, mem_format("%s TYPE %s", alter, type));
    ddl_script_add_alternative(script, mem_format("%s DROP DEFAULT; %s TYPE %s USING %s::text::%s",
                                                  alter, alter, type, name, type));
    if (request->is_replaced && !request->has_kept_rows && !request->policy->shares_tables) {
        /* The snapshot replaces the values, so they may be discarded. */
        char *discard = mem_format("%s DROP DEFAULT; %s TYPE %s USING NULL", alter, alter, type);
        const char *only = target_relation_get_only_keyword(get_relation(plan));

        ddl_script_add_alternative(script, mem_copy_text(discard));
        ddl_script_add_alternative(script, mem_format("%s DROP NOT NULL; %s", alter, discard));
        ddl_script_add_alternative(script,
                                   mem_format("DELETE FROM %s%s; %s", only, table, discard));
        free(discard);
    } else if (request->has_kept_rows || request->schema->columns[step->column_index].is_unproven) {
        /* The source no longer has these rows, so no resync can repair them: text stores any value.
         */
        ddl_script_add_alternative(script,
                                   mem_format("%s DROP DEFAULT; %s TYPE text", alter, alter));
    }
    free(alter);
    free(name);
    free(table);
}

static bool render_alter_type(struct postgres_ddl_context *context,
                              const struct migration_plan *plan, const struct ddl_step *step,
                              struct ddl_script *script, struct error *err)
{
    char *type = map_type(context, plan, step->column_index, script, err);

    if (!type)
        return false;
    if (strcmp(step->existing->type, type) != 0)
        render_type_change(plan, step, type, script);
    free(type);
    return true;
}

/* Returns a rank from 1 such that a type stores all values of lower ranks; 0 for other types. */
static size_t get_exact_numeric_rank(const char *base)
{
    static const char *const types[] = {"smallint", "integer", "bigint", "numeric"};
    size_t rank = COUNT_OF(types);

    while (rank && strcmp(types[rank - 1], base) != 0)
        rank--;
    return rank;
}

/* Returns a type that stores all values of both base types. */
static const char *choose_common_type(const char *existing_base, const char *new_base)
{
    size_t existing_rank = get_exact_numeric_rank(existing_base);
    size_t new_rank = get_exact_numeric_rank(new_base);

    if (strcmp(existing_base, new_base) == 0)
        return new_base;
    if (!existing_rank || !new_rank)
        return "text";
    return new_rank > existing_rank ? new_base : existing_base;
}

static bool render_widen_type(struct postgres_ddl_context *context,
                              const struct migration_plan *plan, const struct ddl_step *step,
                              struct ddl_script *script, struct error *err)
{
    const struct resolved_type *resolved = resolve_type(context, plan, step->column_index, err);

    if (!resolved)
        return false;

    const char *existing_type = step->existing->type;
    const char *type = choose_common_type(get_attribute(plan, step)->base,
                                          resolved->base ? resolved->base : "text");
    if (!nullable_text_equals(existing_type, resolved->type) && strcmp(existing_type, type) != 0)
        render_type_change(plan, step, type, script);
    return true;
}

static bool render_enum_labels(struct db *db, const struct migration_plan *plan,
                               const struct ddl_step *step, struct ddl_script *script,
                               struct error *err)
{
    const struct target_attribute *attribute = get_attribute(plan, step);
    const struct column *column = &plan->request.schema->columns[step->column_index];

    return !attribute->enum_name ||
           user_types_render_enum(db, attribute->enum_nspname, attribute->enum_name,
                                  column->enum_type->labels, script, err);
}

static void render_drop_index(const struct migration_plan *plan,
                              const struct index_definition *index, struct ddl_script *script)
{
    if (!index->constraint_name) {
        ddl_script_add(script, mem_format("DROP INDEX %s", index->name));
        return;
    }

    char *table = quote_table_name(plan);
    char *constraint = postgres_quote_identifier(index->constraint_name);
    ddl_script_add(script, mem_format("ALTER TABLE %s DROP CONSTRAINT %s", table, constraint));
    free(constraint);
    free(table);
}

/* Adds an alternative to ADD PRIMARY KEY, for a table that keeps another primary key. */
static void render_unique_alternative(const struct migration_plan *plan, struct ddl_script *script)
{
    struct buf sql = {0};

    buf_add_text(&sql, "ALTER TABLE ");
    add_table_name(&sql, plan->request.name);
    buf_add_text(&sql, " ADD UNIQUE ");
    sql_add_key_columns(&POSTGRES_DIALECT, plan->request.schema, &sql);
    ddl_script_add_alternative(script, buf_detach(&sql));
}

/* The server uses the replica identity of each leaf. Leaves with their own setting keep it. */
static void render_replica_identity(const struct migration_plan *plan,
                                    enum target_identity identity, struct ddl_script *script)
{
    const struct target_relation *relation = get_relation(plan);
    const char *keyword = identity == TARGET_IDENTITY_FULL ? "FULL" : "DEFAULT";
    char *table = quote_table_name(plan);

    ddl_script_add(script, mem_format("ALTER TABLE %s REPLICA IDENTITY %s", table, keyword));
    for (size_t i = 0; relation && i < relation->partition_count; i++)
        if (relation->partitions[i].replica_identity == relation->definition.replica_identity)
            ddl_script_add(script, mem_format("ALTER TABLE %s REPLICA IDENTITY %s",
                                              relation->partitions[i].name, keyword));
    free(table);
}

/* Implements sql_dialect.render_step. */
static bool render_step(void *opaque_context, const struct migration_plan *plan,
                        const struct ddl_step *step, struct ddl_script *script, struct error *err)
{
    struct postgres_ddl_context *context = opaque_context;
    const struct migration_request *request = &plan->request;
    struct db *db = context->connection->db;

    switch (step->kind) {
    case DDL_CREATE_TABLE:
        return user_types_render_schema(db, request->name.nspname, script, err) &&
               sql_render_standard_step(context, plan, step, script, err);
    case DDL_RENAME_TABLE:
        render_rename_table(step->previous_name, request->name, script);
        return user_types_render_schema(db, request->name.nspname, script, err);
    case DDL_ADD_COLUMN:
        return render_add_column(context, plan, step->column_index, script, err);
    case DDL_ADD_ENUM_LABELS:
        return render_enum_labels(db, plan, step, script, err);
    case DDL_ALTER_COLUMN_TYPE:
        return render_alter_type(context, plan, step, script, err);
    case DDL_WIDEN_COLUMN_TYPE:
        return render_widen_type(context, plan, step, script, err);
    case DDL_DROP_INDEX:
        render_drop_index(plan, step->index, script);
        return true;
    case DDL_ADD_KEY:
        if (!sql_render_standard_step(context, plan, step, script, err))
            return false;
        if (table_definition_has_primary_index(request->definition))
            render_unique_alternative(plan, script);
        return true;
    case DDL_SET_REPLICA_IDENTITY:
        render_replica_identity(plan, step->replica_identity, script);
        return true;
    case DDL_ADD_PARTITIONS:
        return partitions_render_new_leaves(db, context->feed_id, request, get_relation(plan),
                                            script, err);
    default:
        return sql_render_standard_step(context, plan, step, script, err);
    }
}

bool postgres_render_create_sequence(struct db *db, struct table_name name,
                                     struct ddl_script *script, struct error *err)
{
    char *sequence = postgres_quote_qualified(name.nspname, name.relname);

    /* The event lacks its bounds and increment, so it must be able to hold any value. */
    ddl_script_add(
        script, mem_format("CREATE SEQUENCE %s MINVALUE %" PRId64 " START 1", sequence, INT64_MIN));
    free(sequence);
    return user_types_render_schema(db, name.nspname, script, err);
}

/* Adds the table and a hint to `err`, with which `sql` failed. Returns false. */
static bool add_ddl_error_context(const char *sql, const char *label, struct error *err)
{
    /* Another feed was creating the same table or type. */
    if ((error_has_sqlstate(err, "42P07") && strncmp(sql, "CREATE TYPE", 11) != 0) ||
        (error_has_sqlstate(err, "23505") && strncmp(sql, "CREATE ", 7) == 0))
        err->status = STATUS_RETRY;
    else if (error_is_rejection(err))
        error_hint(err, "Make this change on the target, then start again: %s", sql);
    return error_context(err, "could not create or alter table %s", label);
}

static bool run_prerequisite(struct db *db, const char *sql, const char *label, struct error *err)
{
    log_verbose("%s", sql);
    /* Another process may have created the object first. */
    if (!db_execute(db, sql, DB_NO_ARGS, err) && !error_has_sqlstate(err, "23505") &&
        !error_has_sqlstate(err, "42710") && !error_has_sqlstate(err, "42P06"))
        return add_ddl_error_context(sql, label, err);
    error_clear(err);
    return true;
}

/* Runs and commits the script's prerequisites on a second connection. */
static bool run_prerequisites(struct target_connection *connection, const struct ddl_script *script,
                              const char *label, struct error *err)
{
    struct db *second = db_connect_same_server(connection->db, DB_ORDINARY, err);
    /* The server cannot detect a deadlock between the two connections. */
    const char *set_timeout =
        connection->holds_strong_lock ? "SET lock_timeout = '1s'" : "SET lock_timeout = '30s'";
    bool ok = second && db_execute(second, set_timeout, DB_NO_ARGS, err) &&
              db_execute(second, "SET default_transaction_read_only = off", DB_NO_ARGS, err);

    for (size_t i = 0; ok && i < script->statement_count; i++)
        if (script->statements[i].is_prerequisite)
            ok = run_prerequisite(second, script->statements[i].alternatives[0], label, err);
    db_close(second);
    /* A transaction processes catalog invalidations only when it acquires a new lock. */
    return ok && db_execute(connection->db, "SELECT pg_relation_size('pg_am')", DB_NO_ARGS, err);
}

static bool is_step_of_kind(const struct ddl_statement *statement, enum ddl_step_kind kind)
{
    return statement->step && statement->step->kind == kind && !statement->is_prerequisite;
}

/* Returns the kinds of constraints that must be suspended for `step`, or NULL for none. */
static const char *get_affected_contypes(const struct postgres_ddl_context *context,
                                         const struct ddl_step *step)
{
    const struct migration_plan *plan = context->plan;

    /* The source's own are gone by now, and DROP COLUMN would silently remove the others. */
    if (step->kind == DDL_DROP_COLUMN)
        return table_catalog_get_or_empty(plan->baseline->catalog)->has_constraints ? "cfx" : NULL;
    /* The server itself keeps a foreign key across a change of the type's modifier. */
    return context->types.items[step->column_index].base_oid !=
                   get_attribute(plan, step)->base_type.oid
               ? "f"
               : NULL;
}

/* Suspends the objects that keep `statement` from dropping or retyping a column. */
static bool suspend_blocking_objects(const struct postgres_ddl_context *context,
                                     const struct ddl_statement *statement, struct error *err)
{
    const struct migration_plan *plan = context->plan;
    const struct ddl_step *step = statement->step;

    if (!is_step_of_kind(statement, DDL_DROP_COLUMN) &&
        !is_step_of_kind(statement, DDL_ALTER_COLUMN_TYPE) &&
        !is_step_of_kind(statement, DDL_WIDEN_COLUMN_TYPE))
        return true;
    ASSERT(plan);

    const char *inherited_from = step->existing->inherited_from;
    char *table = inherited_from ? mem_copy_text(inherited_from) : quote_table_name(plan);
    const char *contypes = get_affected_contypes(context, step);
    bool ok = dependents_suspend(context->connection, plan, step, table, err) &&
              (!contypes || constraints_suspend_on_column(context->connection, plan->request.schema,
                                                          table, step->column_name, contypes, err));

    free(table);
    return ok;
}

static bool run_statement(const struct postgres_ddl_context *context,
                          const struct ddl_statement *statement, const char *label,
                          struct error *err)
{
    const char *preferred_sql = statement->alternatives[0];

    /* A suspended object's definition has the present names of the columns. */
    if ((is_step_of_kind(statement, DDL_RENAME_COLUMN) &&
         !suspension_restore_after_ddl(context->connection, err)) ||
        !suspend_blocking_objects(context, statement, err))
        return false;
    log_verbose("%s", preferred_sql);
    if (context->needs_no_lock)
        return connection_run_in_savepoint(context->connection, preferred_sql, err) ||
               add_ddl_error_context(preferred_sql, label, err);
    if (context->is_uncommitted && statement->alternative_count == 1 && !statement->is_optional)
        return db_execute(context->connection->db, preferred_sql, DB_NO_ARGS, err) ||
               add_ddl_error_context(preferred_sql, label, err);
    for (size_t i = 0; i < statement->alternative_count && (!i || error_is_rejection(err)); i++) {
        error_clear(err);
        if (locks_run_ddl(context->connection, statement->alternatives[i], label, err))
            return true;
    }
    if (!statement->is_optional || !error_is_rejection(err))
        return add_ddl_error_context(preferred_sql, label, err);
    error_clear(err);
    return true;
}

/* Runs the statements that are not prerequisites, in the open transaction. */
static bool run_statements(const struct postgres_ddl_context *context,
                           const struct ddl_script *script, const char *label, struct error *err)
{
    struct db *db = context->connection->db;
    bool is_replica = context->connection->is_replica;
    /* A table with pending constraint checks cannot be altered. */
    bool ok = is_replica ? db_sync_pipeline(db, err)
                         : db_execute(db, "SET CONSTRAINTS ALL IMMEDIATE", DB_NO_ARGS, err);

    for (size_t i = 0; ok && i < script->statement_count; i++)
        if (!script->statements[i].is_prerequisite)
            ok = run_statement(context, &script->statements[i], label, err);
    if (ok && !is_replica)
        db_queue_prepared(db, "SET CONSTRAINTS ALL DEFERRED", DB_NO_ARGS);
    return ok;
}

/* Implements sql_dialect.run_script. */
static bool run_script(void *opaque_context, const struct ddl_script *script, const char *label,
                       struct error *err)
{
    struct postgres_ddl_context *context = opaque_context;
    size_t prerequisite_count = 0;
    bool is_committed = false;

    for (size_t i = 0; i < script->statement_count; i++)
        prerequisite_count += script->statements[i].is_prerequisite;
    target_catalog_clear_cache(context->catalog);
    if (prerequisite_count && !run_prerequisites(context->connection, script, label, err))
        return false;
    if (prerequisite_count == script->statement_count)
        return true;
    if (context->loader && context->plan &&
        !parallel_loader_create_table(context->loader, context->plan->request.name, script,
                                      &is_committed, err))
        return false;
    context->is_uncommitted &= !is_committed;
    return is_committed || run_statements(context, script, label, err);
}

/* Implements sql_dialect.read_definition. */
static bool read_definition(void *opaque_context, struct table_name name,
                            struct table_definition **definition, struct error *err)
{
    struct postgres_ddl_context *context = opaque_context;
    struct target_relation *relation = NULL;
    bool ok = target_catalog_read_relation(context->catalog, name, 0, &relation, err);

    *definition = relation ? &relation->definition : NULL;
    return ok;
}

const struct sql_dialect POSTGRES_DIALECT = {
    .has_column_ids = true,
    .can_alter_columns = true,
    .has_replica_identity = true,
    .add_identifier = buf_add_identifier,
    .add_table_name = add_table_name,
    .map_type = map_type,
    .read_definition = read_definition,
    .render_step = render_step,
    .run_script = run_script,
};
