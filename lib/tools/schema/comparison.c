/* Reads both catalogs, applies the scope, and pairs each object with its counterpart. */
#include "tools/schema/comparison.h"

#include <stdlib.h>

#include "apply/name_mapping.h"
#include "base/log.h"
#include "base/thread.h"
#include "pg/server.h"

/* A published table needs its partitions, and the tables that it inherits from. */
static const char SQL_PUBLISHED_TABLES[] =
    "WITH RECURSIVE published(oid) AS (" SQL_PUBLISHED_OIDS " UNION SELECT prrelid"
    "  FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid WHERE pubname = $1),"
    " tree(oid) AS ((TABLE published UNION SELECT relid::oid FROM published, "
    "pg_partition_tree(oid))"
    "  UNION SELECT inhparent FROM tree JOIN pg_inherits ON inhrelid = tree.oid)"
    " SELECT 'pg_class'::regclass::oid, oid FROM tree";

static bool matches_exclusion(const char *exclusion, const char *kind_name, const char *name)
{
    size_t len = strlen(kind_name);

    return strncmp(exclusion, kind_name, len) == 0 &&
           (!exclusion[len] ||
            (exclusion[len] == ':' && (!name || strcmp(exclusion + len + 1, name) == 0)));
}

bool schema_scope_validate(const struct schema_scope *scope, struct error *err)
{
    struct name_mapping mapping = {0};
    bool ok = name_mapping_parse(&mapping, scope->map, err);

    name_mapping_release(&mapping);
    for (size_t i = 0; ok && i < scope->excluded_kinds.count; i++) {
        const char *exclusion = scope->excluded_kinds.items[i];

        ok = false;
        for (size_t kind_id = 0; kind_id < KIND_COUNT; kind_id++)
            ok |= matches_exclusion(exclusion, OBJECT_KINDS[kind_id].name, NULL);
        if (!ok) {
            error_set(err, STATUS_LOCAL, "invalid --exclude \"%s\"", exclusion);
            error_hint(err, "Write KIND or KIND:NAME. pgcdc-schema(1) lists the kinds.");
        }
    }
    return ok;
}

static bool is_excluded_by_option(const struct schema_comparison *comparison,
                                  const struct schema_object *object)
{
    const struct text_list *exclusions = &comparison->scope->excluded_kinds;

    for (size_t i = 0; i < exclusions->count; i++)
        if (matches_exclusion(exclusions->items[i], object->kind->name, object->name))
            return true;
    return false;
}

bool schema_comparison_excludes_kind(const struct schema_comparison *comparison,
                                     const struct schema_object *object)
{
    if (object->kind_id == KIND_OWNER && !comparison->scope->has_owners)
        return true;
    if (object->kind_id >= KIND_REVOKE && object->kind_id < KIND_OWNER &&
        !comparison->scope->has_grants)
        return true;
    return object->is_owner_privilege || is_excluded_by_option(comparison, object);
}

static bool exclude_unpublished_tables(struct schema_comparison *comparison, struct error *err)
{
    struct schema_catalog *source = &comparison->source;
    struct db_result *result = db_query(comparison->source_db, SQL_PUBLISHED_TABLES,
                                        DB_ARGS(comparison->scope->publication), err);

    if (!result)
        return false;
    for (size_t i = 0; i < source->objects.count; i++)
        source->objects.items[i]->is_excluded = source->objects.items[i]->kind_id == KIND_TABLE;
    for (int row = 0; row < db_get_row_count(result); row++) {
        struct schema_object *table = schema_catalog_find_by_address(
            source,
            (struct object_address){db_get_oid(result, row, 0), db_get_oid(result, row, 1)});

        if (table)
            table->is_excluded = false;
    }
    db_result_free(result);
    return true;
}

/* Returns true if the target cannot have `object`, a source object, or has no use for it. */
static bool is_inapplicable(const struct schema_comparison *comparison,
                            const struct schema_object *object)
{
    const struct schema_object *parent = object->parent;

    /* pgcdc-apply stores a partitioned table as one table, unless it finds it partitioned. */
    if (object->kind_id == KIND_TABLE)
        return parent && !object->counterpart && parent->counterpart &&
               !parent->counterpart->is_partitioned;
    if (object->kind->builds_index)
        return object->is_invalid;
    return (object->kind_id == KIND_GRANT || object->kind_id == KIND_DEFAULT_GRANT) &&
           strncmp(object->detail, "MAINTAIN", 8) == 0 &&
           db_get_server_version(comparison->target_db) < 170000;
}

/* Returns true if a related object is excluded, or if `is_excluded` is false, included. */
static bool has_related_object(const struct schema_catalog *catalog,
                               const struct schema_object *object,
                               enum dependency_direction direction, bool is_excluded)
{
    struct schema_object_list related = schema_catalog_list_related(catalog, object, direction);
    bool found = false;

    for (size_t i = 0; i < related.count; i++)
        found |=
            related.items[i]->is_excluded == is_excluded && !related.items[i]->kind->is_annotation;
    free(related.items);
    return found;
}

/* Excludes what depends on an excluded object. A table only follows its partition parent. */
static void propagate_exclusions(struct schema_comparison *comparison)
{
    struct schema_catalog *source = &comparison->source;

    for (size_t i = 0; i < source->objects.count; i++) {
        struct schema_object *object = source->objects.items[i];

        object->is_excluded = object->is_excluded || is_inapplicable(comparison, object) ||
                              schema_comparison_excludes_kind(comparison, object) ||
                              (object->kind_id == KIND_TABLE
                                   ? object->parent && object->parent->is_excluded
                                   : has_related_object(source, object, DEPENDENCIES, true));
    }
}

/* Excludes the sequences of excluded tables, unless another object uses them. */
static void exclude_unused_sequences(struct schema_catalog *source)
{
    for (size_t i = 0; i < source->objects.count; i++) {
        struct schema_object *link = source->objects.items[i];
        struct schema_object *sequence =
            link->kind_id == KIND_SEQUENCE_OWNER
                ? schema_catalog_find(source, KIND_SEQUENCE, "", link->definition)
                : NULL;

        if (sequence && link->parent->is_excluded &&
            !has_related_object(source, sequence, DEPENDENTS, false))
            sequence->is_excluded = true;
        link->is_excluded |= sequence && sequence->is_excluded;
    }
}

static void pair_objects(struct schema_object *source_object, struct schema_object *target_object)
{
    source_object->counterpart = target_object;
    if (target_object)
        target_object->counterpart = source_object;
}

static void **find_definition_slot(struct map *objects, const struct schema_object *object)
{
    char *key = schema_catalog_format_key(object->kind_id, object->parent_name, object->definition);
    void **slot = map_put(objects, span_from_text(key));

    free(key);
    return slot;
}

/*
 * Pairs indexes and constraints that differ only in their names, so that they are renamed and not
 * built again. The server chooses the names of pgcdc-apply's keys, and of a new partition's
 * indexes.
 */
static void pair_renamed_objects(struct schema_comparison *comparison)
{
    struct map unpaired = {0};

    for (size_t i = 0; i < comparison->target.objects.count; i++) {
        struct schema_object *object = comparison->target.objects.items[i];

        if (!object->counterpart && object->kind->rename_sql && !object->is_invalid &&
            (object->is_recorded || object->is_primary_key || object->is_implied))
            *find_definition_slot(&unpaired, object) = object;
    }
    for (size_t i = 0; unpaired.count && i < comparison->source.objects.count; i++) {
        struct schema_object *object = comparison->source.objects.items[i];

        if (!object->counterpart && object->kind->rename_sql) {
            void **slot = find_definition_slot(&unpaired, object);

            pair_objects(object, *slot);
            *slot = NULL;
        }
    }
    map_release(&unpaired);
}

static bool identify_source(struct schema_comparison *comparison, struct error *err)
{
    struct server_identity identity = {0};
    struct buf source_id = {0};
    bool ok = server_read_identity(comparison->source_db, NULL, &identity, err) &&
              schema_catalog_check_quoting(comparison->source_db, comparison->target_db,
                                           &comparison->quotes_all_identifiers, err);

    if (ok) {
        buf_printf(&source_id, "%s/%s", identity.system_id, identity.database);
        for (size_t i = 0; i < comparison->scope->map.count; i++)
            buf_printf(&source_id, " %s", comparison->scope->map.items[i]);
        comparison->source_id = buf_detach(&source_id);
        comparison->records = (struct schema_records){comparison->target_db, comparison->source_id};
    }
    server_identity_release(&identity);
    return ok;
}

struct target_read {
    struct schema_comparison *comparison;
    struct error error;
};

static void *read_target_catalog(void *context)
{
    struct target_read *read = context;
    struct schema_comparison *comparison = read->comparison;
    /* A view that is dropped and created again keeps the target's privileges. */
    struct schema_catalog_options options = {
        .quotes_all_identifiers = comparison->quotes_all_identifiers, .reads_privileges = true};

    if (!schema_catalog_read(&comparison->target, comparison->target_db, &options, &read->error))
        error_context(&read->error, "could not read the target's schema");
    return NULL;
}

/* Reads the two catalogs at the same time. */
static bool read_catalogs(struct schema_comparison *comparison, struct error *err)
{
    const struct schema_scope *scope = comparison->scope;
    struct schema_catalog_options options = {
        .map = scope->map,
        .quotes_all_identifiers = comparison->quotes_all_identifiers,
        .reads_privileges = scope->has_owners || scope->has_grants,
    };
    struct target_read read = {.comparison = comparison};
    pthread_t thread;

    schema_catalog_release(&comparison->source);
    schema_catalog_release(&comparison->target);
    if (!thread_start(&thread, read_target_catalog, &read, err))
        return false;

    bool ok = schema_catalog_read(&comparison->source, comparison->source_db, &options, err) ||
              error_context(err, "could not read the source's schema");

    pthread_join(thread, NULL);
    if (ok && read.error.status) {
        error_move(err, &read.error);
        ok = false;
    }
    error_clear(&read.error);
    return ok;
}

bool schema_comparison_read(struct schema_comparison *comparison, struct error *err)
{
    if ((!comparison->source_id && !identify_source(comparison, err)) ||
        !read_catalogs(comparison, err) ||
        !schema_records_mark_objects(&comparison->records, &comparison->target, err) ||
        (comparison->scope->publication && !exclude_unpublished_tables(comparison, err)))
        return false;
    for (size_t i = 0; i < comparison->source.objects.count; i++) {
        struct schema_object *object = comparison->source.objects.items[i];

        pair_objects(object,
                     map_get(&comparison->target.objects_by_key, span_from_text(object->key)));
    }
    pair_renamed_objects(comparison);
    propagate_exclusions(comparison);
    exclude_unused_sequences(&comparison->source);
    propagate_exclusions(comparison);
    return true;
}

void schema_comparison_release(struct schema_comparison *comparison)
{
    schema_catalog_release(&comparison->source);
    schema_catalog_release(&comparison->target);
    schema_dump_release(&comparison->dump);
    free(comparison->source_id);
}

/* Sets *printed to the target's text for `object`, or to NULL if the target rejects the object. */
static bool run_probe(struct db *db, const struct schema_object *object, char **printed,
                      struct error *err)
{
    char *probe = schema_object_render(object, object->kind->probe_sql, false);
    char *sql = mem_format("BEGIN READ WRITE; SET LOCAL check_function_bodies = off; %s", probe);
    struct db_result *result = db_query_row(db, sql, DB_NO_ARGS, err);

    *printed = result ? mem_copy_text(db_get_text(result, 0, 0)) : NULL;
    db_result_free(result);
    free(sql);
    free(probe);
    if (!result && (err->interrupted || err->status == STATUS_RETRY))
        return false;
    if (!result)
        log_verbose("could not compare the definition of %s: %s", object->name, err->message);
    error_clear(err);
    return db_execute(db, "ROLLBACK", DB_NO_ARGS, err);
}

bool schema_comparison_compare_definitions(const struct schema_comparison *comparison,
                                           const struct schema_object *object, bool *is_equal,
                                           struct error *err)
{
    char *source_text = NULL;
    char *target_text = NULL;

    *is_equal = strcmp(object->definition, object->counterpart->definition) == 0;
    if (*is_equal || !object->kind->probe_sql)
        return true;

    bool ok = run_probe(comparison->target_db, object, &source_text, err) &&
              run_probe(comparison->target_db, object->counterpart, &target_text, err);

    *is_equal = source_text && target_text && strcmp(source_text, target_text) == 0;
    free(target_text);
    free(source_text);
    return ok;
}
