/* Renders and runs the DDL of user-defined types. */
#include "target/postgres/user_types.h"

#include <stdlib.h>

#include "base/units.h"
#include "target/postgres/constraint_migration.h"
#include "target/postgres/conversion.h"

static const char READ_ENUM_LABELS[] =
    "SELECT ARRAY(SELECT enumlabel FROM pg_enum WHERE enumtypid = t.oid)"
    " FROM pg_type t JOIN pg_namespace n ON n.oid = t.typnamespace"
    " WHERE n.nspname = $1 AND t.typname = $2";

static const char FIND_TYPE[] =
    "SELECT t.typtype, t.typnotnull, ARRAY(SELECT attname FROM pg_attribute"
    "  WHERE attrelid = t.typrelid AND attnum > 0 AND NOT attisdropped ORDER BY attnum),"
    " (SELECT coalesce(array_agg(atttypid ORDER BY attnum), '{}') FROM pg_attribute"
    "  WHERE attrelid = t.typrelid AND attnum > 0 AND NOT attisdropped)"
    "  = ARRAY(SELECT to_regtype(name)::oid FROM unnest($3::text[]) name)"
    " FROM pg_type t JOIN pg_namespace n ON n.oid = t.typnamespace"
    " WHERE n.nspname = $1 AND t.typname = $2";

enum { FOUND_KIND, FOUND_IS_NOT_NULL, FOUND_ATTRIBUTES, FOUND_HAS_SAME_TYPES };

/* Spells the names in a description as the target does. A name that it lacks yields null. */
static const char RESOLVE_NAMES[] =
    "SELECT format_type(to_regtype($1), $2::int4), to_regcollation($3)::text,"
    " (SELECT min(name) FROM pg_opclass, format('%s.%I', opcnamespace::regnamespace, opcname) name"
    "  WHERE name = $4),"
    " (SELECT min(format('pg_catalog.%I', proname)) FROM pg_proc"
    "  WHERE proname = $5 AND oid < 16384)";

enum { RESOLVED_TYPE, RESOLVED_COLLATION, RESOLVED_OPCLASS, RESOLVED_SUBTYPE_DIFF };

static const char FIND_EXTENSION[] =
    "SELECT (SELECT extnamespace::regnamespace FROM pg_extension WHERE extname = $1),"
    " EXISTS (SELECT FROM pg_available_extensions WHERE name = $1)";

enum { EXTENSION_INSTALLED_SCHEMA, EXTENSION_IS_AVAILABLE };

/* Schemas and enums are prerequisites: a label cannot be used in the transaction that adds it. */

bool user_types_render_schema(struct db *db, const char *nspname, struct ddl_script *script,
                              struct error *err)
{
    struct db_result *result =
        db_query_prepared(db, "SELECT FROM pg_namespace WHERE nspname = $1", DB_ARGS(nspname), err);

    if (!result)
        return false;
    if (!db_get_row_count(result)) {
        char *name = postgres_quote_identifier(nspname);

        ddl_script_add_prerequisite(script, mem_format("CREATE SCHEMA %s", name));
        free(name);
    }
    db_result_free(result);
    return true;
}

static void render_create_enum(const char *type, struct text_list labels, struct ddl_script *script)
{
    struct buf sql = {0};

    buf_printf(&sql, "CREATE TYPE %s AS ENUM (", type);
    for (size_t i = 0; i < labels.count; i++) {
        buf_add_text(&sql, i ? ", " : "");
        db_add_literal(&sql, labels.items[i]);
    }
    buf_add_char(&sql, ')');
    ddl_script_add_prerequisite(script, buf_detach(&sql));
}

/* Adds the `labels` that are not in `existing_labels`, each at its position. */
static void render_missing_labels(const char *type, struct text_list labels,
                                  struct text_list existing_labels, struct ddl_script *script)
{
    struct map existing = {0};
    size_t first_existing = 0;

    for (size_t i = 0; i < existing_labels.count; i++)
        *map_put(&existing, span_from_text(existing_labels.items[i])) = &existing;
    while (first_existing < labels.count &&
           !map_get(&existing, span_from_text(labels.items[first_existing])))
        first_existing++;
    for (size_t i = 0; i < labels.count; i++) {
        struct buf sql = {0};

        if (map_get(&existing, span_from_text(labels.items[i])))
            continue;
        buf_printf(&sql, "ALTER TYPE %s ADD VALUE IF NOT EXISTS ", type);
        db_add_literal(&sql, labels.items[i]);
        if (i || first_existing < labels.count) {
            buf_add_text(&sql, i ? " AFTER " : " BEFORE ");
            db_add_literal(&sql, labels.items[i ? i - 1 : first_existing]);
        }
        ddl_script_add_prerequisite(script, buf_detach(&sql));
    }
    map_release(&existing);
}

bool user_types_render_enum(struct db *db, const char *nspname, const char *name,
                            struct text_list labels, struct ddl_script *script, struct error *err)
{
    struct db_result *result = db_query_prepared(db, READ_ENUM_LABELS, DB_ARGS(nspname, name), err);

    if (!result)
        return false;

    char *type = postgres_quote_qualified(nspname, name);
    struct arena arena = {0};
    bool ok = true;

    if (db_get_row_count(result)) {
        render_missing_labels(type, labels, db_get_array(result, 0, 0, &arena), script);
    } else {
        ok = user_types_render_schema(db, nspname, script, err);
        render_create_enum(type, labels, script);
    }
    arena_release(&arena);
    free(type);
    db_result_free(result);
    return ok;
}

/* Creating types */

/* Runs FIND_TYPE. The caller frees the result, which has no row if the target lacks the type. */
static struct db_result *find_type(struct db *db, const struct user_type *type, struct error *err)
{
    struct buf types = {0};

    for (size_t i = 0; i < type->attribute_count; i++)
        array_parameter_add(&types, type->attributes[i].type);

    const char *args[] = {type->nspname, type->name, array_parameter_finish(&types)};
    struct db_result *result = db_query_prepared(db, FIND_TYPE, COUNT_OF(args), args, err);

    buf_release(&types);
    return result;
}

/* Runs RESOLVE_NAMES for the members of `type`, and fails if the target lacks type->base. */
static struct db_result *resolve_names(struct db *db, const struct user_type *type,
                                       struct error *err)
{
    struct db_result *result =
        db_query_prepared(db, RESOLVE_NAMES,
                          DB_ARGS(type->base, format_i64(type->typmod).text, type->collation,
                                  type->opclass, type->subtype_diff),
                          err);

    if (!result || db_get_text(result, 0, RESOLVED_TYPE))
        return result;
    db_result_free(result);
    error_set(err, STATUS_PERMANENT, "the target has no type %s", type->base ? type->base : "");
    error_hint(err, "Create it there first, as by pgcdc-schema copy.");
    return NULL;
}

/* Appends `prefix` and the resolved name in `field`, unless that is null. */
static void add_resolved_name(struct buf *sql, const char *prefix, const struct db_result *names,
                              int field)
{
    if (db_get_text(names, 0, field))
        buf_printf(sql, "%s%s", prefix, db_get_text(names, 0, field));
}

/* Appends the name, type and collation of `attribute`. */
static bool add_attribute(struct db *db, const struct type_attribute *attribute, struct buf *sql,
                          struct error *err)
{
    struct db_result *names = resolve_names(db,
                                            &(struct user_type){.base = attribute->type,
                                                                .typmod = attribute->typmod,
                                                                .collation = attribute->collation},
                                            err);

    if (!names)
        return false;
    buf_add_identifier(sql, attribute->name);
    add_resolved_name(sql, " ", names, RESOLVED_TYPE);
    add_resolved_name(sql, " COLLATE ", names, RESOLVED_COLLATION);
    db_result_free(names);
    return true;
}

static bool add_composite_definition(struct db *db, const struct user_type *type, struct buf *sql,
                                     struct error *err)
{
    buf_add_text(sql, " AS (");
    for (size_t i = 0; i < type->attribute_count; i++) {
        buf_add_text(sql, i ? ", " : "");
        if (!add_attribute(db, &type->attributes[i], sql, err))
            return false;
    }
    buf_add_char(sql, ')');
    return true;
}

static bool add_range_definition(struct db *db, const struct user_type *type, struct buf *sql,
                                 struct ddl_script *script, struct error *err)
{
    struct db_result *names = resolve_names(db, type, err);
    bool has_multirange = type->multirange_nspname && type->multirange_name;

    if (!names)
        return false;
    add_resolved_name(sql, " AS RANGE (subtype = ", names, RESOLVED_TYPE);
    add_resolved_name(sql, ", collation = ", names, RESOLVED_COLLATION);
    add_resolved_name(sql, ", subtype_opclass = ", names, RESOLVED_OPCLASS);
    add_resolved_name(sql, ", subtype_diff = ", names, RESOLVED_SUBTYPE_DIFF);
    if (has_multirange) {
        buf_add_text(sql, ", multirange_type_name = ");
        buf_add_qualified(sql, type->multirange_nspname, type->multirange_name);
    }
    buf_add_char(sql, ')');
    db_result_free(names);
    return !has_multirange || user_types_render_schema(db, type->multirange_nspname, script, err);
}

/* Its constraints and default are expressions, so they are left to pgcdc-schema. */
static bool add_domain_definition(struct db *db, const struct user_type *type, struct buf *sql,
                                  struct error *err)
{
    struct db_result *names = resolve_names(db, type, err);

    if (!names)
        return false;
    add_resolved_name(sql, " AS ", names, RESOLVED_TYPE);
    add_resolved_name(sql, " COLLATE ", names, RESOLVED_COLLATION);
    db_result_free(names);
    return true;
}

/* Renders the CREATE statement of a composite, range or domain. */
static bool render_create_type(struct db *db, const struct user_type *type,
                               struct ddl_script *script, struct error *err)
{
    struct buf sql = {0};

    buf_add_text(&sql, type->kind == USER_TYPE_DOMAIN ? "CREATE DOMAIN " : "CREATE TYPE ");
    buf_add_qualified(&sql, type->nspname, type->name);

    bool ok = user_types_render_schema(db, type->nspname, script, err) &&
              (type->kind == USER_TYPE_DOMAIN  ? add_domain_definition(db, type, &sql, err)
               : type->kind == USER_TYPE_RANGE ? add_range_definition(db, type, &sql, script, err)
                                               : add_composite_definition(db, type, &sql, err));

    ddl_script_add(script, buf_detach(&sql));
    return ok;
}

/* Fails unless the target can install the extension of `type`, and has not done so yet. */
static bool check_extension(struct db *db, const struct user_type *type, struct error *err)
{
    struct db_result *result = db_query_prepared(db, FIND_EXTENSION, DB_ARGS(type->extension), err);
    const char *nspname = result ? db_get_text(result, 0, EXTENSION_INSTALLED_SCHEMA) : NULL;

    if (nspname) {
        error_set(err, STATUS_PERMANENT, "extension \"%s\" has no type %s.%s on the target",
                  type->extension, type->nspname, type->name);
        error_detail(err, "It is installed in schema %s there.", nspname);
        error_hint(err, "Give it the source's schema and version with ALTER EXTENSION.");
    } else if (result && !db_get_bool(result, 0, EXTENSION_IS_AVAILABLE)) {
        error_set(err, STATUS_PERMANENT, "extension \"%s\" is not available on the target",
                  type->extension);
        error_hint(err, "Install its package on the target's server, or create the table there "
                        "with type text for the column.");
    }
    db_result_free(result);
    return !err->status;
}

/* The cast rolls the extension back unless it supplies the type, so that input can install no
 * other. */
static bool render_create_extension(struct db *db, const struct user_type *type,
                                    struct ddl_script *script, struct error *err)
{
    if (!check_extension(db, type, err) ||
        !user_types_render_schema(db, type->extension_nspname, script, err))
        return false;

    struct buf sql = {0};

    buf_add_text(&sql, "CREATE EXTENSION IF NOT EXISTS ");
    buf_add_identifier(&sql, type->extension);
    buf_add_text(&sql, " SCHEMA ");
    buf_add_identifier(&sql, type->extension_nspname);
    buf_add_text(&sql, " CASCADE; SELECT NULL::");
    buf_add_qualified(&sql, type->nspname, type->name);
    ddl_script_add_prerequisite(script, buf_detach(&sql));
    return true;
}

/* Returns true if the description has the members that its kind requires. */
static bool is_complete(const struct user_type *type)
{
    for (size_t i = 0; i < type->attribute_count; i++)
        if (!type->attributes[i].name || !type->attributes[i].type)
            return false;
    return type->kind != USER_TYPE_UNKNOWN && type->nspname && type->name &&
           (type->kind != USER_TYPE_EXTENSION || (type->extension && type->extension_nspname));
}

/* Fails if `type` would be created in a schema in which it could hide an object that SQL uses. */
static bool check_type_schemas(const struct user_type *type, struct error *err)
{
    bool is_extension = type->kind == USER_TYPE_EXTENSION;
    const char *nspnames[] = {is_extension ? type->extension_nspname : type->nspname,
                              type->multirange_nspname};

    for (size_t i = 0; i < COUNT_OF(nspnames); i++)
        if (nspnames[i] && postgres_is_reserved_schema(nspnames[i]) &&
            !(is_extension && strcmp(nspnames[i], "pg_catalog") == 0))
            return error_set(err, STATUS_PERMANENT, "cannot create type %s: schema %s is reserved",
                             type->name, nspnames[i]);
    return true;
}

/* Creates `type` if the target lacks it. */
static bool create_type(struct postgres_ddl_context *context,
                        const struct migration_request *request, const struct user_type *type,
                        struct error *err)
{
    struct db *db = context->connection->db;
    struct db_result *found = find_type(db, type, err);
    struct postgres_ddl_context type_context = {
        .connection = context->connection, .catalog = context->catalog, .needs_no_lock = true};
    struct ddl_script script = {0};
    bool ok = found != NULL;

    if (ok && !db_get_row_count(found)) {
        db_deallocate_on_rollback(db);
        ok = check_type_schemas(type, err) &&
             (type->kind == USER_TYPE_EXTENSION ? render_create_extension(db, type, &script, err)
              : type->kind == USER_TYPE_ENUM ? user_types_render_enum(db, type->nspname, type->name,
                                                                      type->labels, &script, err)
                                             : render_create_type(db, type, &script, err)) &&
             sql_run_script(&POSTGRES_DIALECT, &type_context, request->policy, &script,
                            request->label, err);
    }
    ddl_script_release(&script);
    db_result_free(found);
    return ok;
}

/* Creates the missing ones among the first `count` types of `column`. */
static bool create_types(struct postgres_ddl_context *context,
                         const struct migration_request *request, const struct column *column,
                         size_t count, struct error *err)
{
    for (size_t i = 0; i < count; i++)
        if (is_complete(&column->user_types[i]) &&
            !create_type(context, request, &column->user_types[i], err))
            return error_context(err, "could not create type %s for column \"%s\" of table %s",
                                 column->type, column->name, request->schema->label);
    return true;
}

bool user_types_create(struct postgres_ddl_context *context,
                       const struct migration_request *request, const struct column *column,
                       struct error *err)
{
    return create_types(context, request, column, column->user_type_count, err);
}

/* Altering types */

/* One type that both the source and the target have. */
struct type_migration {
    struct db *db;
    const struct user_type *type;
    const struct user_type *previous; /* all zero if the previous schema did not describe it */
    const char *name;                 /* quoted and qualified */
    struct ddl_script *script;
};

static const struct user_type *find_previous_type(const struct table_schema *schema,
                                                  const struct user_type *type)
{
    static const struct user_type UNKNOWN;

    for (size_t i = 0; schema && i < schema->column_count; i++) {
        for (size_t k = 0; k < schema->columns[i].user_type_count; k++) {
            const struct user_type *previous = &schema->columns[i].user_types[k];

            if (is_complete(previous) && previous->kind == type->kind &&
                strcmp(previous->name, type->name) == 0 &&
                strcmp(previous->nspname, type->nspname) == 0)
                return previous;
        }
    }
    return &UNKNOWN;
}

static const struct type_attribute *find_attribute(const struct user_type *type, const char *name)
{
    for (size_t i = 0; i < type->attribute_count; i++)
        if (strcmp(type->attributes[i].name, name) == 0)
            return &type->attributes[i];
    return NULL;
}

/* Returns the attribute of `type` that `previous` has become, or NULL if it was dropped. */
static const struct type_attribute *find_successor(const struct user_type *type,
                                                   const struct type_attribute *previous)
{
    for (size_t i = 0; i < type->attribute_count; i++)
        if (type->attributes[i].number == previous->number &&
            strcmp(type->attributes[i].type, previous->type) == 0)
            return &type->attributes[i];
    return NULL;
}

static bool has_attribute_names(const struct user_type *type, struct text_list names)
{
    for (size_t i = 0; i < names.count && i < type->attribute_count; i++)
        if (strcmp(type->attributes[i].name, names.items[i]) != 0)
            return false;
    return names.count == type->attribute_count;
}

/* Renders "ALTER TYPE ... `action` ATTRIBUTE `name`", and " TO `new_name`" unless that is NULL. */
static void render_attribute_change(const struct type_migration *migration, const char *action,
                                    const char *name, const char *new_name)
{
    struct buf sql = {0};

    buf_printf(&sql, "ALTER TYPE %s %s ATTRIBUTE ", migration->name, action);
    buf_add_identifier(&sql, name);
    if (new_name) {
        buf_add_text(&sql, " TO ");
        buf_add_identifier(&sql, new_name);
    }
    ddl_script_add(migration->script, buf_detach(&sql));
}

/*
 * Drops and renames the target's attributes `names`, and updates that list; a dropped one becomes
 * NULL. Renames can form a cycle, so each goes through a temporary name.
 */
static void render_former_attributes(const struct type_migration *migration, struct text_list names)
{
    const char **new_names = mem_alloc_zeroed(names.count + 1, sizeof *new_names);
    char temporary_name[sizeof "_cdc_renaming_18446744073709551615"];

    for (size_t i = 0; i < names.count; i++) {
        const struct type_attribute *previous = find_attribute(migration->previous, names.items[i]);
        const struct type_attribute *successor =
            previous ? find_successor(migration->type, previous) : NULL;

        snprintf(temporary_name, sizeof temporary_name, "_cdc_renaming_%zu", i);
        if (previous && !successor) {
            render_attribute_change(migration, "DROP", names.items[i], NULL);
            names.items[i] = NULL;
        } else if (successor && strcmp(successor->name, previous->name) != 0) {
            render_attribute_change(migration, "RENAME", names.items[i], temporary_name);
            names.items[i] = new_names[i] = successor->name;
        }
    }
    for (size_t i = 0; i < names.count; i++) {
        snprintf(temporary_name, sizeof temporary_name, "_cdc_renaming_%zu", i);
        if (new_names[i])
            render_attribute_change(migration, "RENAME", temporary_name, new_names[i]);
    }
    free(new_names);
}

/* Values list their attributes by position, so only as many are added as the target lacks. */
static bool render_new_attributes(const struct type_migration *migration, struct text_list names,
                                  struct error *err)
{
    size_t kept_count = 0;
    bool ok = true;

    for (size_t i = 0; i < names.count; i++)
        kept_count += names.items[i] != NULL;
    for (size_t i = kept_count; ok && i < migration->type->attribute_count; i++) {
        struct buf sql = {0};

        buf_printf(&sql, "ALTER TYPE %s ADD ATTRIBUTE ", migration->name);
        ok = add_attribute(migration->db, &migration->type->attributes[i], &sql, err);
        ddl_script_add(migration->script, buf_detach(&sql));
    }
    return ok;
}

static bool render_domain_changes(const struct type_migration *migration, bool is_not_null,
                                  struct error *err)
{
    const struct user_type *previous = migration->previous;
    const struct user_type *type = migration->type;

    if (is_not_null && previous->not_null && !type->not_null)
        ddl_script_add(migration->script,
                       mem_format("ALTER DOMAIN %s DROP NOT NULL", migration->name));
    return constraints_render_domain_changes(migration->db, migration->name, previous, type,
                                             migration->script, err);
}

static bool loses_attribute(const struct type_migration *migration)
{
    for (size_t i = 0; i < migration->previous->attribute_count; i++)
        if (!find_successor(migration->type, &migration->previous->attributes[i]))
            return true;
    return false;
}

/* Fails if `policy` keeps values on the target that the source cannot send again. */
static bool check_may_drop_attribute(const struct type_migration *migration,
                                     const struct apply_policy *policy, struct error *err)
{
    if (!(policy->appends_changes || policy->shares_tables) || !loses_attribute(migration))
        return true;
    error_set(err, STATUS_PERMANENT,
              "cannot drop an attribute of type %s with --history or --merge", migration->name);
    return error_hint(err, "Save its values, then give the type the source's attributes with "
                           "ALTER TYPE.");
}

/* Alters the type at `index` in `column`, if the target has one of its name and kind. */
static bool migrate_type(struct postgres_ddl_context *context,
                         const struct migration_request *request, const struct column *column,
                         size_t index, struct error *err)
{
    const struct user_type *type = &column->user_types[index];
    struct db *db = context->connection->db;
    struct db_result *found = find_type(db, type, err);

    if (!found)
        return false;

    const char *typtype = db_get_row_count(found) ? db_get_text(found, 0, FOUND_KIND) : "";
    char *name = postgres_quote_qualified(type->nspname, type->name);
    struct ddl_script script = {0};
    struct type_migration migration = {db, type, find_previous_type(request->previous_schema, type),
                                       name, &script};
    struct arena arena = {0};
    bool ok = true;

    if (type->kind == USER_TYPE_ENUM && *typtype == 'e') {
        ok = user_types_render_enum(db, type->nspname, type->name, type->labels, &script, err);
    } else if (type->kind == USER_TYPE_DOMAIN && *typtype == 'd') {
        ok = render_domain_changes(&migration, db_get_bool(found, 0, FOUND_IS_NOT_NULL), err);
    } else if (type->kind == USER_TYPE_COMPOSITE && *typtype == 'c') {
        struct text_list names = db_get_array(found, 0, FOUND_ATTRIBUTES, &arena);

        if (!has_attribute_names(type, names) || !db_get_bool(found, 0, FOUND_HAS_SAME_TYPES)) {
            render_former_attributes(&migration, names);
            ok = check_may_drop_attribute(&migration, request->policy, err) &&
                 create_types(context, request, column, index, err) &&
                 render_new_attributes(&migration, names, err);
        }
    }
    ok = ok &&
         sql_run_script(&POSTGRES_DIALECT, context, request->policy, &script, request->label, err);
    arena_release(&arena);
    ddl_script_release(&script);
    free(name);
    db_result_free(found);
    return ok;
}

bool user_types_migrate(struct postgres_ddl_context *context,
                        const struct migration_request *request, struct error *err)
{
    for (size_t i = 0; i < request->schema->column_count; i++) {
        const struct column *column = &request->schema->columns[i];

        if (!column->user_type_count ||
            migration_is_column_unchanged(request->previous_schema, column))
            continue;
        for (size_t k = 0; k < column->user_type_count; k++)
            if (is_complete(&column->user_types[k]) &&
                column->user_types[k].kind != USER_TYPE_EXTENSION &&
                !migrate_type(context, request, column, k, err))
                return false;
    }
    return true;
}

bool user_types_may_be_outdated(const struct row_change *change, const struct error *err)
{
    const struct table_schema *schema = change->table->schema;
    const struct apply_policy *policy = change->table->policy;
    bool has_altered_type = false;

    if (change->op == 'r' || policy->appends_changes || policy->shares_tables ||
        change->position.commit_lsn < table_schema_get_seen_at(schema))
        return false;
    for (size_t i = 0; i < schema->column_count; i++) {
        for (size_t k = 0; k < schema->columns[i].user_type_count; k++) {
            const struct user_type *type = &schema->columns[i].user_types[k];

            has_altered_type |= type->kind == USER_TYPE_COMPOSITE
                                    ? error_has_sqlstate(err, "22") &&
                                          !error_has_sqlstate(err, SQLSTATE_INEXACT_VALUE)
                                    : type->not_null && error_has_sqlstate(err, "23502");
        }
    }
    return has_altered_type;
}
