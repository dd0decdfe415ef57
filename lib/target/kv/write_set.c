/* Appends items to a spool, and links those of one hash bucket. */
#include "target/kv/write_set.h"

#include <stdlib.h>

#include "base/map.h"
#include "base/wait.h"

enum {
    BUCKET_COUNT = 1 << 20,
    SCAN_READ_AHEAD = 1 << 20,
    LOOKUP_READ_AHEAD = 200,
    SIGNAL_CHECK_INTERVAL = 4096
};

/* The header of an item in the spool. The key and the document follow it. */
struct write_set_record {
    uint64_t previous; /* the address of the previous record in its bucket */
    lsn_t commit_lsn;
    const struct keyspace *keyspace;
    uint32_t hash;
    uint32_t key_len;
    uint64_t document_len; /* 0 for a delete */
};

static uint32_t hash_item(const struct kv_item *item)
{
    return map_hash(item->key) ^ map_hash(MAP_KEY(item->keyspace));
}

static bool read_record(const struct write_set *set, struct spool_view *view, uint64_t offset,
                        struct write_set_record *record, struct error *err)
{
    const char *bytes = spool_read(&set->spool, view, offset, sizeof *record, err);

    if (bytes)
        memcpy(record, bytes, sizeof *record);
    return bytes != NULL;
}

static bool read_item(const struct write_set *set, struct spool_view *view, uint64_t offset,
                      const struct write_set_record *record, struct kv_item *item,
                      struct error *err)
{
    const char *key = spool_read(&set->spool, view, offset + sizeof *record,
                                 record->key_len + record->document_len, err);

    *item = (struct kv_item){
        .keyspace = record->keyspace,
        .key = {key, record->key_len},
        .document = {key && record->document_len ? key + record->key_len : NULL,
                     record->document_len},
        .commit_lsn = record->commit_lsn,
    };
    return key != NULL;
}

/* Sets *address and *record to the latest record of the item's key. *address is 0 if there is none.
 */
static bool find_latest_record(struct write_set *set, const struct kv_item *item, uint32_t hash,
                               uint64_t *address, struct write_set_record *record,
                               struct error *err)
{
    set->view.read_ahead = LOOKUP_READ_AHEAD;
    for (*address = set->buckets[hash % BUCKET_COUNT]; *address > set->base;
         *address = record->previous) {
        uint64_t offset = *address - set->base - 1;

        if (!read_record(set, &set->view, offset, record, err))
            return false;
        if (record->hash != hash || record->keyspace != item->keyspace ||
            record->key_len != item->key.len)
            continue;

        const char *key =
            spool_read(&set->spool, &set->view, offset + sizeof *record, record->key_len, err);
        if (!key || span_equal((struct span){key, record->key_len}, item->key))
            return key != NULL;
    }
    *address = 0;
    return true;
}

/* Returns the chain at `address` without its first record if `item` supersedes that. Otherwise a
 * key that changes often would make its bucket's chain long. */
static uint64_t skip_superseded_record(const struct write_set *set, const struct kv_item *item,
                                       uint64_t address)
{
    struct write_set_record last;

    if (address <= set->base + set->spool.file_size)
        return address;

    const char *bytes = set->spool.tail.data + (address - set->base - 1 - set->spool.file_size);
    memcpy(&last, bytes, sizeof last);
    return last.keyspace == item->keyspace &&
                   span_equal((struct span){bytes + sizeof last, last.key_len}, item->key)
               ? last.previous
               : address;
}

bool write_set_put(struct write_set *set, const struct kv_item *item, struct error *err)
{
    uint32_t hash = hash_item(item);

    if (!set->buckets)
        set->buckets = mem_alloc_zeroed(BUCKET_COUNT, sizeof *set->buckets);

    uint64_t *bucket = &set->buckets[hash % BUCKET_COUNT];
    struct write_set_record record = {
        .previous = skip_superseded_record(set, item, *bucket),
        .commit_lsn = item->commit_lsn,
        .keyspace = item->keyspace,
        .hash = hash,
        .key_len = (uint32_t)item->key.len,
        .document_len = item->document.len,
    };

    *bucket = set->base + spool_get_size(&set->spool) + 1;
    buf_add(&set->spool.tail, &record, sizeof record);
    buf_add_span(&set->spool.tail, item->key);
    buf_add_span(&set->spool.tail, item->document);
    return spool_spill(&set->spool, err);
}

bool write_set_get(struct write_set *set, struct kv_item *item, bool *is_found, struct error *err)
{
    uint64_t address = 0;
    struct write_set_record record;
    struct kv_item found;

    if (set->buckets && !find_latest_record(set, item, hash_item(item), &address, &record, err))
        return false;
    *is_found = address != 0;
    if (!address)
        return true;
    if (!read_item(set, &set->view, address - set->base - 1, &record, &found, err))
        return false;
    item->document = found.document;
    return true;
}

bool write_set_for_each(struct write_set *set, uint64_t start_offset, kv_item_fn *visit,
                        void *context, struct error *err)
{
    struct spool_view view = {.read_ahead = SCAN_READ_AHEAD};
    uint64_t end = spool_get_size(&set->spool);
    bool ok = true;

    for (uint64_t offset = start_offset, count = 1; ok && offset < end; count++) {
        uint64_t address = set->base + offset + 1;
        struct write_set_record record = {0};
        struct write_set_record later;
        struct kv_item item;

        ok = read_record(set, &view, offset, &record, err) &&
             read_item(set, &view, offset, &record, &item, err);

        uint64_t latest = set->buckets[record.hash % BUCKET_COUNT];
        ok = ok &&
             (latest == address ||
              find_latest_record(set, &item, record.hash, &latest, &later, err)) &&
             (latest != address || visit(context, &item, err)) &&
             (count % SIGNAL_CHECK_INTERVAL || signals_check(err));
        offset += sizeof record + record.key_len + record.document_len;
    }
    buf_release(&view.bytes);
    return ok;
}

void write_set_reset(struct write_set *set)
{
    set->base += spool_get_size(&set->spool);
    set->view.bytes.len = 0;
    spool_truncate(&set->spool, 0);
}

void write_set_release(struct write_set *set)
{
    spool_release(&set->spool);
    buf_release(&set->view.bytes);
    free(set->buckets);
}
