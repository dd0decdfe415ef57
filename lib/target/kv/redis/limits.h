/* Diagnoses why Redis closed the connection, which it does when a request exceeds a size limit. */
#ifndef PGCDC_TARGET_KV_REDIS_LIMITS_H
#define PGCDC_TARGET_KV_REDIS_LIMITS_H

#include "target/kv/adapter.h"
#include "target/kv/redis/connection.h"

/* The size of the open MULTI. Starts zeroed. */
struct redis_request_size {
    size_t total;
    size_t largest; /* of one value */
    struct buf largest_key;
    lsn_t largest_commit_lsn;
};

/* Adds the size of `item`, which must have a keyspace. */
void redis_request_size_add(struct redis_request_size *size, const struct kv_item *item);
/* Sets the document size limit of `adapter` from the settings that the server reports. */
void redis_read_document_limit(struct redis_connection *connection, struct kv_adapter *adapter);
/* Replaces `err` with a permanent error that names the key and the setting, if the failed request
 * exceeds a limit of the server. */
void redis_diagnose_size_limit(struct redis_connection *connection, struct redis_request_size *size,
                               struct error *err);

#endif
