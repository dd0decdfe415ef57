/* What a kind of storage implements for object_store.c, which has checked every key. */
#ifndef PGCDC_STORAGE_BACKEND_H
#define PGCDC_STORAGE_BACKEND_H

#include "storage/object_store.h"

/* Each member implements the function of object_store.h with its name. */
struct object_store_ops {
    bool (*read)(struct object_store *store, const char *key, struct object_range range,
                 struct buf *out, bool *exists, struct error *err);
    bool (*get_size)(struct object_store *store, const char *key, bool *exists, uint64_t *size,
                     struct error *err);
    bool (*list)(struct object_store *store, const char *directory, const char *start_after,
                 object_entry_fn *on_entry, void *context, struct error *err);
    bool (*create)(struct object_store *store, const char *key, struct span bytes, bool *is_created,
                   struct error *err);
    bool (*delete)(struct object_store *store, const char *key, struct error *err);
    void (*close)(struct object_store *store);

    struct object_writer *(*open_writer)(struct object_store *store, const char *key,
                                         struct error *err);
    bool (*append)(struct object_writer *writer, struct span bytes, struct error *err);
    bool (*commit)(struct object_writer *writer, struct error *err);
    void (*close_writer)(struct object_writer *writer);
};

/* The first member of a backend's store. */
struct object_store {
    const struct object_store_ops *ops;
    char *location;
};

/* The first member of a backend's writer. */
struct object_writer {
    struct object_store *store;
};

/* These return a store for options->location, or NULL. */
struct object_store *directory_store_open(const struct object_store_options *options,
                                          struct error *err);
struct object_store *s3_store_open(const struct object_store_options *options, struct error *err);

#endif
