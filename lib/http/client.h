/* An HTTP client over one connection, with TLS, basic authentication, and retries with backoff. */
#ifndef PGCDC_HTTP_CLIENT_H
#define PGCDC_HTTP_CLIENT_H

#include "base/backoff.h"
#include "base/buf.h"

enum {
    HTTP_BAD_REQUEST = 400,
    HTTP_UNAUTHORIZED = 401,
    HTTP_FORBIDDEN = 403,
    HTTP_NOT_FOUND = 404,
    HTTP_REQUEST_TIMEOUT = 408,
    HTTP_CONFLICT = 409,
    HTTP_PRECONDITION_FAILED = 412,
    HTTP_CONTENT_TOO_LARGE = 413,
    HTTP_TOO_MANY_REQUESTS = 429,
    HTTP_INTERNAL_SERVER_ERROR = 500,
    HTTP_NOT_IMPLEMENTED = 501,
    HTTP_SERVICE_UNAVAILABLE = 503,
};

struct http_client;

struct http_response {
    long status;            /* 0 if there was no response */
    struct span body;       /* valid until the client's next request */
    const char *etag;       /* valid as long; empty if the response has none */
    int64_t content_length; /* from the header, or -1 */
};

/* Sets `err` for a response with an error status. It may replace response->status, which decides
 * whether the request is retried. */
typedef void http_error_fn(const struct http_client *client, struct http_response *response,
                           struct error *err);

/* The strings must outlive the client. */
struct http_client_options {
    bool uses_tls;
    const char *address;       /* HOST[:PORT][/PATH], to which the paths of requests are appended */
    const char *user;          /* or NULL */
    const char *password;      /* NULL, or a NULL user, consults ~/.netrc */
    const char *authorization; /* the value of that header, in place of a password; or NULL */
    const char *ca_file;       /* from --cacert; NULL for the system's certificate authorities */
    const char *cert_file;     /* a client certificate in PEM; or NULL */
    const char *key_file;      /* its private key; NULL if cert_file holds it */
    const char *aws_scope;     /* "aws:amz:REGION:SERVICE" signs requests with SigV4; or NULL */
    const char *option_name;   /* of the URL, for messages; NULL for -d */
    const char *url_syntax;    /* for the hint after an invalid address */
    int64_t timeout_ms;        /* for one request, and also for all of its retries */
    http_error_fn *set_error;
};

struct http_request {
    const char *method;
    struct span body;         /* without data for none */
    const char *content_type; /* NULL for application/json */
    long tolerated_status;    /* an error status that counts as success; or 0 */
    bool disables_retries;    /* for a request that is not idempotent */
    bool retries_network_errors;
    bool has_no_timeout;        /* for a request whose duration depends on the size of a table */
    const char *const *headers; /* "Name: value" lines up to a NULL; or NULL */
};

/* The retries of one operation. Starts zeroed. */
struct http_retry {
    struct backoff backoff;
    int64_t deadline_ms;
};

/* Returns a client, which connects with its first request. */
struct http_client *http_client_new(const struct http_client_options *options);
void http_client_free(struct http_client *client);
/* Returns the scheme and the address, for messages. */
const char *http_client_get_base_url(const struct http_client *client);
/* Replaces the user and the password for later requests. The client copies them. */
void http_client_set_credentials(struct http_client *client, const char *user,
                                 const char *password);

/*
 * Sends `request` to the path `format`, in which each %s is replaced with a percent-encoded
 * argument. Retries while the status is retryable, and after a network error if it says so.
 * Succeeds on a 2xx or the tolerated status, and fills `response` in either case.
 */
PRINTF_LIKE(5, 6)
bool http_client_send(struct http_client *client, struct http_request request,
                      struct http_response *response, struct error *err, const char *format, ...);
/* Like http_client_send(), for a `path` that is already percent-encoded. */
bool http_client_send_encoded(struct http_client *client, struct http_request request,
                              struct http_response *response, const char *path, struct error *err);

/* Adds `text` with every byte but the unreserved ones of RFC 3986 percent-encoded. */
void http_add_escaped(struct buf *out, struct span text);

/* Returns true for 2xx. */
bool http_status_is_success(long status);
/* Returns true if a request with this status may succeed when it is sent again. */
bool http_status_is_retryable(long status);
/* Sleeps and clears the transient failure in `err`. Returns false, and keeps it, once the timeout
 * has passed since the first call with `retry`. */
bool http_client_wait_for_retry(struct http_client *client, struct http_retry *retry,
                                struct error *err);

/* Returns true during that sleep, when a periodic callback must not use the client. */
bool http_client_is_waiting(const struct http_client *client);
/* Returns true if the last request got no response, or its retries timed out. */
bool http_client_is_unreachable(const struct http_client *client);

#endif
