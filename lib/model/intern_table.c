/* A chained hash table of reference-counted arrays. */
#include "model/intern_table.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/invariant.h"

enum { INITIAL_BUCKET_COUNT = 64, RECENT_COUNT = 1021 };

/* The header of a shared array, which directly follows it. */
struct interned_array {
    struct interned_array *next;
    const struct struct_type *type;
    size_t count;
    uint32_t hash;
    uint32_t reference_count;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct interned_array **buckets;
static size_t bucket_count;
static size_t entry_count;
/* Recently acquired entries by address, so that sharing one again does not hash its contents. */
static struct interned_array *recent_entries[RECENT_COUNT];

static struct interned_array **get_recent_slot(const void *items)
{
    return &recent_entries[(uintptr_t)items % RECENT_COUNT];
}

/* Adds a reference and returns true if `items` is the array of a recent entry. */
static bool acquire_recent_entry(const struct struct_type *type, const void *items, size_t count)
{
    pthread_mutex_lock(&mutex);

    struct interned_array *entry = *get_recent_slot(items);
    bool is_found = entry && entry + 1 == items && entry->type == type && entry->count == count;

    if (is_found)
        entry->reference_count++;
    pthread_mutex_unlock(&mutex);
    return is_found;
}

static void link_entry(struct interned_array *entry)
{
    entry->next = buckets[entry->hash % bucket_count];
    buckets[entry->hash % bucket_count] = entry;
}

static void grow_buckets(void)
{
    struct interned_array **old_buckets = buckets;
    size_t old_count = bucket_count;

    bucket_count = old_count ? 2 * old_count : INITIAL_BUCKET_COUNT;
    buckets = mem_alloc_zeroed(bucket_count, sizeof(struct interned_array *));
    for (size_t i = 0; i < old_count; i++) {
        for (struct interned_array *entry = old_buckets[i], *next; entry; entry = next) {
            next = entry->next;
            link_entry(entry);
        }
    }
    free(old_buckets);
}

const void *intern_table_acquire(const struct struct_type *type, const void *items, size_t count,
                                 intern_finish_fn *finish)
{
    if (acquire_recent_entry(type, items, count))
        return items;

    uint32_t hash = struct_array_hash(type, items, count);

    pthread_mutex_lock(&mutex);
    if (entry_count >= bucket_count)
        grow_buckets();

    struct interned_array *entry = buckets[hash % bucket_count];
    while (entry && !(entry->hash == hash && entry->type == type && entry->count == count &&
                      struct_array_is_identical(type, entry + 1, items, count)))
        entry = entry->next;
    if (!entry) {
        entry = struct_array_copy(type, items, count, sizeof *entry);
        *entry = (struct interned_array){.type = type, .count = count, .hash = hash};
        if (finish)
            finish(entry + 1, count);
        link_entry(entry);
        entry_count++;
    }
    entry->reference_count++;
    *get_recent_slot(entry + 1) = entry;
    pthread_mutex_unlock(&mutex);
    return entry + 1;
}

void intern_table_release(const void *items)
{
    if (!items)
        return;

    struct interned_array *entry = (struct interned_array *)items - 1;

    pthread_mutex_lock(&mutex);
    ASSERT(entry->reference_count > 0);
    if (--entry->reference_count == 0) {
        struct interned_array **link = &buckets[entry->hash % bucket_count];

        while (*link != entry)
            link = &(*link)->next;
        *link = entry->next;
        entry_count--;
        if (*get_recent_slot(items) == entry)
            *get_recent_slot(items) = NULL;
        free(entry);
    }
    pthread_mutex_unlock(&mutex);
}
