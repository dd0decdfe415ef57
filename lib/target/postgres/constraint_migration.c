/* Selects constraints on the target by the source's names, and drops, renames or suspends them. */
#include "target/postgres/constraint_migration.h"

#include <stdlib.h>

#include "base/units.h"
#include "pg/constraints.h"
#include "target/postgres/suspension.h"

/*
 * The parameters are the members of struct constraint_selection. An inherited CHECK constraint can
 * only be dropped in the ancestor that defines it.
 */
/* clang-format off */
static const char LIST_CONSTRAINTS[] =
    "WITH RECURSIVE up(oid) AS (SELECT $1::regclass::oid UNION"
    " SELECT inhparent FROM up JOIN pg_inherits ON inhrelid = up.oid)"
    "SELECT format('constraint %I of %s', conname, lower(owner_kind) || ' ' || owner),"
    " format('ALTER %s %s DROP CONSTRAINT %I', owner_kind, owner, conname),"
    " format('ALTER %s %s ADD CONSTRAINT %I %s; COMMENT ON CONSTRAINT %3$I ON %5$s %2$s IS %6$L',"
    "  owner_kind, owner, conname, concat_ws(' ', pg_get_constraintdef(k.oid),"
    "   CASE WHEN convalidated AND $9::text IS NOT NULL THEN 'NOT VALID' END),"
    "  nullif(owner_kind, 'TABLE'), obj_description(k.oid, 'pg_constraint'))"
    " || CASE WHEN $9 IS NULL THEN '' WHEN convalidated THEN format("
    "  '; INSERT INTO " UNVALIDATED_CONSTRAINTS " VALUES (%L, %L, %L) ON CONFLICT (relation, name)"
    " DO UPDATE SET feed = excluded.feed', owner, conname, $9) ELSE format("
    "  '; UPDATE " UNVALIDATED_CONSTRAINTS " SET relation = %L WHERE relation::oid = %s AND name = %L',"
    "  owner, conrelid, conname) END,"
    " NULL, is_listed, feed, digest, k.tableoid, k.oid,"
    " format('ALTER %s %s RENAME CONSTRAINT %I TO ', owner_kind, owner, conname)"
    " FROM (SELECT tableoid, * FROM pg_constraint WHERE strpos($6, contype::text) > 0"
    "  AND conparentid = 0 AND coninhcount = 0"
    "  AND (conrelid IN (TABLE up) OR confrelid = $1::regclass OR contypid <> 0) OFFSET 0) k"
    " LEFT JOIN pg_class c ON c.oid = k.conrelid,"
    " LATERAL (SELECT CASE contypid WHEN 0 THEN 'TABLE' ELSE 'DOMAIN' END,"
    "  CASE contypid WHEN 0 THEN conrelid::regclass::text ELSE contypid::regtype::text END,"
    "  CASE contypid WHEN 0 THEN " SQL_DEPENDENT_DIGEST("'constraint'", "conname") " END,"
    "  CASE WHEN " SQL_CLAIMING_FEED("k.confrelid") " IS NOT NULL"
    "  THEN " SQL_CLAIMING_FEED("k.conrelid") " END) o(owner_kind, owner, digest, feed),"
    " coalesce(conname = ANY ($2::name[]) AND (conrelid = $1::regclass"
    "   OR contype = 'c' AND conrelid IN (TABLE up))"
    "  OR contype = 'f' AND digest = ANY ($3::int8[])"
    "  OR (contypid, conname) IN (SELECT to_regtype(type)::oid, name"
    "   FROM unnest($4::text[], $5::name[]) d(type, name)), false) is_listed"
    " WHERE CASE WHEN $9 IS NOT NULL THEN $1::regclass IN (conrelid, confrelid)"
    "  WHEN $7::name IS NULL THEN is_listed ELSE EXISTS (SELECT FROM pg_attribute"
    "  WHERE attrelid = $1::regclass AND attname = $7 AND (attrelid = conrelid"
    "   AND attnum = ANY (conkey) OR attrelid = confrelid AND attnum = ANY (confkey))) END"
    " AND (contype <> 'f' OR feed IS NOT NULL OR NOT convalidated OR NOT $8::bool)"
    " ORDER BY conname";
/* clang-format on */

enum { CONSTRAINT_RENAME_PREFIX = OBJECT_FIELD_COUNT };

/* The target's constraints to list. The arrays start empty. */
struct constraint_selection {
    const char *table;             /* quoted; NULL if only domains are selected */
    struct buf names;              /* of the table's own constraints */
    struct buf digests;            /* of the foreign keys that reference it */
    struct buf domains;            /* quoted */
    struct buf domain_constraints; /* for each element of `domains` */
    const char *contypes;          /* the values of pg_constraint.contype; NULL for all */
    const char *column; /* select those that use this column, be they the source's or not */
    /* Omit a valid foreign key unless a feed writes both its tables, so that it can hold again. */
    bool needs_both_tables;
    const char *staging_table; /* for suspension_drop_objects() */
    /* Select all constraints that involve the table, and leave their validation to this feed. */
    const char *validating_feed;
};

/* Constraints of one table or domain. */
struct constraint_list {
    const struct constraint *items;
    size_t count;
};

enum constraint_change {
    CONSTRAINT_KEPT,
    CONSTRAINT_RENAMED,
    CONSTRAINT_REDEFINED,
    CONSTRAINT_DROPPED,
};

static bool is_selection_empty(const struct constraint_selection *selection)
{
    return !selection->names.len && !selection->digests.len && !selection->domains.len &&
           !selection->column && !selection->validating_feed;
}

static void release_selection(struct constraint_selection *selection)
{
    buf_release(&selection->names);
    buf_release(&selection->digests);
    buf_release(&selection->domains);
    buf_release(&selection->domain_constraints);
}

/* Runs LIST_CONSTRAINTS, which ends the arrays of `selection`. The caller frees the result. */
static struct db_result *list_constraints(struct db *db, struct constraint_selection *selection,
                                          struct error *err)
{
    const char *args[] = {selection->table,
                          array_parameter_finish(&selection->names),
                          array_parameter_finish(&selection->digests),
                          array_parameter_finish(&selection->domains),
                          array_parameter_finish(&selection->domain_constraints),
                          selection->contypes ? selection->contypes : "cfx",
                          selection->column,
                          selection->needs_both_tables ? "t" : "f",
                          selection->validating_feed};

    return db_query(db, LIST_CONSTRAINTS, COUNT_OF(args), args, err);
}

/* Suspends the selected constraints, and releases `selection`. Returns their number, or -1. */
static int suspend_selection(struct target_connection *connection,
                             struct constraint_selection *selection, struct error *err)
{
    int count = 0;

    if (!is_selection_empty(selection)) {
        struct db_result *result = list_constraints(connection->db, selection, err);

        count = result && suspension_drop_objects(connection, result, selection->table,
                                                  selection->staging_table, err)
                    ? db_get_row_count(result)
                    : -1;
        db_result_free(result);
    }
    /* A role that does not own the table fails only on a violating row. */
    if (count < 0 && !selection->column && !selection->validating_feed &&
        error_has_sqlstate(err, "42501")) {
        error_clear(err);
        count = 0;
    }
    release_selection(selection);
    return count;
}

/* Selects a constraint of the quoted `domain`, or of the table if that is NULL. */
static void select_constraint(struct constraint_selection *selection, const char *domain,
                              const struct constraint *constraint)
{
    if (domain)
        array_parameter_add(&selection->domains, domain);
    array_parameter_add(domain ? &selection->domain_constraints : &selection->names,
                        constraint->name);
}

/* Following the source's changes */

static const struct constraint *find_by_name(struct constraint_list list, const char *name)
{
    for (size_t i = 0; i < list.count; i++)
        if (nullable_text_equals(list.items[i].name, name))
            return &list.items[i];
    return NULL;
}

/* Returns what became of `constraint`, which is in `previous`, and sets *successor in `current`. */
static enum constraint_change classify_change(struct constraint_list previous,
                                              struct constraint_list current,
                                              const struct constraint *constraint,
                                              const struct constraint **successor)
{
    *successor = find_by_name(current, constraint->name);
    if (*successor)
        return (*successor)->stamp == constraint->stamp ? CONSTRAINT_KEPT : CONSTRAINT_REDEFINED;
    for (size_t i = 0; i < current.count; i++) {
        *successor = &current.items[i];
        if ((*successor)->stamp == constraint->stamp && (*successor)->name &&
            !find_by_name(previous, (*successor)->name))
            return CONSTRAINT_RENAMED;
    }
    return CONSTRAINT_DROPPED;
}

/*
 * Renders statements that drop the selected constraints, or rename them to `new_name` if that is
 * not NULL. They are optional, since a role that may not run them fails only on a violating row.
 */
static bool render_changes(struct db *db, struct constraint_selection *selection,
                           const char *new_name, struct ddl_script *script, struct error *err)
{
    struct db_result *result = list_constraints(db, selection, err);

    if (!result)
        return false;
    for (int row = 0; row < db_get_row_count(result); row++) {
        char *drop = mem_copy_text(db_get_text(result, row, OBJECT_DROP));
        struct buf rename = {0};

        if (new_name) {
            buf_add_text(&rename, db_get_text(result, row, CONSTRAINT_RENAME_PREFIX));
            buf_add_identifier(&rename, new_name);
            ddl_script_add(script, buf_detach(&rename));
            ddl_script_add_alternative(script, drop);
        } else {
            ddl_script_add(script, drop);
        }
        ddl_script_make_optional(script);
    }
    db_result_free(result);
    return true;
}

/* Renames or drops one constraint of `table` or `domain`, of which one is NULL. */
static bool render_change(struct db *db, const char *table, const char *domain,
                          const struct constraint *constraint, const char *new_name,
                          struct ddl_script *script, struct error *err)
{
    struct constraint_selection selection = {.table = table};

    select_constraint(&selection, domain, constraint);

    bool ok = render_changes(db, &selection, new_name, script, err);

    release_selection(&selection);
    return ok;
}

bool constraints_render_domain_changes(struct db *db, const char *domain,
                                       const struct user_type *previous,
                                       const struct user_type *type, struct ddl_script *script,
                                       struct error *err)
{
    struct constraint_list old_list = {previous->constraints, previous->constraint_count};
    struct constraint_list new_list = {type->constraints, type->constraint_count};

    for (size_t i = 0; i < old_list.count; i++) {
        const struct constraint *successor;
        enum constraint_change change =
            classify_change(old_list, new_list, &old_list.items[i], &successor);

        if (change != CONSTRAINT_KEPT &&
            !render_change(db, NULL, domain, &old_list.items[i],
                           change == CONSTRAINT_RENAMED ? successor->name : NULL, script, err))
            return false;
    }
    return true;
}

/*
 * ALTER COLUMN TYPE changes the stamp of a constraint that it keeps, and so does the replacement of
 * the table. The source may then have redefined `constraint`, or not.
 */
static bool is_stamp_inconclusive(const struct migration_request *request,
                                  const struct constraint *constraint)
{
    const struct table_catalog *previous = request->previous_schema->catalog;
    const struct table_catalog *current = request->schema->catalog;

    if (request->previous_schema->oid != request->schema->oid)
        return true;
    for (size_t i = 0; constraint->kind != CONSTRAINT_FOREIGN_KEY && i < previous->column_count;
         i++) {
        const struct catalog_column *old_column = &previous->columns[i];
        const struct catalog_column *column =
            table_catalog_find_column(current, old_column->number);
        bool is_used = false;

        for (size_t k = 0; k < constraint->number_count; k++)
            is_used |= constraint->numbers[k] == old_column->number || !constraint->numbers[k];
        if (is_used && column && !nullable_text_equals(column->type, old_column->type))
            return true;
    }
    return false;
}

/* Adds the previous dependents that the source no longer has to `former`, and those of them that
 * are foreign keys, and were not just renamed, to `dropped`. */
static void find_former_dependents(const struct migration_request *request, struct buf *former,
                                   struct constraint_selection *dropped)
{
    const struct table_catalog *previous = request->previous_schema->catalog;
    const struct table_catalog *current = request->schema->catalog;
    struct map digests = {0};
    struct map stamps = {0};

    for (size_t i = 0; i < current->dependent_count; i++) {
        *map_put(&digests, MAP_KEY(current->dependents[i].digest)) = &digests;
        *map_put(&stamps, MAP_KEY(current->dependents[i].stamp)) = &stamps;
    }
    for (size_t i = 0; i < previous->dependent_count; i++) {
        const struct dependent_object *dependent = &previous->dependents[i];

        if (map_get(&digests, MAP_KEY(dependent->digest)))
            continue;
        array_parameter_add(former, format_i64(dependent->digest).text);
        if (dependent->stamp && !map_get(&stamps, MAP_KEY(dependent->stamp)))
            array_parameter_add(&dropped->digests, format_i64(dependent->digest).text);
    }
    map_release(&stamps);
    map_release(&digests);
}

/* Renders the renames of the table's own constraints, and selects the others that have changed. */
static bool compare_constraints(struct db *db, const struct migration_request *request,
                                struct constraint_selection *dropped,
                                struct constraint_selection *suspended, struct ddl_script *script,
                                struct error *err)
{
    const struct table_catalog *previous = request->previous_schema->catalog;
    const struct table_catalog *current = request->schema->catalog;
    struct constraint_list old_list = {previous->constraints, previous->constraint_count};
    struct constraint_list new_list = {current->constraints, current->constraint_count};

    for (size_t i = 0; i < old_list.count; i++) {
        const struct constraint *constraint = &old_list.items[i];
        const struct constraint *successor;
        enum constraint_change change = classify_change(old_list, new_list, constraint, &successor);

        if (change == CONSTRAINT_REDEFINED && is_stamp_inconclusive(request, constraint))
            select_constraint(suspended, NULL, constraint);
        else if (change == CONSTRAINT_REDEFINED || change == CONSTRAINT_DROPPED)
            select_constraint(dropped, NULL, constraint);
        else if (change == CONSTRAINT_RENAMED &&
                 !render_change(db, dropped->table, NULL, constraint, successor->name, script, err))
            return false;
    }
    return true;
}

bool constraints_migrate(struct postgres_ddl_context *context,
                         const struct migration_request *request, const char *table,
                         struct error *err)
{
    const struct table_schema *previous = request->previous_schema;
    const struct table_catalog *current = request->schema->catalog;
    struct target_connection *connection = context->connection;

    if (!previous || !previous->catalog || !current || !current->has_constraints ||
        previous->catalog == current)
        return true;

    struct constraint_selection dropped = {.table = table};
    struct constraint_selection suspended = {.table = table};
    struct buf former = {0};
    struct ddl_script script = {0};

    find_former_dependents(request, &former, &dropped);

    bool ok = compare_constraints(connection->db, request, &dropped, &suspended, &script, err);

    if (ok && !is_selection_empty(&dropped))
        ok = render_changes(connection->db, &dropped, NULL, &script, err) &&
             suspension_discard_constraints(connection, table, buf_get_text(&dropped.names),
                                            buf_get_text(&dropped.digests), err);
    ok = ok &&
         sql_run_script(&POSTGRES_DIALECT, context, request->policy, &script, request->label, err);
    if (ok && request->policy->runs_ddl)
        ok = (!former.len ||
              suspension_record_former_objects(connection, array_parameter_finish(&former), err)) &&
             suspend_selection(connection, &suspended, err) >= 0;
    ddl_script_release(&script);
    buf_release(&former);
    release_selection(&suspended);
    release_selection(&dropped);
    return ok;
}

/* Suspending constraints */

static void select_list(struct constraint_selection *selection, const char *domain,
                        struct constraint_list list, bool includes_valid)
{
    for (size_t i = 0; i < list.count; i++)
        if (includes_valid || list.items[i].is_not_valid)
            select_constraint(selection, domain, &list.items[i]);
}

/* Selects the source's constraints on the domains of `schema`. */
static void select_domain_constraints(struct constraint_selection *selection,
                                      const struct table_schema *schema, bool includes_valid)
{
    for (size_t i = 0; i < schema->column_count; i++) {
        for (size_t k = 0; k < schema->columns[i].user_type_count; k++) {
            const struct user_type *type = &schema->columns[i].user_types[k];

            if (!type->constraint_count || !type->nspname || !type->name)
                continue;

            char *domain = postgres_quote_qualified(type->nspname, type->name);

            select_list(selection, domain,
                        (struct constraint_list){type->constraints, type->constraint_count},
                        includes_valid);
            free(domain);
        }
    }
}

/* Selects the source's constraints on the table of `schema`, and its foreign keys to it. */
static void select_table_constraints(struct constraint_selection *selection,
                                     const struct table_schema *schema, bool includes_valid)
{
    const struct table_catalog *catalog = table_catalog_get_or_empty(schema->catalog);

    select_list(selection, NULL,
                (struct constraint_list){catalog->constraints, catalog->constraint_count},
                includes_valid);
    for (size_t i = 0; includes_valid && i < catalog->dependent_count; i++)
        if (catalog->dependents[i].stamp)
            array_parameter_add(&selection->digests,
                                format_i64(catalog->dependents[i].digest).text);
}

bool constraints_suspend_on_column(struct target_connection *connection,
                                   const struct table_schema *schema, const char *table,
                                   const char *column, const char *contypes, struct error *err)
{
    struct constraint_selection selection = {
        .table = table, .contypes = contypes, .column = column};

    select_table_constraints(&selection, schema, true);
    return suspend_selection(connection, &selection, err) >= 0;
}

bool constraints_suspend_foreign_keys(struct target_connection *connection,
                                      const struct bound_table *table, const char *feed_id,
                                      struct error *err)
{
    struct constraint_selection selection = {
        .table = table->name, .contypes = "f", .validating_feed = feed_id};

    select_table_constraints(&selection, table->schema, true);
    return suspend_selection(connection, &selection, err) >= 0;
}

bool constraints_suspend_for_load(struct target_connection *connection,
                                  const struct bound_table *table, struct error *err)
{
    struct constraint_selection selection = {.table = table->name, .contypes = "c"};

    if (!table->engine_table->policy->runs_ddl)
        return true;
    select_domain_constraints(&selection, table->schema, false);
    if (nullable_text_equals(table->load_destination, table->name))
        select_table_constraints(&selection, table->schema, false);
    return suspend_selection(connection, &selection, err) >= 0;
}

/*
 * The server names the violated constraint only in its message. So this first tries the NOT VALID
 * ones of that kind, which are restored without a scan, and then all of them.
 */
bool constraints_suspend_violated(struct target_connection *connection,
                                  const struct bound_table *table, const char *staging_table,
                                  struct error *err)
{
    const char *contypes = error_has_sqlstate(err, "23514")   ? "c"
                           : error_has_sqlstate(err, "23503") ? "f"
                           : error_has_sqlstate(err, "23P01") ? "x"
                                                              : NULL;
    struct error suspend_error = {0};
    int count = 0;

    if (!contypes || !table->engine_table->policy->runs_ddl)
        return false;
    for (int includes_valid = 0; !count && includes_valid <= 1; includes_valid++) {
        struct constraint_selection selection = {.table = table->name,
                                                 .contypes = contypes,
                                                 .needs_both_tables = true,
                                                 .staging_table = staging_table};

        select_domain_constraints(&selection, table->schema, includes_valid);
        select_table_constraints(&selection, table->schema, includes_valid);
        count = suspend_selection(connection, &selection, &suspend_error);
    }
    if (count > 0)
        error_clear(err);
    else if (count < 0 && !error_is_rejection(&suspend_error))
        error_move(err, &suspend_error);
    error_clear(&suspend_error);
    return count > 0;
}
