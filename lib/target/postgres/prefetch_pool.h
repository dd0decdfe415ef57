/*
 * The read-only connections that run prefetch lookups, each in a thread of its own.
 *
 * A monitor thread opens and closes them. It samples the wait events of the backends, and keeps the
 * pool only while they wait for reads and the server has connections to spare. No function here
 * waits for a lookup, and no failure of the pool is an error.
 */
#ifndef PGCDC_TARGET_POSTGRES_PREFETCH_POOL_H
#define PGCDC_TARGET_POSTGRES_PREFETCH_POOL_H

#include "target/postgres/prefetch_query.h"

enum prefetch_pool_state {
    PREFETCH_POOL_STOPPED,
    PREFETCH_POOL_SAMPLING, /* the monitor checks whether the writer waits for reads */
    PREFETCH_POOL_RUNNING,
};

/* The resources of the server. */
struct prefetch_capacity {
    int64_t free_connections; /* under the limits of the server, the role and the database */
    int64_t shared_buffers;   /* in pages */
};

/* Reads `capacity` through `db`. It needs no privilege. */
bool prefetch_read_capacity(struct db *db, struct prefetch_capacity *capacity, struct error *err);

struct prefetch_pool;

/*
 * Returns a stopped pool for the server of `writer_db`, which it borrows. `uses_role_search_path`
 * says that the writer has reset its search_path, under which it reads index expressions.
 */
struct prefetch_pool *prefetch_pool_new(const struct db *writer_db, bool uses_role_search_path);
/* Stops the threads, closes the connections, and frees `pool`. */
void prefetch_pool_free(struct prefetch_pool *pool);

enum prefetch_pool_state prefetch_pool_get_state(const struct prefetch_pool *pool);
/* Makes a stopped pool start sampling, unless `capacity` has too few free connections. */
void prefetch_pool_start(struct prefetch_pool *pool, const struct prefetch_capacity *capacity);
/* Queues `lookup`, or drops it if the queue is full or its query has failed recently. Steals it. */
void prefetch_pool_submit(struct prefetch_pool *pool, struct prefetch_lookup *lookup);
/* Drops the queued lookups. */
void prefetch_pool_discard_lookups(struct prefetch_pool *pool);

#endif
