#include "tools/verify/table_comparison.h"

#include <stdlib.h>

#include "base/backoff.h"
#include "base/log.h"
#include "base/units.h"
#include "base/wait.h"
#include "pg/slot.h"

enum {
    TARGET_POLL_INTERVAL_MS = 50,
    COMMIT_POLL_INTERVAL_MS = 5,
    /* A slot is briefly inactive while its stream restarts, or between runs from cron. */
    INACTIVE_SLOT_TIMEOUT_MS = 3000,
    /* Up to this many pending rows never cause a second comparison. */
    MAX_NEGLIGIBLE_PENDING_ROWS = 1000,
    /* A comparison starts again if DDL changes the table on either server. */
    MAX_ATTEMPTS = 10,
    INITIAL_RETRY_DELAY_MS = 40,
    MAX_RETRY_DELAY_MS = 1280,
};

/* A commit that waits for a synchronous standby is streamed before any MVCC snapshot sees it. */
static const char SQL_STALLED_COMMITS[] =
    "SELECT nullif(array_agg(backend_xid::text), '{}') FROM pg_stat_activity"
    " WHERE wait_event = 'SyncRep' AND datname = current_database()"
    "  AND coalesce(backend_xid::text = ANY ($1), backend_xid IS NOT NULL)";

struct table_comparison {
    struct verify_context *context;
    struct table_result *result;
    struct comparison_lag *lag;
    int64_t list_limit;
    lsn_t source_lsn; /* the source's snapshot has no transaction that commits at or after it */
    struct row_filters row_filters;
    struct chunk_scanner *scanners[SIDE_COUNT];

    /* These are read at the first difference. */
    bool has_target_status;
    struct stored_table_status target_status;
    struct in_flight_changes in_flight;
};

static bool read_target_status(const struct verify_context *context,
                               const struct table_schema *table, struct stored_table_status *status,
                               struct error *err)
{
    struct table_name name =
        name_mapping_map_table(&context->name_mapping, table->nspname, table->relname);
    bool ok = target_state_read_table_status(context->dbs[SIDE_TARGET], &context->feed, table->oid,
                                             name.nspname, name.relname, status, err);

    table_name_release(&name);
    return ok;
}

/* Reads the target's position and the changes after it. This is slow, so it is done on demand. */
static bool read_replication_lag(struct table_comparison *comparison, struct error *err)
{
    const struct verify_context *context = comparison->context;
    const struct table_result *result = comparison->result;
    struct stored_table_status *status = &comparison->target_status;

    comparison->has_target_status = true;
    if (!read_target_status(context, result->schema, status, err))
        return false;
    if (!status->has_feed || status->position >= comparison->source_lsn || result->problem)
        return true;
    comparison->lag->is_unidentified = !context->peeker;
    return !context->peeker ||
           in_flight_changes_read(&comparison->in_flight, context->peeker, result->schema,
                                  status->position, comparison->source_lsn, err);
}

static bool classify_difference(void *context, const struct row_difference *difference,
                                struct error *err)
{
    struct table_comparison *comparison = context;
    struct table_result *result = comparison->result;

    if (!comparison->has_target_status && !read_replication_lag(comparison, err))
        return false;
    if (comparison->target_status.is_shared && difference->row_counts[SIDE_SOURCE] == 0)
        return true;
    if (comparison->target_status.is_backfilling ||
        in_flight_changes_explain_difference(&comparison->in_flight, result->schema, difference))
        result->pending_count++;
    else
        table_result_add_difference(result, difference, comparison->list_limit);
    return true;
}

/* Sets the LSN that the target must reach, and whether the table must then be compared again. */
static void compute_catch_up(const struct table_comparison *comparison)
{
    const struct stored_table_status *status = &comparison->target_status;
    const struct table_result *result = comparison->result;
    struct comparison_lag *lag = comparison->lag;
    bool may_await_snapshot = result->problem || !status->has_table || status->is_stale;

    if (comparison->context->peeker && table_result_count_differences(result) > 0 &&
        may_await_snapshot && status->position < comparison->source_lsn) {
        lag->needs_repeat = true;
        lag->catch_up_lsn = comparison->source_lsn;
    } else if (result->pending_count > 0) {
        lag->is_explained =
            !status->is_backfilling && !status->is_stale && !comparison->in_flight.affects_all_rows;
        /* If much of the table is pending, little of it has been verified. */
        lag->needs_repeat = status->is_backfilling || comparison->in_flight.affects_all_rows ||
                            (result->pending_count > MAX_NEGLIGIBLE_PENDING_ROWS &&
                             result->pending_count > result->row_counts[SIDE_SOURCE] / 10);
        lag->catch_up_lsn = status->is_backfilling ? comparison->source_lsn
                                                   : comparison->in_flight.last_commit_lsn + 1;
    }
}

/* Begins the transaction on `side`, takes its MVCC snapshot, and prepares its scanner. */
static bool begin_transaction(struct table_comparison *comparison, enum verify_side side,
                              struct error *err)
{
    struct db *db = comparison->context->dbs[side];

    return db_execute(db, SQL_BEGIN_SNAPSHOT "; SELECT", DB_NO_ARGS, err) &&
           (comparison->scanners[side] = chunk_scanner_new(db, err)) &&
           chunk_scanner_begin(comparison->scanners[side], 0, err);
}

/* Waits until the commits that now wait for a synchronous standby are visible. */
static bool wait_for_stalled_commits(struct db *source, int64_t timeout_ms, struct error *err)
{
    int64_t deadline_ms = clock_get_monotonic_ms() + timeout_ms;
    char *xids = NULL;
    bool ok;

    do {
        struct db_result *result = db_query_row(source, SQL_STALLED_COMMITS, DB_ARGS(xids), err);

        free(xids);
        xids = result ? mem_copy_text(db_get_text(result, 0, 0)) : NULL;
        ok = result != NULL;
        db_result_free(result);
        if (xids && clock_get_monotonic_ms() >= deadline_ms)
            ok = error_set(err, STATUS_RETRY,
                           "commits on the source wait for a synchronous standby");
    } while (ok && xids && (ok = wait_sleep(COMMIT_POLL_INTERVAL_MS, err)));
    free(xids);
    return ok;
}

/* Begins the source's transaction, and sets the result's schema unless the table is gone. */
static bool open_source_table(struct table_comparison *comparison,
                              const struct table_identity *table, struct error *err)
{
    struct verify_context *context = comparison->context;
    struct table_result *result = comparison->result;
    struct db *source = context->dbs[SIDE_SOURCE];
    struct catalog_snapshot tables = {0};
    bool ok = wait_for_stalled_commits(source, context->options->timeout_ms, err) &&
              begin_transaction(comparison, SIDE_SOURCE, err) &&
              server_read_position(source, &comparison->source_lsn, err) &&
              catalog_read_snapshot_in_transaction(&context->catalog, table->oid,
                                                   comparison->source_lsn, &tables, err);
    struct table_schema *schema = ok ? catalog_snapshot_find_table(&tables, table->oid) : NULL;

    if (schema) {
        result->schema = table_schema_ref(schema);
        result->nspname = mem_copy_text(schema->nspname);
        result->relname = mem_copy_text(schema->relname);
        ok = catalog_read_row_filters(&context->catalog, &schema, 1, &comparison->row_filters, err);
    }
    catalog_snapshot_release(&tables);
    return ok;
}

static bool compare_rows(struct table_comparison *comparison, struct error *err)
{
    const struct verify_context *context = comparison->context;
    struct table_result *result = comparison->result;
    struct table_name target_name =
        name_mapping_map_table(&context->name_mapping, result->nspname, result->relname);
    struct checksum_query query = {0};
    bool ok = checksum_query_build(&query, context->dbs, result->schema, &comparison->row_filters,
                                   target_name, err);

    if (ok && query.schema_mismatch) {
        result->problem = mem_copy_text(query.schema_mismatch);
        result->needs_snapshot = true;
        ok = read_replication_lag(comparison, err);
    } else if (ok) {
        ok = ranges_compare_table(comparison->scanners, &query, result->row_counts,
                                  classify_difference, comparison, err);
    }
    if (ok)
        compute_catch_up(comparison);
    checksum_query_release(&query);
    table_name_release(&target_name);
    return ok;
}

/* A missing privilege or free slot is only a warning, because equal tables need no slot copy. */
static bool refresh_slot_copy(struct verify_context *context, struct error *err)
{
    if (!context->peeker || slot_peeker_refresh_copy(context->peeker, err))
        return true;
    if (!error_has_sqlstate(err, "42501") && !error_has_sqlstate(err, "53400"))
        return false;
    error_prefix(err, "lag will count as a difference");
    error_warn(err);
    slot_peeker_free(context->peeker);
    context->peeker = NULL;
    return true;
}

static bool try_comparison(struct verify_context *context, const struct table_identity *table,
                           struct table_result *result, struct comparison_lag *lag,
                           struct error *err)
{
    struct table_comparison comparison = {context, result, lag,
                                          .list_limit = context->options->limit};

    table_result_release(result);
    *lag = (struct comparison_lag){0};

    bool ok = refresh_slot_copy(context, err) && begin_transaction(&comparison, SIDE_TARGET, err) &&
              open_source_table(&comparison, table, err) &&
              (!result->schema || compare_rows(&comparison, err));

    for (enum verify_side side = SIDE_SOURCE; side < SIDE_COUNT; side++) {
        chunk_scanner_free(comparison.scanners[side]);
        if (ok)
            ok = db_execute(context->dbs[side], "COMMIT", DB_NO_ARGS, err);
        else if (error_has_sqlstate(err, SQLSTATE_SNAPSHOT_UNUSABLE))
            db_rollback_after_error(context->dbs[side]);
    }
    in_flight_changes_release(&comparison.in_flight);
    row_filters_release(&comparison.row_filters);
    return ok;
}

bool table_comparison_run(struct verify_context *context, const struct table_identity *table,
                          struct table_result *result, struct comparison_lag *lag,
                          struct error *err)
{
    struct backoff backoff = backoff_new(INITIAL_RETRY_DELAY_MS, MAX_RETRY_DELAY_MS);

    for (int attempt = 1; !try_comparison(context, table, result, lag, err); attempt++) {
        if (!error_has_sqlstate(err, SQLSTATE_SNAPSHOT_UNUSABLE) || attempt == MAX_ATTEMPTS)
            return false;
        log_verbose("%s; comparing it again", err->message);
        error_clear(err);
        if (!backoff_sleep(&backoff, err))
            return false;
    }
    return true;
}

bool table_comparison_wait_for_target(const struct verify_context *context,
                                      const struct table_schema *table, lsn_t lsn,
                                      struct error *err)
{
    const struct verify_options *options = context->options;
    int64_t last_advance_ms = clock_get_monotonic_ms();
    int64_t last_active_ms = last_advance_ms;
    lsn_t reached_lsn = LSN_NONE;

    do {
        struct stored_table_status status;
        struct slot slot;

        if (!read_target_status(context, table, &status, err))
            return false;
        if (status.position >= lsn && !status.is_backfilling)
            return true;
        if (!slot_read(context->dbs[SIDE_SOURCE], options->slot, &slot, err))
            return false;

        int64_t now_ms = clock_get_monotonic_ms();

        if (status.position > reached_lsn)
            last_advance_ms = last_active_ms = now_ms;
        if (slot.active_pid)
            last_active_ms = now_ms;
        reached_lsn = status.position;
        if (now_ms - last_active_ms >= INACTIVE_SLOT_TIMEOUT_MS) {
            error_set(err, STATUS_RETRY,
                      "the target is behind, and no stream is running on slot \"%s\"",
                      options->slot);
            return error_hint(err, "Let the pipeline catch up, and compare again. Between the runs "
                                   "of a scheduled pipeline, use --allow-pending.");
        }
        if (now_ms - last_advance_ms >= options->timeout_ms) {
            error_set(err, STATUS_RETRY, "the target is behind, and has not moved for %s",
                      format_duration(options->timeout_ms).text);
            return error_hint(err, "\"pgcdc-lag --target\" shows the cause. To wait longer, raise "
                                   "--timeout.");
        }
    } while (wait_sleep(TARGET_POLL_INTERVAL_MS, err));
    return false;
}
