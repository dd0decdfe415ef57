#include "capture/table_query.h"

#include <stdlib.h>

void table_query_add_from(struct buf *sql, const struct table_schema *table,
                          const struct table_storage *leaf)
{
    buf_add_text(sql, table_schema_is_partitioned(table) && !leaf ? " FROM " : " FROM ONLY ");
    buf_add_qualified(sql, leaf ? leaf->nspname : table->nspname,
                      leaf ? leaf->relname : table->relname);
    buf_add_text(sql, " AS ");
    buf_add_identifier(sql, table->relname);
}

void table_query_add_where(struct buf *sql, const struct table_schema *table,
                           const struct table_storage *leaf, const struct row_filters *filters)
{
    if (leaf || !table_schema_is_partitioned(table)) {
        const char *filter = row_filters_find(filters, leaf ? leaf->oid : table->oid);

        buf_printf(sql, " WHERE (%s)", filter ? filter : "true");
        return;
    }

    struct buf unfiltered_oids = {0};

    buf_add_text(sql, " WHERE (");
    for (size_t i = 0; i < table->catalog->storage_count; i++) {
        uint32_t oid = table->catalog->storage[i].oid;
        const char *filter = row_filters_find(filters, oid);

        if (filter)
            buf_printf(sql, "tableoid = '%" PRIu32 "' AND (%s) OR ", oid, filter);
        else
            table_query_add_oid(&unfiltered_oids, oid);
    }
    buf_printf(sql, "tableoid = ANY ('{%s}'))", buf_get_text(&unfiltered_oids));
    buf_release(&unfiltered_oids);
}

void table_query_add_relation(struct buf *sql, const struct table_schema *table,
                              const struct scan_relation *relation,
                              const struct row_filters *filters)
{
    struct table_storage leaf = {
        .nspname = relation->nspname, .relname = relation->relname, .oid = relation->oid};

    table_query_add_from(sql, table, relation->leaf_oids ? NULL : &leaf);
    table_query_add_where(sql, table, relation->leaf_oids ? NULL : &leaf, filters);
}

static int compare_oids(const void *a, const void *b)
{
    return (*(const uint32_t *)a > *(const uint32_t *)b) -
           (*(const uint32_t *)a < *(const uint32_t *)b);
}

struct scan_table table_query_get_scan_table(const struct table_schema *table, struct arena *arena)
{
    size_t leaf_count = table->catalog->storage_count;
    uint32_t *leaf_oids = arena_alloc(arena, (leaf_count + 1) * sizeof *leaf_oids);

    for (size_t i = 0; i < leaf_count; i++)
        leaf_oids[i] = table->catalog->storage[i].oid;
    qsort(leaf_oids, leaf_count, sizeof *leaf_oids, compare_oids);
    return (struct scan_table){.oid = table->oid, .leaf_oids = leaf_oids, .leaf_count = leaf_count};
}

struct text_list table_query_list_columns(const struct table_schema *table, struct arena *arena)
{
    const char **names = arena_alloc(arena, (table->column_count + 1) * sizeof *names);

    for (size_t i = 0; i < table->column_count; i++)
        names[i] = table->columns[i].name;
    return (struct text_list){names, table->column_count};
}

void table_query_add_oid(struct buf *oid_list, uint32_t oid)
{
    if (oid_list->len)
        buf_add_char(oid_list, ',');
    buf_add_u64(oid_list, oid);
}

void table_query_add_leaf_oids(struct buf *oid_list, const struct table_schema *table)
{
    for (size_t i = 0; i < table->catalog->storage_count; i++)
        table_query_add_oid(oid_list, table->catalog->storage[i].oid);
}

char *table_query_finish_oid_array(struct buf *oid_list)
{
    char *array = mem_format("{%s}", buf_get_text(oid_list));

    buf_release(oid_list);
    return array;
}

bool table_query_set_access_error(const struct table_schema *table, bool is_row_security,
                                  struct error *err)
{
    error_set(err, STATUS_PERMANENT, "cannot copy table %s: %s", table->label,
              is_row_security ? "row-level security would hide rows" : "permission denied");
    snprintf(err->sqlstate, sizeof err->sqlstate, "42501");
    if (is_row_security)
        return error_hint(err, "Run ALTER ROLE name BYPASSRLS, or exclude the table with -T.");
    return error_hint(err,
                      "The role needs GRANT SELECT ON %s, and USAGE on its schema. Or exclude the "
                      "table with -T.",
                      table->label);
}

bool table_query_require_key(const struct table_schema *table, const char *verb, struct error *err)
{
    if (table->key_count)
        return true;
    error_set(err, STATUS_PERMANENT, "cannot %s table %s: it has no primary key", verb,
              table->label);
    snprintf(err->sqlstate, sizeof err->sqlstate, "42P10");
    return false;
}
