/* Converts the results of the catalog queries into table schemas. */
#include "pg/catalog_results.h"

#include <stdlib.h>

#include "types/type_oid.h"

/* The state for converting catalog_results into schemas, one table after the other. */
struct catalog_converter {
    const struct catalog *catalog;
    const struct db_result *nodes;
    const struct db_result *columns;
    const struct constraint_catalog *constraints;
    const struct publication_version *publication; /* NULL without a publication */
    bool publishes_generated_columns;
    const struct row_probes *probes;
    lsn_t seen_at;
    uint32_t xmin;
    int next_column_row;
    struct arena arena; /* the arrays of the current draft */
};

/* Returns an uninitialized array that is valid until the next table. */
static void *allocate_array(struct catalog_converter *converter, size_t count, size_t item_size)
{
    return arena_alloc(&converter->arena, (count + 1) * item_size);
}

struct table_identity catalog_results_parse_identity(const struct db_result *nodes, int root_row)
{
    /* An unpublished root with published leaves has the publication's oid as its membership. */
    bool is_member = db_get_text(nodes, root_row, NODE_MEMBERSHIP) != NULL;

    return (struct table_identity){
        .nspname = db_get_text(nodes, root_row, NODE_SCHEMA),
        .relname = db_get_text(nodes, root_row, NODE_TABLE),
        .oid = db_get_oid(nodes, root_row, NODE_OID),
        .membership = db_get_oid(nodes, root_row, is_member ? NODE_MEMBERSHIP : NODE_PUBLICATION),
    };
}

static bool is_published_leaf(const struct db_result *nodes, int row)
{
    return db_get_bool(nodes, row, NODE_IS_LEAF) && db_get_bool(nodes, row, NODE_IS_PUBLISHED);
}

/*
 * Returns the row whose `column` applies to the whole table. Changes come from the leaves, so that
 * is a leaf's row if all published leaves have the same value, and otherwise the root's.
 */
static int find_representative_row(const struct db_result *nodes, struct catalog_row_range rows,
                                   int column)
{
    int found_row = rows.begin;

    for (int row = rows.begin + 1; row < rows.end; row++) {
        const char *text = db_get_text(nodes, row, column);

        if (!is_published_leaf(nodes, row))
            continue;
        if (!text ||
            (found_row != rows.begin && strcmp(text, db_get_text(nodes, found_row, column)) != 0))
            return rows.begin;
        found_row = row;
    }
    return found_row;
}

/*
 * Returns the names that are in the column lists of the root and of every published leaf. Its
 * `items` is NULL if none of them has a column list.
 */
static struct text_list intersect_column_lists(struct catalog_converter *converter,
                                               struct catalog_row_range rows)
{
    struct text_list common = {0};

    for (int row = rows.begin; row < rows.end; row++) {
        if (row != rows.begin && !is_published_leaf(converter->nodes, row))
            continue;

        struct text_list list =
            db_get_array(converter->nodes, row, NODE_COLUMN_LIST, &converter->arena);
        size_t kept_count = 0;

        if (!list.items)
            continue;
        for (size_t i = 0; i < list.count; i++)
            if (!common.items || text_list_contains(common, list.items[i]))
                list.items[kept_count++] = list.items[i];
        common = (struct text_list){list.items, kept_count};
    }
    return common;
}

static struct table_storage parse_storage(struct catalog_converter *converter, int row)
{
    const struct db_result *nodes = converter->nodes;
    struct text_list rewrite = db_get_array(nodes, row, NODE_REWRITE, &converter->arena);
    struct table_storage storage = {
        .nspname = db_get_text(nodes, row, NODE_SCHEMA),
        .relname = db_get_text(nodes, row, NODE_TABLE),
        .oid = db_get_oid(nodes, row, NODE_OID),
        .file = db_get_oid(nodes, row, NODE_FILE),
        .toast = db_get_oid(nodes, row, NODE_TOAST),
        .sequence_file = db_get_oid(nodes, row, NODE_SEQUENCE_FILE),
        .is_attached = db_get_bool(nodes, row, NODE_IS_ATTACHED),
        .is_implicit = db_get_bool(nodes, row, NODE_IS_IMPLICIT),
        .is_via_root = db_get_bool(nodes, row, NODE_IS_VIA_ROOT),
        .scope = db_get_text(nodes, row, NODE_SCOPE),
    };

    if (rewrite.count == 2) {
        storage.is_truncated = nullable_text_equals(rewrite.items[0], "true");
        storage.xid = rewrite.items[1] ? (uint32_t)strtoul(rewrite.items[1], NULL, 10) : 0;
    }
    if (!db_get_bool(nodes, row, NODE_IS_ROOT)) {
        storage.link = db_get_text(nodes, row, NODE_LINK);
        storage.bound = db_get_text(nodes, row, NODE_BOUND);
        storage.parents = db_get_array(nodes, row, NODE_PARENTS, &converter->arena);
        /* With an "@" in its link, the leaf is published by itself, and maybe later than attached.
         */
        storage.is_fresh = db_get_bool(nodes, row, NODE_IS_FRESH) ||
                           (!strchr(storage.link, '@') &&
                            row_probes_was_attached_empty(converter->probes, storage.oid));
    }
    return storage;
}

static void parse_storage_list(struct catalog_converter *converter, struct catalog_row_range rows,
                               struct table_catalog *table_catalog)
{
    struct table_storage *storage =
        allocate_array(converter, (size_t)(rows.end - rows.begin), sizeof *storage);

    table_catalog->storage = storage;
    for (int row = rows.begin; row < rows.end; row++)
        if (is_published_leaf(converter->nodes, row))
            storage[table_catalog->storage_count++] = parse_storage(converter, row);
}

static void parse_key_order(const struct db_result *nodes, struct catalog_row_range rows,
                            struct table_catalog *table_catalog)
{
    bool is_partitioned = !db_get_bool(nodes, rows.begin, NODE_IS_LEAF);

    table_catalog->has_standard_bounds = table_catalog->has_bytewise_bounds = is_partitioned;
    for (int row = rows.begin; row < rows.end; row++) {
        int64_t order = db_get_bool(nodes, row, NODE_IS_LEAF)
                            ? KEY_ORDER_BYTEWISE
                            : db_get_int(nodes, row, NODE_KEY_ORDER);

        table_catalog->has_standard_bounds &= order != KEY_ORDER_CUSTOM;
        table_catalog->has_bytewise_bounds &= order == KEY_ORDER_BYTEWISE;
    }
}

/* Returns a sample of the published columns, from a leaf that was never a table of its own; or
 * NULL. */
static const struct row_sample *find_sample(struct catalog_converter *converter,
                                            const struct table_catalog *table_catalog)
{
    const struct row_sample *found = NULL;

    for (size_t i = 0; !found && i < table_catalog->storage_count; i++)
        if (!table_catalog->storage[i].is_attached)
            found = row_probes_find_sample(converter->probes, table_catalog->storage[i].oid);
    if (!found)
        return NULL;

    struct row_sample *sample = allocate_array(converter, 1, sizeof *sample);
    int *numbers = allocate_array(converter, found->null_count, sizeof *numbers);

    *sample = (struct row_sample){.xid = found->xid, .null_numbers = numbers};
    for (size_t i = 0; i < found->null_count; i++)
        if (table_catalog_find_column(table_catalog, found->null_numbers[i]))
            numbers[sample->null_count++] = found->null_numbers[i];
    return sample;
}

static void parse_unique_indexes(struct catalog_converter *converter, int root_row,
                                 struct table_catalog *table_catalog)
{
    struct text_list texts =
        db_get_array(converter->nodes, root_row, NODE_UNIQUE_INDEXES, &converter->arena);
    struct unique_index *indexes = allocate_array(converter, texts.count, sizeof *indexes);

    for (size_t i = 0; i < texts.count; i++) {
        const char *text = texts.items[i];
        size_t max_count = strlen(text);
        int *numbers = allocate_array(converter, max_count, sizeof *numbers);
        size_t count = 0;

        for (char *end; *text && count < max_count; text = end)
            numbers[count++] = (int)strtol(text, &end, 10);
        indexes[i] = (struct unique_index){numbers, count};
    }
    table_catalog->has_unique = true;
    table_catalog->unique = indexes;
    table_catalog->unique_count = texts.count;
}

struct column catalog_build_column(const struct catalog *catalog, const char *name,
                                   const struct cached_type *type)
{
    return (struct column){
        .name = name,
        .type = type->name,
        .base = type->base,
        .base_oid = type->base_oid,
        .typmod = type->base_typmod,
        .enum_type = type->enum_type,
        .user_types = type->user_types,
        .user_type_count = type->user_type_count,
        .embedded =
            catalog->embed_json && (type->base_oid == OID_JSON || type->base_oid == OID_JSONB),
    };
}

static struct catalog_column parse_catalog_column(const struct db_result *columns, int row,
                                                  const struct cached_type *type)
{
    bool has_default = db_get_text(columns, row, COLUMN_DEFAULT) != NULL;

    return (struct catalog_column){
        .name = db_get_text(columns, row, COLUMN_NAME),
        .type = type->name,
        .base = type->base,
        .base_oid = type->base_oid,
        .number = (int)db_get_int(columns, row, COLUMN_NUMBER),
        .stamp = db_get_int(columns, row, has_default ? COLUMN_DEFAULT : COLUMN_XMIN),
        .not_null = db_get_bool(columns, row, COLUMN_IS_NOT_NULL),
        .is_generated = db_get_text(columns, row, COLUMN_GENERATED)[0] != '\0',
        .fill = db_get_text(columns, row, COLUMN_FILL),
        .fields = type->fields,
        .label_stamps = type->label_stamps,
        .label_stamp_count = type->label_stamp_count,
    };
}

/* `column_list` is the result of intersect_column_lists() for the column's table. */
static bool is_column_published(const struct catalog_converter *converter,
                                struct text_list column_list, int row)
{
    char attgenerated = db_get_text(converter->columns, row, COLUMN_GENERATED)[0];

    if (column_list.items)
        return text_list_contains(column_list, db_get_text(converter->columns, row, COLUMN_NAME));
    return !attgenerated || (attgenerated == 's' && converter->publishes_generated_columns);
}

/* Returns the rows of converter->columns for the table at `table_index`, and advances past them. */
static struct catalog_row_range consume_column_rows(struct catalog_converter *converter,
                                                    size_t table_index)
{
    struct catalog_row_range rows = {converter->next_column_row, converter->next_column_row};

    while (rows.end < db_get_row_count(converter->columns) &&
           db_get_int(converter->columns, rows.end, COLUMN_TABLE_INDEX) == (int64_t)table_index)
        rows.end++;
    converter->next_column_row = rows.end;
    return rows;
}

bool catalog_fail_missing_type(const char *column_name, struct error *err)
{
    return error_set(err, STATUS_RETRY, "the type of column \"%s\" was dropped concurrently",
                     column_name);
}

/* Sets the columns of `draft`, and the published and dropped columns of `table_catalog`. */
static bool parse_columns(struct catalog_converter *converter, struct catalog_row_range rows,
                          struct text_list column_list, struct table_schema *draft,
                          struct table_catalog *table_catalog, struct error *err)
{
    const struct db_result *result = converter->columns;
    size_t max_count = (size_t)(rows.end - rows.begin);
    struct column *columns = allocate_array(converter, max_count, sizeof *columns);
    struct catalog_column *entries = allocate_array(converter, max_count, sizeof *entries);
    struct dropped_column *dropped = allocate_array(converter, max_count, sizeof *dropped);

    draft->columns = columns;
    table_catalog->columns = entries;
    table_catalog->dropped = dropped;
    for (int row = rows.begin; row < rows.end; row++) {
        const char *name = db_get_text(result, row, COLUMN_NAME);
        const struct cached_type *type =
            type_cache_find(converter->catalog->type_cache, db_get_oid(result, row, COLUMN_TYPE),
                            (int32_t)db_get_int(result, row, COLUMN_TYPMOD));

        if (db_get_bool(result, row, COLUMN_IS_DROPPED)) {
            dropped[table_catalog->dropped_count++] =
                (struct dropped_column){.number = (int)db_get_int(result, row, COLUMN_NUMBER),
                                        .xid = db_get_oid(result, row, COLUMN_XMIN)};
        } else if (is_column_published(converter, column_list, row)) {
            if (!type)
                return catalog_fail_missing_type(name, err);
            columns[draft->column_count++] = catalog_build_column(converter->catalog, name, type);
            entries[table_catalog->column_count++] = parse_catalog_column(result, row, type);
        }
    }
    return true;
}

/* Returns true if the key names distinct columns, and all of them are published. */
static bool is_key_published(const struct table_schema *draft)
{
    size_t published_count = 0;

    for (size_t i = 0; i < draft->column_count; i++)
        published_count += text_list_contains(draft->key_names, draft->columns[i].name);
    return published_count == draft->key_names.count;
}

/* Returns a new schema for the table at `table_index`, whose node rows are `rows`; or NULL. */
static struct table_schema *build_schema(struct catalog_converter *converter, size_t table_index,
                                         struct catalog_row_range rows, struct error *err)
{
    const struct db_result *nodes = converter->nodes;
    struct table_identity identity = catalog_results_parse_identity(nodes, rows.begin);
    int identity_row = find_representative_row(nodes, rows, NODE_REPLICA_IDENTITY);
    int key_row = find_representative_row(nodes, rows, NODE_KEY);

    arena_reset(&converter->arena);

    struct table_catalog table_catalog = {
        .seen_at = converter->seen_at,
        .xmin = converter->xmin,
        .width = (int)db_get_int(nodes, rows.begin, NODE_WIDTH),
        .inherits = db_get_bool(nodes, rows.begin, NODE_INHERITS),
        .publication = converter->publication,
    };
    struct table_schema draft = {
        .nspname = identity.nspname,
        .relname = identity.relname,
        .oid = identity.oid,
        .membership = identity.membership,
        .replica_identity =
            replica_identity_from_char(db_get_text(nodes, identity_row, NODE_REPLICA_IDENTITY)[0]),
        .key_names = db_get_array(nodes, key_row, NODE_KEY, &converter->arena),
        .catalog = &table_catalog,
    };

    parse_storage_list(converter, rows, &table_catalog);
    parse_key_order(nodes, rows, &table_catalog);
    parse_unique_indexes(converter, rows.begin, &table_catalog);
    table_catalog.has_constraints = true;
    table_catalog.constraints = constraint_catalog_find(converter->constraints, identity.oid,
                                                        &table_catalog.constraint_count);
    table_catalog.dependents = constraint_catalog_find_dependents(
        converter->constraints, identity.oid, &table_catalog.dependent_count);
    if (!parse_columns(converter, consume_column_rows(converter, table_index),
                       intersect_column_lists(converter, rows), &draft, &table_catalog, err))
        return NULL;
    table_catalog.sample = find_sample(converter, &table_catalog);
    if (!is_key_published(&draft))
        draft.key_names = (struct text_list){0};
    return table_schema_new(&draft, err);
}

static struct publication_version parse_publication_version(const struct db_result *result)
{
    return (struct publication_version){
        .oid = db_get_oid(result, 0, PUBLICATION_OID),
        .owner = db_get_oid(result, 0, PUBLICATION_OWNER),
        .stamp = db_get_int(result, 0, PUBLICATION_XMIN),
        .options = db_get_text(result, 0, PUBLICATION_OPTIONS),
        .item = db_get_int(result, 0, PUBLICATION_ITEM),
        .dead_items = db_get_int(result, 0, PUBLICATION_DEAD_ITEMS),
    };
}

bool catalog_results_build_schemas(const struct catalog *catalog,
                                   const struct catalog_results *results,
                                   struct catalog_snapshot *snapshot, struct error *err)
{
    struct publication_version publication = parse_publication_version(results->publication);
    struct catalog_converter converter = {
        .catalog = catalog,
        .nodes = results->nodes,
        .columns = results->columns,
        .constraints = &results->constraints,
        .publication = catalog->publication ? &publication : NULL,
        .publishes_generated_columns =
            db_get_bool(results->publication, 0, PUBLICATION_HAS_GENERATED),
        .probes = &results->probes,
        .seen_at = snapshot->seen_at,
        /* The text of a pg_snapshot starts with its xmin. */
        .xmin = (uint32_t)strtoull(db_get_text(results->publication, 0, PUBLICATION_MVCC_SNAPSHOT),
                                   NULL, 10),
    };
    bool ok = true;

    snapshot->tables = mem_alloc_zeroed(results->table_count + 1, sizeof(struct table_schema *));
    for (size_t i = 0; ok && i < results->table_count; i++) {
        snapshot->tables[i] = build_schema(&converter, i, results->tables[i], err);
        ok = snapshot->tables[i] != NULL;
    }
    arena_release(&converter.arena);
    return ok;
}
