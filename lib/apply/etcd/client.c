/* Keeps one HTTP client for each member, and moves to the next after a transient failure. */
#include "apply/etcd/client.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/units.h"
#include "base/wait.h"
#include "http/client.h"

enum {
    INITIAL_RETRY_DELAY_MS = 50,
    MAX_RETRY_DELAY_MS = 500,
    /* An unresponsive member may use this fraction of --state-timeout. */
    REQUEST_TIMEOUT_DIVISOR = 4,
    MIN_REQUEST_TIMEOUT_MS = 1000,
};

struct etcd_member {
    char *address;
    struct http_client *http;
};

struct etcd_client {
    const struct server_url *server;
    struct etcd_member *members;
    size_t member_count;
    size_t member_index;
    char *authorization_header; /* NULL until the next authentication */
    struct etcd_response response;
    int64_t attempt_time_ms;
    bool is_busy;
};

/* The errors that their HTTP status does not classify. */
static const struct etcd_error_rule {
    const char *text;
    enum status status;
    const char *hint;
} ERROR_RULES[] = {
    {"lease not found", STATUS_RETRY, NULL},
    {"auth store is old", STATUS_RETRY, NULL},
    {"invalid auth token", STATUS_RETRY, NULL},
    {"user name is empty", STATUS_PERMANENT, "Write the URL as etcd://USER@HOST:PORT/KEY."},
    {"authentication failed", STATUS_PERMANENT, "Check the user, and --password-file."},
    {"permission denied", STATUS_PERMANENT, "Grant readwrite on the key as a prefix."},
    {"too large", STATUS_PERMANENT, "Raise --max-request-bytes of etcd."},
    {"larger than max", STATUS_PERMANENT, "Raise --max-request-bytes of etcd."},
    {"space exceeded", STATUS_PERMANENT,
     "Compact and defragment etcd, disarm its alarm, and set --auto-compaction-retention."},
};

/* Implements http_error_fn. */
static void set_response_error(const struct http_client *http, struct http_response *response,
                               struct error *err)
{
    struct etcd_response parsed = {0};
    bool is_transient =
        http_status_is_retryable(response->status) || http_status_is_success(response->status);

    etcd_response_parse(&parsed, response->body);

    const char *message = parsed.error_message ? parsed.error_message : "not a response of etcd";
    error_set(err, is_transient ? STATUS_RETRY : STATUS_PERMANENT,
              "etcd at %s answered with status %ld: %s", http_client_get_base_url(http),
              response->status, message);
    for (size_t i = 0; i < COUNT_OF(ERROR_RULES); i++) {
        if (!strstr(message, ERROR_RULES[i].text))
            continue;
        err->status = ERROR_RULES[i].status;
        if (ERROR_RULES[i].hint)
            error_hint(err, "%s", ERROR_RULES[i].hint);
    }
    etcd_response_release(&parsed);
}

static void add_member(struct etcd_client *client, const struct etcd_options *options,
                       struct span address)
{
    int64_t timeout_ms = options->server.timeout_ms / REQUEST_TIMEOUT_DIVISOR;

    client->members = mem_resize(client->members, ++client->member_count, sizeof *client->members);

    struct etcd_member *member = &client->members[client->member_count - 1];
    member->address = mem_copy_span(address.data, address.len);
    member->http = http_client_new(&(struct http_client_options){
        .uses_tls = server_url_has_scheme(&options->server, ETCD_TLS_SCHEME),
        .address = member->address,
        .ca_file = options->ca_file,
        .cert_file = options->cert_file,
        .key_file = options->key_file,
        .option_name = "--state",
        .url_syntax = ETCD_SCHEME "[USER@]HOST:PORT[,HOST:PORT].../KEY",
        .timeout_ms = timeout_ms > MIN_REQUEST_TIMEOUT_MS ? timeout_ms : MIN_REQUEST_TIMEOUT_MS,
        .set_error = set_response_error,
    });
}

struct etcd_client *etcd_client_new(const struct etcd_options *options, struct span endpoints)
{
    struct etcd_client *client = mem_alloc_zeroed(1, sizeof *client);

    client->server = &options->server;
    for (size_t start = 0, end = 0; end <= endpoints.len; end++) {
        if (end == endpoints.len || endpoints.data[end] == ',') {
            add_member(client, options, (struct span){endpoints.data + start, end - start});
            start = end + 1;
        }
    }
    return client;
}

void etcd_client_free(struct etcd_client *client)
{
    for (size_t i = 0; i < client->member_count; i++) {
        http_client_free(client->members[i].http);
        free(client->members[i].address);
    }
    etcd_response_release(&client->response);
    free(client->authorization_header);
    free(client->members);
    free(client);
}

int64_t etcd_client_get_attempt_time_ms(const struct etcd_client *client)
{
    return client->attempt_time_ms;
}

bool etcd_client_is_busy(const struct etcd_client *client)
{
    return client->is_busy;
}

/* Sends `body` once to the current member, and parses the answer into client->response. */
static bool post_request(struct etcd_client *client, const char *path, struct span body,
                         struct error *err)
{
    struct http_client *http = client->members[client->member_index].http;
    const char *const headers[] = {client->authorization_header, NULL};
    struct http_request request = {
        .method = "POST", .body = body, .disables_retries = true, .headers = headers};
    struct http_response response;

    client->attempt_time_ms = clock_get_monotonic_ms();
    if (!http_client_send_encoded(http, request, &response, path, err))
        return false;
    if (etcd_response_parse(&client->response, response.body))
        return true;
    set_response_error(http, &response, err);
    return false;
}

/* Obtains a token, if the URL has a user and the client has no token. */
static bool ensure_authenticated(struct etcd_client *client, struct error *err)
{
    const struct server_url *server = client->server;
    struct buf request = {0};

    if (!server->user || client->authorization_header)
        return true;
    etcd_write_authenticate(&request, server->user, server->password);

    bool ok = post_request(client, "/v3/auth/authenticate", buf_get_span(&request), err);
    const char *token = client->response.token ? client->response.token : "";
    if (ok)
        client->authorization_header =
            mem_format("Authorization: %.*s", (int)strcspn(token, "\r\n"), token);
    buf_release(&request);
    return ok;
}

/* Clears the transient failure in `err` and sleeps, unless `deadline_ms` has passed. */
static bool prepare_retry(struct etcd_client *client, struct backoff *backoff, int64_t deadline_ms,
                          struct error *err)
{
    if (err->status != STATUS_RETRY || err->interrupted)
        return false;
    if (clock_get_monotonic_ms() >= deadline_ms) {
        error_detail(err, "etcd was unavailable for --state-timeout, which is %s.",
                     format_duration(client->server->timeout_ms).text);
        return !err->hint && error_hint(err, "Nothing is lost; run it again.");
    }
    if (backoff->delay_ms == 4 * INITIAL_RETRY_DELAY_MS)
        log_warning("%s; delivery pauses", err->message);
    error_clear(err);
    /* A token expires, and a restart of etcd invalidates it. */
    free(client->authorization_header);
    client->authorization_header = NULL;
    client->member_index = (client->member_index + 1) % client->member_count;
    return backoff_sleep(backoff, err);
}

const struct etcd_response *etcd_client_call(struct etcd_client *client, const char *path,
                                             struct span request, int64_t deadline_ms,
                                             struct error *err)
{
    struct backoff backoff = backoff_new(INITIAL_RETRY_DELAY_MS, MAX_RETRY_DELAY_MS);
    bool ok;

    client->is_busy = true;
    do
        ok = ensure_authenticated(client, err) && post_request(client, path, request, err);
    while (!ok && prepare_retry(client, &backoff, deadline_ms, err));
    client->is_busy = false;
    return ok ? &client->response : NULL;
}
