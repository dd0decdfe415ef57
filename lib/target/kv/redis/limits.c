/* Compares a failed request with the server's size limits. */
#include "target/kv/redis/limits.h"

#include <stdlib.h>

#include "base/units.h"

/* Redis accepts no lower value for either limit. */
#define MIN_LIMIT ((size_t)MIB)

static const char VALUE_LIMIT[] = "proto-max-bulk-len";
static const char BUFFER_LIMIT[] = "client-query-buffer-limit";

void redis_request_size_add(struct redis_request_size *size, const struct kv_item *item)
{
    size->total += item->key.len + item->document.len;
    if (item->document.len <= size->largest)
        return;
    size->largest = item->document.len;
    size->largest_commit_lsn = item->commit_lsn;
    size->largest_key.len = 0;
    buf_add_span(&size->largest_key, item->keyspace->prefix);
    buf_add_span(&size->largest_key, item->key);
    buf_add_span(&size->largest_key, item->keyspace->suffix);
}

/* Returns the value of `setting`, or SIZE_MAX if the server does not report it. */
static size_t read_limit(struct redis_connection *connection, const char *setting)
{
    struct error ignored = {0};
    struct redis_args args = {0};
    uint64_t limit = 0;

    redis_args_add(&args, span_from_text("GET"));
    redis_args_add(&args, span_from_text(setting));

    redisReply *reply = redis_connection_send(connection, "CONFIG", &args, &ignored)
                            ? redis_connection_read_reply(connection, &ignored)
                            : NULL;
    bool is_reported =
        reply && reply->type == REDIS_REPLY_ARRAY && reply->elements == 2 &&
        parse_u64((struct span){reply->element[1]->str, reply->element[1]->len}, &limit);

    freeReplyObject(reply);
    buf_release(&args.bytes);
    error_clear(&ignored);
    return is_reported ? limit : SIZE_MAX;
}

static bool exceeds_setting(struct redis_connection *connection, const char *setting, size_t size)
{
    return size > read_limit(connection, setting);
}

void redis_read_document_limit(struct redis_connection *connection, struct kv_adapter *adapter)
{
    size_t value_limit = read_limit(connection, VALUE_LIMIT);
    size_t buffer_limit = read_limit(connection, BUFFER_LIMIT);

    adapter->max_document_size = value_limit <= buffer_limit ? value_limit : buffer_limit;
    adapter->size_limit_name = value_limit <= buffer_limit ? VALUE_LIMIT : BUFFER_LIMIT;
}

void redis_diagnose_size_limit(struct redis_connection *connection, struct redis_request_size *size,
                               struct error *err)
{
    if (err->interrupted || !connection->was_disconnected || size->total < MIN_LIMIT)
        return;

    const char *setting = connection->rejected_bulk_length                           ? VALUE_LIMIT
                          : exceeds_setting(connection, VALUE_LIMIT, size->largest)  ? VALUE_LIMIT
                          : exceeds_setting(connection, BUFFER_LIMIT, size->largest) ? BUFFER_LIMIT
                                                                                     : NULL;
    if (setting) {
        error_set(
            err, STATUS_PERMANENT, "the value of key \"%.200s\" has %s, which exceeds %s of Redis",
            buf_get_text(&size->largest_key), format_size((int64_t)size->largest).text, setting);
        kv_set_oversized_row_hint(setting, size->largest_commit_lsn, err);
    } else if (exceeds_setting(connection, BUFFER_LIMIT, size->total)) {
        /* Newer servers count all queued commands of a MULTI. */
        error_set(err, STATUS_PERMANENT, "a transaction of %s exceeds %s of Redis",
                  format_size((int64_t)size->total).text, BUFFER_LIMIT);
        error_hint(err, "Raise %s on the server, or lower --batch-size.", BUFFER_LIMIT);
    }
}
