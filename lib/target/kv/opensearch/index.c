/* The registry of indexes, and the requests that manage them. */
#include "target/kv/opensearch/index.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/map.h"
#include "target/kv/notes.h"
#include "target/kv/opensearch/precision.h"
#include "target/kv/opensearch/response.h"

enum { DEFAULT_FIELD_LIMIT = 1000, MAX_QUOTED_VALUE_LENGTH = 40 };

static const char STATE_INDEX_DEFINITION[] =
    "{\"settings\":{\"hidden\":true,\"number_of_shards\":1,\"auto_expand_replicas\":\"0-1\","
    "\"translog.durability\":\"request\"},\"mappings\":{\"enabled\":false}}";

struct opensearch_index {
    char *name;
    struct table_schema *schema; /* of its documents; NULL until it is prepared */
    struct precision_check *checks;
    size_t check_count;
    bool is_async; /* its translog is not synced with each request */
    bool has_unsynced_writes;
};

struct opensearch_indexes {
    struct http_client *http;
    struct map by_name;
    struct opensearch_index **items;
    size_t count;
    size_t capacity;
};

struct opensearch_indexes *index_registry_new(struct http_client *http)
{
    struct opensearch_indexes *indexes = mem_alloc_zeroed(1, sizeof *indexes);

    indexes->http = http;
    return indexes;
}

void index_registry_free(struct opensearch_indexes *indexes)
{
    for (size_t i = 0; i < indexes->count; i++) {
        struct opensearch_index *index = indexes->items[i];

        free(index->name);
        table_schema_unref(index->schema);
        free(index->checks);
        free(index);
    }
    free(indexes->items);
    map_release(&indexes->by_name);
    free(indexes);
}

const char *index_get_name(const struct keyspace *keyspace)
{
    return keyspace ? keyspace->name : OPENSEARCH_STATE_INDEX;
}

static struct opensearch_index *find_or_add_index(struct opensearch_indexes *indexes,
                                                  const struct keyspace *keyspace)
{
    void **slot = map_put(&indexes->by_name, span_from_text(index_get_name(keyspace)));

    if (!*slot) {
        struct opensearch_index *index = *slot = mem_alloc_zeroed(1, sizeof *index);

        index->name = mem_copy_text(index_get_name(keyspace));
        indexes->items = mem_grow(indexes->items, &indexes->capacity, indexes->count + 1,
                                  sizeof(struct opensearch_index *));
        indexes->items[indexes->count++] = index;
    }
    return *slot;
}

const struct table_schema *index_get_schema(struct opensearch_indexes *indexes,
                                            const struct keyspace *keyspace)
{
    return find_or_add_index(indexes, keyspace)->schema;
}

/* Fills `settings`, whose identity stays NULL for a missing index, and updates index->is_async. */
static bool read_settings(struct http_client *http, struct opensearch_index *index,
                          struct opensearch_settings *settings, struct error *err)
{
    struct http_response response;

    *settings = (struct opensearch_settings){.field_limit = -1};
    if (!http_client_send(http, (struct http_request){"GET", .tolerated_status = HTTP_NOT_FOUND},
                          &response, err,
                          "/%s/_settings/"
                          "index.uuid,index.history.uuid,index.translog."
                          "durability," OPENSEARCH_FIELD_LIMIT_SETTING "?flat_settings=true",
                          index->name))
        return false;
    if (response.status == HTTP_NOT_FOUND)
        return true;
    if (!opensearch_parse_settings(http, response.body, settings, err))
        return false;
    index->is_async = settings->is_async;
    return true;
}

bool index_get_identity(struct opensearch_indexes *indexes, const struct keyspace *keyspace,
                        char **identity, struct error *err)
{
    struct opensearch_settings settings;
    bool ok = read_settings(indexes->http, find_or_add_index(indexes, keyspace), &settings, err);

    *identity = settings.identity;
    return ok;
}

enum opensearch_put_target { PUT_INDEX, PUT_MAPPING };

/* Creates the index `name`, or adds to its mapping. An index that exists already is no error. */
static bool put_definition(struct http_client *http, const char *name,
                           enum opensearch_put_target target, struct span body, struct error *err)
{
    struct http_request request = {"PUT", body, .tolerated_status = HTTP_BAD_REQUEST};
    struct http_response response;

    return http_client_send(http, request, &response, err,
                            target == PUT_MAPPING ? "/%s/_mapping" : "/%s", name) &&
           (response.status != HTTP_BAD_REQUEST ||
            opensearch_check_already_exists(http, &response, err));
}

static bool create_if_missing(struct opensearch_indexes *indexes, const struct keyspace *keyspace,
                              const char *definition, struct error *err)
{
    char *identity = NULL;
    bool ok = index_get_identity(indexes, keyspace, &identity, err) &&
              (identity || put_definition(indexes->http, index_get_name(keyspace), PUT_INDEX,
                                          span_from_text(definition), err));

    free(identity);
    return ok;
}

bool index_prepare_state(struct opensearch_indexes *indexes, struct error *err)
{
    return create_if_missing(indexes, NULL, STATE_INDEX_DEFINITION, err);
}

/* Returns the mapping of the index `name`, and if `is_complete` also its aliases and settings. */
static struct opensearch_mapping *read_mapping(struct http_client *http, const char *name,
                                               bool is_complete, struct error *err)
{
    struct http_response response;

    if (!http_client_send(http, (struct http_request){.method = "GET"}, &response, err,
                          is_complete ? "/%s?flat_settings=true" : "/%s/_mapping", name))
        return NULL;

    struct opensearch_mapping *mapping = mapping_parse(response.body, name);

    if (mapping && (!is_complete || mapping_has_index(mapping)))
        return mapping;
    mapping_free(mapping);
    opensearch_set_invalid_response_error(http, err);
    return NULL;
}

/* Raises the index's limit on the number of fields, if it is below `field_count`. */
static bool raise_field_limit(struct http_client *http, struct opensearch_index *index,
                              int64_t field_count, struct error *err)
{
    struct opensearch_settings settings;
    struct http_response response;
    bool ok = read_settings(http, index, &settings, err);

    free(settings.identity);
    if (!ok ||
        field_count <= (settings.field_limit < 0 ? DEFAULT_FIELD_LIMIT : settings.field_limit))
        return ok;

    char *body = mem_format("{\"" OPENSEARCH_FIELD_LIMIT_SETTING "\":%" PRId64 "}",
                            field_count + DEFAULT_FIELD_LIMIT);

    ok = http_client_send(http, (struct http_request){"PUT", .body = span_from_text(body)},
                          &response, err, "/%s/_settings", index->name);
    free(body);
    return ok;
}

/* Maps only the columns that have no field yet, so that a user's index template takes priority. */
static bool add_missing_fields(struct http_client *http, struct opensearch_index *index,
                               const struct opensearch_mapping *mapping, struct error *err)
{
    if (!mapping_accepts_new_fields(mapping))
        return true;

    struct buf body = {0};
    int64_t added_count = mapping_write_missing_fields(mapping, index->schema, &body);
    bool ok = !added_count ||
              (raise_field_limit(http, index, mapping_count_fields(mapping) + added_count, err) &&
               (mapping_has_dynamic_templates(mapping) ||
                put_definition(http, index->name, PUT_MAPPING, buf_get_span(&body), err)));

    buf_release(&body);
    return ok;
}

static bool set_type_mismatch_error(const struct opensearch_index *index,
                                    const struct column *column, const char *field_type,
                                    struct error *err)
{
    error_set(err, STATUS_PERMANENT,
              "column \"%s\" of table %s has type %s on the source and %s in index \"%s\"",
              column->name, index->schema->label, column->type, field_type, index->name);
    return error_hint(err, "Create the index again with a mapping that holds the column's values, "
                           "or delete it; pgcdc-stream --snapshot then fills it.");
}

/*
 * Compares each column with its field, and sets index->checks. A field that needs a new index sets
 * preparation->must_recreate, or is an error if the index may not be recreated.
 */
static bool check_fields(struct opensearch_index *index, const struct opensearch_mapping *mapping,
                         struct keyspace_preparation *preparation, struct error *err)
{
    const struct table_schema *schema = index->schema;
    bool may_recreate = preparation->may_recreate && !mapping_is_for_alias(mapping);

    index->checks = mem_resize(index->checks, schema->column_count, sizeof *index->checks);
    index->check_count = 0;
    preparation->must_recreate = false;
    for (size_t i = 0; i < schema->column_count; i++) {
        const struct column *column = &schema->columns[i];
        struct opensearch_field field = mapping_get_field(mapping, column, preparation->old_schema);
        bool was_outdated = kv_table_notes_is_outdated(preparation->notes, column->name);
        bool is_outdated = field.exists && (field.has_path_conflict || field.is_for_other_type ||
                                            (was_outdated && !field.is_default));

        if (is_outdated && !may_recreate)
            return set_type_mismatch_error(index, column, field.type, err);
        /* The snapshot that recreates the index may come in a later run, without the old schema. */
        kv_table_notes_set_outdated(preparation->notes, column->name, is_outdated);
        preparation->must_recreate |= is_outdated;
        if (!is_outdated &&
            precision_check_init(&index->checks[index->check_count], schema, i, &field))
            index->check_count++;
    }
    if (!preparation->must_recreate)
        kv_table_notes_clear_outdated(preparation->notes);
    return true;
}

static bool prepare_mapping(struct opensearch_indexes *indexes, struct keyspace *keyspace,
                            struct keyspace_preparation *preparation, struct error *err)
{
    struct opensearch_index *index = find_or_add_index(indexes, keyspace);
    struct opensearch_mapping *mapping = read_mapping(indexes->http, index->name, false, err);
    bool ok =
        mapping && check_fields(index, mapping, preparation, err) &&
        (preparation->must_recreate || add_missing_fields(indexes->http, index, mapping, err));

    keyspace->checks_rows = index->check_count > 0;
    mapping_free(mapping);
    return ok;
}

bool index_prepare(struct opensearch_indexes *indexes, struct keyspace *keyspace,
                   struct keyspace_preparation *preparation, struct error *err)
{
    struct opensearch_index *index = find_or_add_index(indexes, keyspace);
    const struct table_schema *schema = preparation->schema;

    if (strcmp(keyspace->name, OPENSEARCH_STATE_INDEX) == 0) {
        error_set(err, STATUS_PERMANENT,
                  "table %s cannot go into index \"%s\", which is pgcdc's own", schema->label,
                  OPENSEARCH_STATE_INDEX);
        return error_hint(err, "Rename it with --map.");
    }
    table_schema_unref(index->schema);
    index->schema = table_schema_ref(schema);
    if (create_if_missing(indexes, keyspace, "{}", err) &&
        prepare_mapping(indexes, keyspace, preparation, err))
        return true;
    return !err->interrupted && error_context(err, "could not prepare index \"%s\" for table %s",
                                              keyspace->name, schema->label);
}

static bool delete_and_create_index(struct http_client *http, const char *name,
                                    struct span definition, struct error *err)
{
    struct http_request request = {"DELETE", .tolerated_status = HTTP_NOT_FOUND};
    struct http_response response;

    if (!http_client_send(http, request, &response, err, "/%s", name))
        return false;
    return put_definition(http, name, PUT_INDEX, definition, err) ||
           error_detail(err, "The index was deleted. Its definition was: %.*s",
                        SPAN_ARGS(definition));
}

bool index_recreate(struct opensearch_indexes *indexes, struct keyspace *keyspace,
                    struct kv_table_notes *notes, struct error *err)
{
    struct keyspace_preparation preparation = {.notes = notes};
    struct opensearch_mapping *mapping = read_mapping(indexes->http, keyspace->name, true, err);
    struct buf definition = {0};
    bool ok = mapping != NULL;

    if (ok) {
        for (size_t i = 0; i < notes->outdated_field_count; i++)
            mapping_remove_field(mapping, notes->outdated_fields[i]);
        kv_table_notes_clear_outdated(notes);
        mapping_write_definition(mapping, &definition);
        log_notice("recreating index \"%s\", because a column's type has changed", keyspace->name);
        ok = delete_and_create_index(indexes->http, keyspace->name, buf_get_span(&definition),
                                     err) &&
             prepare_mapping(indexes, keyspace, &preparation, err);
    }
    buf_release(&definition);
    mapping_free(mapping);
    return ok || (!err->interrupted &&
                  error_context(err, "could not recreate index \"%s\"", keyspace->name));
}

bool index_check_row(struct opensearch_indexes *indexes, const struct keyspace *keyspace,
                     const struct value *row, struct error *err)
{
    const struct opensearch_index *index = find_or_add_index(indexes, keyspace);

    for (size_t i = 0; i < index->check_count; i++) {
        const struct precision_check *check = &index->checks[i];
        char *inexact = precision_find_inexact_number(check, row[check->column_index]);

        if (!inexact)
            continue;
        set_type_mismatch_error(index, &index->schema->columns[check->column_index],
                                precision_get_type_name(check), err);
        error_detail(err, "The field cannot hold the value %.*s exactly.", MAX_QUOTED_VALUE_LENGTH,
                     inexact);
        free(inexact);
        return false;
    }
    return true;
}

/* A flush commits the Lucene index, so that the writes no longer depend on the translog. */
static bool flush_if_async(struct http_client *http, const struct opensearch_index *index,
                           struct error *err)
{
    struct http_response response;

    if (!index->is_async ||
        (http_client_send(http, (struct http_request){"POST", .body = span_from_text("")},
                          &response, err, "/%s/_flush?wait_if_ongoing=true", index->name) &&
         opensearch_check_flush_response(http, response.body, err)))
        return true;
    if (err->interrupted)
        return false;
    if (err->status == STATUS_PERMANENT)
        error_hint(err,
                   "Allow this user to flush it, or set index.translog.durability to request.");
    return error_context(err, "could not flush index \"%s\", whose translog is asynchronous",
                         index->name);
}

void index_mark_written(struct opensearch_indexes *indexes, const struct keyspace *keyspace)
{
    find_or_add_index(indexes, keyspace)->has_unsynced_writes = true;
}

bool index_sync_written(struct opensearch_indexes *indexes, struct error *err)
{
    for (size_t i = 0; i < indexes->count; i++) {
        struct opensearch_index *index = indexes->items[i];
        struct opensearch_settings settings = {0};

        if (!index->has_unsynced_writes)
            continue;
        /* The setting may have changed while the documents were written. */
        if (!index->is_async && !read_settings(indexes->http, index, &settings, err))
            return false;
        free(settings.identity);
        if (!flush_if_async(indexes->http, index, err))
            return false;
        index->has_unsynced_writes = false;
    }
    return true;
}

bool index_sync_state(struct opensearch_indexes *indexes, struct error *err)
{
    return flush_if_async(indexes->http, find_or_add_index(indexes, NULL), err);
}
