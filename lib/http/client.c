/* Implements the HTTP client with libcurl. */
#include "http/client.h"

#include <curl/curl.h>
#include <stdarg.h>
#include <stdlib.h>
#include <strings.h>

#include "base/log.h"
#include "base/units.h"
#include "base/wait.h"

enum { INITIAL_RETRY_DELAY_MS = 100, MAX_RETRY_DELAY_MS = 5000, WARNING_RETRY_DELAY_MS = 1600 };

struct http_client {
    struct http_client_options options;
    char *base_url;
    CURL *curl;
    struct curl_slist *headers;
    char curl_error[CURL_ERROR_SIZE];
    struct buf response_body;
    struct buf etag;
    bool is_waiting;
    bool is_unreachable;
};

static size_t append_response_bytes(char *bytes, size_t size, size_t count, void *body)
{
    buf_add(body, bytes, size * count);
    return size * count;
}

static size_t store_etag_header(char *line, size_t size, size_t count, void *context)
{
    static const char PREFIX[] = "ETag: ";
    struct buf *etag = context;

    if (size * count > strlen(PREFIX) && strncasecmp(line, PREFIX, strlen(PREFIX)) == 0) {
        buf_add(etag, line + strlen(PREFIX), size * count - strlen(PREFIX));
        etag->len = strcspn(buf_get_text(etag), "\r\n");
    }
    return size * count;
}

/* The progress callback of libcurl, whose nonzero result aborts the transfer. */
static int abort_if_stop_requested(void *context, curl_off_t download_size, curl_off_t downloaded,
                                   curl_off_t upload_size, curl_off_t uploaded)
{
    (void)context, (void)download_size, (void)downloaded, (void)upload_size, (void)uploaded;
    return signals_is_stop_requested();
}

void http_client_set_credentials(struct http_client *client, const char *user, const char *password)
{
    bool is_complete = user && password;

    curl_easy_setopt(client->curl, CURLOPT_USERNAME, user);
    curl_easy_setopt(client->curl, CURLOPT_PASSWORD, is_complete ? password : NULL);
    curl_easy_setopt(client->curl, CURLOPT_NETRC,
                     (long)(is_complete ? CURL_NETRC_IGNORED : CURL_NETRC_OPTIONAL));
}

struct http_client *http_client_new(const struct http_client_options *options)
{
    struct http_client *client = mem_alloc_zeroed(1, sizeof *client);
    size_t length = strlen(options->address);

    curl_global_init(CURL_GLOBAL_DEFAULT);

    CURL *curl = client->curl = curl_easy_init();
    if (!curl)
        mem_exit_out_of_memory();
    client->options = *options;
    client->base_url =
        mem_format("%s://%.*s", options->uses_tls ? "https" : "http",
                   (int)length - (length && options->address[length - 1] == '/'), options->address);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, append_response_bytes);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &client->response_body);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, store_etag_header);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, &client->etag);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, abort_if_stop_requested);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, client->curl_error);
    curl_easy_setopt(curl, CURLOPT_TCP_KEEPALIVE, 1L);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "pgcdc/" PGCDC_VERSION);
    http_client_set_credentials(client, options->user, options->password);
    curl_easy_setopt(curl, CURLOPT_SSLCERT, options->cert_file);
    curl_easy_setopt(curl, CURLOPT_SSLKEY, options->key_file);
    if (options->aws_scope)
        curl_easy_setopt(curl, CURLOPT_AWS_SIGV4, options->aws_scope);
    if (options->ca_file)
        curl_easy_setopt(curl, CURLOPT_CAINFO, options->ca_file);
    return client;
}

void http_client_free(struct http_client *client)
{
    curl_easy_cleanup(client->curl);
    curl_slist_free_all(client->headers);
    curl_global_cleanup();
    free(client->base_url);
    buf_release(&client->response_body);
    buf_release(&client->etag);
    free(client);
}

const char *http_client_get_base_url(const struct http_client *client)
{
    return client->base_url;
}

bool http_client_is_waiting(const struct http_client *client)
{
    return client->is_waiting;
}

bool http_client_is_unreachable(const struct http_client *client)
{
    return client->is_unreachable;
}

bool http_status_is_success(long status)
{
    return status / 100 == 2;
}

bool http_status_is_retryable(long status)
{
    return status == HTTP_TOO_MANY_REQUESTS || status == HTTP_REQUEST_TIMEOUT ||
           status >= HTTP_INTERNAL_SERVER_ERROR;
}

bool http_client_wait_for_retry(struct http_client *client, struct http_retry *retry,
                                struct error *err)
{
    int64_t timeout_ms = client->options.timeout_ms;

    if (!retry->deadline_ms)
        *retry = (struct http_retry){backoff_new(INITIAL_RETRY_DELAY_MS, MAX_RETRY_DELAY_MS),
                                     clock_get_monotonic_ms() + timeout_ms};
    if (clock_get_monotonic_ms() >= retry->deadline_ms) {
        client->is_unreachable = true;
        return error_hint(err, "It was tried for %s. Nothing is lost; run it again.",
                          format_duration(timeout_ms).text);
    }
    if (retry->backoff.delay_ms == WARNING_RETRY_DELAY_MS)
        log_warning("%s; trying again", err->message);
    error_clear(err);
    client->is_waiting = true;

    bool ok = backoff_sleep(&retry->backoff, err);
    client->is_waiting = false;
    return ok;
}

static bool set_url_error(const struct http_client *client, const char *suffix, struct error *err)
{
    error_set(err, STATUS_LOCAL, "invalid URL for %s%s",
              client->options.option_name ? client->options.option_name : "-d", suffix);
    return error_hint(err, "Write %s.", client->options.url_syntax);
}

/* Without a host, libcurl would send the request to the first segment of its path. */
static bool has_host(const struct http_client *client)
{
    return strcspn(strstr(client->base_url, "://") + strlen("://"), "/") > 0;
}

/* Sends the prepared request once. Fails only if there is no response. */
static bool perform_request(struct http_client *client, struct http_response *response,
                            struct error *err)
{
    *response = (struct http_response){0};
    client->response_body.len = 0;
    client->etag.len = 0;
    client->curl_error[0] = '\0';
    if (!has_host(client))
        return set_url_error(client, ": it has no host", err);

    CURLcode code = curl_easy_perform(client->curl);

    client->is_unreachable = code != CURLE_OK;
    if (code == CURLE_OK) {
        response->body =
            (struct span){buf_get_text(&client->response_body), client->response_body.len};
        response->etag = buf_get_text(&client->etag);
        curl_easy_getinfo(client->curl, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T,
                          &response->content_length);
        curl_easy_getinfo(client->curl, CURLINFO_RESPONSE_CODE, &response->status);
        return true;
    }
    if (!signals_check(err))
        return false;
    if (code == CURLE_URL_MALFORMAT)
        return set_url_error(client, "", err);
    error_set(err,
              code == CURLE_SSL_CACERT_BADFILE || code == CURLE_SSL_CERTPROBLEM ? STATUS_LOCAL
                                                                                : STATUS_RETRY,
              "could not reach %s: %s", client->base_url,
              client->curl_error[0] ? client->curl_error : curl_easy_strerror(code));
    if (code == CURLE_PEER_FAILED_VERIFICATION)
        error_hint(err, "Name the certificate of the server's authority with --cacert.");
    return false;
}

void http_add_escaped(struct buf *out, struct span text)
{
    /* libcurl takes a length of 0 to mean strlen(). */
    char *escaped = curl_easy_escape(NULL, text.len ? text.data : "", (int)text.len);

    if (!escaped)
        mem_exit_out_of_memory();
    buf_add_text(out, escaped);
    curl_free(escaped);
}

static void add_header(struct http_client *client, const char *header)
{
    client->headers = curl_slist_append(client->headers, header);
    if (!client->headers)
        mem_exit_out_of_memory();
}

static void set_headers(struct http_client *client, const struct http_request *request)
{
    char *content_type = mem_format(
        "Content-Type: %s", request->content_type ? request->content_type : "application/json");

    curl_slist_free_all(client->headers);
    client->headers = NULL;
    add_header(client, content_type);
    /* Waiting for "100 Continue" would cost each large request a round trip. But libcurl 7.88 would
     * sign the empty header, which it does not send. */
    if (!client->options.aws_scope)
        add_header(client, "Expect:");
    if (client->options.authorization) {
        char *authorization = mem_format("Authorization: %s", client->options.authorization);

        add_header(client, authorization);
        free(authorization);
    }
    for (size_t i = 0; request->headers && request->headers[i]; i++)
        add_header(client, request->headers[i]);
    curl_easy_setopt(client->curl, CURLOPT_HTTPHEADER, client->headers);
    free(content_type);
}

static void set_method_and_body(struct http_client *client, const struct http_request *request)
{
    curl_easy_setopt(client->curl, CURLOPT_HTTPGET, 1L);
    curl_easy_setopt(client->curl, CURLOPT_NOBODY, (long)(strcmp(request->method, "HEAD") == 0));
    curl_easy_setopt(client->curl, CURLOPT_CUSTOMREQUEST, request->method);
    if (request->body.data) {
        curl_easy_setopt(client->curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)request->body.len);
        curl_easy_setopt(client->curl, CURLOPT_POSTFIELDS, request->body.data);
    }
}

bool http_client_send_encoded(struct http_client *client, struct http_request request,
                              struct http_response *response, const char *path, struct error *err)
{
    struct http_retry retry = {0};
    char *url = mem_format("%s%s", client->base_url, path);
    bool is_retryable;

    curl_easy_setopt(client->curl, CURLOPT_URL, url);
    free(url);
    curl_easy_setopt(client->curl, CURLOPT_TIMEOUT_MS,
                     request.has_no_timeout ? 0L : (long)client->options.timeout_ms);
    set_headers(client, &request);
    set_method_and_body(client, &request);
    do {
        if (!perform_request(client, response, err)) {
            is_retryable =
                request.retries_network_errors && err->status == STATUS_RETRY && !err->interrupted;
        } else if (http_status_is_success(response->status) ||
                   response->status == request.tolerated_status) {
            return true;
        } else {
            client->options.set_error(client, response, err);
            is_retryable = http_status_is_retryable(response->status);
        }
    } while (is_retryable && !request.disables_retries &&
             http_client_wait_for_retry(client, &retry, err));
    return false;
}

bool http_client_send(struct http_client *client, struct http_request request,
                      struct http_response *response, struct error *err, const char *format, ...)
{
    struct buf path = {0};
    va_list arguments;

    va_start(arguments, format);
    for (const char *p = format; *p; p++) {
        if (*p == '%') {
            http_add_escaped(&path, span_from_text(va_arg(arguments, const char *)));
            p++;
        } else {
            buf_add_char(&path, *p);
        }
    }
    va_end(arguments);

    bool ok = http_client_send_encoded(client, request, response, buf_get_text(&path), err);
    buf_release(&path);
    return ok;
}
