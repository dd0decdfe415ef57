/* The requests and responses of etcd's JSON gateway that the state backend uses. */
#ifndef PGCDC_APPLY_ETCD_MESSAGES_JSON_H
#define PGCDC_APPLY_ETCD_MESSAGES_JSON_H

#include "base/buf.h"
#include "base/error.h"

/* The keys of one process. The strings are borrowed. */
struct etcd_keys {
    const char *state;
    const char *lock_prefix; /* ends with a slash */
    const char *lock;        /* lock_prefix, followed by the lease id */
    int64_t lease_id;
};

/* The members of any response; those that it lacks are zero. Starts zeroed. */
struct etcd_response {
    char *token;
    char *error_message;
    int64_t lease_id;
    int64_t lease_ttl_seconds; /* 0 if the lease has expired */
    int64_t previous_lease_id; /* of the key that a put has replaced */

    /* Of a transaction. */
    bool has_succeeded;
    int64_t store_revision;
    int64_t lock_holder_lease_id; /* of the oldest key under lock_prefix */
    int64_t state_revision;       /* 0 if the state key does not exist */
    struct buf state;
};

/* Appends the request for /v3/auth/authenticate. */
void etcd_write_authenticate(struct buf *out, const char *user, const char *password);
/* Appends the request for /v3/lease/grant. */
void etcd_write_lease_grant(struct buf *out, int64_t ttl_seconds);
/* Appends the request for /v3/lease/keepalive and /v3/lease/revoke. */
void etcd_write_lease_id(struct buf *out, int64_t lease_id);
/* Appends the request for /v3/kv/put that attaches `key` to a lease, and returns its last one. */
void etcd_write_claim(struct buf *out, const char *key, int64_t lease_id);
/* Appends the request for /v3/kv/deleterange that removes the lock key. */
void etcd_write_unlock(struct buf *out, const struct etcd_keys *keys);
/* Appends a transaction that creates the lock key unless it exists, and reads the lock's holder. */
void etcd_write_lock(struct buf *out, const struct etcd_keys *keys);
/* Appends a transaction that only reads the lock's holder. */
void etcd_write_holder_query(struct buf *out, const struct etcd_keys *keys);
/* Appends a transaction that reads the lock's holder and the state. */
void etcd_write_read(struct buf *out, const struct etcd_keys *keys);
/*
 * Appends a transaction that stores `state` if the lock key exists and the state key has
 * `revision`. Otherwise it reads the lock's holder and the state.
 */
void etcd_write_swap(struct buf *out, const struct etcd_keys *keys, int64_t revision,
                     struct span state);

/* Replaces the contents of `response` with those of `body`. Returns false if that is invalid. */
bool etcd_response_parse(struct etcd_response *response, struct span body);
/* Frees the contents of `response`, and zeroes it. */
void etcd_response_release(struct etcd_response *response);

#endif
