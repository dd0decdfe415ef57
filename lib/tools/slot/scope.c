/* The queries for the tables, the publication and the readers of a slot. */
#include "tools/slot/scope.h"

#include <stdlib.h>

#include "pg/slot.h"

enum { MAX_LISTED_NAMES = 10 };

/* The view lists leaves, so a partitioned table without any shows only in pg_publication_rel. */
static const char SQL_TABLES[] =
    "SELECT c.oid, nspname, relname, c.oid::regclass, relpersistence = 'p', c.oid IN ("
    "  SELECT coalesce(pg_partition_root(relid), relid) FROM pg_publication p,"
    "   LATERAL (SELECT relid FROM pg_get_publication_tables(pubname::text) UNION"
    "    SELECT prrelid FROM pg_publication_rel WHERE prpubid = p.oid) t WHERE pubname = $1),"
    "  " SQL_IS_INTERNAL_TABLE " FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace"
    " WHERE relkind IN ('r', 'p') AND NOT relispartition AND relpersistence <> 't'"
    "  AND c.oid >= 16384 ORDER BY nspname, relname";

static const char SQL_SLOT_PUBLICATION[] =
    "SELECT coalesce((SELECT pubname::text FROM pg_publication p"
    " WHERE $1 = ANY (" SQL_PUBLICATION_SLOTS ")"
    " ORDER BY pubname <> $1, pubname LIMIT 1), $1)";

/*
 * A slot does not record its publications. The evidence is pgcdc's comment on a publication, a
 * subscription in this cluster, the command of the slot's reader, or a publication with the slot's
 * name. A slot with none of these may read any publication.
 */
static const char SQL_READERS[] =
    "SELECT slot_name FROM pg_replication_slots s LEFT JOIN pg_stat_activity ON pid = active_pid,"
    " LATERAL (SELECT array_agg(pubname::text) FROM pg_publication p"
    "  WHERE slot_name = ANY (" SQL_PUBLICATION_SLOTS ") OR pubname = slot_name) a(ours),"
    " LATERAL (SELECT array_agg(n) FROM pg_subscription, unnest(subpublications) n"
    "  WHERE subslotname = slot_name) b(subscribed),"
    " regexp_split_to_array(substring(query FROM 'publication_names\"? ''([^'']*)'''), '[\", ]+')"
    "  c(asked)"
    " WHERE plugin = 'pgoutput' AND database = current_database()"
    "  AND NOT starts_with(slot_name, '" SLOT_TEMPORARY_PREFIX "')"
    "  AND coalesce($1::text = ANY (ours || subscribed || asked), true) ORDER BY 1";

static bool matches_filter(enum scope_filter filter, bool is_published)
{
    return filter == SCOPE_ANY || is_published == (filter == SCOPE_PUBLISHED);
}

bool scope_read(struct db *db, struct selection *selection, enum scope_filter filter,
                const char *publication, struct scope *scope, struct error *err)
{
    if (selection && !selection->is_bound && !selection_bind(selection, db, err))
        return false;

    struct db_result *result = db_query(db, SQL_TABLES, DB_ARGS(publication), err);
    if (!result)
        return false;
    scope_release(scope);
    scope->result = result;
    scope->oids = mem_alloc_zeroed((size_t)db_get_row_count(result) + 1, sizeof *scope->oids);
    scope->names = mem_alloc_zeroed((size_t)db_get_row_count(result) + 1, sizeof *scope->names);
    for (int row = 0; row < db_get_row_count(result); row++) {
        bool is_named = selection && selection->tables.count > 0;
        bool is_internal = db_get_bool(result, row, 6) && filter != SCOPE_PUBLISHED;
        bool is_included = is_named || (db_get_bool(result, row, 4) && !is_internal);

        if (!is_included || !matches_filter(filter, db_get_bool(result, row, 5)) ||
            !selection_matches(selection, db_get_text(result, row, 1), db_get_text(result, row, 2)))
            continue;
        scope->oids[scope->count] = db_get_oid(result, row, 0);
        scope->names[scope->count++] = db_get_text(result, row, 3);
    }
    return true;
}

void scope_release(struct scope *scope)
{
    free(scope->oids);
    free(scope->names);
    db_result_free(scope->result);
    *scope = (struct scope){0};
}

void scope_add_names(struct buf *out, const struct scope *scope)
{
    for (size_t i = 0; i < scope->count && i < MAX_LISTED_NAMES; i++)
        buf_printf(out, "%s%s", i ? ", " : "", scope->names[i]);
    if (scope->count > MAX_LISTED_NAMES)
        buf_printf(out, " and %zu more", scope->count - MAX_LISTED_NAMES);
}

struct db_result *scope_run_query(struct db *db, const char *sql, const struct scope *scope,
                                  const char *second_arg, const char *third_arg, struct error *err)
{
    struct buf oids = {0};
    /* The server refuses a parameter whose type no use of it reveals. */
    char *typed_sql =
        mem_format("SELECT q.* FROM (SELECT $1::oid[], $2::text, $3::text) p, (%s) q", sql);

    table_oids_add_sql_array(&oids, scope_get_oids(scope));

    struct db_result *result =
        db_query(db, typed_sql, DB_ARGS(buf_get_text(&oids), second_arg, third_arg), err);
    free(typed_sql);
    buf_release(&oids);
    return result;
}

char *scope_find_publication(struct db *db, const char *slot, const char *explicit_name,
                             struct error *err)
{
    if (explicit_name)
        return mem_copy_text(explicit_name);

    struct db_result *result = db_query_row(db, SQL_SLOT_PUBLICATION, DB_ARGS(slot), err);
    char *name = result ? mem_copy_text(db_get_text(result, 0, 0)) : NULL;

    db_result_free(result);
    return name;
}

bool scope_add_reader_slots(struct db *db, const char *publication, struct buf *out,
                            struct error *err)
{
    struct db_result *result = db_query(db, SQL_READERS, DB_ARGS(publication), err);

    if (!result)
        return false;
    for (int row = 0; row < db_get_row_count(result); row++)
        buf_printf(out, "%s\"%s\"", row ? ", " : "", db_get_text(result, row, 0));
    db_result_free(result);
    return true;
}
