/* Reads documents from OpenSearch. */
#ifndef PGCDC_TARGET_KV_OPENSEARCH_READER_H
#define PGCDC_TARGET_KV_OPENSEARCH_READER_H

#include "http/client.h"
#include "target/kv/adapter.h"

/* Implements kv_adapter_ops.fetch() with _mget. */
bool opensearch_fetch_documents(struct http_client *http, const char *index_name,
                                const struct span *ids, size_t count, kv_document_fn *on_document,
                                void *context, struct error *err);
/* Implements kv_adapter_ops.scan() with a scroll search. */
bool opensearch_scan_index(struct http_client *http, const char *index_name, bool with_documents,
                           kv_document_fn *on_document, void *context, const bool *is_done,
                           struct error *err);
/* Implements kv_adapter_ops.scan_page() with a scroll search. */
bool opensearch_scan_page(struct http_client *http, const char *index_name, struct buf *cursor,
                          kv_document_fn *on_document, void *context, struct error *err);

#endif
