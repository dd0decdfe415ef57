/* Reads the feeds in the target's state tables, and their slots on the source. */
#include "tools/schema/pipeline.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/wait.h"
#include "pg/server.h"
#include "pg/slot.h"
#include "tools/slot/scope.h"
#include "tools/target_state.h"

enum { POLL_INTERVAL_MS = 50 };

static const char SQL_CLAIMED_TABLES[] =
    "SELECT c.oid FROM " STATE_SCHEMA ".claims JOIN pg_namespace n ON nspname = schema_name"
    " JOIN pg_class c ON relnamespace = n.oid AND relname = table_name";

static const char SQL_PUBLISHED_ROOTS[] =
    "SELECT coalesce(pg_partition_root(oid)::oid, oid) FROM (" SQL_PUBLISHED_OIDS ") published";

/* The feed's position says nothing about the rows of these tables. */
static const char SQL_TABLES_TO_COPY[] =
    "SELECT h.state->>'oid' FROM " STATE_SCHEMA ".holdings h JOIN " STATE_SCHEMA ".feeds f"
    " ON f.id = h.feed WHERE slot = $1"
    " AND (h.state->>'stale' IS NOT NULL OR h.state->'extra'->>'copy' IS NOT NULL)";

/* PostgreSQL 14 also sends BEGIN and COMMIT for a transaction without published changes. */
static const char SQL_FIND_UNAPPLIED_CHANGE[] =
    "SELECT count(*) = 0, coalesce(bool_or(get_byte(data, 0) IN (ascii('I'), ascii('U'),"
    " ascii('D'), ascii('T'))), false) FROM pg_logical_slot_get_binary_changes($1, $2, 1000,"
    " 'proto_version', '1', 'publication_names', quote_ident($3))";

static bool read_oid_set(struct db *db, const char *sql, int arg_count, const char *const *args,
                         struct map *set, struct error *err)
{
    struct db_result *result = db_query(db, sql, arg_count, args, err);

    if (!result)
        return false;
    for (int row = 0; row < db_get_row_count(result); row++) {
        uint32_t oid = db_get_oid(result, row, 0);

        *map_put(set, MAP_KEY(oid)) = set;
    }
    db_result_free(result);
    return true;
}

static bool read_claimed_tables(struct schema_pipeline *pipeline, struct db *target,
                                struct error *err)
{
    if (read_oid_set(target, SQL_CLAIMED_TABLES, DB_NO_ARGS, &pipeline->claimed_tables, err))
        return true;
    /* pgcdc-apply has not run yet. */
    if (!error_has_sqlstate(err, "42P01"))
        return false;
    error_clear(err);
    return true;
}

static bool add_feed(struct schema_pipeline *pipeline, const struct schema_comparison *comparison,
                     const char *slot_name, struct error *err)
{
    struct slot slot;

    if (!slot_read(comparison->source_db, slot_name, &slot, err))
        return false;
    if (!slot.exists || !slot.is_in_current_database)
        return true;
    pipeline->is_running |= slot.active_pid != 0;
    pipeline->feeds =
        mem_resize(pipeline->feeds, pipeline->feed_count + 1, sizeof *pipeline->feeds);

    char *publication = scope_find_publication(comparison->source_db, slot_name,
                                               comparison->scope->publication, err);

    pipeline->feeds[pipeline->feed_count++] =
        (struct pipeline_feed){mem_copy_text(slot_name), publication};
    return publication && read_oid_set(comparison->source_db, SQL_PUBLISHED_ROOTS,
                                       DB_ARGS(publication), &pipeline->published_tables, err);
}

bool schema_pipeline_read(struct schema_pipeline *pipeline,
                          const struct schema_comparison *comparison, const char *slot_name,
                          struct error *err)
{
    struct feed_progress_list feeds = {0};
    bool ok =
        target_state_read_progress(comparison->source_db, comparison->target_db, &feeds, err) &&
        read_claimed_tables(pipeline, comparison->target_db, err);

    for (size_t i = 0; ok && i < feeds.count; i++)
        if (!slot_name || strcmp(feeds.items[i].slot_name, slot_name) == 0)
            ok = add_feed(pipeline, comparison, feeds.items[i].slot_name, err);
    feed_progress_list_release(&feeds);
    return ok;
}

void schema_pipeline_release(struct schema_pipeline *pipeline)
{
    for (size_t i = 0; i < pipeline->feed_count; i++) {
        free(pipeline->feeds[i].slot_name);
        free(pipeline->feeds[i].publication);
    }
    free(pipeline->feeds);
    map_release(&pipeline->claimed_tables);
    map_release(&pipeline->published_tables);
    *pipeline = (struct schema_pipeline){0};
}

bool schema_pipeline_owns_table(const struct schema_pipeline *pipeline,
                                const struct schema_object *table)
{
    return table->counterpart
               ? map_get(&pipeline->claimed_tables, MAP_KEY(table->counterpart->address.oid))
               : map_get(&pipeline->published_tables, MAP_KEY(table->address.oid));
}

/* Reads a temporary copy of the feed's slot up to `lsn`, or to its first change. */
static bool find_unapplied_change(struct db *source, const struct pipeline_feed *feed, lsn_t lsn,
                                  bool *has_change, struct error *err)
{
    struct db *db = db_connect_same_server(source, DB_ORDINARY, err);

    if (!db)
        return false;

    char *copy_name = mem_format(SLOT_TEMPORARY_PREFIX "schema_%d", db_get_backend_pid(db));
    bool ok = slot_copy(db, feed->slot_name, copy_name, err);
    bool is_at_end = false;

    while (ok && !is_at_end && !*has_change) {
        struct db_result *result =
            db_query_row(db, SQL_FIND_UNAPPLIED_CHANGE,
                         DB_ARGS(copy_name, lsn_format(lsn).text, feed->publication), err);

        ok = result != NULL;
        is_at_end = ok && db_get_bool(result, 0, 0);
        *has_change = ok && db_get_bool(result, 0, 1);
        db_result_free(result);
    }
    ok = ok && slot_drop(db, copy_name, err);
    free(copy_name);
    db_close(db);
    return ok;
}

static bool read_feed_position(const struct schema_comparison *comparison, const char *slot_name,
                               lsn_t *position, struct error *err)
{
    struct feed_progress_list feeds = {0};
    bool ok = target_state_read_progress(comparison->source_db, comparison->target_db, &feeds, err);
    const struct feed_progress *progress = feed_progress_list_find(&feeds, slot_name);

    *position = progress ? progress->position : LSN_NONE;
    feed_progress_list_release(&feeds);
    return ok;
}

/* Sets *is_copying if a published table of the feed needs a new copy, or is receiving one. */
static bool check_copies(const struct schema_pipeline *pipeline, struct db *target,
                         const char *slot_name, bool *is_copying, struct error *err)
{
    struct db_result *result = db_query(target, SQL_TABLES_TO_COPY, DB_ARGS(slot_name), err);

    if (!result)
        return false;
    for (int row = 0; row < db_get_row_count(result); row++) {
        uint32_t oid = db_get_oid(result, row, 0);

        *is_copying |= map_get(&pipeline->published_tables, MAP_KEY(oid)) != NULL;
    }
    db_result_free(result);
    return true;
}

/* Sets *position to `lsn` if the feed's slot has no change below it. */
static bool check_idle_feed(struct db *source, const struct pipeline_feed *feed, lsn_t lsn,
                            lsn_t *position, struct error *err)
{
    bool has_change = false;

    if (find_unapplied_change(source, feed, lsn, &has_change, err)) {
        *position = has_change ? *position : lsn;
        return true;
    }
    if (err->interrupted)
        return false;
    /* The role may lack REPLICATION. The stored position is still a lower bound. */
    log_verbose("could not read a copy of slot \"%s\": %s", feed->slot_name, err->message);
    error_clear(err);
    return true;
}

static bool wait_for_feed(const struct schema_pipeline *pipeline,
                          const struct schema_comparison *comparison,
                          const struct pipeline_feed *feed, lsn_t lsn, int64_t deadline_ms,
                          lsn_t *position, struct error *err)
{
    for (;;) {
        struct slot slot;
        bool is_copying = false;

        if (!slot_read(comparison->source_db, feed->slot_name, &slot, err) ||
            !read_feed_position(comparison, feed->slot_name, position, err) ||
            !check_copies(pipeline, comparison->target_db, feed->slot_name, &is_copying, err))
            return false;
        if (is_copying)
            *position = LSN_NONE;
        if (*position >= lsn)
            return true;
        if (!slot.active_pid || clock_get_monotonic_ms() >= deadline_ms)
            return is_copying || check_idle_feed(comparison->source_db, feed, lsn, position, err);
        if (!wait_sleep(POLL_INTERVAL_MS, err))
            return false;
    }
}

bool schema_pipeline_wait(const struct schema_pipeline *pipeline,
                          const struct schema_comparison *comparison, lsn_t lsn, int64_t timeout_ms,
                          lsn_t *position, struct error *err)
{
    int64_t deadline_ms = clock_get_monotonic_ms() + timeout_ms;

    *position = lsn;
    for (size_t i = 0; i < pipeline->feed_count; i++) {
        lsn_t feed_position = LSN_NONE;

        if (!wait_for_feed(pipeline, comparison, &pipeline->feeds[i], lsn, deadline_ms,
                           &feed_position, err))
            return false;
        *position = lsn_min(*position, feed_position);
    }
    return true;
}
