#include "capture/snapshot/recheck.h"

#include "pg/chunk_scan.h"

/*
 * `types` has the types in the values of table $1. The catalog's rows are those of the snapshot,
 * but has_column_privilege() reads the current catalog, and is null for an attribute that is
 * missing there. An attribute can only have been added if the type's pg_class row has an xmax.
 */
static const char HAS_CHANGED_COMPOSITE[] =
    "WITH RECURSIVE types(oid) AS (SELECT atttypid FROM pg_attribute WHERE attrelid = $1"
    " AND attnum > 0 UNION SELECT part FROM types JOIN pg_type t USING (oid), LATERAL ("
    "  VALUES (typelem), (typbasetype) UNION ALL"
    "  SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0 UNION ALL"
    "  SELECT rngsubtype FROM pg_range WHERE t.oid IN (rngtypid, rngmultitypid)) p(part))"
    "SELECT EXISTS (SELECT FROM types JOIN pg_type USING (oid) JOIN pg_class c ON c.oid = typrelid,"
    " generate_series(1, CASE WHEN c.xmax = '0' THEN relnatts ELSE 1600 END) n"
    " WHERE (has_column_privilege(c.oid, n::int2, 'SELECT') IS NULL) = EXISTS (SELECT"
    "  FROM pg_attribute WHERE attrelid = c.oid AND attnum = n AND NOT attisdropped))";

static bool has_same_column_numbers(const struct table_catalog *planned,
                                    const struct table_catalog *current)
{
    for (size_t i = 0; i < planned->column_count; i++)
        if (i >= current->column_count || planned->columns[i].number != current->columns[i].number)
            return false;
    return true;
}

static bool is_same_leaf(const struct table_storage *a, const struct table_storage *b)
{
    return a->oid == b->oid && a->file == b->file && strcmp(a->nspname, b->nspname) == 0 &&
           strcmp(a->relname, b->relname) == 0 && nullable_text_equals(a->link, b->link);
}

/* Both storage arrays are ordered by name. A partition that was added since is harmless. */
static bool has_all_leaves(const struct table_catalog *planned, const struct table_catalog *current)
{
    size_t match_count = 0;

    for (size_t i = 0; i < current->storage_count && match_count < planned->storage_count; i++)
        match_count += is_same_leaf(&planned->storage[match_count], &current->storage[i]);
    return match_count == planned->storage_count;
}

/* `current` is NULL if the table is gone. */
static bool check_table_unchanged(const struct table_schema *planned,
                                  const struct table_schema *current, struct error *err)
{
    if (current && table_schema_has_name(current, planned->nspname, planned->relname) &&
        table_schema_has_same_columns(planned, current) &&
        has_same_column_numbers(planned->catalog, current->catalog) &&
        has_all_leaves(planned->catalog, current->catalog))
        return true;
    error_set(err, STATUS_RETRY, "table %s was rewritten or altered before it was read",
              planned->label);
    return chunk_scan_mark_unusable(err);
}

bool snapshot_check_tables_unchanged(const struct snapshot_plan *plan,
                                     const struct catalog *catalog, struct error *err)
{
    struct catalog uncached = *catalog;
    struct catalog_snapshot current = {0};

    uncached.type_cache = NULL;

    bool ok = catalog_read_snapshot(&uncached, catalog_get_scope(plan->schemas, plan->table_count),
                                    &current, err);

    for (size_t i = 0; ok && i < plan->table_count; i++)
        ok = check_table_unchanged(
            plan->schemas[i], catalog_snapshot_find_table(&current, plan->schemas[i]->oid), err);
    catalog_snapshot_release(&current);
    catalog_release(&uncached);
    return ok;
}

static bool has_composite_column(const struct table_schema *schema)
{
    const struct table_catalog *catalog = table_catalog_get_or_empty(schema->catalog);

    for (size_t i = 0; i < schema->column_count; i++)
        if (column_has_composite(&schema->columns[i]))
            return true;
    /* The row type of a table is not among a column's `user_types`. */
    for (size_t i = 0; i < catalog->column_count; i++)
        if (catalog->columns[i].fields)
            return true;
    return false;
}

bool snapshot_check_composites_unchanged(struct db *db, const struct table_schema *schema,
                                         struct error *err)
{
    if (!has_composite_column(schema))
        return true;

    struct db_result *result =
        db_query_row(db, HAS_CHANGED_COMPOSITE, DB_ARGS(db_format_oid(schema->oid).text), err);
    bool is_changed = result && db_get_bool(result, 0, 0);

    db_result_free(result);
    if (!is_changed)
        return !err->status;
    error_set(err, STATUS_RETRY,
              "a composite type of table %s was altered while the table was read", schema->label);
    error_hint(err, "Try again when the schema change has finished.");
    return chunk_scan_mark_unusable(err);
}
