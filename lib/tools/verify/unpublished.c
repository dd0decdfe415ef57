#include "tools/verify/unpublished.h"

#include <stdlib.h>

#include "capture/table_query.h"
#include "pg/publication_plan.h"

/*
 * The parameters list the tables that the target has. This finds the source's tables with such a
 * name but another oid. One that still has its oid was removed from the publication on purpose.
 */
static const char SQL_RECREATED_TABLES[] =
    "SELECT c.oid, n.nspname, c.relname"
    " FROM unnest($1::name[], $2::name[], $3::oid[]) stored(nspname, relname, oid)"
    " JOIN pg_namespace n ON n.nspname = stored.nspname"
    " JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = stored.relname"
    " WHERE c.relkind IN ('r', 'p')"
    " GROUP BY 1, 2, 3 HAVING NOT bool_or(stored.oid = c.oid) ORDER BY 2, 3";

static const char SQL_FIND_TABLE[] =
    "SELECT FROM pg_tables WHERE schemaname = $1 AND tablename = $2";

/* Takes ownership of `problem`. */
static void add_result(struct table_result_list *results, const char *nspname, const char *relname,
                       char *problem)
{
    table_result_list_append(results, &(struct table_result){.nspname = mem_copy_text(nspname),
                                                             .relname = mem_copy_text(relname),
                                                             .problem = problem});
}

static bool has_result(const struct table_result_list *results, const char *nspname,
                       const char *relname)
{
    for (size_t i = 0; i < results->count; i++)
        if (strcmp(results->items[i].relname, relname) == 0 &&
            strcmp(results->items[i].nspname, nspname) == 0)
            return true;
    return false;
}

static bool add_selected_tables(const struct catalog *catalog, struct table_result_list *results,
                                struct error *err)
{
    struct publication_plan plan = {0};
    bool ok = publication_plan_read(catalog->db, catalog->publication, NULL, &plan, err);

    for (size_t i = 0; ok && i < plan.count; i++) {
        const struct publication_plan_item *item = &plan.items[i];

        if (!item->reason ||
            !selection_matches(catalog->selection, item->root_schema, item->root_table))
            continue;
        add_result(results, item->root_schema, item->root_table,
                   item->node == item->root
                       ? mem_format("not published: %s", item->reason)
                       : mem_format("partition %s is not published: %s", item->name, item->reason));
    }
    publication_plan_release(&plan);
    return ok;
}

/* A recreated table is no problem if its copy was dropped on the target too. */
static bool add_result_if_on_target(const struct verify_context *context, const char *nspname,
                                    const char *relname, struct table_result_list *results,
                                    struct error *err)
{
    struct table_name name = name_mapping_map_table(&context->name_mapping, nspname, relname);
    struct db_result *found = db_query(context->dbs[SIDE_TARGET], SQL_FIND_TABLE,
                                       DB_ARGS(name.nspname, name.relname), err);
    bool ok = found != NULL;

    if (ok && db_get_row_count(found) > 0)
        add_result(
            results, nspname, relname,
            mem_copy_text("not published: it was recreated, and the target has the old rows"));
    db_result_free(found);
    table_name_release(&name);
    return ok;
}

/* Appends `text` as a quoted element to the comma-separated body of an SQL array. */
static void add_array_element(struct buf *elements, const char *text)
{
    buf_add_text(elements, elements->len ? ",\"" : "\"");
    for (; *text; text++) {
        if (*text == '"' || *text == '\\')
            buf_add_char(elements, '\\');
        buf_add_char(elements, *text);
    }
    buf_add_char(elements, '"');
}

static struct db_result *
query_recreated_tables(struct db *source, const struct stored_table_list *stored, struct error *err)
{
    struct buf columns[3] = {0};
    char *arrays[COUNT_OF(columns)];

    for (size_t i = 0; i < stored->count; i++) {
        add_array_element(&columns[0], stored->items[i].schema_name);
        add_array_element(&columns[1], stored->items[i].table_name);
        table_query_add_oid(&columns[2], stored->items[i].oid);
    }
    for (size_t i = 0; i < COUNT_OF(columns); i++)
        arrays[i] = mem_format("{%s}", buf_get_text(&columns[i]));

    struct db_result *recreated =
        db_query(source, SQL_RECREATED_TABLES, DB_ARGS(arrays[0], arrays[1], arrays[2]), err);

    for (size_t i = 0; i < COUNT_OF(columns); i++) {
        buf_release(&columns[i]);
        free(arrays[i]);
    }
    return recreated;
}

static bool add_recreated_tables(const struct verify_context *context,
                                 const struct catalog_snapshot *published,
                                 struct table_result_list *results, struct error *err)
{
    struct stored_table_list stored = {0};
    struct db_result *recreated =
        target_state_read_tables(context->dbs[SIDE_TARGET], &context->feed, &stored, err)
            ? query_recreated_tables(context->dbs[SIDE_SOURCE], &stored, err)
            : NULL;
    bool ok = recreated != NULL;

    for (int row = 0; ok && row < db_get_row_count(recreated); row++) {
        const char *nspname = db_get_text(recreated, row, 1);
        const char *relname = db_get_text(recreated, row, 2);

        if (!catalog_snapshot_find_identity(published, db_get_oid(recreated, row, 0)) &&
            selection_matches(context->catalog.selection, nspname, relname) &&
            !has_result(results, nspname, relname))
            ok = add_result_if_on_target(context, nspname, relname, results, err);
    }
    db_result_free(recreated);
    stored_table_list_release(&stored);
    return ok;
}

bool unpublished_find_tables(const struct verify_context *context,
                             const struct catalog_snapshot *published,
                             struct table_result_list *results, struct error *err)
{
    return (!context->catalog.publication ||
            add_selected_tables(&context->catalog, results, err)) &&
           (!context->options->slot || add_recreated_tables(context, published, results, err));
}
