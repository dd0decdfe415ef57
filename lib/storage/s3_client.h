/* Signed requests to one S3 bucket, and the elements of their XML responses. */
#ifndef PGCDC_STORAGE_S3_CLIENT_H
#define PGCDC_STORAGE_S3_CLIENT_H

#include "http/client.h"
#include "storage/object_store.h"

#define S3_SCHEME "s3://"

struct s3_client;

struct s3_request {
    const char *method;
    const char *key; /* within the bucket; NULL for the bucket itself */
    const char
        *query; /* or NULL; signed as it is, so sorted, percent-encoded, and each name with = */
    const char *header; /* one more "Name: value"; or NULL */
    struct span body;
    long tolerated_status;
    bool disables_retries;
};

/* Returns a client for `bucket`, or NULL. */
struct s3_client *s3_client_new(const struct object_store_options *options, const char *bucket,
                                struct error *err);
void s3_client_free(struct s3_client *client);
/* Sends `request`, and retries it after a network error or a transient status. */
bool s3_client_send(struct s3_client *client, struct s3_request request,
                    struct http_response *response, struct error *err);

/* Returns the contents of the first element `name` in `xml`, with entities as they are; no data if
 * there is none. S3's elements below the root have no attributes. */
struct span s3_find_element(struct span xml, const char *name);

#endif
