/* The Redis adapter. A transaction is one MULTI with MSET, UNLINK and the state record. Redis does
 * not roll back a MULTI that fails halfway, but these commands cannot fail there: a lack of memory
 * or of privileges rejects them before the first one runs. */
#include "target/kv/redis/redis.h"

#include <stdlib.h>

#include "apply/first_input.h"
#include "base/log.h"
#include "base/wait.h"
#include "target/kv/kv_target.h"
#include "target/kv/redis/connection.h"
#include "target/kv/redis/limits.h"
#include "target/kv/redis/memory.h"

#define STATE_KEY_PREFIX "pgcdc:"
/* All notes are in one hash, which every transaction reads, so eviction removes all or none. */
#define NOTES_KEY STATE_KEY_PREFIX "notes"

enum { MAX_COMMAND_ARGS = 2000, MAX_COMMAND_BYTES = 256 * 1024 };

struct redis_adapter {
    struct kv_adapter adapter;
    struct redis_connection connection;
    struct redis_args args;
    struct redis_args sets;
    struct redis_args deletes;
    char *record_key;
    struct buf record; /* as last read or stored */
    struct redis_request_size multi_size;
    int64_t chunk_cost; /* the memory that each further MULTI of this transaction needs; or 0 */
    bool allows_eviction;
    bool is_info_denied;
    bool in_multi;
    bool is_busy;
    bool is_unreachable;
    bool has_record_changed;
};

static struct redis_adapter *get_redis_adapter(struct kv_adapter *adapter)
{
    return (struct redis_adapter *)adapter;
}

static struct span get_reply_text(const redisReply *reply)
{
    return reply->type == REDIS_REPLY_STRING ? (struct span){reply->str, reply->len}
                                             : (struct span){0};
}

/* Sends a command. Until its reply is read, the connection is not available for lease renewal. */
static bool send_command(struct redis_adapter *redis, const char *name, struct redis_args *args,
                         struct error *err)
{
    redis->is_busy = true;

    bool ok = redis_connection_send(&redis->connection, name, args, err);
    redis->is_unreachable = !ok;
    if (!ok)
        redis_diagnose_size_limit(&redis->connection, &redis->multi_size, err);
    return ok;
}

/* Sends a command with redis->args, and returns its reply; NULL on failure. */
static redisReply *run_command(struct redis_adapter *redis, const char *name, struct error *err)
{
    bool is_sent = send_command(redis, name, &redis->args, err);
    redisReply *reply = is_sent ? redis_connection_read_reply(&redis->connection, err) : NULL;

    if (is_sent && !reply)
        redis_diagnose_size_limit(&redis->connection, &redis->multi_size, err);
    redis->is_busy = redis->in_multi;
    redis->is_unreachable = !reply && err->status != STATUS_PERMANENT;
    return reply;
}

/* Runs a command, and fails unless its reply is an array of `count` elements. */
static redisReply *run_array_command(struct redis_adapter *redis, const char *name, size_t count,
                                     struct error *err)
{
    redisReply *reply = run_command(redis, name, err);

    if (!reply || (reply->type == REDIS_REPLY_ARRAY && reply->elements == count))
        return reply;
    freeReplyObject(reply);
    error_set(err, STATUS_PERMANENT, "unexpected reply to %s from Redis", name);
    return NULL;
}

static void add_document_key(struct redis_args *args, const struct keyspace *keyspace,
                             struct span key)
{
    redis_args_add_joined(args, keyspace->prefix, key, keyspace->suffix);
}

static bool fetch_documents(struct kv_adapter *adapter, const struct keyspace *keyspace,
                            const struct span *keys, size_t count, kv_document_fn *on_document,
                            void *context, struct error *err)
{
    struct redis_adapter *redis = get_redis_adapter(adapter);

    if (!keyspace)
        redis_args_add(&redis->args, span_from_text(NOTES_KEY));
    for (size_t i = 0; i < count; i++) {
        if (keyspace)
            add_document_key(&redis->args, keyspace, keys[i]);
        else
            redis_args_add(&redis->args, keys[i]);
    }

    redisReply *reply = run_array_command(redis, keyspace ? "MGET" : "HMGET", count, err);
    bool ok = reply != NULL;
    for (size_t i = 0; ok && i < count; i++)
        ok = !get_reply_text(reply->element[i]).len ||
             on_document(context, keys[i], get_reply_text(reply->element[i]), err);
    freeReplyObject(reply);
    return ok;
}

static void append_glob_literal(struct buf *pattern, struct span text)
{
    for (size_t i = 0; i < text.len; i++) {
        if (strchr("\\*?[]", text.data[i]))
            buf_add_char(pattern, '\\');
        buf_add_char(pattern, text.data[i]);
    }
}

/* Passes the keys of one SCAN reply to `on_document`, with their documents if requested. */
static bool visit_scanned_keys(struct redis_adapter *redis, const struct keyspace *keyspace,
                               const redisReply *list, bool with_documents,
                               kv_document_fn *on_document, void *context, struct error *err)
{
    enum { MGET_BATCH_SIZE = 100 };
    struct span keys[MGET_BATCH_SIZE];
    size_t affix_length = keyspace->prefix.len + keyspace->suffix.len;
    size_t count = 0;

    for (size_t i = 0; i < list->elements; i++) {
        struct span name = get_reply_text(list->element[i]);

        if (name.data && name.len >= affix_length &&
            strncmp(name.data, STATE_KEY_PREFIX, strlen(STATE_KEY_PREFIX)) != 0)
            keys[count++] =
                (struct span){name.data + keyspace->prefix.len, name.len - affix_length};
        if (!count || (with_documents && count < MGET_BATCH_SIZE && i + 1 < list->elements))
            continue;
        if (with_documents ? !fetch_documents(&redis->adapter, keyspace, keys, count, on_document,
                                              context, err)
                           : !on_document(context, keys[0], (struct span){0}, err))
            return false;
        count = 0;
    }
    return true;
}

/* Runs one SCAN, and advances `cursor` as kv_adapter_ops.scan_page() does. */
static bool run_scan(struct redis_adapter *redis, const struct keyspace *keyspace,
                     struct buf *cursor, bool with_documents, kv_document_fn *on_document,
                     void *context, struct error *err)
{
    struct buf pattern = {0};

    append_glob_literal(&pattern, keyspace->prefix);
    buf_add_char(&pattern, '*');
    append_glob_literal(&pattern, keyspace->suffix);
    redis_args_add(&redis->args, cursor->len ? buf_get_span(cursor) : span_from_text("0"));
    redis_args_add(&redis->args, span_from_text("MATCH"));
    redis_args_add(&redis->args, buf_get_span(&pattern));
    redis_args_add(&redis->args, span_from_text("COUNT"));
    redis_args_add(&redis->args, span_from_text("2000"));
    buf_release(&pattern);

    redisReply *page = run_array_command(redis, "SCAN", 2, err);
    bool ok = page && visit_scanned_keys(redis, keyspace, page->element[1], with_documents,
                                         on_document, context, err);

    cursor->len = 0;
    if (ok && !span_equals_text(get_reply_text(page->element[0]), "0"))
        buf_add_span(cursor, get_reply_text(page->element[0]));
    freeReplyObject(page);
    return ok;
}

static bool scan_page(struct kv_adapter *adapter, const struct keyspace *keyspace,
                      struct buf *cursor, kv_document_fn *on_document, void *context,
                      struct error *err)
{
    return run_scan(get_redis_adapter(adapter), keyspace, cursor, false, on_document, context, err);
}

static bool scan_keyspace(struct kv_adapter *adapter, const struct keyspace *keyspace,
                          bool with_documents, kv_document_fn *on_document, void *context,
                          const bool *is_done, struct error *err)
{
    struct buf cursor = {0};
    bool ok;

    do {
        ok = run_scan(get_redis_adapter(adapter), keyspace, &cursor, with_documents, on_document,
                      context, err) &&
             wait_yield(err);
    } while (ok && cursor.len && !(is_done && *is_done));
    buf_release(&cursor);
    return ok;
}

static redisReply *get_state_record(struct redis_adapter *redis, struct error *err)
{
    redis_args_add(&redis->args, span_from_text(redis->record_key));
    return run_command(redis, "GET", err);
}

static bool read_state_record(struct kv_adapter *adapter, const char *feed_id, struct buf *record,
                              struct error *err)
{
    struct redis_adapter *redis = get_redis_adapter(adapter);

    free(redis->record_key);
    redis->record_key = mem_format(STATE_KEY_PREFIX "feed:%s", feed_id);

    redisReply *reply = get_state_record(redis, err);
    if (!reply)
        return false;
    redis->record.len = 0;
    buf_add_span(&redis->record, get_reply_text(reply));
    buf_add_span(record, get_reply_text(reply));
    freeReplyObject(reply);
    return true;
}

/* Leaves `memory` zeroed, as for a server without a limit, if the user may not run INFO. */
static bool read_memory_info(struct redis_adapter *redis, bool all_sections,
                             struct redis_memory *memory, struct error *err)
{
    *memory = (struct redis_memory){0};
    if (redis->is_info_denied)
        return true;
    if (!all_sections)
        redis_args_add(&redis->args, span_from_text("memory"));

    redisReply *reply = run_command(redis, "INFO", err);
    if (reply && reply->type == REDIS_REPLY_STRING)
        *memory = redis_memory_parse_info(reply->str, redis->allows_eviction);
    redis->is_info_denied = !reply && err->status == STATUS_PERMANENT;
    if (redis->is_info_denied) {
        log_warning("cannot check that writes fit into maxmemory: %s", err->message);
        log_hint("Add +info to the user's ACL.");
        error_clear(err);
    }

    bool ok = reply || redis->is_info_denied;
    freeReplyObject(reply);
    return ok;
}

static bool may_have_evicted(struct kv_adapter *adapter, bool *result, struct error *err)
{
    struct redis_memory memory;
    bool ok = read_memory_info(get_redis_adapter(adapter), true, &memory, err);

    *result = memory.may_have_evicted;
    return ok;
}

static bool plan_delivery(struct kv_adapter *adapter, struct kv_delivery_plan *plan,
                          struct error *err)
{
    struct redis_adapter *redis = get_redis_adapter(adapter);
    struct redis_memory memory;

    return read_memory_info(redis, false, &memory, err) &&
           redis_memory_plan_delivery(&memory, plan, &redis->chunk_cost, err);
}

/* Checks the memory again, because the plan is an estimate and other clients allocate too. */
static bool check_chunk_memory(struct redis_adapter *redis, struct error *err)
{
    struct redis_memory memory;

    return read_memory_info(redis, false, &memory, err) &&
           redis_memory_require(&memory, redis->chunk_cost, err);
}

/* Starts a MULTI that fails if the state record changes, unless one is open already. */
static bool open_multi(struct redis_adapter *redis, struct error *err)
{
    if (redis->in_multi)
        return true;
    redis_args_add(&redis->args, span_from_text(redis->record_key));

    redisReply *reply =
        send_command(redis, "WATCH", &redis->args, err) ? get_state_record(redis, err) : NULL;
    if (!reply)
        return false;
    redis->has_record_changed = !span_equal(get_reply_text(reply), buf_get_span(&redis->record));
    freeReplyObject(reply);
    return redis->in_multi = send_command(redis, "MULTI", NULL, err);
}

/* Sends redis->sets as MSET or redis->deletes as UNLINK, if `args` is not empty. */
static bool send_buffered_command(struct redis_adapter *redis, struct redis_args *args,
                                  struct error *err)
{
    return !args->count || send_command(redis, args == &redis->sets ? "MSET" : "UNLINK", args, err);
}

static bool has_reserved_prefix(const struct kv_item *item)
{
    const struct span parts[] = {item->keyspace->prefix, item->key, item->keyspace->suffix};
    const char *reserved = STATE_KEY_PREFIX;

    for (size_t p = 0; p < COUNT_OF(parts); p++)
        for (size_t i = 0; *reserved && i < parts[p].len; i++)
            if (parts[p].data[i] != *reserved++)
                return false;
    return !*reserved;
}

static bool put_item(struct kv_adapter *adapter, const struct kv_item *item, struct error *err)
{
    struct redis_adapter *redis = get_redis_adapter(adapter);
    struct redis_args *args = !item->keyspace       ? &redis->args
                              : item->document.data ? &redis->sets
                                                    : &redis->deletes;

    if (item->keyspace && has_reserved_prefix(item)) {
        error_set(err, STATUS_PERMANENT,
                  "a key of \"%s\" would begin with \"" STATE_KEY_PREFIX "\"",
                  item->keyspace->name);
        return error_hint(err, "Those keys are pgcdc's own; choose other ones with --key.");
    }
    if ((item->keyspace && redis->chunk_cost && !redis->in_multi &&
         !check_chunk_memory(redis, err)) ||
        !open_multi(redis, err))
        return false;
    if (item->keyspace) {
        redis_request_size_add(&redis->multi_size, item);
        add_document_key(args, item->keyspace, item->key);
    } else {
        redis_args_add(args, span_from_text(NOTES_KEY));
        redis_args_add(args, item->key);
    }
    if (item->document.data)
        redis_args_add(args, item->document);
    if (!item->keyspace)
        return send_command(redis, item->document.data ? "HSET" : "HDEL", args, err);
    return (args->count < MAX_COMMAND_ARGS && args->bytes.len < MAX_COMMAND_BYTES) ||
           send_buffered_command(redis, args, err);
}

static bool flush_items(struct kv_adapter *adapter, struct span record, bool *is_swapped,
                        struct error *err)
{
    struct redis_adapter *redis = get_redis_adapter(adapter);

    if (!open_multi(redis, err) || !send_buffered_command(redis, &redis->deletes, err) ||
        !send_buffered_command(redis, &redis->sets, err))
        return false;
    if (record.data) {
        redis_args_add(&redis->args, span_from_text(redis->record_key));
        redis_args_add(&redis->args, record);
        if (!send_command(redis, "SET", &redis->args, err))
            return false;
        redis_args_add(&redis->args, span_from_text(REDIS_FEED_INDEX_KEY));
        redis_args_add(&redis->args, span_from_text(redis->record_key));
        redis_args_add(&redis->args, span_from_text(""));
        if (!send_command(redis, "HSET", &redis->args, err))
            return false;
    }
    redis->in_multi = false;

    redisReply *reply = run_command(redis, redis->has_record_changed ? "DISCARD" : "EXEC", err);
    redis->multi_size.total = redis->multi_size.largest = 0;
    *is_swapped = reply && reply->type == REDIS_REPLY_ARRAY;
    if (*is_swapped && record.data) {
        redis->record.len = 0;
        buf_add_span(&redis->record, record);
    }
    freeReplyObject(reply);
    return reply != NULL;
}

static void discard_items(struct kv_adapter *adapter)
{
    struct redis_adapter *redis = get_redis_adapter(adapter);

    if (redis->in_multi || redis->connection.pending_reply_count)
        redis_connection_close(&redis->connection);
    redis->in_multi = redis->is_busy = false;
    redis->multi_size.total = redis->multi_size.largest = 0;
    redis->sets.count = redis->sets.bytes.len = 0;
    redis->deletes.count = redis->deletes.bytes.len = 0;
}

static bool is_connection_busy(struct kv_adapter *adapter)
{
    return get_redis_adapter(adapter)->is_busy;
}

static bool is_server_unreachable(struct kv_adapter *adapter)
{
    return get_redis_adapter(adapter)->is_unreachable;
}

bool redis_run(const struct redis_options *options, struct error *err)
{
    static const struct kv_adapter_ops OPS = {
        .plan_delivery = plan_delivery,
        .may_have_evicted = may_have_evicted,
        .fetch = fetch_documents,
        .scan = scan_keyspace,
        .scan_page = scan_page,
        .read_state_record = read_state_record,
        .put = put_item,
        .flush = flush_items,
        .discard = discard_items,
        .is_busy = is_connection_busy,
        .is_unreachable = is_server_unreachable,
    };
    struct redis_adapter redis = {
        .adapter = {.ops = &OPS,
                    .template = options->template,
                    .is_atomic = true,
                    .only_evicts = options->evict},
        .connection.server = &options->server,
        .allows_eviction = options->allow_eviction,
    };
    redisReply *pong = run_command(&redis, "PING", err);
    struct redis_memory memory = {0};
    bool ok = pong && read_memory_info(&redis, true, &memory, err);

    if (ok && options->sink.dead_letter_path)
        redis_read_document_limit(&redis.connection, &redis.adapter);
    redis.adapter.is_volatile = memory.is_volatile;
    /* Behind a standby, the connection would be idle for longer than the server's timeout. */
    if (ok && first_input_is_delayed(&options->sink))
        redis_connection_close(&redis.connection);
    ok = ok && kv_target_run(&redis.adapter, &options->sink, err);
    freeReplyObject(pong);
    redis_connection_close(&redis.connection);
    buf_release(&redis.args.bytes);
    buf_release(&redis.sets.bytes);
    buf_release(&redis.deletes.bytes);
    buf_release(&redis.record);
    buf_release(&redis.multi_size.largest_key);
    free(redis.record_key);
    return ok;
}
