/* A list of keys, each given as the server's text of its columns in key order. */
#ifndef PGCDC_CAPTURE_BACKFILL_KEY_LIST_H
#define PGCDC_CAPTURE_BACKFILL_KEY_LIST_H

#include "base/cli.h"

/* Starts zeroed, and owns its keys. */
struct key_list {
    struct text_list *items;
    size_t count;
    size_t capacity;
};

/* Appends a copy of `key`, none of whose items may be NULL. */
void key_list_append(struct key_list *list, struct text_list key);
/* Frees the contents of `list`, and zeroes it. */
void key_list_release(struct key_list *list);

#endif
