/* Times the writer, starts the prefetch pool, and paces the lookups. prefetch.h has the design. */
#include "target/postgres/prefetch.h"

#include <stdlib.h>

#include "base/backoff.h"
#include "base/units.h"
#include "base/wait.h"
#include "target/postgres/prefetch_pool.h"
#include "target/postgres/prefetch_query.h"

enum {
    /* A sink that keeps up has smaller batches. */
    MIN_TIMED_BATCH_CHANGES = 128,
    MIN_PREFETCHED_BATCH_CHANGES = 16,
    /* A cached target needs about a tenth of this for a change. */
    SLOW_CHANGE_US = 80,
    MIN_WINDOW_ROWS = 64,
    MAX_WINDOW_ROWS = 8192,
    /* A timed window doubles until it lasts this long. A shorter one proves nothing. */
    MIN_WINDOW_MS = 20,
    /* A window's pages must stay in shared_buffers until the writer has used them. */
    SHARED_BUFFERS_PER_WINDOW_ROW = 8,
    /* A lookup holds ACCESS SHARE locks, so it must be short. */
    LOOKUP_ROWS = 16,
    MAX_LOOKUP_LINE_BYTES = 4 * MIB,
    INITIAL_BACKOFF_MS = 1000,
    MAX_BACKOFF_MS = 30000,
};

enum prefetch_mode {
    PREFETCH_OFF,
    PREFETCH_TIMING, /* windows are timed, and nothing is looked up */
    PREFETCH_ON,
};

struct prefetcher {
    struct target_connection *connection;
    struct prefetch_pool *pool;
    struct prefetch_query_builder *query_builder;
    struct prefetch_capacity capacity; /* when the pool was last started */

    enum prefetch_mode mode; /* of the current batch */
    int64_t batch_start_ms;
    size_t batch_change_count;
    int64_t next_timing_ms;
    struct backoff backoff; /* between starts of the pool that found no waits for reads */

    size_t window_capacity;
    size_t window_row_count;
    int64_t window_start_ms;
};

struct prefetcher *prefetcher_new(struct target_connection *connection)
{
    struct prefetcher *prefetcher = mem_alloc_zeroed(1, sizeof *prefetcher);

    *prefetcher = (struct prefetcher){
        .connection = connection,
        .pool = prefetch_pool_new(connection->db, connection->allows_triggers),
        .query_builder = prefetch_query_builder_new(connection->db),
        .backoff = backoff_new(INITIAL_BACKOFF_MS, MAX_BACKOFF_MS),
    };
    return prefetcher;
}

void prefetcher_free(struct prefetcher *prefetcher)
{
    prefetch_pool_free(prefetcher->pool);
    prefetch_query_builder_free(prefetcher->query_builder);
    free(prefetcher);
}

static bool is_slow(int64_t elapsed_ms, size_t change_count)
{
    return elapsed_ms * 1000 >= (int64_t)change_count * SLOW_CHANGE_US;
}

static void turn_on(struct prefetcher *prefetcher)
{
    size_t row_count = (size_t)prefetcher->capacity.shared_buffers / SHARED_BUFFERS_PER_WINDOW_ROW;

    prefetcher->mode = PREFETCH_ON;
    prefetcher->window_capacity = row_count < MIN_WINDOW_ROWS   ? MIN_WINDOW_ROWS
                                  : row_count > MAX_WINDOW_ROWS ? MAX_WINDOW_ROWS
                                                                : row_count;
    prefetcher->backoff = backoff_new(INITIAL_BACKOFF_MS, MAX_BACKOFF_MS);
    prefetcher->next_timing_ms = 0;
}

void prefetcher_begin_batch(struct prefetcher *prefetcher, size_t change_count)
{
    enum prefetch_pool_state state = prefetch_pool_get_state(prefetcher->pool);
    int64_t now_ms = clock_get_monotonic_ms();
    /* This includes the wait for input, so it can only rule out slow storage. */
    bool was_slow = is_slow(now_ms - prefetcher->batch_start_ms, prefetcher->batch_change_count);

    prefetcher->mode = PREFETCH_OFF;
    prefetcher->batch_start_ms = now_ms;
    prefetcher->batch_change_count = change_count;
    prefetcher->window_row_count = 0;
    prefetcher->window_capacity = MIN_WINDOW_ROWS;
    if (state == PREFETCH_POOL_RUNNING && change_count >= MIN_PREFETCHED_BATCH_CHANGES)
        turn_on(prefetcher);
    else if (prefetcher->connection->allows_prefetch && change_count >= MIN_TIMED_BATCH_CHANGES &&
             was_slow && (state == PREFETCH_POOL_SAMPLING || now_ms >= prefetcher->next_timing_ms))
        prefetcher->mode = PREFETCH_TIMING;
}

/* Starts the pool, unless the server is short of connections or the last start is too recent. */
static bool start_pool(struct prefetcher *prefetcher, struct error *err)
{
    int64_t now_ms = clock_get_monotonic_ms();

    if (prefetch_pool_get_state(prefetcher->pool) != PREFETCH_POOL_STOPPED ||
        now_ms < prefetcher->next_timing_ms)
        return true;
    prefetcher->next_timing_ms = now_ms + backoff_next_delay(&prefetcher->backoff);
    if (!prefetch_read_capacity(prefetcher->connection->db, &prefetcher->capacity, err))
        return false;
    prefetch_pool_start(prefetcher->pool, &prefetcher->capacity);
    return true;
}

/* Waits until the writer has executed the window, and chooses the mode and size of the next. */
static bool finish_window(struct prefetcher *prefetcher, struct error *err)
{
    size_t row_count = prefetcher->window_row_count;
    bool ok = db_sync_pipeline(prefetcher->connection->db, err);
    int64_t elapsed_ms = clock_get_monotonic_ms() - prefetcher->window_start_ms;

    prefetcher->window_row_count = 0;
    prefetch_pool_discard_lookups(prefetcher->pool);
    if (!ok)
        return false;
    if (prefetch_pool_get_state(prefetcher->pool) == PREFETCH_POOL_RUNNING) {
        turn_on(prefetcher);
        return true;
    }
    prefetcher->mode = PREFETCH_TIMING;
    if (elapsed_ms >= MIN_WINDOW_MS && is_slow(elapsed_ms, row_count))
        return start_pool(prefetcher, err);
    if (prefetcher->window_capacity < MAX_WINDOW_ROWS)
        prefetcher->window_capacity *= 2;
    return true;
}

bool prefetcher_end_batch(struct prefetcher *prefetcher, struct error *err)
{
    bool ok = prefetcher->mode != PREFETCH_TIMING || !prefetcher->window_row_count ||
              finish_window(prefetcher, err);

    prefetcher->mode = PREFETCH_OFF;
    return ok;
}

static size_t sum_line_bytes(struct operation_slice operations)
{
    size_t size = 0;

    for (size_t i = 0; i < operations.count; i++)
        size += operations.items[i].change->line.len;
    return size;
}

static bool submit_lookups(struct prefetcher *prefetcher, struct bound_table *table,
                           struct operation_slice operations, struct error *err)
{
    for (size_t start = 0; start < operations.count; start += LOOKUP_ROWS) {
        size_t remaining_count = operations.count - start;
        struct operation_slice rows = {operations.items + start, remaining_count < LOOKUP_ROWS
                                                                     ? remaining_count
                                                                     : LOOKUP_ROWS};
        struct prefetch_lookup *lookup = NULL;

        if (sum_line_bytes(rows) <= MAX_LOOKUP_LINE_BYTES &&
            !prefetch_query_build(prefetcher->query_builder, table, rows, &lookup, err))
            return false;
        if (lookup)
            prefetch_pool_submit(prefetcher->pool, lookup);
    }
    return true;
}

bool prefetcher_begin_slice(struct prefetcher *prefetcher, struct bound_table *table,
                            struct operation_slice *operations, bool can_split, struct error *err)
{
    if (prefetcher->mode == PREFETCH_OFF || table->load_destination)
        return true;
    if (prefetcher->window_row_count >= prefetcher->window_capacity &&
        !finish_window(prefetcher, err))
        return false;
    if (!prefetcher->window_row_count)
        prefetcher->window_start_ms = clock_get_monotonic_ms();

    size_t free_count = prefetcher->window_capacity - prefetcher->window_row_count;

    if (can_split && operations->count > free_count)
        operations->count = free_count;
    prefetcher->window_row_count += operations->count;
    /* A lookup could only time out on a table that this transaction has locked. */
    return prefetcher->mode != PREFETCH_ON || prefetcher->connection->holds_strong_lock ||
           submit_lookups(prefetcher, table, *operations, err);
}
