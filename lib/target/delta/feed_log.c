#include "target/delta/feed_log.h"

#include <openssl/sha.h>
#include <stdlib.h>

#include "target/delta/log.h"
#include "types/text.h"

#define STATE_DIRECTORY "_pgcdc"
#define FEED_SUFFIX ".feed"
#define RECORD_SUFFIX ".record"
#define MARKER_SUFFIX ".written"

enum { FEED_HASH_SIZE = 12 };

/* The last record that a listing found. */
struct last_record {
    int64_t number;
    bool has_marker;
};

void feed_log_init(struct feed_log *log, struct object_store *store, const char *feed_id)
{
    unsigned char digest[SHA256_DIGEST_LENGTH];
    struct buf directory = {0};

    SHA256((const unsigned char *)feed_id, strlen(feed_id), digest);
    buf_add_text(&directory, STATE_DIRECTORY "/");
    text_add_hex(&directory, (struct span){(const char *)digest, FEED_HASH_SIZE});
    *log = (struct feed_log){store, .feed_id = mem_copy_text(feed_id),
                             .directory = buf_detach(&directory)};
}

void feed_log_release(struct feed_log *log)
{
    free(log->feed_id);
    free(log->directory);
    buf_release(&log->ledger);
    *log = (struct feed_log){0};
}

static bool track_last_record(void *context, const struct object_entry *entry, struct error *err)
{
    struct last_record *last = context;
    int64_t number = delta_parse_version(entry->name, RECORD_SUFFIX);

    (void)err;
    if (number >= 0)
        *last = (struct last_record){.number = number};
    last->has_marker |= delta_parse_version(entry->name, MARKER_SUFFIX) == last->number;
    return true;
}

static bool refuse_second_writer(const struct feed_log *log, struct error *err)
{
    error_set(err, STATUS_RETRY, "another process has written this feed to %s",
              object_store_get_location(log->store));
    return error_hint(err, "Nothing is lost. Run one pgcdc-apply for a feed at a time.");
}

/* Creates a commit, unless its table was removed. A repetition finds the very same bytes. */
static bool create_commit(struct object_store *store, const struct pending_write *write,
                          bool is_repetition, struct error *err)
{
    char *key = delta_format_version_key(write->directory, write->version, DELTA_COMMIT_SUFFIX);
    char *previous_key =
        delta_format_version_key(write->directory, write->version - 1, DELTA_COMMIT_SUFFIX);
    struct buf existing = {0};
    bool has_table = true;
    bool is_created = true;
    uint64_t size;
    bool ok = (!is_repetition || !write->version ||
               object_store_get_size(store, previous_key, &has_table, &size, err)) &&
              (!has_table ||
               object_store_create(store, key, span_from_text(write->actions), &is_created, err)) &&
              (is_created ||
               object_store_read(store, key, (struct object_range){0}, &existing, NULL, err));

    if (ok && !is_created && !span_equals_text(buf_get_span(&existing), write->actions)) {
        error_set(err, STATUS_PERMANENT, "another writer has taken this version");
        ok = delta_add_foreign_commit_hint(store, key, err);
    }
    buf_release(&existing);
    free(previous_key);
    free(key);
    return ok;
}

static bool replace_staged_copy(struct object_store *store, const struct pending_write *write,
                                struct error *err)
{
    char *key = mem_format("%s/" DELTA_STAGED_NAME, write->directory);
    bool ok = *write->actions ? object_store_write(store, key, span_from_text(write->actions), err)
                              : object_store_delete(store, key, err);

    free(key);
    return ok;
}

static bool delete_if_superseded(void *context, const struct object_entry *entry, struct error *err)
{
    const struct feed_log *log = context;

    if (delta_parse_version(entry->name + (*entry->name == '.'), NULL) >= log->record_number)
        return true;

    char *key = mem_format("%s/%s", log->directory, entry->name);
    bool ok = object_store_delete(log->store, key, err);
    free(key);
    return ok;
}

static bool complete_record(struct feed_log *log, const struct pending_write_list *writes,
                            bool is_repetition, struct error *err)
{
    char *marker_key = delta_format_version_key(log->directory, log->record_number, MARKER_SUFFIX);
    bool ok = true;

    for (size_t i = 0; ok && i < writes->count; i++)
        ok = writes->items[i].version == STAGED_COPY_VERSION
                 ? replace_staged_copy(log->store, &writes->items[i], err)
                 : create_commit(log->store, &writes->items[i], is_repetition, err);
    ok = ok &&
         (!writes->count || object_store_write(log->store, marker_key, (struct span){0}, err)) &&
         object_store_list(log->store, log->directory, "", delete_if_superseded, log, err);
    free(marker_key);
    return ok;
}

static bool read_record(struct feed_log *log, struct last_record last, struct error *err)
{
    char *key = delta_format_version_key(log->directory, last.number, RECORD_SUFFIX);
    struct pending_write_list writes = {0};
    struct span ledger = {0};
    bool exists;

    log->ledger.len = 0;

    bool ok =
        object_store_read(log->store, key, (struct object_range){0}, &log->ledger, &exists, err) &&
        (exists || refuse_second_writer(log, err));
    struct span rest = buf_get_span(&log->ledger);

    if (ok && !(span_consume_line(&rest, &ledger) && pending_write_list_parse(&writes, rest)))
        ok = error_set(err, STATUS_PERMANENT, "file %s/%s is damaged",
                       object_store_get_location(log->store), key);
    log->ledger.len -= rest.len;
    log->record_number = last.number;
    ok = ok && (last.has_marker || !writes.count || complete_record(log, &writes, true, err));
    pending_write_list_release(&writes);
    free(key);
    return ok;
}

bool feed_log_read(struct feed_log *log, bool *is_new, struct error *err)
{
    struct last_record last = {0};

    if (!object_store_list(log->store, log->directory, "", track_last_record, &last, err))
        return false;
    if (last.number < log->record_number) {
        error_set(err, STATUS_RETRY, "the state in %s/%s was removed",
                  object_store_get_location(log->store), log->directory);
        return error_hint(err, "Run it again with --snapshot.");
    }
    *is_new = last.number > log->record_number;
    return !*is_new || read_record(log, last, err);
}

/* Stores the feed's id next to its directory, since a store lists only objects. */
static bool register_feed(const struct feed_log *log, struct error *err)
{
    char *key = mem_format("%s" FEED_SUFFIX, log->directory);
    bool ok = object_store_write(log->store, key, span_from_text(log->feed_id), err);

    free(key);
    return ok;
}

bool feed_log_append(struct feed_log *log, const struct pending_write_list *writes,
                     struct error *err)
{
    char *key = delta_format_version_key(log->directory, ++log->record_number, RECORD_SUFFIX);
    struct last_record last = {0};
    struct buf record = {0};
    bool is_created;

    buf_add_span(&record, buf_get_span(&log->ledger));
    pending_write_list_format(writes, &record);

    /* The number may also be unused because a writer that is further ahead has deleted its record.
     */
    bool ok =
        (log->record_number > 1 || register_feed(log, err)) &&
        object_store_create(log->store, key, buf_get_span(&record), &is_created, err) &&
        object_store_list(log->store, log->directory, "", track_last_record, &last, err) &&
        ((is_created && last.number == log->record_number) || refuse_second_writer(log, err)) &&
        complete_record(log, writes, false, err);
    buf_release(&record);
    free(key);
    return ok;
}

/* Reads the last record into log->ledger, if there is one. A writer may supersede it meanwhile. */
static bool peek_last_record(struct feed_log *log, struct error *err)
{
    bool ok = true;

    for (bool exists = false; ok && !exists;) {
        struct last_record last = {0};

        ok = object_store_list(log->store, log->directory, "", track_last_record, &last, err);
        if (!ok || !last.number)
            break;

        char *key = delta_format_version_key(log->directory, last.number, RECORD_SUFFIX);
        ok = object_store_read(log->store, key, (struct object_range){0}, &log->ledger, &exists,
                               err);
        free(key);
    }
    return ok;
}

struct ledger_visitor {
    struct object_store *store;
    feed_ledger_fn *on_ledger;
};

static bool visit_feed(void *context, const struct object_entry *entry, struct error *err)
{
    const struct ledger_visitor *visitor = context;

    if (strcmp(strchrnul(entry->name, '.'), FEED_SUFFIX) != 0)
        return true;

    char *key = mem_format(STATE_DIRECTORY "/%s", entry->name);
    struct buf feed_id = {0};
    struct feed_log log;
    bool ok = object_store_read(visitor->store, key, (struct object_range){0}, &feed_id, NULL, err);

    feed_log_init(&log, visitor->store, buf_get_text(&feed_id));
    ok = ok && peek_last_record(&log, err);

    struct span record = buf_get_span(&log.ledger);
    struct span ledger;

    if (ok && span_consume_line(&record, &ledger))
        ok = visitor->on_ledger(buf_get_span(&feed_id), ledger, err);
    feed_log_release(&log);
    buf_release(&feed_id);
    free(key);
    return ok;
}

bool feed_log_visit_ledgers(struct object_store *store, feed_ledger_fn *on_ledger,
                            struct error *err)
{
    struct ledger_visitor visitor = {store, on_ledger};

    return object_store_list(store, STATE_DIRECTORY, "", visit_feed, &visitor, err);
}
