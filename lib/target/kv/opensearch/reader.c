/* Splits responses with documents by pgcdc's own scanner, which does not round numbers. */
#include "target/kv/opensearch/reader.h"

#include "base/wait.h"
#include "format/scanner.h"
#include "target/kv/opensearch/index.h"
#include "target/kv/opensearch/response.h"
#include "types/text.h"

static const char QUERY_DOCUMENTS[] = "{\"size\":200,\"sort\":[\"_doc\"]}";
static const char QUERY_KEYS[] = "{\"size\":5000,\"sort\":[\"_doc\"],\"_source\":false}";
static const char QUERY_ONE_KEY[] = "{\"size\":1,\"sort\":[\"_doc\"],\"_source\":false}";

struct opensearch_reader {
    struct http_client *http;
    kv_document_fn *on_document;
    void *context;
    bool with_documents;
    bool has_unavailable_shard;
    struct http_response response;
    struct fields object; /* the JSON object that is being read */
    struct fields hits;
    struct buf id;
};

static void release_reader(struct opensearch_reader *reader)
{
    fields_release(&reader->object);
    fields_release(&reader->hits);
    buf_release(&reader->id);
}

static bool split_json(const struct opensearch_reader *reader, struct fields *fields,
                       struct span text, struct error *err)
{
    return (text.len && fields_scan(fields, text, err)) ||
           opensearch_set_invalid_response_error(reader->http, err);
}

static struct span get_member_json(const struct opensearch_reader *reader, const char *name)
{
    return value_json(fields_get(&reader->object, name));
}

/* Replaces reader->object with its member `name`. */
static bool enter_member(struct opensearch_reader *reader, const char *name, struct error *err)
{
    return split_json(reader, &reader->object, get_member_json(reader, name), err);
}

/* Passes the document in reader->object to the callback, if it was found. */
static bool visit_hit(struct opensearch_reader *reader, struct error *err)
{
    struct value error = fields_get(&reader->object, "error");
    struct value source = fields_get(&reader->object, "_source");

    if (value_is_set(error)) {
        reader->has_unavailable_shard =
            !opensearch_check_document_error(reader->http, value_json(error), err);
        return !reader->has_unavailable_shard;
    }
    if (span_equals_text(get_member_json(reader, "found"), "false"))
        return true;
    if (reader->with_documents && !value_is_set(source)) {
        error_set(err, STATUS_PERMANENT,
                  "cannot read documents back from an index without _source");
        return error_hint(err, "Enable it, or run pgcdc-stream with --reselect.");
    }
    return reader->on_document(reader->context,
                               value_text(fields_get(&reader->object, "_id"), &reader->id),
                               value_json(source), err);
}

/* Visits the documents in the array `name` of reader->object. */
static bool visit_hits(struct opensearch_reader *reader, const char *name, struct error *err)
{
    if (!split_json(reader, &reader->hits, get_member_json(reader, name), err))
        return false;
    for (size_t i = 0; i < reader->hits.count; i++)
        if (!split_json(reader, &reader->object, value_json(reader->hits.items[i].value), err) ||
            !visit_hit(reader, err))
            return false;
    return true;
}

static struct http_request make_post_request(struct span body)
{
    return (struct http_request){"POST", .body = body};
}

bool opensearch_fetch_documents(struct http_client *http, const char *index_name,
                                const struct span *ids, size_t count, kv_document_fn *on_document,
                                void *context, struct error *err)
{
    struct opensearch_reader reader = {http, on_document, context, .with_documents = true};
    struct http_retry retry = {0};
    struct buf body = {0};
    bool ok;

    for (size_t i = 0; i < count; i++) {
        buf_add_text(&body, i ? "," : "{\"ids\":[");
        text_quote(&body, ids[i]);
    }
    buf_add_text(&body, "]}");
    do {
        reader.has_unavailable_shard = false;
        ok = http_client_send(http, make_post_request(buf_get_span(&body)), &reader.response, err,
                              "/%s/_mget", index_name) &&
             split_json(&reader, &reader.object, reader.response.body, err) &&
             visit_hits(&reader, "docs", err);
    } while (reader.has_unavailable_shard && http_client_wait_for_retry(http, &retry, err));
    buf_release(&body);
    release_reader(&reader);
    return ok;
}

/* Fails if a shard failed, for which the server still sends status 200 and a partial result. Leaves
 * the whole response in reader->object. */
static bool check_shards(struct opensearch_reader *reader, struct error *err)
{
    if (!split_json(reader, &reader->object, reader->response.body, err) ||
        !enter_member(reader, "_shards", err))
        return false;
    if (!span_equals_text(get_member_json(reader, "failed"), "0"))
        return error_set(err, STATUS_RETRY, "some shards of %s did not answer",
                         http_client_get_base_url(reader->http));
    return split_json(reader, &reader->object, reader->response.body, err);
}

/* Visits one page of a scroll, and sets `next_request` to the body that requests the next one. */
static bool visit_page(struct opensearch_reader *reader, struct buf *next_request,
                       struct error *err)
{
    if (!check_shards(reader, err))
        return false;

    struct value scroll_id = fields_get(&reader->object, "_scroll_id");

    next_request->len = 0;
    if (value_is_set(scroll_id))
        buf_printf(next_request, "{\"scroll_id\":%.*s}", SPAN_ARGS(value_json(scroll_id)));
    return enter_member(reader, "hits", err) && visit_hits(reader, "hits", err);
}

/* The request is never retried: the server may have advanced the scroll, and a page would be lost.
 */
static bool fetch_next_page(struct opensearch_reader *reader, struct span body, struct error *err)
{
    struct http_request request = {"POST", body, .disables_retries = true};

    return http_client_send(reader->http, request, &reader->response, err,
                            "/_search/scroll?scroll=5m");
}

/* A failure is ignored, because the scroll expires by itself. */
static void close_scroll(struct opensearch_reader *reader, struct span body)
{
    struct http_request request = {"DELETE", body, .tolerated_status = HTTP_NOT_FOUND};
    struct error ignored = {0};

    http_client_send(reader->http, request, &reader->response, &ignored, "/_search/scroll");
    error_clear(&ignored);
}

/* Makes all writes searchable. Only read-only users search the state index, which is skipped. */
static bool refresh_index(struct opensearch_reader *reader, const char *index_name,
                          struct error *err)
{
    return strcmp(index_name, OPENSEARCH_STATE_INDEX) == 0 ||
           (http_client_send(reader->http, make_post_request(span_from_text("")), &reader->response,
                             err, "/%s/_refresh", index_name) &&
            check_shards(reader, err));
}

/* Visits the page that `cursor` requests, or the first page of `query`, and advances `cursor`. */
static bool advance_scroll(struct opensearch_reader *reader, const char *index_name,
                           const char *query, struct buf *cursor, struct error *err)
{
    struct http_client *http = reader->http;
    bool ok = cursor->len
                  ? fetch_next_page(reader, buf_get_span(cursor), err)
                  : refresh_index(reader, index_name, err) &&
                        http_client_send(
                            http, make_post_request(span_from_text(query)), &reader->response, err,
                            "/%s/_search?scroll=5m&allow_partial_search_results=false", index_name);

    if (!ok || !visit_page(reader, cursor, err))
        return false;
    if (!reader->hits.count && cursor->len) {
        close_scroll(reader, buf_get_span(cursor));
        cursor->len = 0;
    }
    return true;
}

bool opensearch_scan_index(struct http_client *http, const char *index_name, bool with_documents,
                           kv_document_fn *on_document, void *context, const bool *is_done,
                           struct error *err)
{
    struct opensearch_reader reader = {http, on_document, context,
                                       .with_documents = with_documents};
    const char *query = with_documents ? QUERY_DOCUMENTS : is_done ? QUERY_ONE_KEY : QUERY_KEYS;
    struct buf cursor = {0};
    bool ok;

    do {
        ok = advance_scroll(&reader, index_name, query, &cursor, err) && wait_yield(err);
    } while (ok && cursor.len && !(is_done && *is_done));
    if (ok && cursor.len)
        close_scroll(&reader, buf_get_span(&cursor));
    buf_release(&cursor);
    release_reader(&reader);
    return ok;
}

bool opensearch_scan_page(struct http_client *http, const char *index_name, struct buf *cursor,
                          kv_document_fn *on_document, void *context, struct error *err)
{
    struct opensearch_reader reader = {http, on_document, context, .with_documents = false};
    bool ok = advance_scroll(&reader, index_name, QUERY_KEYS, cursor, err);

    release_reader(&reader);
    return ok;
}
