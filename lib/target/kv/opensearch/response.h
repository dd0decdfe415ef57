/*
 * Parses the responses of OpenSearch, except those with documents, whose numbers must not be
 * rounded. A body that is not JSON is STATUS_RETRY. `http` names the server in messages.
 */
#ifndef PGCDC_TARGET_KV_OPENSEARCH_RESPONSE_H
#define PGCDC_TARGET_KV_OPENSEARCH_RESPONSE_H

#include "http/client.h"

#define OPENSEARCH_FIELD_LIMIT_SETTING "index.mapping.total_fields.limit"

/* Sets the error for a body that OpenSearch would not send. Returns false. */
bool opensearch_set_invalid_response_error(const struct http_client *http, struct error *err);
/* The http_error_fn of the client. */
void opensearch_set_response_error(const struct http_client *http, struct http_response *response,
                                   struct error *err);
/* Checks a 400 response to a PUT. Succeeds only if it says that the index exists already. */
bool opensearch_check_already_exists(const struct http_client *http,
                                     const struct http_response *response, struct error *err);
/* Checks the `error` member of one document in a response. Succeeds only if the index is missing,
 * and otherwise fails with STATUS_RETRY. */
bool opensearch_check_document_error(const struct http_client *http, struct span error_json,
                                     struct error *err);
/* Checks the response to _flush. Fails unless some shard succeeded and none failed. */
bool opensearch_check_flush_response(const struct http_client *http, struct span body,
                                     struct error *err);

/* The version of a document, for optimistic concurrency control. */
struct opensearch_version {
    bool exists;
    int64_t seq_no;
    int64_t primary_term;
};

/* Parses the response to a GET or PUT of a document. Appends its _source to `source`, if there is
 * one and `source` is not NULL. */
bool opensearch_parse_document(const struct http_client *http, struct span body,
                               struct opensearch_version *version, struct buf *source,
                               struct error *err);

struct opensearch_settings {
    char *identity;      /* from the index's uuids; NULL if it is missing; the caller frees it */
    bool is_async;       /* its translog is not synced with each request */
    int64_t field_limit; /* -1 if it has the default */
};

/* Parses the response to GET /INDEX/_settings with flat_settings. */
bool opensearch_parse_settings(const struct http_client *http, struct span body,
                               struct opensearch_settings *settings, struct error *err);

/* The result for each item of a bulk request. */
struct opensearch_bulk_response;

/* Parses the response to _bulk. Returns NULL unless it has `item_count` results. */
struct opensearch_bulk_response *opensearch_bulk_response_parse(const struct http_client *http,
                                                                struct span body, size_t item_count,
                                                                struct error *err);
/* Accepts NULL. */
void opensearch_bulk_response_free(struct opensearch_bulk_response *response);

enum opensearch_bulk_outcome { BULK_ITEM_DONE, BULK_ITEM_RETRYABLE, BULK_ITEM_FAILED };

/* Returns the outcome of the item at `index`. A delete of a missing document is done. */
enum opensearch_bulk_outcome
opensearch_bulk_response_get_outcome(const struct opensearch_bulk_response *response, size_t index);
/* Sets `err` to the server's error for the item at `index`. */
void opensearch_bulk_response_set_error(const struct opensearch_bulk_response *response,
                                        size_t index, struct error *err);
/* Returns true if the item at `index` failed because of its contents, not of the index or user. */
bool opensearch_bulk_response_rejects_document(const struct opensearch_bulk_response *response,
                                               size_t index);

#endif
