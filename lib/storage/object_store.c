/* Checks keys, and passes each call to the store's backend. */
#include <inttypes.h>
#include <stdlib.h>

#include "storage/backend.h"
#include "storage/s3_client.h"

struct object_store *object_store_open(const struct object_store_options *options,
                                       struct error *err)
{
    if (text_has_prefix(options->location, S3_SCHEME))
        return s3_store_open(options, err);
    if (!*options->location || strstr(options->location, "://")) {
        error_set(err, STATUS_LOCAL, "invalid location \"%s\"", options->location);
        error_hint(err, "Write s3://BUCKET/PREFIX, or the path of a directory.");
        return NULL;
    }
    return directory_store_open(options, err);
}

void object_store_close(struct object_store *store)
{
    if (!store)
        return;
    free(store->location);
    store->ops->close(store);
}

const char *object_store_get_location(const struct object_store *store)
{
    return store->location;
}

bool object_key_is_valid(const char *key)
{
    for (;;) {
        size_t length = strcspn(key, "/");

        if (length <= 2 && strspn(key, ".") >= length)
            return false;
        if (!key[length])
            return true;
        key += length + 1;
    }
}

static bool check_key(const struct object_store *store, const char *key, struct error *err)
{
    return object_key_is_valid(key) ||
           error_set(err, STATUS_PERMANENT, "key \"%s\" does not name an object under %s", key,
                     store->location);
}

bool object_store_read(struct object_store *store, const char *key, struct object_range range,
                       struct buf *out, bool *exists, struct error *err)
{
    size_t initial_length = out->len;
    bool is_found;

    if (!check_key(store, key, err) || !store->ops->read(store, key, range, out, &is_found, err))
        return false;
    if (exists)
        *exists = is_found;
    if (!is_found)
        return exists || error_set(err, STATUS_PERMANENT, "object %s/%s does not exist",
                                   store->location, key);
    return !range.length || out->len - initial_length == range.length ||
           error_set(err, STATUS_PERMANENT,
                     "object %s/%s returned %zu bytes at offset %" PRIu64 ", expected %zu",
                     store->location, key, out->len - initial_length, range.offset, range.length);
}

bool object_store_get_size(struct object_store *store, const char *key, bool *exists,
                           uint64_t *size, struct error *err)
{
    return check_key(store, key, err) && store->ops->get_size(store, key, exists, size, err);
}

bool object_store_list(struct object_store *store, const char *directory, const char *start_after,
                       object_entry_fn *on_entry, void *context, struct error *err)
{
    return (!*directory || check_key(store, directory, err)) &&
           store->ops->list(store, directory, start_after, on_entry, context, err);
}

bool object_store_write(struct object_store *store, const char *key, struct span bytes,
                        struct error *err)
{
    struct object_writer *writer = object_writer_open(store, key, err);
    bool ok =
        writer && object_writer_append(writer, bytes, err) && object_writer_commit(writer, err);

    object_writer_close(writer);
    return ok;
}

bool object_store_create(struct object_store *store, const char *key, struct span bytes,
                         bool *is_created, struct error *err)
{
    return check_key(store, key, err) && store->ops->create(store, key, bytes, is_created, err);
}

bool object_store_delete(struct object_store *store, const char *key, struct error *err)
{
    return check_key(store, key, err) && store->ops->delete (store, key, err);
}

/* The probe object stays, so that concurrent checks cannot disturb each other. */
bool object_store_check_conditional_writes(struct object_store *store, struct error *err)
{
    static const char PROBE_KEY[] = "_pgcdc_probe";
    bool is_created;

    if (!object_store_create(store, PROBE_KEY, span_from_text("first\n"), &is_created, err) ||
        !object_store_create(store, PROBE_KEY, span_from_text("second\n"), &is_created, err))
        return false;
    if (!is_created)
        return true;
    if (!object_store_delete(store, PROBE_KEY, err))
        return false;
    error_set(err, STATUS_PERMANENT, "the server of %s ignores conditional writes",
              store->location);
    error_detail(err, "A PUT with \"If-None-Match: *\" replaced an object, so two writers could "
                      "overwrite each other.");
    return error_hint(err, "Use a server that implements them, such as AWS S3 or MinIO.");
}

struct object_writer *object_writer_open(struct object_store *store, const char *key,
                                         struct error *err)
{
    return check_key(store, key, err) ? store->ops->open_writer(store, key, err) : NULL;
}

bool object_writer_append(struct object_writer *writer, struct span bytes, struct error *err)
{
    return writer->store->ops->append(writer, bytes, err);
}

bool object_writer_commit(struct object_writer *writer, struct error *err)
{
    return writer->store->ops->commit(writer, err);
}

void object_writer_close(struct object_writer *writer)
{
    if (writer)
        writer->store->ops->close_writer(writer);
}
