#include "capture/snapshot/snapshot.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/backoff.h"
#include "base/invariant.h"
#include "base/log.h"
#include "capture/snapshot/copy.h"
#include "capture/snapshot/recheck.h"
#include "capture/snapshot/sequences.h"
#include "capture/table_query.h"
#include "capture/writer_setup.h"

enum {
    MAX_RECHECKS = 3,
    INITIAL_RETRY_DELAY_MS = 40,
    MAX_RETRY_DELAY_MS = 1280,
    DEFAULT_STALL_TIMEOUT_MS = 60000,
};

struct snapshot {
    struct snapshot_request request;
    struct snapshot_session sessions[SNAPSHOT_MAX_JOBS]; /* the first one is the leader */
    size_t session_count;
    bool has_lost_follower;
    char *exported_name; /* by which followers import the snapshot; NULL with one job */
    struct snapshot_point point;
    struct catalog_snapshot tables; /* as of `point` */
    struct row_filters row_filters;
    struct snapshot_plan plan;
    struct change_source next_source; /* of the next row */
    struct progress progress;
    bool has_progress;
};

/* Releases everything except the request. */
static void reset_snapshot(struct snapshot *snapshot)
{
    for (size_t i = 0; i < snapshot->session_count; i++)
        snapshot_session_close(&snapshot->sessions[i]);
    free(snapshot->exported_name);
    snapshot_plan_release(&snapshot->plan);
    catalog_snapshot_release(&snapshot->tables);
    row_filters_release(&snapshot->row_filters);
    *snapshot = (struct snapshot){.request = snapshot->request};
}

void snapshot_close(struct snapshot *snapshot)
{
    if (snapshot)
        reset_snapshot(snapshot);
    free(snapshot);
}

/* Returns a new connected session, or NULL on failure. */
static struct snapshot_session *add_session(struct snapshot *snapshot, struct error *err)
{
    const struct snapshot_request *request = &snapshot->request;

    ASSERT(snapshot->session_count < SNAPSHOT_MAX_JOBS);

    struct snapshot_session *session = &snapshot->sessions[snapshot->session_count++];

    return snapshot_session_connect(session, request->catalog->db, request->writer_options, err)
               ? session
               : NULL;
}

static struct table_copy_input get_copy_input(const struct snapshot *snapshot, size_t index)
{
    return (struct table_copy_input){
        .schema = snapshot->plan.schemas[index],
        .scan = &snapshot->plan.tables[index],
        .row_filters = &snapshot->row_filters,
        .where = snapshot->request.where,
        .sessions = snapshot->sessions,
        .session_count = 1,
    };
}

static bool check_merge_keys(const struct snapshot *snapshot, struct error *err)
{
    for (size_t i = 0; snapshot->request.merge && i < snapshot->plan.table_count; i++)
        if (!table_query_require_key(snapshot->plan.schemas[i], "merge", err))
            return error_hint(err, "Copy the whole table, without --merge or --where: that "
                                   "replaces its rows.");
    return true;
}

/* Reads the tables as of the snapshot's position through `catalog`, and plans their copy. */
static bool plan_snapshot(struct snapshot *snapshot, struct catalog *catalog, struct error *err)
{
    const struct snapshot_request *request = &snapshot->request;
    uint32_t scope = request->table_oids && request->table_oid_count == 1 ? request->table_oids[0]
                                                                          : CATALOG_ALL_TABLES;

    /* Some server versions keep the locks that catalog functions take. */
    return db_execute(catalog->db, "SAVEPOINT planning", DB_NO_ARGS, err) &&
           catalog_read_snapshot_in_transaction(catalog, scope, snapshot->point.commit_lsn,
                                                &snapshot->tables, err) &&
           snapshot_plan_order_tables(&snapshot->plan, catalog->db, &snapshot->tables,
                                      request->table_oids, request->table_oid_count, err) &&
           check_merge_keys(snapshot, err) &&
           snapshot_plan_scans(&snapshot->plan, catalog->db, err) &&
           catalog_read_row_filters(catalog, snapshot->plan.schemas, snapshot->plan.table_count,
                                    &snapshot->row_filters, err) &&
           db_execute(catalog->db, "ROLLBACK TO planning; RELEASE planning", DB_NO_ARGS, err);
}

static bool export_snapshot(struct snapshot *snapshot, struct error *err)
{
    struct db_result *result =
        db_query_row(snapshot->sessions[0].db, "SELECT pg_export_snapshot()", DB_NO_ARGS, err);

    if (!result)
        return false;
    snapshot->exported_name = mem_copy_text(db_get_text(result, 0, 0));
    db_result_free(result);
    return true;
}

/* Connects as many followers as the largest table can keep busy. */
static bool connect_followers(struct snapshot *snapshot, struct error *err)
{
    for (size_t i = 0; i < snapshot->plan.table_count; i++) {
        size_t session_count =
            copy_get_session_count(&snapshot->plan.tables[i], (size_t)snapshot->request.jobs);

        while (snapshot->session_count < session_count)
            if (!add_session(snapshot, err))
                return false;
    }
    return snapshot->session_count == 1 || export_snapshot(snapshot, err);
}

static bool try_open_snapshot(struct snapshot *snapshot, bool rechecks, struct error *err)
{
    const struct catalog *current_catalog = snapshot->request.catalog;
    const struct snapshot_plan *plan = &snapshot->plan;
    struct snapshot_session *leader = add_session(snapshot, err);

    if (!leader || !snapshot_session_begin_leader(leader, current_catalog->publication != NULL,
                                                  &snapshot->point, err))
        return false;

    struct catalog leader_catalog = *current_catalog;

    leader_catalog.db = leader->db;
    leader_catalog.type_cache = NULL;

    bool ok = plan_snapshot(snapshot, &leader_catalog, err) &&
              (!rechecks || snapshot_check_tables_unchanged(plan, current_catalog, err)) &&
              connect_followers(snapshot, err);

    catalog_release(&leader_catalog);
    for (size_t i = 0; ok && i < snapshot->session_count; i++)
        ok = writer_attach_connection(snapshot->sessions[i].writer, snapshot->sessions[i].db, err);
    ok = ok && chunk_scanner_begin(leader->scanner, snapshot->request.stall_timeout_ms, err);
    for (size_t i = 0; ok && snapshot->request.where && i < plan->table_count; i++) {
        struct table_copy_input job = get_copy_input(snapshot, i);

        ok = copy_check_where(&job, err);
    }
    return ok;
}

struct snapshot *snapshot_open(const struct snapshot_request *request, struct error *err)
{
    struct snapshot *snapshot = mem_alloc_zeroed(1, sizeof *snapshot);
    struct backoff backoff = backoff_new(INITIAL_RETRY_DELAY_MS, MAX_RETRY_DELAY_MS);

    snapshot->request = *request;
    snapshot->request.merge |= request->where != NULL;
    snapshot->request.jobs = request->jobs ? request->jobs : 1;
    if (!request->stall_timeout_ms)
        snapshot->request.stall_timeout_ms = DEFAULT_STALL_TIMEOUT_MS;

    /*
     * The last attempt has no recheck, so that a table that keeps changing delays no other. A
     * stream needs none, because its tables need not share a position.
     */
    int recheck_count = request->table_oids ? 0 : MAX_RECHECKS;

    for (int attempt = 1; !try_open_snapshot(snapshot, attempt <= recheck_count, err); attempt++) {
        bool can_retry =
            error_has_sqlstate(err, SQLSTATE_SNAPSHOT_UNUSABLE) && attempt <= MAX_RECHECKS;

        reset_snapshot(snapshot);
        if (can_retry) {
            log_notice("%s; starting the snapshot over", err->message);
            error_clear(err);
        }
        if (!can_retry || !backoff_sleep(&backoff, err)) {
            free(snapshot);
            return NULL;
        }
    }
    snapshot->next_source = (struct change_source){
        .position = {.commit_lsn = snapshot->point.commit_lsn, .lsn = snapshot->point.row_lsn},
        .ts_ms = snapshot->point.time_us / 1000,
    };
    log_verbose("snapshot at " LSN_FORMAT " over %zu connection%s",
                LSN_ARGS(snapshot->point.commit_lsn), snapshot->session_count,
                snapshot->session_count == 1 ? "" : "s");
    return snapshot;
}

lsn_t snapshot_get_position(const struct snapshot *snapshot)
{
    return snapshot->point.commit_lsn;
}

size_t snapshot_get_table_count(const struct snapshot *snapshot)
{
    return snapshot->plan.table_count;
}

const struct table_schema *snapshot_get_table(const struct snapshot *snapshot, size_t index)
{
    ASSERT(index < snapshot->plan.table_count);
    return snapshot->plan.schemas[index];
}

int64_t snapshot_get_table_size(const struct snapshot *snapshot, size_t index)
{
    ASSERT(index < snapshot->plan.table_count);
    return scan_table_get_byte_count(&snapshot->plan.tables[index]);
}

int64_t snapshot_get_estimated_row_count(const struct snapshot *snapshot, size_t index)
{
    ASSERT(index < snapshot->plan.table_count);
    return snapshot->plan.tables[index].estimated_row_count;
}

static void start_progress(struct snapshot *snapshot, const struct event_output *output)
{
    snapshot->has_progress = true;
    progress_init(&snapshot->progress, !isatty(output->fd));
    for (size_t i = 0; i < snapshot->plan.table_count; i++)
        snapshot->progress.expected_row_count += snapshot->plan.tables[i].estimated_row_count;
}

static struct event make_marker(const struct snapshot *snapshot, const struct table_schema *table,
                                enum snapshot_phase phase, int64_t row_count)
{
    struct snapshot_event marker = {
        .phase = phase,
        .nspname = table->nspname,
        .relname = table->relname,
        .lsn = snapshot->point.commit_lsn,
        .row_lsn = snapshot->point.row_lsn,
        .id = snapshot->point.time_us,
        .merge = snapshot->request.merge,
        .row_count = row_count,
    };

    return (struct event){EVENT_SNAPSHOT, .snapshot = marker};
}

/*
 * Runs `job` over as many sessions as it can keep busy. A follower has a transaction only for that
 * time, so it cannot reach the stall timeout while the leader copies small tables.
 */
static bool run_copy_job(struct snapshot *snapshot, struct table_copy_input *job,
                         struct event_output *output, struct error *err)
{
    size_t session_count = copy_get_session_count(job->scan, (size_t)snapshot->request.jobs);
    bool ok = chunk_scanner_check_timeout(snapshot->sessions[0].scanner, err);

    /* A follower that has reached the timeout has lost its connection. */
    while (ok && job->session_count < session_count && !snapshot->has_lost_follower)
        ok = snapshot_session_begin_follower(&snapshot->sessions[job->session_count++],
                                             snapshot->exported_name,
                                             snapshot->request.stall_timeout_ms, err);
    ok = ok && copy_write_rows(job, &snapshot->next_source, &snapshot->progress, output, err);
    for (size_t i = 1; i < job->session_count; i++) {
        struct error ignored = {0};

        if ((ok || error_has_sqlstate(err, SQLSTATE_SNAPSHOT_UNUSABLE)) &&
            !db_execute(snapshot->sessions[i].db, "ROLLBACK", DB_NO_ARGS, &ignored))
            snapshot->has_lost_follower = true;
        error_clear(&ignored);
    }
    if (!ok && error_has_sqlstate(err, "40001"))
        error_hint(err, "On a standby, turn on hot_standby_feedback or raise "
                        "max_standby_streaming_delay.");
    return ok;
}

bool snapshot_copy_table_part(struct snapshot *snapshot, size_t index,
                              const struct snapshot_table_options *options,
                              struct event_output *output, struct error *err)
{
    ASSERT(index < snapshot->plan.table_count);

    const struct table_schema *schema = snapshot->plan.schemas[index];
    struct event begin_marker = make_marker(snapshot, schema, SNAPSHOT_PHASE_BEGIN, 0);
    struct table_copy_input job = get_copy_input(snapshot, index);
    struct progress *progress = &snapshot->progress;

    if (!snapshot->has_progress)
        start_progress(snapshot, output);
    /* A stream, which lists the tables, logs their copies itself. */
    progress_begin_table(progress, schema->label, job.scan->estimated_row_count,
                         !snapshot->request.table_oids);
    job.begin_marker = &begin_marker;
    job.options = *options;
    if (!run_copy_job(snapshot, &job, output, err))
        return false;

    int64_t row_count = progress->table_row_count;
    struct event end_marker = make_marker(snapshot, schema, SNAPSHOT_PHASE_END, row_count);

    progress->expected_row_count += row_count - job.scan->estimated_row_count;
    event_output_add_event(output, &end_marker);
    progress_end_table(progress);
    if (!event_output_flush_if_full(output, err))
        return false;
    if (index + 1 == snapshot->plan.table_count)
        progress_print_totals(progress, "copied");
    return true;
}

bool snapshot_copy_table(struct snapshot *snapshot, size_t index, struct event_output *output,
                         struct error *err)
{
    return snapshot_copy_table_part(snapshot, index, &(struct snapshot_table_options){0}, output,
                                    err);
}

bool snapshot_copy_sequences(struct snapshot *snapshot, struct event_output *output,
                             struct error *err)
{
    const struct catalog *catalog = snapshot->request.catalog;

    return sequences_write_values(catalog->db, &snapshot->tables, catalog->selection, output, err);
}
