/* Queries the source's slots and statistics and the target's progress, and assembles the report. */
#include "tools/lag/collector.h"

#include <stdlib.h>

#include "base/wait.h"
#include "pg/publication_plan.h"
#include "tools/lag/classifier.h"
#include "tools/lag/pipeline.h"
#include "tools/slot/scope.h"

#define SQL_AGE_MS(time) "(1000 * extract(epoch FROM clock_timestamp() - " time "))::int8"

/* Lists the WAL segments with their first LSN, as a number, their size and modification time. */
#define SQL_SEGMENTS                                                                    \
    "SELECT (('x' || substr(name, 9, 8))::bit(32)::int8 * 4294967296::numeric +"        \
    "  ('x' || substr(name, 17, 8))::bit(32)::int8 * bytes) first, bytes, modification" \
    " FROM pg_ls_waldir(), pg_size_bytes(current_setting('wal_segment_size')) bytes"    \
    " WHERE name ~ '^[0-9A-F]{24}$'"
#define SQL_NO_SEGMENTS "SELECT 0 first, 0 bytes, now() modification WHERE false"

/* clang-format off */
/*
 * The segment that contains a slot's position was last written after that position, so its age is a
 * lower bound of the lag. Its modification time is truncated to seconds, so one is subtracted.
 */
#define SQL_ACTIVITY(segments)                                                                    \
    "WITH segment AS MATERIALIZED (" segments ") SELECT slot_name, spill_txns, spill_count,"      \
    " spill_bytes, a.usename, host(a.client_addr), nullif(a.application_name, ''), wait_event,"   \
    " sent_lsn, (1000 * extract(epoch FROM r.flush_lag))::int8,"                                  \
    " (SELECT " SQL_AGE_MS("max(modification)") " - 1000 FROM segment"                            \
    "  WHERE position >= first AND position < first + bytes)"                                     \
    " FROM (SELECT *, coalesce(confirmed_flush_lsn, restart_lsn) - '0/0' AS position"             \
    "  FROM pg_replication_slots) s LEFT JOIN pg_stat_replication_slots USING (slot_name)"        \
    " LEFT JOIN pg_stat_activity a ON a.pid = active_pid"                                         \
    " LEFT JOIN pg_stat_replication r ON r.pid = active_pid"

/* Returns one row: the system id, two settings, and the oldest transaction, whose columns may all be null. */
static const char SQL_SERVER[] =
    "SELECT (pg_control_system()).system_identifier,"
    " pg_is_in_recovery(), pg_size_bytes(current_setting('max_slot_wal_keep_size')), t.*"
    " FROM (SELECT) one_row LEFT JOIN (SELECT pid, NULL gid, age(backend_xid) xid_age,"
    "  " SQL_AGE_MS("xact_start") ", usename, datname, nullif(application_name, ''), state"
    "  FROM pg_stat_activity WHERE backend_xid IS NOT NULL UNION ALL"
    "  SELECT NULL, gid, age(transaction), " SQL_AGE_MS("prepared") ", owner, database, NULL,"
    "  'prepared' FROM pg_prepared_xacts ORDER BY xid_age DESC LIMIT 1) t ON true";
/* clang-format on */

enum activity_column {
    ACTIVITY_SLOT_NAME,
    ACTIVITY_SPILL_TXNS,
    ACTIVITY_SPILL_COUNT,
    ACTIVITY_SPILL_BYTES,
    ACTIVITY_USER,
    ACTIVITY_CLIENT_ADDRESS,
    ACTIVITY_APPLICATION,
    ACTIVITY_WAIT_EVENT,
    ACTIVITY_SENT_LSN,
    ACTIVITY_FLUSH_LAG_MS,
    ACTIVITY_SEGMENT_AGE_MS,
};

enum lag_server_column {
    SERVER_SYSTEM_ID,
    SERVER_IS_STANDBY,
    SERVER_MAX_SLOT_WAL_KEEP_BYTES,
    TRANSACTION_PID,
    TRANSACTION_GID,
    TRANSACTION_XID_AGE,
    TRANSACTION_AGE_MS,
    TRANSACTION_USER,
    TRANSACTION_DATABASE,
    TRANSACTION_APPLICATION,
    TRANSACTION_STATE,
};

/* The source at one moment. It is zeroed if there is none. */
struct source_sample {
    struct slot_list slots;
    struct db_result *activity; /* of SQL_ACTIVITY */
    struct db_result *server;   /* of SQL_SERVER */
    struct stage_list stages;
};

struct lag_collector {
    const struct lag_options *options;
    struct db *source;
    struct db *target;
    struct error target_error; /* why `target` could not be opened or read */
    bool has_warned_of_stages;
    struct slot_history history;
    struct source_sample current;
    struct source_sample previous;
    struct lag_report report;                   /* borrows from `current` */
    struct open_transaction oldest_transaction; /* of the report */
};

static void release_sample(struct source_sample *sample)
{
    slot_list_release(&sample->slots);
    db_result_free(sample->activity);
    db_result_free(sample->server);
    free(sample->stages.items);
    *sample = (struct source_sample){0};
}

static void release_report(struct lag_report *report)
{
    for (size_t i = 0; i < report->row_count; i++) {
        struct lag_row *row = &report->rows[i];

        for (int64_t k = 0; k < row->unpublished_table_count; k++) {
            free(row->unpublished_tables[k].name);
            free(row->unpublished_tables[k].reason);
            free(row->unpublished_tables[k].message);
        }
        free(row->unpublished_tables);
        free(row->cause);
    }
    free(report->rows);
    *report = (struct lag_report){0};
}

static void close_connection(struct db **db)
{
    db_close(*db);
    *db = NULL;
}

struct lag_collector *lag_collector_new(const struct lag_options *options)
{
    struct lag_collector *collector = mem_alloc_zeroed(1, sizeof *collector);

    collector->options = options;
    return collector;
}

void lag_collector_free(struct lag_collector *collector)
{
    close_connection(&collector->source);
    close_connection(&collector->target);
    error_clear(&collector->target_error);
    slot_history_release(&collector->history);
    release_report(&collector->report);
    release_sample(&collector->current);
    release_sample(&collector->previous);
    free(collector);
}

/*
 * Sets statement_timeout, so that no query keeps running after pgcdc-lag has timed out. Returns
 * `db`, which may be NULL; on failure closes it and returns NULL.
 */
static struct db *set_statement_timeout(struct db *db, int64_t timeout_ms, struct error *err)
{
    char *sql = mem_format("SET statement_timeout = %" PRId64, timeout_ms);

    if (db && !db_execute(db, sql, DB_NO_ARGS, err))
        close_connection(&db);
    free(sql);
    return db;
}

bool lag_collector_connect(struct lag_collector *collector, struct error *err)
{
    const struct lag_options *options = collector->options;
    struct error *target_error = &collector->target_error;

    if (!collector->source)
        collector->source = set_statement_timeout(db_connect(&options->source, DB_ORDINARY, err),
                                                  options->timeout_ms, err);
    if (collector->source && !collector->target && options->target.dbname &&
        !options->helper.program) {
        error_clear(target_error);
        /* The target gets half the timeout, so that the source is reported even if it hangs. */
        collector->target =
            set_statement_timeout(target_state_connect(&options->target, target_error),
                                  options->timeout_ms / 2, target_error);
    }
    return collector->source != NULL;
}

static struct db_result *query_activity(struct db *db, struct error *err)
{
    struct db_result *result = db_query(db, SQL_ACTIVITY(SQL_SEGMENTS), DB_NO_ARGS, err);

    /* A role without pg_monitor may not call pg_ls_waldir(), but still gets the sizes. */
    if (!result && error_has_sqlstate(err, "42501")) {
        error_clear(err);
        result = db_query(db, SQL_ACTIVITY(SQL_NO_SEGMENTS), DB_NO_ARGS, err);
    }
    return result;
}

/* An unreadable status directory must not prevent the report of the slots. */
static void read_stages(struct lag_collector *collector)
{
    struct source_sample *sample = &collector->current;
    struct error err = {0};

    if (!lag_pipeline_read_stages(collector->options,
                                  db_get_text(sample->server, 0, SERVER_SYSTEM_ID), &sample->slots,
                                  &sample->stages, &err) &&
        !collector->has_warned_of_stages) {
        collector->has_warned_of_stages = true;
        error_warn(&err);
    }
    error_clear(&err);
}

bool lag_collector_has_sample(const struct lag_collector *collector)
{
    return collector->current.server != NULL;
}

bool lag_collector_read_sample(struct lag_collector *collector, size_t *slot_count,
                               struct error *err)
{
    struct source_sample *sample = &collector->current;

    release_report(&collector->report);
    release_sample(&collector->previous);
    collector->previous = *sample;
    *sample = (struct source_sample){0};
    if (slot_history_observe(&collector->history, collector->source, &sample->slots, err) &&
        (sample->activity = query_activity(collector->source, err)) &&
        (sample->server = db_query_row(collector->source, SQL_SERVER, DB_NO_ARGS, err))) {
        read_stages(collector);
        *slot_count = sample->slots.count;
        return true;
    }
    release_sample(sample);
    close_connection(&collector->source);
    return false;
}

/* Returns an integer field, or SLOT_UNKNOWN for SQL's NULL. */
static int64_t get_nullable_int(const struct db_result *result, int row, int column)
{
    return db_get_text(result, row, column) ? db_get_int(result, row, column) : SLOT_UNKNOWN;
}

static struct slot_activity parse_activity(const struct db_result *result, int row)
{
    return (struct slot_activity){
        .spill_txns = get_nullable_int(result, row, ACTIVITY_SPILL_TXNS),
        .spill_count = get_nullable_int(result, row, ACTIVITY_SPILL_COUNT),
        .spill_bytes = get_nullable_int(result, row, ACTIVITY_SPILL_BYTES),
        .user = db_get_text(result, row, ACTIVITY_USER),
        .client_address = db_get_text(result, row, ACTIVITY_CLIENT_ADDRESS),
        .application = db_get_text(result, row, ACTIVITY_APPLICATION),
        .wait_event = db_get_text(result, row, ACTIVITY_WAIT_EVENT),
        .sent_lsn = db_get_lsn(result, row, ACTIVITY_SENT_LSN),
        .flush_lag_ms = get_nullable_int(result, row, ACTIVITY_FLUSH_LAG_MS),
        .segment_age_ms = get_nullable_int(result, row, ACTIVITY_SEGMENT_AGE_MS),
    };
}

static struct slot_sample get_slot_sample(const struct source_sample *source, const char *slot_name)
{
    struct slot_sample sample = {.activity = {.spill_txns = SLOT_UNKNOWN,
                                              .spill_count = SLOT_UNKNOWN,
                                              .spill_bytes = SLOT_UNKNOWN,
                                              .flush_lag_ms = SLOT_UNKNOWN,
                                              .segment_age_ms = SLOT_UNKNOWN}};

    for (size_t i = 0; i < source->slots.count; i++)
        if (strcmp(source->slots.items[i].name, slot_name) == 0)
            sample.slot = &source->slots.items[i];
    for (int row = 0; sample.slot && row < db_get_row_count(source->activity); row++)
        if (strcmp(db_get_text(source->activity, row, ACTIVITY_SLOT_NAME), slot_name) == 0)
            sample.activity = parse_activity(source->activity, row);
    return sample;
}

/* Fills the members of the report that describe the whole server. */
static void report_server(struct lag_collector *collector)
{
    const struct db_result *result = collector->current.server;
    struct lag_report *report = &collector->report;

    report->timestamp_ms = collector->history.now_ms;
    report->is_standby = db_get_bool(result, 0, SERVER_IS_STANDBY);
    report->max_slot_wal_keep_bytes = db_get_int(result, 0, SERVER_MAX_SLOT_WAL_KEEP_BYTES);
    if (!db_get_text(result, 0, TRANSACTION_XID_AGE))
        return;
    collector->oldest_transaction = (struct open_transaction){
        .pid = get_nullable_int(result, 0, TRANSACTION_PID),
        .gid = db_get_text(result, 0, TRANSACTION_GID),
        .xid_age = db_get_int(result, 0, TRANSACTION_XID_AGE),
        .age_ms = get_nullable_int(result, 0, TRANSACTION_AGE_MS),
        .user = db_get_text(result, 0, TRANSACTION_USER),
        .database = db_get_text(result, 0, TRANSACTION_DATABASE),
        .application = db_get_text(result, 0, TRANSACTION_APPLICATION),
        .state = db_get_text(result, 0, TRANSACTION_STATE),
    };
    report->oldest_transaction = &collector->oldest_transaction;
}

static bool is_worse(const struct lag_row *a, const struct lag_row *b)
{
    if (a->state != b->state)
        return a->state < b->state;
    return lag_get_or_zero(a->common.retained_bytes) > lag_get_or_zero(b->common.retained_bytes);
}

static bool has_row(const struct lag_report *report, const char *slot_name)
{
    for (size_t i = 0; i < report->row_count; i++)
        if (strcmp(report->rows[i].slot_name, slot_name) == 0)
            return true;
    return false;
}

/* Inserts `row` after the last row that is not better. */
static void insert_row(struct lag_report *report, struct lag_row row)
{
    size_t index = report->row_count++;

    for (; index > 0 && is_worse(&row, &report->rows[index - 1]); index--)
        report->rows[index] = report->rows[index - 1];
    report->rows[index] = row;
    /* The slots share one WAL, so the total is what the oldest of them retains. */
    if (row.common.retained_bytes > report->total_retained_bytes)
        report->total_retained_bytes = row.common.retained_bytes;
}

/* Adds a row to the report for each slot that --slot names, or else for each slot of the source. */
static void report_slots(struct lag_collector *collector, const struct feed_progress_list *feeds)
{
    const struct text_list *named = &collector->options->slots;
    const struct slot_list *slots = &collector->current.slots;
    struct lag_report *report = &collector->report;
    size_t count = named->count ? named->count : slots->count;

    report->rows = mem_alloc_zeroed(count, sizeof *report->rows);
    for (size_t i = 0; i < count; i++) {
        const char *slot_name = named->count ? named->items[i] : slots->items[i].name;
        struct lag_observation observation = {
            .slot_name = slot_name,
            .current = get_slot_sample(&collector->current, slot_name),
            .previous = get_slot_sample(&collector->previous, slot_name),
            .history = &collector->history,
            .oldest_transaction = report->oldest_transaction,
            .feed = feed_progress_list_find(feeds, slot_name),
            .stages = lag_pipeline_get_slot_stages(&report->stages, slot_name),
            .local_time_ms = clock_get_wall_ms(),
        };

        if (!has_row(report, slot_name))
            insert_row(report, lag_classify_slot(&observation, collector->options));
    }
}

static void copy_unpublished_tables(struct lag_row *row, const struct publication_plan *plan)
{
    row->unpublished_table_count = 0;
    row->unpublished_tables = mem_alloc_zeroed(plan->count, sizeof *row->unpublished_tables);
    for (size_t i = 0; i < plan->count; i++) {
        const struct publication_plan_item *item = &plan->items[i];

        if (item->reason)
            row->unpublished_tables[row->unpublished_table_count++] =
                (struct lag_unpublished_table){.name = mem_copy_text(item->name),
                                               .reason = mem_copy_text(item->reason),
                                               .message = plan_item_describe(item)};
    }
}

/* Fills the unpublished tables of `row`, if its slot's publication has a recorded selection. */
static bool read_unpublished_tables(struct db *db, struct lag_row *row, struct error *err)
{
    struct publication_plan plan = {0};
    char *publication = scope_find_publication(db, row->slot_name, NULL, err);
    bool ok = publication && publication_plan_read(db, publication, NULL, &plan, err);

    if (ok && plan.selection_text)
        copy_unpublished_tables(row, &plan);
    publication_plan_release(&plan);
    free(publication);
    /* One damaged recorded selection must not prevent the report of all slots. */
    if (!ok && err->status == STATUS_PERMANENT) {
        error_warn(err);
        return true;
    }
    return ok;
}

/* Reads the feeds of the target, if it is connected, and returns its status. */
static enum lag_target_status read_target(struct lag_collector *collector,
                                          struct feed_progress_list *feeds)
{
    const struct lag_options *options = collector->options;

    if (!options->target.dbname)
        return LAG_TARGET_NOT_GIVEN;
    if (options->helper.program) {
        error_clear(&collector->target_error);
        return target_helper_read_progress(&options->helper, collector->source,
                                           options->timeout_ms / 2, feeds, &collector->target_error)
                   ? LAG_TARGET_UP
                   : LAG_TARGET_DOWN;
    }
    if (collector->target && target_state_read_progress(collector->source, collector->target, feeds,
                                                        &collector->target_error))
        return LAG_TARGET_UP;
    close_connection(&collector->target);
    return LAG_TARGET_DOWN;
}

const struct lag_report *lag_collector_read_report(struct lag_collector *collector,
                                                   struct error *err)
{
    struct lag_report *report = &collector->report;
    struct feed_progress_list feeds = {0};
    size_t slot_count;

    if (!lag_collector_read_sample(collector, &slot_count, err))
        return NULL;
    slot_history_try_save(&collector->history);
    /* The target is read after the slots, or it could appear to be behind its slot. */
    report->target_status = read_target(collector, &feeds);
    report_server(collector);
    report->stages = collector->current.stages;
    report_slots(collector, &feeds);
    feed_progress_list_release(&feeds);
    for (size_t i = 0; i < report->row_count; i++) {
        const struct slot *slot = report->rows[i].common.slot;

        if (slot && slot->is_in_current_database &&
            !read_unpublished_tables(collector->source, &report->rows[i], err)) {
            close_connection(&collector->source);
            return NULL;
        }
    }
    if (collector->target_error.message)
        error_move(err, &collector->target_error);
    return report;
}
