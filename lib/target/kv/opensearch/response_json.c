/* Converts the JSON responses of OpenSearch into structs and errors. */
#include <stdlib.h>
#include <strings.h>

#include "base/json_util.h"
#include "target/kv/opensearch/response.h"

enum { MAX_REASON_LENGTH = 300 };

struct opensearch_bulk_response {
    const struct http_client *http;
    json_t *json;
};

bool opensearch_set_invalid_response_error(const struct http_client *http, struct error *err)
{
    return error_set(err, STATUS_RETRY, "the answer of %s is not that of OpenSearch",
                     http_client_get_base_url(http));
}

static json_t *parse_body(const struct http_client *http, struct span body, struct error *err)
{
    json_t *json = json_loadb(body.data, body.len, 0, NULL);

    if (!json)
        opensearch_set_invalid_response_error(http, err);
    return json;
}

/* Returns the value of the first member of `object`, or NULL. */
static json_t *get_first_value(json_t *object)
{
    return json_object_iter_value(json_object_iter(object));
}

/* Sets `err` from an HTTP status and the "error" member that came with it. Returns false. */
static bool set_server_error(const struct http_client *http, long status, const json_t *error,
                             struct error *err)
{
    const char *reason =
        json_is_string(error) ? json_string_value(error) : json_get_text(error, "reason");
    const char *type = json_get_text(error, "type");
    const char *cause = json_get_text(json_object_get(error, "caused_by"), "reason");
    bool is_transient = http_status_is_retryable(status) || status == HTTP_UNAUTHORIZED ||
                        status == HTTP_CONFLICT ||
                        json_text_equals(error, "type", "cluster_block_exception");

    error_set(err, is_transient ? STATUS_RETRY : STATUS_PERMANENT,
              "%s answered with status %ld%s%s%s%.*s", http_client_get_base_url(http), status,
              type ? ", " : "", type ? type : "", reason ? ": " : "", MAX_REASON_LENGTH,
              reason ? reason : "");
    if (cause)
        error_detail(err, "%.*s", MAX_REASON_LENGTH, cause);
    if (status == HTTP_UNAUTHORIZED)
        error_hint(err, "Put the user into the URL, and the password into --password-file or "
                        "OPENSEARCH_PASSWORD; or give a valid API key with --api-key-file.");
    return false;
}

/* Returns the number that follows `label` in `reason`, or 0. */
static int64_t parse_labeled_number(const char *reason, const char *label)
{
    const char *found = reason ? strstr(reason, label) : NULL;

    return found ? strtoll(found + strlen(label), NULL, 10) : 0;
}

/* Returns true if one request by itself exceeds indexing_pressure.memory.limit. The server then
 * answers 429, though no retry can succeed. */
static bool exceeds_indexing_memory(const json_t *error)
{
    const char *reason = json_get_text(error, "reason");
    int64_t limit = parse_labeled_number(reason, "max_coordinating_and_primary_bytes=");

    return limit && parse_labeled_number(reason, "coordinating_operation_bytes=") > limit;
}

void opensearch_set_response_error(const struct http_client *http, struct http_response *response,
                                   struct error *err)
{
    json_t *json = json_loadb(response->body.data, response->body.len, 0, NULL);
    const json_t *error = json_object_get(json, "error");

    if (exceeds_indexing_memory(error))
        response->status = HTTP_CONTENT_TOO_LARGE;
    set_server_error(http, response->status, error, err);
    json_decref(json);
}

bool opensearch_check_already_exists(const struct http_client *http,
                                     const struct http_response *response, struct error *err)
{
    json_t *json = parse_body(http, response->body, err);
    const json_t *error = json_object_get(json, "error");
    bool ok = json && (json_text_equals(error, "type", "resource_already_exists_exception") ||
                       set_server_error(http, response->status, error, err));

    json_decref(json);
    return ok;
}

/* A missing index has no documents, but an unavailable shard may have any. */
bool opensearch_check_document_error(const struct http_client *http, struct span error_json,
                                     struct error *err)
{
    json_t *error = json_loadb(error_json.data, error_json.len, JSON_DECODE_ANY, NULL);
    bool ok = json_text_equals(error, "type", "index_not_found_exception") ||
              set_server_error(http, HTTP_SERVICE_UNAVAILABLE, error, err);

    json_decref(error);
    return ok;
}

bool opensearch_check_flush_response(const struct http_client *http, struct span body,
                                     struct error *err)
{
    json_t *json = parse_body(http, body, err);
    const json_t *shards = json_object_get(json, "_shards");
    bool ok = json && ((json_get_int(shards, "successful") && !json_get_int(shards, "failed")) ||
                       error_set(err, STATUS_RETRY, "some shards did not answer"));

    json_decref(json);
    return ok;
}

bool opensearch_parse_document(const struct http_client *http, struct span body,
                               struct opensearch_version *version, struct buf *source,
                               struct error *err)
{
    json_t *json = parse_body(http, body, err);

    if (!json)
        return false;
    *version = (struct opensearch_version){json_object_get(json, "_seq_no") != NULL,
                                           json_get_int(json, "_seq_no"),
                                           json_get_int(json, "_primary_term")};
    if (source && json_object_get(json, "_source"))
        json_util_write(source, json_object_get(json, "_source"));
    json_decref(json);
    return true;
}

bool opensearch_parse_settings(const struct http_client *http, struct span body,
                               struct opensearch_settings *settings, struct error *err)
{
    json_t *json = parse_body(http, body, err);

    if (!json)
        return false;

    /* The only member has the name of the index, which differs from the request's for an alias. */
    const json_t *values = json_object_get(get_first_value(json), "settings");
    const char *uuid = json_get_text(values, "index.uuid");
    /* A restore over a closed index keeps its uuid, and changes this one. */
    const char *history_uuid = json_get_text(values, "index.history.uuid");
    const char *durability = json_get_text(values, "index.translog.durability");
    const char *field_limit = json_get_text(values, OPENSEARCH_FIELD_LIMIT_SETTING);

    *settings = (struct opensearch_settings){
        .identity =
            values ? mem_format("%s/%s", uuid ? uuid : "", history_uuid ? history_uuid : "") : NULL,
        .is_async = durability && strcasecmp(durability, "request") != 0,
        .field_limit = field_limit ? strtoll(field_limit, NULL, 10) : -1,
    };
    json_decref(json);
    return true;
}

struct opensearch_bulk_response *opensearch_bulk_response_parse(const struct http_client *http,
                                                                struct span body, size_t item_count,
                                                                struct error *err)
{
    json_t *json = parse_body(http, body, err);
    size_t result_count = json_array_size(json_object_get(json, "items"));

    if (!json)
        return NULL;
    if (result_count != item_count) {
        error_set(err, STATUS_RETRY, "%s answered for %zu of %zu documents",
                  http_client_get_base_url(http), result_count, item_count);
        json_decref(json);
        return NULL;
    }

    struct opensearch_bulk_response *response = mem_alloc_zeroed(1, sizeof *response);
    *response = (struct opensearch_bulk_response){http, json};
    return response;
}

void opensearch_bulk_response_free(struct opensearch_bulk_response *response)
{
    if (response)
        json_decref(response->json);
    free(response);
}

static const json_t *get_item_result(const struct opensearch_bulk_response *response, size_t index)
{
    return get_first_value(json_array_get(json_object_get(response->json, "items"), index));
}

enum opensearch_bulk_outcome
opensearch_bulk_response_get_outcome(const struct opensearch_bulk_response *response, size_t index)
{
    const json_t *result = get_item_result(response, index);
    long status = (long)json_get_int(result, "status");

    if (http_status_is_success(status) ||
        (status == HTTP_NOT_FOUND && !json_object_get(result, "error")))
        return BULK_ITEM_DONE;
    return http_status_is_retryable(status) ? BULK_ITEM_RETRYABLE : BULK_ITEM_FAILED;
}

bool opensearch_bulk_response_rejects_document(const struct opensearch_bulk_response *response,
                                               size_t index)
{
    const json_t *result = get_item_result(response, index);

    return json_get_int(result, "status") == HTTP_BAD_REQUEST &&
           !json_text_equals(json_object_get(result, "error"), "type", "index_closed_exception");
}

void opensearch_bulk_response_set_error(const struct opensearch_bulk_response *response,
                                        size_t index, struct error *err)
{
    const json_t *result = get_item_result(response, index);

    set_server_error(response->http, (long)json_get_int(result, "status"),
                     json_object_get(result, "error"), err);
}
