/* Writes and reads key pages, and sweeps a keyspace. */
#include "target/kv/chunked_copy.h"

#include <endian.h>
#include <stdlib.h>

#include "base/hash.h"
#include "base/wait.h"
#include "target/kv/notes.h"
#include "target/kv/transaction.h"

/* A page is rewritten until it has the minimum size, so that small transactions share one. */
enum {
    HASH_SIZE = 8,
    MIN_PAGE_SIZE = 256 * HASH_SIZE,
    MAX_PAGE_SIZE = 32768 * HASH_SIZE,
    UNKNOWN_PAGE = -1,
    /* The commit of a step sends its deletes, which takes longer than finding them. */
    MAX_DELETES_PER_STEP = 5000,
};

/*
 * The key pages of one copy. They are numbered without gaps. A crash may leave some with keys that
 * were not written, but those existed on the source after the copy began, so their deletes follow.
 */
struct copy_pages {
    struct copy_pages *next;
    struct kv_key_page_id last; /* the page that `hashes` begins with */
    struct buf hashes;
    bool is_changed;
    bool is_removed;
};

struct key_recorder {
    struct kv_adapter *adapter;
    struct kv_lease *lease;
    struct copy_pages *copies;
};

struct key_recorder *key_recorder_new(struct kv_adapter *adapter, struct kv_lease *lease)
{
    struct key_recorder *recorder = mem_alloc_zeroed(1, sizeof *recorder);

    *recorder = (struct key_recorder){adapter, lease, NULL};
    return recorder;
}

static void free_pages(struct copy_pages **link)
{
    struct copy_pages *pages = *link;

    *link = pages->next;
    buf_release(&pages->hashes);
    free(pages);
}

void key_recorder_reset(struct key_recorder *recorder)
{
    while (recorder->copies)
        free_pages(&recorder->copies);
}

void key_recorder_free(struct key_recorder *recorder)
{
    key_recorder_reset(recorder);
    free(recorder);
}

static struct copy_pages *get_pages(struct key_recorder *recorder, int64_t table_id,
                                    int64_t copy_id)
{
    struct copy_pages **link = &recorder->copies;

    while (*link && ((*link)->last.table_id != table_id || (*link)->last.copy_id != copy_id))
        link = &(*link)->next;
    if (!*link) {
        *link = mem_alloc_zeroed(1, sizeof **link);
        (*link)->last = (struct kv_key_page_id){table_id, copy_id, UNKNOWN_PAGE};
    }
    return *link;
}

/* Returns a hash that is never 0, which marks a free slot. */
static uint64_t hash_key(struct span key)
{
    uint64_t hash = hash_compute_stable(key);

    return hash ? hash : 1;
}

void key_recorder_add(struct key_recorder *recorder, const struct table_state *table,
                      struct span key)
{
    struct copy_pages *pages = get_pages(recorder, table->id, table->copy.id);
    uint64_t hash = htobe64(hash_key(key));

    buf_add(&pages->hashes, &hash, sizeof hash);
    pages->is_changed = true;
}

void key_recorder_remove_copy(struct key_recorder *recorder, int64_t table_id, int64_t copy_id)
{
    struct copy_pages *pages = get_pages(recorder, table_id, copy_id);

    pages->is_changed = pages->is_removed = true;
}

static bool read_page(const struct key_recorder *recorder, struct kv_key_page_id id,
                      struct buf *hashes, struct error *err)
{
    hashes->len = 0;
    return kv_note_read_key_page(recorder->adapter, kv_lease_get_feed_id(recorder->lease), id,
                                 hashes, err);
}

/* Sets id->number to the first page that does not exist. No page after it was ever committed. */
static bool find_free_page(const struct key_recorder *recorder, struct kv_key_page_id *id,
                           struct error *err)
{
    struct buf hashes = {0};

    for (id->number = 0; read_page(recorder, *id, &hashes, err) && hashes.len && wait_yield(err);)
        id->number++;
    buf_release(&hashes);
    return !err->status;
}

bool key_recorder_prepare(struct key_recorder *recorder, struct error *err)
{
    for (struct copy_pages *pages = recorder->copies; pages; pages = pages->next)
        if (pages->last.number == UNKNOWN_PAGE && !find_free_page(recorder, &pages->last, err))
            return false;
    return true;
}

static bool put_page(const struct key_recorder *recorder, struct kv_key_page_id id,
                     struct span hashes, struct error *err)
{
    return kv_note_write_key_page(recorder->adapter, kv_lease_get_feed_id(recorder->lease), id,
                                  hashes, err);
}

static bool put_new_hashes(const struct key_recorder *recorder, struct copy_pages *pages,
                           struct error *err)
{
    size_t size = 0;

    for (size_t offset = 0; offset < pages->hashes.len; offset += size) {
        size =
            pages->hashes.len - offset < MAX_PAGE_SIZE ? pages->hashes.len - offset : MAX_PAGE_SIZE;
        if (!put_page(recorder, pages->last, (struct span){pages->hashes.data + offset, size}, err))
            return false;
        pages->last.number += size >= MIN_PAGE_SIZE;
    }
    size = size < MIN_PAGE_SIZE ? size : 0;
    memmove(pages->hashes.data, pages->hashes.data + pages->hashes.len - size, size);
    pages->hashes.len = size;
    return true;
}

static bool delete_pages(const struct key_recorder *recorder, struct copy_pages *pages,
                         struct error *err)
{
    for (; pages->last.number >= 0; pages->last.number--)
        if (!put_page(recorder, pages->last, (struct span){0}, err))
            return false;
    return true;
}

bool key_recorder_put_pages(struct key_recorder *recorder, struct error *err)
{
    for (struct copy_pages **link = &recorder->copies; *link;) {
        struct copy_pages *pages = *link;

        if (pages->is_changed &&
            !(pages->is_removed ? delete_pages : put_new_hashes)(recorder, pages, err))
            return false;
        pages->is_changed = false;
        if (pages->is_removed)
            free_pages(link);
        else
            link = &pages->next;
    }
    return true;
}

/* An open-addressing set of hashes. */
struct hash_set {
    uint64_t *slots;
    size_t capacity; /* a power of two */
    size_t count;
};

static uint64_t *find_slot(const struct hash_set *set, uint64_t hash)
{
    size_t index = map_hash(MAP_KEY(hash)) & (set->capacity - 1);

    while (set->slots[index] && set->slots[index] != hash)
        index = (index + 1) & (set->capacity - 1);
    return &set->slots[index];
}

static void grow_set(struct hash_set *set)
{
    enum { MIN_CAPACITY = 1024 };
    struct hash_set old = *set;

    set->capacity = old.capacity ? 2 * old.capacity : MIN_CAPACITY;
    set->slots = mem_alloc_zeroed(set->capacity, sizeof *set->slots);
    for (size_t i = 0; i < old.capacity; i++)
        if (old.slots[i])
            *find_slot(set, old.slots[i]) = old.slots[i];
    free(old.slots);
}

static void add_page_to_set(struct hash_set *set, const struct buf *hashes)
{
    for (size_t offset = 0; offset + HASH_SIZE <= hashes->len; offset += HASH_SIZE) {
        uint64_t hash;

        memcpy(&hash, hashes->data + offset, sizeof hash);
        hash = be64toh(hash);
        if (4 * set->count >= 3 * set->capacity)
            grow_set(set);

        uint64_t *slot = find_slot(set, hash);
        set->count += !*slot;
        *slot = hash;
    }
}

struct key_sweep {
    struct kv_key_page_id next_page; /* the first one that is unread, or that may have grown */
    struct hash_set written;
    struct buf cursor; /* of the adapter's scan_page() */

    /* The keys that one step has found, and that were not written. */
    struct span *keys;
    size_t key_count;
    size_t key_capacity;
    struct arena arena;
};

struct key_sweep *key_sweep_new(const struct table_state *table)
{
    struct key_sweep *sweep = mem_alloc_zeroed(1, sizeof *sweep);

    sweep->next_page = (struct kv_key_page_id){table->id, table->copy.id, 0};
    grow_set(&sweep->written);
    return sweep;
}

void key_sweep_free(struct key_sweep *sweep)
{
    free(sweep->written.slots);
    buf_release(&sweep->cursor);
    free(sweep->keys);
    arena_release(&sweep->arena);
    free(sweep);
}

/* Reads key pages until the deadline. Sets *is_complete once the set has all that are stored. */
static bool read_written_keys(struct key_sweep *sweep, const struct key_recorder *recorder,
                              int64_t deadline_ms, bool *is_complete, struct error *err)
{
    struct kv_key_page_id id = sweep->next_page;
    struct buf hashes = {0};
    bool ok = true;

    /* The first page may have been read before, so a step that stops reads at least one more. */
    for (int count = 0;
         ok && !*is_complete && (count < 2 || clock_get_monotonic_ms() < deadline_ms); count++) {
        ok = read_page(recorder, id, &hashes, err) && wait_yield(err);
        add_page_to_set(&sweep->written, &hashes);
        *is_complete = !hashes.len;
        if (hashes.len)
            sweep->next_page = id;
        id.number++;
    }
    buf_release(&hashes);
    return ok;
}

static bool collect_unwritten_key(void *context, struct span key, struct span document,
                                  struct error *err)
{
    struct key_sweep *sweep = context;

    (void)document, (void)err;
    if (*find_slot(&sweep->written, hash_key(key)))
        return true;
    sweep->keys = mem_grow(sweep->keys, &sweep->key_capacity, sweep->key_count + 1, sizeof key);
    sweep->keys[sweep->key_count++] = arena_copy(&sweep->arena, key);
    return true;
}

bool key_sweep_advance(struct key_sweep *sweep, struct key_recorder *recorder,
                       struct kv_transaction *transaction, const struct target_table *table,
                       bool *is_done, struct error *err)
{
    struct kv_adapter *adapter = recorder->adapter;
    const struct kv_table *kv_table = table->driver_data;
    int64_t deadline_ms = clock_get_monotonic_ms() + COPY_STEP_MS;
    bool is_complete = false;

    if (!read_written_keys(sweep, recorder, deadline_ms, &is_complete, err))
        return false;
    if (!is_complete)
        return true;
    sweep->key_count = 0;
    arena_reset(&sweep->arena);
    do {
        if (!adapter->ops->scan_page(adapter, kv_table->keyspace, &sweep->cursor,
                                     collect_unwritten_key, sweep, err) ||
            !wait_yield(err))
            return false;
        *is_done = !sweep->cursor.len;
    } while (!*is_done && sweep->key_count < MAX_DELETES_PER_STEP &&
             clock_get_monotonic_ms() < deadline_ms);
    return kv_transaction_delete_keys(transaction, table, sweep->keys, sweep->key_count, err);
}
