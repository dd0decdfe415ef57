/* Parses the responses to ListObjectsV2 with encoding-type=url. */
#ifndef PGCDC_STORAGE_S3_LISTING_H
#define PGCDC_STORAGE_S3_LISTING_H

#include "storage/object_store.h"

struct s3_listing {
    const char *location; /* of the store, for messages */
    const char *prefix;   /* of the request; the entries' names omit it */
    object_entry_fn *on_entry;
    void *context;
};

/* Reports the objects of `page`, and sets *token, which points into it, if another page follows. */
bool s3_listing_parse_page(const struct s3_listing *listing, const char *page, struct span *token,
                           struct error *err);

#endif
