/* Reads the feeds' positions from the state index, without creating it or taking a lease. */
#include "apply/feed_position.h"
#include "target/kv/opensearch/index.h"
#include "target/kv/opensearch/opensearch.h"
#include "target/kv/opensearch/reader.h"
#include "target/kv/state_record.h"

static const char RECORD_ID_PREFIX[] = "feed:";

/* Appends the id of a state record, and a zero byte, to the buffer `context`. */
static bool collect_record_id(void *context, struct span id, struct span document,
                              struct error *err)
{
    (void)document, (void)err;
    if (id.len >= strlen(RECORD_ID_PREFIX) && text_has_prefix(id.data, RECORD_ID_PREFIX)) {
        buf_add_span(context, id);
        buf_add_char(context, '\0');
    }
    return true;
}

static bool print_record(void *context, struct span id, struct span document, struct error *err)
{
    size_t prefix_length = strlen(RECORD_ID_PREFIX);

    (void)context;
    return kv_state_record_print_position(
        (struct span){id.data + prefix_length, id.len - prefix_length}, document, err);
}

bool opensearch_show_positions(const struct opensearch_options *options, struct error *err)
{
    struct http_client *http = opensearch_create_client(options);
    struct http_request request = {"GET", .tolerated_status = HTTP_NOT_FOUND};
    struct http_response response;
    struct buf ids = {0};
    bool ok =
        http_client_send(http, request, &response, err, "/" OPENSEARCH_STATE_INDEX "/_count") &&
        (response.status == HTTP_NOT_FOUND ||
         opensearch_scan_index(http, OPENSEARCH_STATE_INDEX, false, collect_record_id, &ids, NULL,
                               err));

    /* A search sees the last refresh, so the records themselves are read in real time. */
    for (size_t offset = 0; ok && offset < ids.len;) {
        struct span id = span_from_text(ids.data + offset);

        ok = opensearch_fetch_documents(http, OPENSEARCH_STATE_INDEX, &id, 1, print_record, NULL,
                                        err);
        offset += id.len + 1;
    }
    buf_release(&ids);
    http_client_free(http);
    return ok;
}
