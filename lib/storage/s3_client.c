#include "storage/s3_client.h"

#include <openssl/sha.h>
#include <stdlib.h>

#include "base/wait.h"
#include "storage/aws_config.h"
#include "types/text.h"

/* Another program may renew temporary credentials in the shared file. */
enum { CREDENTIALS_RELOAD_INTERVAL_MS = 10000 };

struct s3_client {
    struct http_client *http;
    struct aws_config initial_config; /* the HTTP client borrows from it */
    char *address;
    char *scope;
    char *token_header; /* or NULL */
    int64_t reload_time_ms;
};

struct span s3_find_element(struct span xml, const char *name)
{
    char *start_tag = mem_format("<%s>", name);
    char *end_tag = mem_format("</%s>", name);
    const char *start = xml.len ? memmem(xml.data, xml.len, start_tag, strlen(start_tag)) : NULL;
    struct span contents = {0};

    if (start) {
        start += strlen(start_tag);

        const char *end =
            memmem(start, xml.len - (size_t)(start - xml.data), end_tag, strlen(end_tag));
        if (end)
            contents = (struct span){start, (size_t)(end - start)};
    }
    free(start_tag);
    free(end_tag);
    return contents;
}

static void set_response_error(const struct http_client *http, struct http_response *response,
                               struct error *err)
{
    struct span code = s3_find_element(response->body, "Code");
    struct span message = s3_find_element(response->body, "Message");
    struct span region = s3_find_element(response->body, "Region");
    long status = response->status;

    /* S3 asks for a retry of these, although their statuses are 409 and 400. */
    if (span_equals_text(code, "ConditionalRequestConflict") ||
        span_equals_text(code, "RequestTimeout"))
        response->status = HTTP_SERVICE_UNAVAILABLE;
    else if (status == HTTP_NOT_IMPLEMENTED)
        response->status = HTTP_BAD_REQUEST;

    bool is_transient =
        http_status_is_retryable(response->status) || span_equals_text(code, "ExpiredToken");
    error_set(err, is_transient ? STATUS_RETRY : STATUS_PERMANENT,
              "%s answered with status %ld%s%.*s", http_client_get_base_url(http), status,
              code.len ? ", " : "", (int)code.len, code.len ? code.data : "");
    if (message.len)
        error_detail(err, "%.*s", SPAN_ARGS(message));
    if (region.len && status == HTTP_BAD_REQUEST)
        error_hint(err, "Set AWS_REGION=%.*s.", SPAN_ARGS(region));
    else if (status / 100 == 3)
        error_hint(err, "Set AWS_REGION to the bucket's region.");
    else if (status == HTTP_FORBIDDEN)
        error_hint(err,
                   "Check the credentials. They need s3:GetObject, s3:PutObject, s3:DeleteObject, "
                   "s3:AbortMultipartUpload and s3:ListBucket.");
    else if (span_equals_text(code, "NoSuchBucket"))
        error_hint(err, "Create the bucket first.");
}

static void set_credentials(struct s3_client *client, const struct aws_config *config)
{
    http_client_set_credentials(client->http, config->access_key_id, config->secret_access_key);
    free(client->token_header);
    client->token_header = config->session_token
                               ? mem_format("x-amz-security-token: %s", config->session_token)
                               : NULL;
    client->reload_time_ms = clock_get_monotonic_ms() + CREDENTIALS_RELOAD_INTERVAL_MS;
}

static void reload_credentials(struct s3_client *client)
{
    struct aws_config config = {0};
    struct error ignored = {0};

    /* While the file is being rewritten, the previous credentials stay in use. */
    if (aws_config_load(&config, &ignored))
        set_credentials(client, &config);
    error_clear(&ignored);
    aws_config_release(&config);
}

/* Sets client->address to HOST[/PATH] of the bucket. */
static bool resolve_address(struct s3_client *client, const char *endpoint, const char *bucket,
                            bool *uses_tls, struct error *err)
{
    const char *region = client->initial_config.region;

    *uses_tls = !endpoint || text_has_prefix(endpoint, "https://");
    if (region[strspn(region, "abcdefghijklmnopqrstuvwxyz0123456789-_")])
        return error_set(err, STATUS_LOCAL, "invalid AWS region \"%s\"", region);
    if (!endpoint) {
        /* The wildcard certificate does not cover a bucket name with a dot. */
        client->address = strchr(bucket, '.')
                              ? mem_format("s3.%s.amazonaws.com/%s", region, bucket)
                              : mem_format("%s.s3.%s.amazonaws.com", bucket, region);
        return true;
    }
    if ((!*uses_tls && !text_has_prefix(endpoint, "http://")) || strpbrk(endpoint, "@?#") ||
        !strcspn(strstr(endpoint, "://") + strlen("://"), "/")) {
        error_set(err, STATUS_LOCAL, "invalid S3 endpoint");
        return error_hint(err, "Write http://HOST[:PORT] or https://HOST[:PORT].");
    }

    const char *host = strstr(endpoint, "://") + strlen("://");
    client->address =
        mem_format("%s%s%s", host, endpoint[strlen(endpoint) - 1] == '/' ? "" : "/", bucket);
    return true;
}

struct s3_client *s3_client_new(const struct object_store_options *options, const char *bucket,
                                struct error *err)
{
    struct s3_client *client = mem_alloc_zeroed(1, sizeof *client);
    struct aws_config *config = &client->initial_config;
    bool uses_tls;

    if (!aws_config_load(config, err) ||
        !resolve_address(client, options->endpoint ? options->endpoint : config->endpoint, bucket,
                         &uses_tls, err)) {
        s3_client_free(client);
        return NULL;
    }
    client->scope = mem_format("aws:amz:%s:s3", config->region);
    client->http = http_client_new(&(struct http_client_options){
        .uses_tls = uses_tls,
        .address = client->address,
        .ca_file = options->ca_file ? options->ca_file : config->ca_file,
        .aws_scope = client->scope,
        .option_name = "--endpoint",
        .url_syntax = "https://HOST[:PORT]",
        .timeout_ms = options->timeout_ms ? options->timeout_ms : OBJECT_STORE_DEFAULT_TIMEOUT_MS,
        .set_error = set_response_error,
    });
    set_credentials(client, config);
    return client;
}

void s3_client_free(struct s3_client *client)
{
    if (client->http)
        http_client_free(client->http);
    aws_config_release(&client->initial_config);
    free(client->address);
    free(client->scope);
    free(client->token_header);
    free(client);
}

static char *format_request_path(const struct s3_request *request)
{
    struct buf path = {0};

    for (const char *segment = request->key ? request->key : ""; segment;) {
        const char *slash = strchr(segment, '/');

        buf_add_char(&path, '/');
        http_add_escaped(&path, (struct span){segment, strcspn(segment, "/")});
        segment = slash ? slash + 1 : NULL;
    }
    if (request->query)
        buf_printf(&path, "?%s", request->query);
    return buf_detach(&path);
}

static char *format_hash_header(struct span body)
{
    unsigned char digest[SHA256_DIGEST_LENGTH];
    struct buf header = {0};

    SHA256((const unsigned char *)(body.len ? body.data : ""), body.len, digest);
    buf_add_text(&header, "x-amz-content-sha256: ");
    text_add_hex(&header, (struct span){(const char *)digest, sizeof digest});
    return buf_detach(&header);
}

bool s3_client_send(struct s3_client *client, struct s3_request request,
                    struct http_response *response, struct error *err)
{
    char *path = format_request_path(&request);
    char *hash_header = format_hash_header(request.body);
    const char *headers[4] = {hash_header};
    size_t header_count = 1;

    if (clock_get_monotonic_ms() >= client->reload_time_ms)
        reload_credentials(client);
    if (client->token_header)
        headers[header_count++] = client->token_header;
    headers[header_count] = request.header;

    struct http_request http_request = {
        .method = request.method,
        .body = request.body,
        .content_type = "application/octet-stream",
        .tolerated_status = request.tolerated_status,
        .disables_retries = request.disables_retries,
        .retries_network_errors = true,
        .headers = headers,
    };
    /* S3 refuses a PUT or POST without Content-Length. */
    if (!request.body.data && request.method[0] == 'P')
        http_request.body = span_from_text("");

    bool ok = http_client_send_encoded(client->http, http_request, response, path, err);
    /* Status 404 of a missing bucket must not be mistaken for a missing object. */
    if (ok && response->status == HTTP_NOT_FOUND &&
        span_equals_text(s3_find_element(response->body, "Code"), "NoSuchBucket")) {
        set_response_error(client->http, response, err);
        ok = false;
    }
    free(hash_header);
    free(path);
    return ok;
}
