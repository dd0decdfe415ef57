/*
 * Durable objects under one root: a directory, or a bucket and prefix on S3.
 *
 * A key is a relative path. Every function refuses a key that could leave the root. An object
 * becomes visible whole, and is durable once the call that stores it has returned.
 */
#ifndef PGCDC_STORAGE_OBJECT_STORE_H
#define PGCDC_STORAGE_OBJECT_STORE_H

#include <sys/types.h>

#include "base/buf.h"
#include "base/cli.h"

enum { OBJECT_STORE_DEFAULT_TIMEOUT_MS = 60000 };

struct object_store;
struct object_writer;

/* The strings must outlive the store. */
struct object_store_options {
    const char *location; /* s3://BUCKET[/PREFIX], or a directory */
    const char *endpoint; /* http[s]://HOST[:PORT]; NULL for the AWS variables, or AWS itself */
    const char *ca_file;  /* NULL for AWS_CA_BUNDLE, or the system's certificate authorities */
    int64_t timeout_ms;   /* for one request with its retries; 0 for the default */
    mode_t file_mode;     /* 0 for FILE_PRIVATE; a directory is searchable by whoever can read */
};

#define OBJECT_STORE_OPTIONS(options)                                                           \
    OPT_GROUP("S3 options"),                                                                    \
        OPT_TEXT(0, "endpoint", "URL", &(options)->endpoint, "the server, if it is not AWS"),   \
        OPT_TEXT(0, "cacert", "FILE", &(options)->ca_file, "trust this certificate authority"), \
        OPT_DURATION(0, "timeout", &(options)->timeout_ms,                                      \
                     "timeout for a request to the server (default: 60s)")

/* A part of an object. A zeroed range is the whole object. */
struct object_range {
    uint64_t offset;
    size_t length;
};

struct object_entry {
    const char *name; /* without the directory */
    uint64_t size;
    int64_t modified_ms; /* since 1970, by the store's clock */
};

/* Receives one entry of a listing. It may use the store. Returning false ends the listing. */
typedef bool object_entry_fn(void *context, const struct object_entry *entry, struct error *err);

/* Returns a store, or NULL. Nothing is created and no request is sent before its first use. */
struct object_store *object_store_open(const struct object_store_options *options,
                                       struct error *err);
/* Frees `store`, which may be NULL. */
void object_store_close(struct object_store *store);
/* Returns the root for messages and references: s3://BUCKET[/PREFIX], or an absolute path. */
const char *object_store_get_location(const struct object_store *store);
/* Returns true if `key` is a relative path without an empty, "." or ".." segment. */
bool object_key_is_valid(const char *key);

/* Appends `range` of the object to `out`. With a NULL `exists`, a missing object is an error. */
bool object_store_read(struct object_store *store, const char *key, struct object_range range,
                       struct buf *out, bool *exists, struct error *err);
/* Sets `*exists`, and `*size` if the object exists, without reading it. */
bool object_store_get_size(struct object_store *store, const char *key, bool *exists,
                           uint64_t *size, struct error *err);
/* Calls `on_entry` in byte order for each object directly in `directory` ("" for the root) whose
 * name sorts after `start_after`. In a directory, a killed writer leaves a name with a leading dot.
 */
bool object_store_list(struct object_store *store, const char *directory, const char *start_after,
                       object_entry_fn *on_entry, void *context, struct error *err);

/* Creates or replaces an object. */
bool object_store_write(struct object_store *store, const char *key, struct span bytes,
                        struct error *err);
/* Creates an object unless its key exists. On S3, an existing object with these very bytes counts
 * as created, since it may be from an attempt whose response was lost. */
bool object_store_create(struct object_store *store, const char *key, struct span bytes,
                         bool *is_created, struct error *err);
/* Deletes an object. A missing one is no error. */
bool object_store_delete(struct object_store *store, const char *key, struct error *err);
/* Fails with STATUS_PERMANENT if object_store_create() would overwrite an existing object. */
bool object_store_check_conditional_writes(struct object_store *store, struct error *err);

/* Returns a writer for an object of any size, which buffers at most 8 MB; or NULL. */
struct object_writer *object_writer_open(struct object_store *store, const char *key,
                                         struct error *err);
bool object_writer_append(struct object_writer *writer, struct span bytes, struct error *err);
/* Creates or replaces the object with the appended bytes. */
bool object_writer_commit(struct object_writer *writer, struct error *err);
/* Frees `writer`, which may be NULL, and discards its bytes unless they were committed. */
void object_writer_close(struct object_writer *writer);

#endif
