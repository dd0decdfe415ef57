/* Reads the objects of object_kind.c and pg_depend, and sorts the objects by dependency. */
#include "tools/schema/catalog.h"

#include <stdlib.h>

/* The names of the kinds in the keys that are stored on the target. */
static const char *const KEY_PREFIXES[KIND_COUNT] = {
    [KIND_ENUM_LABEL] = "enum-label",
    [KIND_PROCEDURE] = "procedure",
    [KIND_DOMAIN_DEFAULT] = "domain-default",
    [KIND_DOMAIN_NOT_NULL] = "domain-not-null",
    [KIND_DOMAIN] = "domain",
    [KIND_COMPOSITE] = "composite",
    [KIND_IDENTITY] = "identity",
    [KIND_SEQUENCE_OWNER] = "sequence-owner",
    [KIND_MATERIALIZED_VIEW] = "materialized-view",
    [KIND_UNIQUE_INDEX] = "unique-index",
    [KIND_TRIGGER_STATE] = "trigger-state",
    [KIND_ROW_SECURITY] = "row-security",
    [KIND_FORCED_ROW_SECURITY] = "forced-row-security",
};

/*
 * A view depends on what its rule depends on, and a composite type on its attributes' types, so
 * those edges are reversed. A sequence must precede the table that owns it.
 */
static const char SQL_DEPENDENCIES[] =
    "SELECT classid, objid, refclassid, refobjid, deptype = 'i'"
    " AND (classid = 'pg_rewrite'::regclass OR relkind IS NOT DISTINCT FROM 'c') FROM pg_depend"
    " LEFT JOIN pg_class c ON c.tableoid = classid AND c.oid = objid"
    " WHERE objid >= 16384 AND refobjid >= 16384 AND deptype IN ('n', 'a', 'i', 'e')"
    " AND (deptype <> 'a' OR relkind IS DISTINCT FROM 'S') AND NOT EXISTS (SELECT FROM pg_rewrite w"
    "  WHERE w.tableoid = classid AND w.oid = objid AND ev_class = refobjid AND deptype = 'n')"
    " GROUP BY 1, 2, 3, 4, 5";

static const char SQL_KEYWORDS[] =
    "SELECT array_agg(word) FROM pg_get_keywords() WHERE catcode <> 'U'";

static const char SQL_USES_OTHER_KEYWORD[] =
    "WITH own AS (SELECT word FROM pg_get_keywords() WHERE catcode <> 'U'),"
    " other AS (SELECT unnest($1::text[]))"
    " SELECT EXISTS (SELECT FROM (SELECT relname, oid FROM pg_class"
    "  UNION ALL SELECT attname, attrelid FROM pg_attribute"
    "  UNION ALL SELECT proname, oid FROM pg_proc UNION ALL SELECT typname, oid FROM pg_type"
    "  UNION ALL SELECT conname, oid FROM pg_constraint"
    "  UNION ALL SELECT nspname, oid FROM pg_namespace) o(name, oid) WHERE oid >= 16384"
    " AND name IN ((TABLE own EXCEPT TABLE other) UNION (TABLE other EXCEPT TABLE own)))";

struct dependency_edge {
    struct dependency_node *node;
    struct dependency_edge *next;
};

/* A catalog row. Those without an `object` only connect others, as an array type does. */
struct dependency_node {
    struct schema_object *object;
    struct dependency_edge *edges[2]; /* by enum dependency_direction */
    bool is_on_path;
};

void schema_object_list_append(struct schema_object_list *list, struct schema_object *object)
{
    list->items =
        mem_grow(list->items, &list->capacity, list->count + 1, sizeof(struct schema_object *));
    list->items[list->count++] = object;
}

char *schema_catalog_format_key(enum object_kind_id kind_id, const char *parent_name,
                                const char *name)
{
    char *key = mem_format(
        "%s\t%s\t%s", KEY_PREFIXES[kind_id] ? KEY_PREFIXES[kind_id] : OBJECT_KINDS[kind_id].name,
        parent_name, name);

    /* With quote_all_identifiers, only servers before 17 quote this type in an argument list. */
    for (char *quoted; (quoted = strstr(key, "\"json\""));) {
        memmove(quoted, quoted + 1, strlen("json"));
        memmove(quoted + strlen("json"), quoted + strlen("\"json\""),
                strlen(quoted + strlen("\"json\"")) + 1);
    }
    return key;
}

struct schema_object *schema_catalog_find(const struct schema_catalog *catalog,
                                          enum object_kind_id kind_id, const char *parent_name,
                                          const char *name)
{
    char *key = schema_catalog_format_key(kind_id, parent_name, name);
    struct schema_object *object = map_get(&catalog->objects_by_key, span_from_text(key));

    free(key);
    return object;
}

struct schema_object *schema_catalog_find_by_address(const struct schema_catalog *catalog,
                                                     struct object_address address)
{
    const struct dependency_node *node = map_get(&catalog->nodes_by_address, MAP_KEY(address));

    return node ? node->object : NULL;
}

static struct dependency_node *create_node(struct schema_catalog *catalog)
{
    struct dependency_node *node = arena_alloc(&catalog->arena, sizeof *node);

    *node = (struct dependency_node){0};
    return node;
}

static struct dependency_node *ensure_node(struct schema_catalog *catalog,
                                           struct object_address address)
{
    void **slot = map_put(&catalog->nodes_by_address, MAP_KEY(address));

    if (!*slot)
        *slot = create_node(catalog);
    return *slot;
}

static void add_edge(struct schema_catalog *catalog, struct dependency_node *dependent,
                     struct dependency_node *dependency)
{
    struct dependency_edge *edges = arena_alloc(&catalog->arena, 2 * sizeof *edges);

    edges[0] = (struct dependency_edge){dependency, dependent->edges[DEPENDENCIES]};
    edges[1] = (struct dependency_edge){dependent, dependency->edges[DEPENDENTS]};
    dependent->edges[DEPENDENCIES] = &edges[0];
    dependency->edges[DEPENDENTS] = &edges[1];
}

static struct object_address get_address(const struct db_result *result, int row, int column)
{
    return (struct object_address){db_get_oid(result, row, column),
                                   db_get_oid(result, row, column + 1)};
}

static const char *copy_text(struct schema_catalog *catalog, const char *text)
{
    return arena_copy(&catalog->arena, (struct span){text, strlen(text) + 1}).data;
}

static const char *copy_mapped_sql(struct schema_catalog *catalog, const char *sql, bool is_query)
{
    struct buf mapped = {0};

    sql_mapping_rewrite(&catalog->mapping, sql ? sql : "", is_query, &mapped);

    const char *copy = copy_text(catalog, buf_get_text(&mapped));

    buf_release(&mapped);
    return copy;
}

/* Maps the schema in the parent_name of an annotation, which ends in SCHEMA and its name. */
static void map_annotated_schema(struct schema_catalog *catalog, struct schema_object *object)
{
    const char *keyword = strstr(object->parent_name, "SCHEMA ");

    if (!keyword || (keyword != object->parent_name && object->kind_id != KIND_DEFAULT_GRANT))
        return;

    const char *name = keyword + strlen("SCHEMA ");
    char *mapped = mem_format("%.*s%s", (int)(name - object->parent_name), object->parent_name,
                              sql_mapping_map_schema(&catalog->mapping, name));

    object->parent_name = copy_text(catalog, mapped);
    free(mapped);
}

/* Adds a copy of `draft`, unless the catalog has an object with its key. */
static void add_object(struct schema_catalog *catalog, const struct schema_object *draft)
{
    char *key = schema_catalog_format_key(draft->kind_id, draft->parent_name, draft->name);
    void **slot = map_put(&catalog->objects_by_key, span_from_text(key));

    if (!*slot) {
        struct schema_object *object = arena_alloc(&catalog->arena, sizeof *object);

        *object = *draft;
        object->kind = &OBJECT_KINDS[object->kind_id];
        object->key = copy_text(catalog, key);
        *slot = object;
        if (object->address.oid)
            ensure_node(catalog, object->address)->object = object;
        schema_object_list_append(&catalog->objects, object);
    }
    free(key);
}

static void add_row(struct schema_catalog *catalog, enum object_kind_id kind_id,
                    const struct db_result *result, int row)
{
    const char *flags = db_get_text(result, row, 8) ? db_get_text(result, row, 8) : "";
    bool is_query =
        kind_id == KIND_VIEW || kind_id == KIND_MATERIALIZED_VIEW || kind_id == KIND_POLICY;
    struct schema_object draft = {
        .kind_id = kind_id,
        .address = get_address(result, row, 0),
        .parent_address = get_address(result, row, 2),
        .parent_name = copy_mapped_sql(catalog, db_get_text(result, row, 4), false),
        .name = copy_mapped_sql(catalog, db_get_text(result, row, 5), false),
        .definition = copy_mapped_sql(catalog, db_get_text(result, row, 6), is_query),
        .detail = copy_mapped_sql(catalog, db_get_text(result, row, 7), false),
        .is_implied = strchr(flags, 'i'),
        .is_invalid = strchr(flags, 'n'),
        .is_partitioned = strchr(flags, 'p'),
        .is_primary_key = strchr(flags, 'k'),
        .is_in_use = strchr(flags, 'u'),
        .is_owner_privilege = strchr(flags, 'o'),
    };

    if (kind_id == KIND_SCHEMA)
        draft.name = sql_mapping_map_schema(&catalog->mapping, draft.name);
    if (OBJECT_KINDS[kind_id].is_annotation)
        map_annotated_schema(catalog, &draft);
    /* The parent may be an object that is never copied, such as a member of an extension. */
    if (kind_id == KIND_TABLE || !draft.parent_address.oid ||
        schema_catalog_find_by_address(catalog, draft.parent_address))
        add_object(catalog, &draft);
}

static void add_required_schemas(struct schema_catalog *catalog)
{
    for (size_t i = 0; i < catalog->mapping.required_schemas.count; i++)
        add_object(catalog, &(struct schema_object){
                                .kind_id = KIND_SCHEMA,
                                .parent_name = "",
                                .name = catalog->mapping.required_schemas.items[i],
                                .definition = "",
                                .detail = "",
                            });
}

static bool read_objects(struct schema_catalog *catalog, struct db *db, enum object_kind_id kind_id,
                         struct error *err)
{
    char *sql = mem_format("%s%s", OBJECT_QUERY_PREFIX, OBJECT_KINDS[kind_id].query);
    struct db_result *result = db_query(db, sql, DB_NO_ARGS, err);

    /* The definition is null for an object that was dropped after the snapshot. */
    for (int row = 0; result && row < db_get_row_count(result); row++)
        if (db_get_text(result, row, 6))
            add_row(catalog, kind_id, result, row);
    if (kind_id == KIND_SCHEMA)
        add_required_schemas(catalog);
    free(sql);
    db_result_free(result);
    return result != NULL;
}

static bool read_dependencies(struct schema_catalog *catalog, struct db *db, struct error *err)
{
    struct db_result *result = db_query(db, SQL_DEPENDENCIES, DB_NO_ARGS, err);

    if (!result)
        return false;
    for (int row = 0; row < db_get_row_count(result); row++) {
        int dependent_column = db_get_bool(result, row, 4) ? 2 : 0;
        struct dependency_node *dependent =
            ensure_node(catalog, get_address(result, row, dependent_column));

        add_edge(catalog, dependent,
                 ensure_node(catalog, get_address(result, row, 2 - dependent_column)));
    }
    db_result_free(result);
    return true;
}

static void link_parents(struct schema_catalog *catalog)
{
    for (size_t i = 0; i < catalog->objects.count; i++) {
        struct schema_object *object = catalog->objects.items[i];

        object->parent = schema_catalog_find_by_address(catalog, object->parent_address);
        if (!object->parent)
            continue;

        struct dependency_node *node =
            object->address.oid ? ensure_node(catalog, object->address) : create_node(catalog);

        node->object = object;
        add_edge(catalog, node, ensure_node(catalog, object->parent_address));
    }
}

static void collect_related(struct dependency_node *node, enum dependency_direction direction,
                            struct schema_object_list *list)
{
    node->is_on_path = true;
    for (struct dependency_edge *edge = node->edges[direction]; edge; edge = edge->next) {
        if (edge->node->is_on_path)
            continue;
        if (edge->node->object)
            schema_object_list_append(list, edge->node->object);
        else
            collect_related(edge->node, direction, list);
    }
    node->is_on_path = false;
}

struct schema_object_list schema_catalog_list_related(const struct schema_catalog *catalog,
                                                      const struct schema_object *object,
                                                      enum dependency_direction direction)
{
    struct schema_object_list list = {0};

    if (object->address.oid)
        collect_related(map_get(&catalog->nodes_by_address, MAP_KEY(object->address)), direction,
                        &list);
    else if (direction == DEPENDENCIES && object->parent)
        schema_object_list_append(&list, object->parent);
    return list;
}

/* Appends the dependencies of `object` to `sorted`, then the object itself. */
static void append_sorted(const struct schema_catalog *catalog, struct schema_object *object,
                          struct map *visited, struct schema_object_list *sorted)
{
    void **slot = map_put(visited, span_from_text(object->key));

    if (*slot)
        return;
    *slot = object;

    struct schema_object_list dependencies =
        schema_catalog_list_related(catalog, object, DEPENDENCIES);

    object->is_post_data = object->kind->is_post_data;
    for (size_t i = 0; i < dependencies.count; i++) {
        append_sorted(catalog, dependencies.items[i], visited, sorted);
        object->is_post_data |= dependencies.items[i]->is_post_data;
    }
    free(dependencies.items);
    object->sort_index = sorted->count;
    schema_object_list_append(sorted, object);
}

static void sort_objects(struct schema_catalog *catalog)
{
    struct schema_object_list sorted = {0};
    struct map visited = {0};

    for (size_t i = 0; i < catalog->objects.count; i++)
        append_sorted(catalog, catalog->objects.items[i], &visited, &sorted);
    map_release(&visited);
    free(catalog->objects.items);
    catalog->objects = sorted;
}

bool schema_catalog_read(struct schema_catalog *catalog, struct db *db,
                         const struct schema_catalog_options *options, struct error *err)
{
    enum object_kind_id end = options->reads_privileges ? KIND_COUNT : KIND_REVOKE;
    bool ok = db_execute(db, "BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY", DB_NO_ARGS, err) &&
              (!options->quotes_all_identifiers ||
               db_execute(db, "SET LOCAL quote_all_identifiers = on", DB_NO_ARGS, err)) &&
              sql_mapping_read(&catalog->mapping, db, options->map, err);

    for (enum object_kind_id kind_id = 0; ok && kind_id < end; kind_id++)
        ok = read_objects(catalog, db, kind_id, err);
    if (!ok || !read_dependencies(catalog, db, err) || !db_execute(db, "COMMIT", DB_NO_ARGS, err)) {
        /* The server's functions print the current catalog, from which DDL may remove a row. */
        if (error_has_sqlstate(err, "XX000") || error_has_sqlstate(err, "42P01"))
            err->status = STATUS_RETRY;
        db_rollback_after_error(db);
        return false;
    }
    link_parents(catalog);
    sort_objects(catalog);
    return true;
}

void schema_catalog_release(struct schema_catalog *catalog)
{
    free(catalog->objects.items);
    sql_mapping_release(&catalog->mapping);
    map_release(&catalog->objects_by_key);
    map_release(&catalog->nodes_by_address);
    arena_release(&catalog->arena);
    *catalog = (struct schema_catalog){0};
}

bool schema_catalog_check_quoting(struct db *source, struct db *target, bool *is_needed,
                                  struct error *err)
{
    struct db *const servers[] = {source, target};
    bool ok = true;

    *is_needed = false;
    if (db_get_server_version(source) / 10000 == db_get_server_version(target) / 10000)
        return true;
    for (size_t i = 0; ok && i < COUNT_OF(servers); i++) {
        struct db_result *keywords = db_query_row(servers[1 - i], SQL_KEYWORDS, DB_NO_ARGS, err);
        struct db_result *result = keywords
                                       ? db_query_row(servers[i], SQL_USES_OTHER_KEYWORD,
                                                      DB_ARGS(db_get_text(keywords, 0, 0)), err)
                                       : NULL;

        ok = result != NULL;
        *is_needed |= ok && db_get_bool(result, 0, 0);
        db_result_free(result);
        db_result_free(keywords);
    }
    return ok;
}
