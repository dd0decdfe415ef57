/* The gateway encodes keys and values in base64, and integers as strings. It omits zero values. */
#include "apply/etcd/messages_json.h"

#include <stdlib.h>

#include "base/json_util.h"
#include "base/units.h"
#include "types/text.h"

/* Appends the member `name`, with `bytes` as its value. */
static void write_bytes_member(struct buf *out, const char *name, struct span bytes)
{
    buf_printf(out, "\"%s\":\"", name);
    text_add_base64(out, bytes);
    buf_add_char(out, '"');
}

/* Appends `before`, the member "key", and `after`. */
static void write_key(struct buf *out, const char *before, const char *key, const char *after)
{
    buf_add_text(out, before);
    write_bytes_member(out, "key", span_from_text(key));
    buf_add_text(out, after);
}

void etcd_write_authenticate(struct buf *out, const char *user, const char *password)
{
    buf_add_text(out, "{\"name\":");
    text_quote(out, span_from_text(user));
    buf_add_text(out, ",\"password\":");
    text_quote(out, span_from_text(password));
    buf_add_char(out, '}');
}

void etcd_write_lease_grant(struct buf *out, int64_t ttl_seconds)
{
    buf_printf(out, "{\"TTL\":\"%" PRId64 "\"}", ttl_seconds);
}

void etcd_write_lease_id(struct buf *out, int64_t lease_id)
{
    buf_printf(out, "{\"ID\":\"%" PRId64 "\"}", lease_id);
}

void etcd_write_claim(struct buf *out, const char *key, int64_t lease_id)
{
    write_key(out, "{", key, ",");
    buf_printf(out, "\"lease\":\"%" PRId64 "\",\"prev_kv\":true}", lease_id);
}

void etcd_write_unlock(struct buf *out, const struct etcd_keys *keys)
{
    write_key(out, "{", keys->lock, "}");
}

/* Appends the operation that reads the oldest key under the lock prefix. */
static void write_holder_range(struct buf *out, const struct etcd_keys *keys)
{
    char *range_end = mem_copy_text(keys->lock_prefix);

    range_end[strlen(range_end) - 1]++;
    write_key(out, "{\"request_range\":{", keys->lock_prefix, ",");
    write_bytes_member(out, "range_end", span_from_text(range_end));
    buf_add_text(out, ",\"sort_order\":\"ASCEND\",\"sort_target\":\"CREATE\",\"limit\":\"1\"}}");
    free(range_end);
}

/* Appends the list of operations that reads the lock's holder, and then the state. */
static void write_read_operations(struct buf *out, const struct etcd_keys *keys)
{
    buf_add_char(out, '[');
    write_holder_range(out, keys);
    write_key(out, ",{\"request_range\":{", keys->state, "}}]");
}

void etcd_write_lock(struct buf *out, const struct etcd_keys *keys)
{
    write_key(out, "{\"success\":[{\"request_put\":{", keys->lock, ",");
    buf_printf(out, "\"lease\":\"%" PRId64 "\"}},", keys->lease_id);
    write_holder_range(out, keys);
    buf_add_text(out, "]}");
}

void etcd_write_holder_query(struct buf *out, const struct etcd_keys *keys)
{
    buf_add_text(out, "{\"success\":[");
    write_holder_range(out, keys);
    buf_add_text(out, "]}");
}

void etcd_write_read(struct buf *out, const struct etcd_keys *keys)
{
    buf_add_text(out, "{\"success\":");
    write_read_operations(out, keys);
    buf_add_char(out, '}');
}

void etcd_write_swap(struct buf *out, const struct etcd_keys *keys, int64_t revision,
                     struct span state)
{
    write_key(out, "{\"compare\":[{", keys->lock,
              ",\"target\":\"CREATE\",\"result\":\"GREATER\",\"create_revision\":\"0\"},");
    write_key(out, "{", keys->state, ",\"target\":\"MOD\",\"result\":\"EQUAL\",");
    buf_printf(out, "\"mod_revision\":\"%" PRId64 "\"}],", revision);
    write_key(out, "\"success\":[{\"request_put\":{", keys->state, ",");
    write_bytes_member(out, "value", state);
    buf_add_text(out, "}}],\"failure\":");
    write_read_operations(out, keys);
    buf_add_char(out, '}');
}

static int64_t get_integer(const json_t *object, const char *key)
{
    const char *text = json_get_text(object, key);
    int64_t number;

    return text && parse_i64(span_from_text(text), &number) ? number : 0;
}

/* Parses the results of a transaction: its first range is the lock's, and a second the state's. */
static bool parse_ranges(struct etcd_response *response, const json_t *results)
{
    size_t range_count = 0;

    for (size_t i = 0; i < json_array_size(results); i++) {
        const json_t *range = json_object_get(json_array_get(results, i), "response_range");
        const json_t *entry = json_array_get(json_object_get(range, "kvs"), 0);
        const char *value = json_get_text(entry, "value");

        if (!range)
            continue;
        if (!range_count++) {
            response->lock_holder_lease_id = get_integer(entry, "lease");
            continue;
        }
        response->state_revision = get_integer(entry, "mod_revision");
        if (value && !text_decode_base64(&response->state, span_from_text(value)))
            return false;
    }
    return true;
}

bool etcd_response_parse(struct etcd_response *response, struct span body)
{
    /* A streaming call, such as keepalive, may follow its first message with others. */
    json_t *document = json_loadb(body.data, body.len, JSON_DISABLE_EOF_CHECK, NULL);
    const json_t *stream_result = json_object_get(document, "result");
    const json_t *stream_error = json_object_get(document, "error");
    const json_t *result = stream_result ? stream_result : document;
    const json_t *header = json_object_get(result, "header");

    etcd_response_release(response);
    response->token = mem_copy_text(json_get_text(result, "token"));
    response->error_message = mem_copy_text(
        json_get_text(json_is_object(stream_error) ? stream_error : document, "message"));
    response->lease_id = get_integer(result, "ID");
    response->lease_ttl_seconds = get_integer(result, "TTL");
    response->previous_lease_id = get_integer(json_object_get(result, "prev_kv"), "lease");
    response->has_succeeded = json_get_flag(result, "succeeded");
    response->store_revision = get_integer(header, "revision");

    bool ok = header && parse_ranges(response, json_object_get(result, "responses"));
    json_decref(document);
    return ok;
}

void etcd_response_release(struct etcd_response *response)
{
    free(response->token);
    free(response->error_message);
    buf_release(&response->state);
    *response = (struct etcd_response){0};
}
