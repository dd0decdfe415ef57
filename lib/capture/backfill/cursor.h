/*
 * The progress of a backfill through one table. No I/O.
 *
 * An encoded key is the `key` member of a change line. It identifies a row whether the server sent
 * its columns as text or in binary.
 */
#ifndef PGCDC_CAPTURE_BACKFILL_CURSOR_H
#define PGCDC_CAPTURE_BACKFILL_CURSOR_H

#include "base/map.h"

enum { REREAD_SET_MAX_KEYS = 10000 };

struct reread_entry {
    char *encoded_key;
    bool is_in_chunk; /* the current chunk has read this row */
};

/*
 * The rows that must be read again, in insertion order. Such a row was streamed as an insert
 * without its TOAST values, and may have moved there from a key that the scan has not reached.
 * Starts zeroed.
 */
struct reread_set {
    struct reread_entry **entries;
    size_t count;
    size_t capacity;
    struct map entries_by_key;
};

/* Adds `encoded_key`, or clears its is_in_chunk if it is in the set. */
void reread_set_add(struct reread_set *set, struct span encoded_key);
/* Returns true if `encoded_key` is in the set. */
bool reread_set_contains(const struct reread_set *set, struct span encoded_key);
/* Removes the entries whose is_in_chunk is set. */
void reread_set_remove_read_entries(struct reread_set *set);
/* Frees the contents of `set`, and zeroes it. */
void reread_set_release(struct reread_set *set);

/* A zeroed cursor is at the beginning. */
struct backfill_cursor {
    char *last_key;        /* the encoded key of the last row written; or NULL */
    size_t read_key_count; /* of a repair: how many of the requested keys have been written */
    bool is_scan_complete; /* only `rereads` remain */
    struct reread_set rereads;
};

/* Frees the contents of `cursor`, which moves it back to the beginning. */
void backfill_cursor_release(struct backfill_cursor *cursor);

#endif
