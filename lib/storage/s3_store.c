/* Objects under a prefix of an S3 bucket. */
#include <inttypes.h>
#include <stdlib.h>

#include "storage/backend.h"
#include "storage/s3_client.h"
#include "storage/s3_listing.h"

/* S3 accepts 10,000 parts, each but the last of at least 5 MB. */
enum { PART_SIZE = 8 * 1024 * 1024 };

struct s3_store {
    struct object_store store;
    struct s3_client *client;
    char *prefix; /* empty, or with a trailing slash */
};

struct s3_writer {
    struct object_writer writer;
    char *key;
    struct buf part;
    char *upload_query;    /* "uploadId=ID" while a multipart upload is open */
    struct buf completion; /* the XML of the uploaded parts */
    int part_count;
};

/* Sends `request`, whose key is relative to the store's prefix. */
static bool send_request(struct object_store *store, struct s3_request request,
                         struct http_response *response, struct error *err)
{
    struct s3_store *s3 = (struct s3_store *)store;
    const char *relative_key = request.key;
    char *key = relative_key ? mem_format("%s%s", s3->prefix, relative_key) : NULL;

    request.key = key;

    bool ok = s3_client_send(s3->client, request, response, err) ||
              error_context(err, "%s %s/%s", request.method, store->location,
                            relative_key ? relative_key : "");
    free(key);
    return ok;
}

static bool read_object(struct object_store *store, const char *key, struct object_range range,
                        struct buf *out, bool *exists, struct error *err)
{
    char *header = range.length ? mem_format("Range: bytes=%" PRIu64 "-%" PRIu64, range.offset,
                                             range.offset + range.length - 1)
                                : NULL;
    struct s3_request request = {"GET", key, .header = header, .tolerated_status = HTTP_NOT_FOUND};
    struct http_response response;
    bool ok = send_request(store, request, &response, err);

    if ((*exists = ok && response.status != HTTP_NOT_FOUND))
        buf_add_span(out, response.body);
    free(header);
    return ok;
}

static bool get_object_size(struct object_store *store, const char *key, bool *exists,
                            uint64_t *size, struct error *err)
{
    struct s3_request request = {"HEAD", key, .tolerated_status = HTTP_NOT_FOUND};
    struct http_response response;

    if (!send_request(store, request, &response, err))
        return false;
    *exists = response.status != HTTP_NOT_FOUND;
    *size = (uint64_t)response.content_length;
    return true;
}

static bool list_objects(struct object_store *store, const char *directory, const char *start_after,
                         object_entry_fn *on_entry, void *context, struct error *err)
{
    char *prefix =
        mem_format("%s%s%s", ((struct s3_store *)store)->prefix, directory, *directory ? "/" : "");
    char *start_key = mem_format("%s%s", prefix, start_after);
    struct s3_listing listing = {store->location, prefix, on_entry, context};
    struct buf query = {0};
    struct buf page = {0};
    struct span token = {0};
    bool ok;

    do {
        struct http_response response;

        query.len = 0;
        if (token.len) {
            buf_add_text(&query, "continuation-token=");
            http_add_escaped(&query, token);
            buf_add_char(&query, '&');
        }
        buf_add_text(&query, "delimiter=%2F&encoding-type=url&list-type=2&prefix=");
        http_add_escaped(&query, span_from_text(prefix));
        if (!token.len && *start_after) {
            buf_add_text(&query, "&start-after=");
            http_add_escaped(&query, span_from_text(start_key));
        }
        if (!(ok = send_request(store, (struct s3_request){"GET", .query = buf_get_text(&query)},
                                &response, err)))
            break;

        /* The callback may send requests, which would overwrite the response. */
        page.len = 0;
        buf_add_span(&page, response.body);
        ok = s3_listing_parse_page(&listing, buf_get_text(&page), &token, err);
    } while (ok && token.len);
    buf_release(&query);
    buf_release(&page);
    free(prefix);
    free(start_key);
    return ok;
}

static bool create_object(struct object_store *store, const char *key, struct span bytes,
                          bool *is_created, struct error *err)
{
    struct s3_request request = {"PUT", key, .header = "If-None-Match: *", .body = bytes,
                                 .tolerated_status = HTTP_PRECONDITION_FAILED};
    struct http_response response;

    if (!send_request(store, request, &response, err))
        return false;
    if ((*is_created = response.status != HTTP_PRECONDITION_FAILED))
        return true;
    if (!send_request(store, (struct s3_request){"GET", .key = key}, &response, err))
        return false;
    *is_created = span_equal(response.body, bytes);
    return true;
}

static bool delete_object(struct object_store *store, const char *key, struct error *err)
{
    struct s3_request request = {"DELETE", key, .tolerated_status = HTTP_NOT_FOUND};
    struct http_response response;

    return send_request(store, request, &response, err);
}

static struct object_writer *open_writer(struct object_store *store, const char *key,
                                         struct error *err)
{
    struct s3_writer *writer = mem_alloc_zeroed(1, sizeof *writer);

    (void)err;
    *writer = (struct s3_writer){.writer.store = store, .key = mem_copy_text(key)};
    return &writer->writer;
}

static bool start_upload(struct s3_writer *writer, struct error *err)
{
    struct s3_request request = {"POST", writer->key, .query = "uploads="};
    struct http_response response;
    struct buf query = {0};

    if (!send_request(writer->writer.store, request, &response, err))
        return false;

    struct span upload_id = s3_find_element(response.body, "UploadId");
    if (!upload_id.len)
        return error_set(err, STATUS_PERMANENT, "the server returned no upload id for key \"%s\"",
                         writer->key);
    buf_add_text(&query, "uploadId=");
    http_add_escaped(&query, upload_id);
    writer->upload_query = buf_detach(&query);
    buf_add_text(&writer->completion, "<CompleteMultipartUpload>");
    return true;
}

static bool upload_part(struct s3_writer *writer, struct error *err)
{
    if (!writer->upload_query && !start_upload(writer, err))
        return false;

    char *query = mem_format("partNumber=%d&%s", ++writer->part_count, writer->upload_query);
    struct s3_request request = {"PUT", writer->key, query, .body = buf_get_span(&writer->part)};
    struct http_response response;
    bool ok = send_request(writer->writer.store, request, &response, err);

    if (ok)
        buf_printf(&writer->completion, "<Part><PartNumber>%d</PartNumber><ETag>%s</ETag></Part>",
                   writer->part_count, response.etag);
    writer->part.len = 0;
    free(query);
    return ok;
}

static bool append_bytes(struct object_writer *base, struct span bytes, struct error *err)
{
    struct s3_writer *writer = (struct s3_writer *)base;

    while (bytes.len) {
        if (writer->part.len == PART_SIZE && !upload_part(writer, err))
            return false;

        size_t count =
            bytes.len < PART_SIZE - writer->part.len ? bytes.len : PART_SIZE - writer->part.len;
        buf_add(&writer->part, bytes.data, count);
        bytes = (struct span){bytes.data + count, bytes.len - count};
    }
    return true;
}

static bool commit_writer(struct object_writer *base, struct error *err)
{
    struct s3_writer *writer = (struct s3_writer *)base;
    struct s3_request request = {"PUT", writer->key, .body = buf_get_span(&writer->part)};
    struct http_response response;

    if (!writer->upload_query)
        return send_request(base->store, request, &response, err);
    if (!upload_part(writer, err))
        return false;
    buf_add_text(&writer->completion, "</CompleteMultipartUpload>");
    request = (struct s3_request){"POST", writer->key, writer->upload_query,
                                  .body = buf_get_span(&writer->completion)};
    if (!send_request(base->store, request, &response, err))
        return false;
    /* This request can fail after it has sent status 200. */
    if (!s3_find_element(response.body, "ETag").len)
        return error_set(err, STATUS_RETRY, "could not complete the upload of %s/%s: %.*s",
                         base->store->location, writer->key, SPAN_ARGS(response.body));
    free(writer->upload_query);
    writer->upload_query = NULL;
    return true;
}

static void close_writer(struct object_writer *base)
{
    struct s3_writer *writer = (struct s3_writer *)base;

    if (writer->upload_query) {
        struct s3_request request = {"DELETE", writer->key, writer->upload_query,
                                     .disables_retries = true};
        struct http_response response;
        struct error ignored = {0};

        send_request(base->store, request, &response, &ignored);
        error_clear(&ignored);
    }
    buf_release(&writer->part);
    buf_release(&writer->completion);
    free(writer->upload_query);
    free(writer->key);
    free(writer);
}

static void close_store(struct object_store *store)
{
    struct s3_store *s3 = (struct s3_store *)store;

    if (s3->client)
        s3_client_free(s3->client);
    free(s3->prefix);
    free(s3);
}

static const struct object_store_ops S3_OPS = {
    .read = read_object,
    .get_size = get_object_size,
    .list = list_objects,
    .create = create_object,
    .delete = delete_object,
    .close = close_store,
    .open_writer = open_writer,
    .append = append_bytes,
    .commit = commit_writer,
    .close_writer = close_writer,
};

struct object_store *s3_store_open(const struct object_store_options *options, struct error *err)
{
    static const char BUCKET_CHARACTERS[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_";
    struct s3_store *s3 = mem_alloc_zeroed(1, sizeof *s3);
    size_t length = strlen(options->location);

    length -= length > strlen(S3_SCHEME) && options->location[length - 1] == '/';
    s3->store = (struct object_store){&S3_OPS, mem_copy_span(options->location, length)};

    const char *path = s3->store.location + strlen(S3_SCHEME);
    const char *bucket_end = path + strspn(path, BUCKET_CHARACTERS);

    if (!object_key_is_valid(path) || (*bucket_end && *bucket_end != '/')) {
        error_set(err, STATUS_LOCAL, "invalid S3 location");
        error_hint(err, "Write s3://BUCKET or s3://BUCKET/PREFIX.");
    } else {
        char *bucket = mem_copy_span(path, (size_t)(bucket_end - path));

        s3->prefix = *bucket_end ? mem_format("%s/", bucket_end + 1) : mem_copy_text("");
        s3->client = s3_client_new(options, bucket, err);
        free(bucket);
    }
    if (s3->client)
        return &s3->store;
    object_store_close(&s3->store);
    return NULL;
}
