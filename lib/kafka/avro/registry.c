/* Implements the requests to the registry. Error codes differ by vendor, so HTTP statuses decide.
 */
#include "kafka/avro/registry.h"

#include <stdlib.h>

#include "base/map.h"
#include "base/units.h"
#include "format/scanner.h"
#include "http/client.h"
#include "kafka/avro/compatibility.h"
#include "kafka/avro/schema.h"
#include "types/text.h"

#define URL_SYNTAX "http[s]://[USER@]HOST[:PORT][/PATH]"
#define PASSWORD_VARIABLE "SCHEMA_REGISTRY_PASSWORD"

enum { MAX_SHOWN_RESPONSE_BYTES = 400 };

struct schema_registry {
    struct http_client *http;
    struct map schemas_by_id;
    struct arena arena; /* has those schemas */
    struct fields response;
    struct buf text;
};

static const struct http_request GET = {.method = "GET", .retries_network_errors = true};
static const struct http_request GET_IF_PRESENT = {
    .method = "GET", .tolerated_status = HTTP_NOT_FOUND, .retries_network_errors = true};

static void set_response_error(const struct http_client *client, struct http_response *response,
                               struct error *err)
{
    struct fields members = {0};
    struct buf scratch = {0};
    struct span message = fields_scan(&members, response->body, err)
                              ? value_text(fields_get(&members, "message"), &scratch)
                              : (struct span){0};

    error_clear(err);
    error_set(err, http_status_is_retryable(response->status) ? STATUS_RETRY : STATUS_PERMANENT,
              "schema registry %s answered with HTTP status %ld", http_client_get_base_url(client),
              response->status);
    if (message.len)
        error_detail(err, "%.*s",
                     message.len > MAX_SHOWN_RESPONSE_BYTES ? MAX_SHOWN_RESPONSE_BYTES
                                                            : (int)message.len,
                     message.data);
    if (response->status == HTTP_UNAUTHORIZED || response->status == HTTP_FORBIDDEN)
        error_hint(err, "Put the user into --schema-registry, and the password into "
                        "--password-file or " PASSWORD_VARIABLE ".");
    else if (response->status == HTTP_NOT_FOUND)
        error_hint(err, "--schema-registry must name the registry of these topics, with the path "
                        "of Confluent's API, such as /apis/ccompat/v7 for Apicurio.");
    fields_release(&members);
    buf_release(&scratch);
}

struct schema_registry *schema_registry_new(struct server_url *server, const char *ca_file,
                                            struct error *err)
{
    bool uses_tls = server_url_has_scheme(server, "https://");

    server->option_name = "--schema-registry";
    if (!uses_tls && !server_url_has_scheme(server, "http://")) {
        error_set(err, STATUS_LOCAL, "--schema-registry needs a URL of the form " URL_SYNTAX);
        return NULL;
    }
    if (!server_url_resolve(server, PASSWORD_VARIABLE, err))
        return NULL;

    struct schema_registry *registry = mem_alloc_zeroed(1, sizeof *registry);
    registry->http = http_client_new(&(struct http_client_options){
        .uses_tls = uses_tls,
        .address = server->address,
        .user = server->user,
        .password = server->password,
        .ca_file = ca_file,
        .option_name = server->option_name,
        .url_syntax = URL_SYNTAX,
        .timeout_ms = server->timeout_ms,
        .set_error = set_response_error,
    });
    return registry;
}

void schema_registry_free(struct schema_registry *registry)
{
    if (!registry)
        return;
    http_client_free(registry->http);
    map_release(&registry->schemas_by_id);
    arena_release(&registry->arena);
    fields_release(&registry->response);
    buf_release(&registry->text);
    free(registry);
}

/* Sets *text to the member `name` of the response's body. It is valid until the next call. */
static bool get_response_member(struct schema_registry *registry,
                                const struct http_response *response, const char *name,
                                struct span *text, struct error *err)
{
    if (!fields_scan(&registry->response, response->body, err) ||
        !value_is_set(fields_get(&registry->response, name)))
        return error_set(err, STATUS_PERMANENT, "the response of schema registry %s has no \"%s\"",
                         http_client_get_base_url(registry->http), name);
    *text = value_text(fields_get(&registry->response, name), &registry->text);
    return true;
}

static bool get_response_id(struct schema_registry *registry, const struct http_response *response,
                            uint32_t *id, struct error *err)
{
    struct span text;
    uint64_t number;

    if (!get_response_member(registry, response, "id", &text, err))
        return false;
    if (!parse_u64(text, &number) || number > UINT32_MAX)
        return error_set(err, STATUS_PERMANENT, "schema registry %s returned an invalid schema id",
                         http_client_get_base_url(registry->http));
    *id = (uint32_t)number;
    return true;
}

const struct registered_schema *schema_registry_get_by_id(struct schema_registry *registry,
                                                          uint32_t id, struct error *err)
{
    struct registered_schema *schema = map_get(&registry->schemas_by_id, MAP_KEY(id));
    struct http_response response;
    struct connect_type type;
    struct span text;
    char id_text[16];

    if (schema)
        return schema;
    snprintf(id_text, sizeof id_text, "%" PRIu32, id);
    if (!http_client_send(registry->http, GET, &response, err, "/schemas/ids/%s", id_text) ||
        !get_response_member(registry, &response, "schema", &text, err) ||
        !avro_schema_parse(&type, text, &registry->arena, err)) {
        error_context(err, "could not get schema %s", id_text);
        return NULL;
    }
    registry->text.len = 0;
    connect_type_write_json(&type, &registry->text);
    schema = arena_alloc(&registry->arena, sizeof *schema);
    *schema = (struct registered_schema){
        id, type, arena_copy(&registry->arena, buf_get_span(&registry->text))};
    *map_put(&registry->schemas_by_id, MAP_KEY(id)) = schema;
    return schema;
}

bool schema_registry_fetch_latest(struct schema_registry *registry, const char *subject,
                                  struct registered_schema *latest, struct arena *arena,
                                  struct error *err)
{
    struct http_response response;
    struct span text;

    *latest = (struct registered_schema){0};
    if (!http_client_send(registry->http, GET_IF_PRESENT, &response, err,
                          "/subjects/%s/versions/latest", subject))
        return false;
    if (response.status == HTTP_NOT_FOUND)
        return true;
    if (!get_response_id(registry, &response, &latest->id, err) ||
        !get_response_member(registry, &response, "schema", &text, err))
        return false;
    if (!avro_schema_parse(&latest->type, text, arena, err))
        *latest = (struct registered_schema){0};
    error_clear(err);
    return true;
}

/* Returns the compatibility level of `subject`, or else the global one. The caller frees it. */
static char *fetch_rule(struct schema_registry *registry, const char *subject)
{
    struct span level = span_from_text("(unknown)");
    bool is_found = false;

    for (int is_global = 0; !is_found && is_global <= 1; is_global++) {
        struct http_response response;
        struct error ignored = {0};
        bool ok = is_global ? http_client_send(registry->http, GET, &response, &ignored, "/config")
                            : http_client_send(registry->http, GET, &response, &ignored,
                                               "/config/%s", subject);

        /* Apicurio reports NONE for a subject that inherits the global rule. */
        is_found =
            ok &&
            get_response_member(registry, &response, "compatibilityLevel", &level, &ignored) &&
            !span_equals_text(level, "NONE");
        error_clear(&ignored);
        if (!is_found)
            level = span_from_text("(unknown)");
    }
    return mem_copy_span(level.data, level.len);
}

/* Replaces the message of `err`, and keeps the registry's own explanation as its detail. */
static bool report_incompatibility(struct schema_registry *registry, const char *subject,
                                   const struct connect_type *type, struct error *err)
{
    char *rule = fetch_rule(registry, subject);
    struct registered_schema latest;
    struct arena arena = {0};
    struct buf violations = {0};
    struct error ignored = {0};

    if (schema_registry_fetch_latest(registry, subject, &latest, &arena, &ignored) &&
        latest.type.child_count)
        avro_describe_violations(&latest.type, type, rule, &violations);
    error_write(&err->message,
                "the schema registry refuses a new version of subject \"%s\" under its "
                "compatibility rule %s%s%s",
                subject, rule, violations.len ? ": " : "", buf_get_text(&violations));
    error_clear(&ignored);
    buf_release(&violations);
    arena_release(&arena);
    free(rule);
    return error_hint(
        err, "No record with this schema was written. Relax the subject's rule once its consumers "
             "can read the schema, or make a new column nullable, and run again.");
}

bool schema_registry_register(struct schema_registry *registry, const char *subject,
                              const struct connect_type *type, uint32_t *id, struct error *err)
{
    struct http_response response = {0};
    struct buf body = {0};

    registry->text.len = 0;
    avro_schema_write(type, &registry->text);
    buf_add_text(&body, "{\"schema\":");
    text_quote(&body, buf_get_span(&registry->text));
    buf_add_char(&body, '}');

    struct http_request request = {.method = "POST",
                                   .body = buf_get_span(&body),
                                   .content_type = "application/vnd.schemaregistry.v1+json",
                                   .retries_network_errors = true};
    bool ok =
        http_client_send(registry->http, request, &response, err, "/subjects/%s/versions", subject);
    buf_release(&body);
    if (ok)
        return get_response_id(registry, &response, id, err);
    return response.status == HTTP_CONFLICT
               ? report_incompatibility(registry, subject, type, err)
               : error_context(err, "could not register subject \"%s\"", subject);
}
