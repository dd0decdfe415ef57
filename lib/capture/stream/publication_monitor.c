/* Syncs the publication with its recorded selection while the stream runs. */
#include "capture/stream/publication_monitor.h"

#include <stdlib.h>

#include "base/backoff.h"
#include "base/log.h"
#include "base/wait.h"
#include "pg/publication_sync.h"

enum {
    /* Each attempt on a locked table leaves an error in the server's log. */
    INITIAL_LOCK_BACKOFF_MS = 1000,
    MAX_LOCK_BACKOFF_MS = 8000,
    /* The catalog cache does not detect a change of role membership. */
    RECHECK_INTERVAL_MS = 60000,
    /* A finite run syncs only at its start, and autovacuum often locks a new table briefly. */
    FINITE_RUN_ATTEMPTS = 4,
    FINITE_RUN_RETRY_MS = 500,
};

struct publication_monitor {
    const struct stream_options *options;
    struct source *source;
    struct catalog_cache *catalog_cache;

    struct map logged_warnings; /* of the last sync */
    uint64_t catalog_revision;  /* at the last sync */
    int64_t next_retry_ms;      /* 0 if no table is waiting to be published */
    struct backoff lock_backoff;
};

struct monitor_sync_result {
    bool has_changed;
    bool is_retryable;
    bool has_unpublished_tables;
};

static void reset_lock_backoff(struct publication_monitor *monitor)
{
    monitor->lock_backoff = backoff_new(INITIAL_LOCK_BACKOFF_MS, MAX_LOCK_BACKOFF_MS);
}

struct publication_monitor *publication_monitor_new(const struct stream_options *options,
                                                    struct source *source,
                                                    struct catalog_cache *catalog_cache)
{
    struct publication_monitor *monitor = mem_alloc_zeroed(1, sizeof *monitor);

    *monitor = (struct publication_monitor){
        .options = options, .source = source, .catalog_cache = catalog_cache};
    reset_lock_backoff(monitor);
    return monitor;
}

void publication_monitor_free(struct publication_monitor *monitor)
{
    map_release(&monitor->logged_warnings);
    free(monitor);
}

/* A new table needs a snapshot of its existing rows, unless the publication is a temporary one. */
static bool may_add_tables(const struct stream_options *options)
{
    return options->snapshot_mode != STREAM_SNAPSHOT_NEVER ||
           (!options->slot && !options->publication);
}

/* Reads `plan`, and applies it without waiting for locks. */
static bool try_sync_publication(struct publication_monitor *monitor, struct publication_plan *plan,
                                 struct monitor_sync_result *result, struct error *err)
{
    const struct stream_options *options = monitor->options;
    const char *name = source_get_publication(monitor->source);
    struct db *db = source_acquire_sql_db(monitor->source, err);
    struct publication_sync_options sync_options = {.lock_timeout_ms = SYNC_NO_WAIT,
                                                    .is_drop_only = !may_add_tables(options),
                                                    .selection = &options->selection};

    if (!db ||
        !(options->allow_omitted_operations || publication_check_operations(db, name, err)) ||
        !publication_plan_read(db, name, may_add_tables(options) ? CURRENT_ROLE : NULL, plan,
                               err) ||
        !publication_sync_apply(db, name, plan, &sync_options, err))
        return false;
    result->is_retryable = false;
    for (size_t i = 0; i < plan->count; i++) {
        plan_item_log_change(&plan->items[i], name);
        result->has_changed |= plan->items[i].is_done;
        result->is_retryable |= plan->items[i].is_retryable;
    }
    return true;
}

/* Warns about each problem of `plan` that the last sync did not have. Returns true if it has any.
 */
static bool log_unpublished_tables(struct publication_monitor *monitor,
                                   const struct publication_plan *plan)
{
    const struct stream_options *options = monitor->options;
    struct map warnings = {0};
    bool has_warned = false;

    for (size_t i = 0; i < plan->count; i++) {
        const struct publication_plan_item *item = &plan->items[i];

        if (!item->reason ||
            !(plan_item_breaks_writes(item) ||
              selection_matches(&options->selection, item->root_schema, item->root_table)))
            continue;

        char *warning = plan_item_describe(item);

        if (!map_get(&monitor->logged_warnings, span_from_text(warning))) {
            plan_item_log_warning(item);
            has_warned = true;
        }
        *map_put(&warnings, span_from_text(warning)) = monitor;
        free(warning);
    }
    if (has_warned && options->slot)
        log_hint("Once the cause is fixed, \"pgcdc-slot sync %s\" publishes a table, and so does a "
                 "stream with --snapshot whose role owns the table and the publication.",
                 options->slot);
    map_release(&monitor->logged_warnings);
    monitor->logged_warnings = warnings;
    return warnings.count > 0;
}

static void schedule_retry(struct publication_monitor *monitor,
                           const struct monitor_sync_result *result)
{
    int64_t now_ms = clock_get_monotonic_ms();

    if (result->is_retryable) {
        monitor->next_retry_ms = now_ms + backoff_next_delay(&monitor->lock_backoff);
    } else {
        reset_lock_backoff(monitor);
        monitor->next_retry_ms = result->has_unpublished_tables ? now_ms + RECHECK_INTERVAL_MS : 0;
    }
}

static bool sync_publication(struct publication_monitor *monitor, int max_attempts,
                             struct monitor_sync_result *result, struct error *err)
{
    struct publication_plan plan = {0};

    monitor->catalog_revision = catalog_cache_get_revision(monitor->catalog_cache);

    bool ok = try_sync_publication(monitor, &plan, result, err);

    for (int attempt = 1; ok && result->is_retryable && attempt < max_attempts; attempt++)
        ok = wait_sleep(FINITE_RUN_RETRY_MS, err) &&
             try_sync_publication(monitor, &plan, result, err);
    if (ok)
        result->has_unpublished_tables = log_unpublished_tables(monitor, &plan);
    publication_plan_release(&plan);
    schedule_retry(monitor, result);
    return ok;
}

/* Reloading the cache changes its revision, so the next poll finds any DDL in between. */
bool publication_monitor_start(struct publication_monitor *monitor, struct error *err)
{
    struct monitor_sync_result result = {0};
    int max_attempts = stream_is_continuous(monitor->options) ? 1 : FINITE_RUN_ATTEMPTS;

    return sync_publication(monitor, max_attempts, &result, err);
}

bool publication_monitor_poll(struct publication_monitor *monitor, struct error *err)
{
    struct monitor_sync_result result = {0};
    bool is_due = monitor->catalog_revision != catalog_cache_get_revision(monitor->catalog_cache) ||
                  (monitor->next_retry_ms && clock_get_monotonic_ms() >= monitor->next_retry_ms);

    if (!is_due || !stream_is_continuous(monitor->options))
        return true;
    return sync_publication(monitor, 1, &result, err) &&
           (!result.has_changed || catalog_cache_refresh(monitor->catalog_cache, err));
}
