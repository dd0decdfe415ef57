/* Reads the feeds' positions from Redis, without taking their leases. */
#include "apply/feed_position.h"
#include "target/kv/redis/connection.h"
#include "target/kv/redis/redis.h"
#include "target/kv/state_record.h"

#define RECORD_KEY_PREFIX "pgcdc:feed:"

/* Runs the command `name` with the NULL-terminated `words`. Returns NULL unless it is answered. */
static redisReply *run_command(struct redis_connection *connection, const char *name,
                               const char *const *words, struct error *err)
{
    struct redis_args args = {0};

    for (; *words; words++)
        redis_args_add(&args, span_from_text(*words));

    bool is_sent = redis_connection_send(connection, name, &args, err);
    buf_release(&args.bytes);
    return is_sent ? redis_connection_read_reply(connection, err) : NULL;
}

static bool print_listed_feeds(struct redis_connection *connection, const redisReply *keys,
                               struct error *err)
{
    bool ok = true;

    for (size_t i = 0; ok && i < keys->elements; i++) {
        const char *key = keys->element[i]->str;

        if (!text_has_prefix(key, RECORD_KEY_PREFIX))
            continue;

        redisReply *record = run_command(connection, "GET", (const char *[]){key, NULL}, err);
        ok = record &&
             (record->type != REDIS_REPLY_STRING ||
              kv_state_record_print_position(span_from_text(key + strlen(RECORD_KEY_PREFIX)),
                                             (struct span){record->str, record->len}, err));
        freeReplyObject(record);
    }
    return ok;
}

/* State that release 1.0.0 stored has no index of its feeds. */
static bool scan_for_feeds(struct redis_connection *connection, struct error *err)
{
    struct buf cursor = {0};
    bool ok;

    buf_add_text(&cursor, "0");
    do {
        const char *words[] = {
            buf_get_text(&cursor), "MATCH", (RECORD_KEY_PREFIX "*"), "COUNT", "10000", NULL};
        redisReply *page = run_command(connection, "SCAN", words, err);

        ok = page &&
             ((page->elements == 2 && page->element[0]->str) ||
              error_set(err, STATUS_PERMANENT, "unexpected reply to SCAN from Redis")) &&
             print_listed_feeds(connection, page->element[1], err);
        cursor.len = 0;
        buf_add_text(&cursor, ok ? page->element[0]->str : "0");
        freeReplyObject(page);
    } while (strcmp(buf_get_text(&cursor), "0") != 0);
    buf_release(&cursor);
    return ok;
}

bool redis_show_positions(const struct redis_options *options, struct error *err)
{
    struct redis_connection connection = {.server = &options->server};
    redisReply *keys =
        run_command(&connection, "HKEYS", (const char *[]){REDIS_FEED_INDEX_KEY, NULL}, err);
    bool ok = keys && (keys->elements ? print_listed_feeds(&connection, keys, err)
                                      : scan_for_feeds(&connection, err));

    freeReplyObject(keys);
    redis_connection_close(&connection);
    return ok;
}
