/*
 * The readers of what other programs return: S3, etcd, OpenSearch and pg_restore; and of the state
 * that a key-value server or a Delta lake stores. Each of them gets the whole input.
 */
#include "apply/etcd/messages_json.h"
#include "fuzz.h"
#include "storage/s3_listing.h"
#include "target/delta/feed_log.h"
#include "target/kv/notes.h"
#include "target/kv/opensearch/response.h"
#include "tools/schema/restore_output.h"

static bool check_object_entry(void *context, const struct object_entry *entry, struct error *err)
{
    (void)context, (void)err;
    REQUIRE(*entry->name);
    return true;
}

static void check_texts(const char *text, struct error *err)
{
    struct s3_listing listing = {"s3://bucket", "lake/", .on_entry = check_object_entry};
    struct span entry = restore_list_find_entry(text, 1255, 16400);
    struct span token;

    s3_listing_parse_page(&listing, text, &token, err);
    REQUIRE(token.len <= strlen(text));
    REQUIRE(!entry.len ||
            ((entry.data == text || entry.data[-1] == '\n') && entry.data[entry.len - 1] == ';'));
    REQUIRE(restore_script_get_body(text).len <= strlen(text));
}

static void check_opensearch(struct span body, struct error *err)
{
    enum { ITEM_COUNT = 2 };
    static struct http_client *http; /* only its URL is used, in messages */
    struct http_response response = {.status = HTTP_BAD_REQUEST, .body = body};
    struct opensearch_settings settings = {0};
    struct opensearch_version version;
    struct buf source = {0};

    if (!http)
        http = http_client_new(&(struct http_client_options){.address = "127.0.0.1:1"});
    opensearch_check_already_exists(http, &response, err);
    opensearch_set_response_error(http, &response, err);
    opensearch_check_document_error(http, body, err);
    opensearch_check_flush_response(http, body, err);
    opensearch_parse_document(http, body, &version, &source, err);
    opensearch_parse_settings(http, body, &settings, err);

    struct opensearch_bulk_response *results =
        opensearch_bulk_response_parse(http, body, ITEM_COUNT, err);
    for (size_t i = 0; results && i < ITEM_COUNT; i++) {
        if (opensearch_bulk_response_get_outcome(results, i) == BULK_ITEM_DONE)
            continue;
        opensearch_bulk_response_rejects_document(results, i);
        opensearch_bulk_response_set_error(results, i, err);
    }
    opensearch_bulk_response_free(results);
    free(settings.identity);
    buf_release(&source);
}

/* What was parsed and written must parse again, and be written alike. */
static void check_state_record(struct span text, struct error *err)
{
    struct kv_state_record record = {0};
    struct buf first = {0};
    struct buf second = {0};

    if (kv_state_record_parse(&record, text, err)) {
        kv_state_record_write(&record, &first);
        REQUIRE(kv_state_record_parse(&record, buf_get_span(&first), err));
        kv_state_record_write(&record, &second);
        REQUIRE(span_equal(buf_get_span(&first), buf_get_span(&second)));
    }
    kv_state_record_release(&record);
    buf_release(&first);
    buf_release(&second);
}

/* An adapter for which every note has the same text. */
struct note_source {
    struct kv_adapter adapter;
    struct span text;
};

static bool fetch_note(struct kv_adapter *adapter, const struct keyspace *keyspace,
                       const struct span *keys, size_t count, kv_document_fn *on_document,
                       void *context, struct error *err)
{
    (void)keyspace, (void)count;
    return on_document(context, keys[0], ((struct note_source *)adapter)->text, err);
}

static bool check_journal_entry(void *context, const char *keyspace_name, struct kv_item item,
                                struct error *err)
{
    (void)context, (void)err;
    REQUIRE(keyspace_name && item.key.data);
    return true;
}

static void check_notes(struct span text, struct error *err)
{
    static const struct kv_adapter_ops OPS = {.fetch = fetch_note};
    struct note_source source = {{.ops = &OPS}, text};
    struct kv_yield_request request;
    struct buf hashes = {0};
    char *table = NULL;

    kv_note_read_yield_request(&source.adapter, "feed", &request, err);
    kv_note_read_table(&source.adapter, "feed", 0, &table, err);
    kv_note_read_journal_page(&source.adapter, "feed", 0, check_journal_entry, NULL, err);
    kv_note_read_key_page(&source.adapter, "feed", (struct kv_key_page_id){0}, &hashes, err);
    free(table);
    buf_release(&hashes);
}

static void check_pending_writes(struct span lines)
{
    struct pending_write_list writes = {0};
    struct pending_write_list parsed = {0};
    struct buf text = {0};

    if (pending_write_list_parse(&writes, lines) && writes.count) {
        pending_write_list_format(&writes, &text);
        REQUIRE(pending_write_list_parse(&parsed, buf_get_span(&text)));
        REQUIRE(parsed.count == writes.count);
    }
    pending_write_list_release(&writes);
    pending_write_list_release(&parsed);
    buf_release(&text);
}

int LLVMFuzzerTestOneInput(const char *data, size_t size)
{
    struct buf copy = {0};
    struct etcd_response response = {0};
    struct error err = {0};

    buf_add(&copy, data, size);

    /* An HTTP body ends with a NUL too. */
    struct span input = {buf_get_text(&copy), size};
    check_texts(input.data, &err);
    check_opensearch(input, &err);
    check_state_record(input, &err);
    check_notes(input, &err);
    check_pending_writes(input);
    etcd_response_parse(&response, input);
    etcd_response_release(&response);
    error_clear(&err);
    buf_release(&copy);
    return 0;
}
