/*
 * The OpenSearch adapter. A feed's state record is a document of the state index, which is replaced
 * only if its sequence number is unchanged.
 */
#include "target/kv/opensearch/opensearch.h"

#include <stdlib.h>

#include "target/kv/kv_target.h"
#include "target/kv/opensearch/bulk.h"
#include "target/kv/opensearch/names.h"
#include "target/kv/opensearch/reader.h"
#include "target/kv/opensearch/response.h"

struct opensearch_adapter {
    struct kv_adapter adapter;
    struct http_client *http;
    struct opensearch_indexes *indexes;
    struct opensearch_bulk *bulk;
    char *record_id;
    struct opensearch_version record_version; /* as last read or stored */
};

static struct opensearch_adapter *get_opensearch(struct kv_adapter *adapter)
{
    return (struct opensearch_adapter *)adapter;
}

static bool get_identity(struct kv_adapter *adapter, const struct keyspace *keyspace,
                         char **identity, struct error *err)
{
    return index_get_identity(get_opensearch(adapter)->indexes, keyspace, identity, err);
}

static bool prepare_keyspace(struct kv_adapter *adapter, struct keyspace *keyspace,
                             struct keyspace_preparation *preparation, struct error *err)
{
    return index_prepare(get_opensearch(adapter)->indexes, keyspace, preparation, err);
}

static bool recreate_keyspace(struct kv_adapter *adapter, struct keyspace *keyspace,
                              struct kv_table_notes *notes, struct error *err)
{
    return index_recreate(get_opensearch(adapter)->indexes, keyspace, notes, err);
}

static bool check_row(struct kv_adapter *adapter, const struct keyspace *keyspace,
                      const struct value *row, struct error *err)
{
    return index_check_row(get_opensearch(adapter)->indexes, keyspace, row, err);
}

static bool fetch_documents(struct kv_adapter *adapter, const struct keyspace *keyspace,
                            const struct span *keys, size_t count, kv_document_fn *on_document,
                            void *context, struct error *err)
{
    return opensearch_fetch_documents(get_opensearch(adapter)->http, index_get_name(keyspace), keys,
                                      count, on_document, context, err);
}

static bool scan_keyspace(struct kv_adapter *adapter, const struct keyspace *keyspace,
                          bool with_documents, kv_document_fn *on_document, void *context,
                          const bool *is_done, struct error *err)
{
    return opensearch_scan_index(get_opensearch(adapter)->http, keyspace->name, with_documents,
                                 on_document, context, is_done, err);
}

static bool scan_page(struct kv_adapter *adapter, const struct keyspace *keyspace,
                      struct buf *cursor, kv_document_fn *on_document, void *context,
                      struct error *err)
{
    return opensearch_scan_page(get_opensearch(adapter)->http, keyspace->name, cursor, on_document,
                                context, err);
}

static bool put_item(struct kv_adapter *adapter, const struct kv_item *item, struct error *err)
{
    return bulk_add_item(get_opensearch(adapter)->bulk, item, err);
}

static void discard_items(struct kv_adapter *adapter)
{
    bulk_discard(get_opensearch(adapter)->bulk);
}

static bool is_waiting_for_retry(struct kv_adapter *adapter)
{
    return http_client_is_waiting(get_opensearch(adapter)->http);
}

static bool is_server_unreachable(struct kv_adapter *adapter)
{
    return http_client_is_unreachable(get_opensearch(adapter)->http);
}

static bool get_state_document(struct opensearch_adapter *opensearch, struct buf *record,
                               struct error *err)
{
    struct http_request request = {"GET", .tolerated_status = HTTP_NOT_FOUND};
    struct http_response response;

    return http_client_send(opensearch->http, request, &response, err,
                            "/" OPENSEARCH_STATE_INDEX "/_doc/%s", opensearch->record_id) &&
           opensearch_parse_document(opensearch->http, response.body, &opensearch->record_version,
                                     record, err);
}

static bool read_state_record(struct kv_adapter *adapter, const char *feed_id, struct buf *record,
                              struct error *err)
{
    struct opensearch_adapter *opensearch = get_opensearch(adapter);

    free(opensearch->record_id);
    opensearch->record_id = mem_format("feed:%s", feed_id);
    return index_prepare_state(opensearch->indexes, err) &&
           get_state_document(opensearch, record, err);
}

/* Stores `record` if the stored version is unchanged. Otherwise the status is HTTP_CONFLICT. */
static bool put_state_document(struct opensearch_adapter *opensearch, struct span record,
                               struct http_response *response, struct error *err)
{
    struct http_request request = {"PUT", record, .tolerated_status = HTTP_CONFLICT};
    const struct opensearch_version *version = &opensearch->record_version;

    if (!version->exists)
        return http_client_send(opensearch->http, request, response, err,
                                "/" OPENSEARCH_STATE_INDEX "/_create/%s", opensearch->record_id);
    return http_client_send(opensearch->http, request, response, err,
                            "/" OPENSEARCH_STATE_INDEX "/_doc/%s?if_seq_no=%s&if_primary_term=%s",
                            opensearch->record_id, format_i64(version->seq_no).text,
                            format_i64(version->primary_term).text);
}

static bool compare_and_swap_record(struct opensearch_adapter *opensearch, struct span record,
                                    bool *is_swapped, struct error *err)
{
    struct http_response response;

    if (!put_state_document(opensearch, record, &response, err))
        return false;
    if (response.status != HTTP_CONFLICT)
        return opensearch_parse_document(opensearch->http, response.body,
                                         &opensearch->record_version, NULL, err);

    /* The conflict may be with an earlier attempt of this request, whose response was lost. */
    struct buf stored = {0};
    bool ok = get_state_document(opensearch, &stored, err);

    *is_swapped = ok && span_equal(buf_get_span(&stored), record);
    buf_release(&stored);
    return ok;
}

static bool flush_items(struct kv_adapter *adapter, struct span record, bool *is_swapped,
                        struct error *err)
{
    struct opensearch_adapter *opensearch = get_opensearch(adapter);

    *is_swapped = true;
    /* The record must not survive a crash of the server that loses the documents. */
    if (!bulk_flush(opensearch->bulk, err) || !index_sync_written(opensearch->indexes, err))
        return false;
    return !record.data || (compare_and_swap_record(opensearch, record, is_swapped, err) &&
                            index_sync_state(opensearch->indexes, err));
}

static const struct kv_adapter_ops OPENSEARCH_OPS = {
    .normalize_name = opensearch_normalize_index_name,
    .normalize_key = opensearch_normalize_document_id,
    .normalize_schema = opensearch_normalize_field_names,
    .get_identity = get_identity,
    .prepare_keyspace = prepare_keyspace,
    .recreate_keyspace = recreate_keyspace,
    .check_row = check_row,
    .fetch = fetch_documents,
    .scan = scan_keyspace,
    .scan_page = scan_page,
    .read_state_record = read_state_record,
    .put = put_item,
    .flush = flush_items,
    .discard = discard_items,
    .is_busy = is_waiting_for_retry,
    .is_unreachable = is_server_unreachable,
};

struct http_client *opensearch_create_client(const struct opensearch_options *options)
{
    const struct server_url *server = &options->server;
    struct http_client_options http_options = {
        .uses_tls = options->uses_tls,
        .address = server->address,
        .user = server->user,
        .password = server->password,
        .authorization = options->authorization,
        .ca_file = server->tls_files.ca_file,
        .cert_file = server->tls_files.cert_file,
        .key_file = server->tls_files.key_file,
        .url_syntax = "opensearch+https://[USER@]HOST[:PORT][/PATH]",
        .timeout_ms = server->timeout_ms,
        .set_error = opensearch_set_response_error,
    };

    return http_client_new(&http_options);
}

bool opensearch_run(const struct opensearch_options *options, struct error *err)
{
    struct opensearch_adapter opensearch = {
        .adapter = {.ops = &OPENSEARCH_OPS, .template = options->template},
        .http = opensearch_create_client(options),
    };

    opensearch.indexes = index_registry_new(opensearch.http);
    opensearch.bulk = bulk_new(&opensearch.adapter, opensearch.http, opensearch.indexes);

    bool ok = index_prepare_state(opensearch.indexes, err) &&
              kv_target_run(&opensearch.adapter, &options->sink, err);

    bulk_free(opensearch.bulk);
    index_registry_free(opensearch.indexes);
    http_client_free(opensearch.http);
    free(opensearch.record_id);
    return ok;
}
