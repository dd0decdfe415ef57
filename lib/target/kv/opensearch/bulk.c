/* Builds bulk requests, and handles the result of each item. */
#include "target/kv/opensearch/bulk.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/units.h"
#include "target/kv/opensearch/response.h"
#include "target/kv/rejected_document.h"
#include "types/text.h"

enum { MAX_ACTION_COUNT = 10000, DEFAULT_MAX_REQUEST_SIZE = 4 * MIB };

/* One item of a bulk request. */
struct opensearch_action {
    size_t offset; /* in the body */
    size_t length;
    size_t id_offset; /* of the JSON string with its id, from `offset` */
    size_t id_length;
    const struct keyspace *keyspace;
    lsn_t commit_lsn;
};

struct opensearch_bulk {
    const struct kv_adapter *adapter;
    struct http_client *http;
    struct opensearch_indexes *indexes;
    struct buf body;
    struct opensearch_action *actions;
    size_t count;
    size_t capacity;
    size_t max_request_size; /* with several items; lowered when the server rejects a request */
};

struct opensearch_bulk *bulk_new(const struct kv_adapter *adapter, struct http_client *http,
                                 struct opensearch_indexes *indexes)
{
    struct opensearch_bulk *bulk = mem_alloc_zeroed(1, sizeof *bulk);

    *bulk = (struct opensearch_bulk){adapter, http, indexes,
                                     .max_request_size = DEFAULT_MAX_REQUEST_SIZE};
    return bulk;
}

void bulk_free(struct opensearch_bulk *bulk)
{
    buf_release(&bulk->body);
    free(bulk->actions);
    free(bulk);
}

void bulk_discard(struct opensearch_bulk *bulk)
{
    bulk->count = bulk->body.len = 0;
}

bool bulk_add_item(struct opensearch_bulk *bulk, const struct kv_item *item, struct error *err)
{
    struct buf *body = &bulk->body;

    if ((bulk->count == MAX_ACTION_COUNT ||
         body->len + item->document.len > bulk->max_request_size) &&
        !bulk_flush(bulk, err))
        return false;

    struct opensearch_action action = {
        .offset = body->len, .keyspace = item->keyspace, .commit_lsn = item->commit_lsn};

    buf_add_text(body,
                 item->document.data ? "{\"index\":{\"_index\":" : "{\"delete\":{\"_index\":");
    text_quote(body, span_from_text(index_get_name(item->keyspace)));
    buf_add_text(body, ",\"_id\":");
    action.id_offset = body->len - action.offset;
    text_quote(body, item->key);
    action.id_length = body->len - action.offset - action.id_offset;
    /* A request of a killed process may still arrive after those of its successor. */
    if (!item->is_unfenced) {
        buf_add_text(body, ",\"version_type\":\"external_gte\",\"version\":");
        buf_add_i64(body, bulk->adapter->revision);
    }
    buf_add_text(body, "}}\n");
    if (item->document.data) {
        buf_add_span(body, item->document);
        buf_add_char(body, '\n');
    }
    action.length = body->len - action.offset;
    bulk->actions = mem_grow(bulk->actions, &bulk->capacity, bulk->count + 1, sizeof action);
    bulk->actions[bulk->count++] = action;
    return true;
}

/* Adds the document's id and index to the message. */
static void add_document_context(const struct opensearch_bulk *bulk,
                                 const struct opensearch_action *action, struct error *err)
{
    const char *quoted_id = bulk->body.data + action->offset + action->id_offset;
    struct buf id = {0};

    text_unescape(&id, (struct span){quoted_id + 1, action->id_length - 2});
    if (action->commit_lsn)
        error_context(err, "the change at " LSN_FORMAT, LSN_ARGS(action->commit_lsn));
    error_context(err, "could not write document \"%.80s\" of index \"%s\"", buf_get_text(&id),
                  index_get_name(action->keyspace));
    buf_release(&id);
}

/* Adds the source type of the column whose field the server could not parse, if it names one. */
static void add_column_context(const struct table_schema *schema, struct error *err)
{
    for (size_t i = 0; schema && i < schema->column_count; i++) {
        char *phrase = mem_format("field [%s] of type", schema->columns[i].name);

        if (strstr(err->message, phrase))
            error_context(err, "column \"%s\" of table %s has type %s on the source",
                          schema->columns[i].name, schema->label, schema->columns[i].type);
        free(phrase);
    }
}

static void set_item_error(struct opensearch_bulk *bulk,
                           const struct opensearch_bulk_response *response, size_t index,
                           struct error *err)
{
    const struct opensearch_action *action = &bulk->actions[index];

    opensearch_bulk_response_set_error(response, index, err);
    add_column_context(index_get_schema(bulk->indexes, action->keyspace), err);
    add_document_context(bulk, action, err);
    if (err->status == STATUS_PERMANENT && action->commit_lsn)
        error_hint(err,
                   "Repair the index and run it again, or skip this transaction with "
                   "--skip " LSN_FORMAT ".",
                   LSN_ARGS(action->commit_lsn));
    else if (err->status == STATUS_PERMANENT && action->keyspace)
        error_hint(err, "Create the index again with a mapping that accepts the row, or delete it; "
                        "then run the pipeline again.");
}

/* Stores the document of `action`, which failed with `err`, as a dead letter if that is enabled. */
static bool store_dead_letter(const struct opensearch_bulk *bulk,
                              const struct opensearch_action *action, struct error *err)
{
    struct span lines = {bulk->body.data + action->offset, action->length};
    struct kv_item item = {.keyspace = action->keyspace, .commit_lsn = action->commit_lsn};
    struct span action_line;
    struct buf id = {0};

    if (!action->keyspace)
        return false;
    text_unescape(&id, (struct span){lines.data + action->id_offset + 1, action->id_length - 2});
    item.key = buf_get_span(&id);
    span_consume_line(&lines, &action_line);
    span_consume_line(&lines, &item.document);

    bool ok = rejected_document_store(
        bulk->adapter, index_get_schema(bulk->indexes, action->keyspace), &item, err);
    buf_release(&id);
    return ok;
}

/* Appends the action that was at `index` to the queue, which is being compacted in place. */
static void requeue_action(struct opensearch_bulk *bulk, size_t index)
{
    struct opensearch_action action = bulk->actions[index];

    memmove(bulk->body.data + bulk->body.len, bulk->body.data + action.offset, action.length);
    action.offset = bulk->body.len;
    bulk->body.len += action.length;
    bulk->actions[bulk->count++] = action;
}

/*
 * Handles the results of the first `sent_count` items. Keeps the items that were not sent or may be
 * retried, and on success leaves the error of one of the latter in `err`.
 */
static bool remove_completed_actions(struct opensearch_bulk *bulk,
                                     const struct opensearch_bulk_response *response,
                                     size_t sent_count, struct error *err)
{
    size_t count = bulk->count;
    struct error transient_error = {0};

    bulk_discard(bulk);
    for (size_t i = 0; i < count; i++) {
        enum opensearch_bulk_outcome outcome =
            i < sent_count ? opensearch_bulk_response_get_outcome(response, i)
                           : BULK_ITEM_RETRYABLE;
        lsn_t commit_lsn = bulk->actions[i].commit_lsn;

        if (outcome == BULK_ITEM_RETRYABLE) {
            if (i < sent_count && !transient_error.status)
                set_item_error(bulk, response, i, &transient_error);
            requeue_action(bulk, i);
        } else if (outcome == BULK_ITEM_FAILED) {
            set_item_error(bulk, response, i, err);
            if (err->status == STATUS_PERMANENT && commit_lsn &&
                commit_lsn == bulk->adapter->skipped_lsn) {
                log_warning("%s", err->message);
            } else if (!opensearch_bulk_response_rejects_document(response, i) ||
                       !store_dead_letter(bulk, &bulk->actions[i], err)) {
                error_clear(&transient_error);
                return false;
            }
        }
    }
    error_move(err, &transient_error);
    return true;
}

/* Returns how many items fit into one request, which is at least one, and sets *size. */
static size_t count_request_actions(const struct opensearch_bulk *bulk, size_t *size)
{
    size_t count = 1;

    for (*size = bulk->actions[0].length; count < bulk->count;
         *size += bulk->actions[count++].length)
        if (*size + bulk->actions[count].length > bulk->max_request_size)
            break;
    return count;
}

static bool set_oversized_document_error(const struct opensearch_bulk *bulk, struct error *err)
{
    const struct opensearch_action *action = &bulk->actions[0];

    error_context(err, "a request of %s is too large", format_size((int64_t)action->length).text);
    add_document_context(bulk, action, err);
    return kv_set_oversized_row_hint("http.max_content_length or indexing_pressure.memory.limit",
                                     action->commit_lsn, err);
}

bool bulk_flush(struct opensearch_bulk *bulk, struct error *err)
{
    struct http_retry retry = {0};

    for (size_t i = 0; i < bulk->count; i++) {
        const struct keyspace *keyspace = bulk->actions[i].keyspace;

        if (keyspace && (!i || keyspace != bulk->actions[i - 1].keyspace))
            index_mark_written(bulk->indexes, keyspace);
    }
    while (bulk->count) {
        size_t size;
        size_t count = count_request_actions(bulk, &size);
        struct http_request request = {
            "POST", {bulk->body.data, size}, .content_type = "application/x-ndjson"};
        struct http_response response;

        if (!http_client_send(bulk->http, request, &response, err,
                              "/_bulk?filter_path=error,items.*.status,items.*.error")) {
            if (err->interrupted || response.status != HTTP_CONTENT_TOO_LARGE)
                return false;
            if (count == 1)
                return set_oversized_document_error(bulk, err);
            bulk->max_request_size = size / 2;
            error_clear(err);
            continue;
        }

        struct opensearch_bulk_response *results =
            opensearch_bulk_response_parse(bulk->http, response.body, count, err);
        bool ok = results && remove_completed_actions(bulk, results, count, err);

        opensearch_bulk_response_free(results);
        if (!ok || (err->status && !http_client_wait_for_retry(bulk->http, &retry, err)))
            return false;
    }
    return true;
}
