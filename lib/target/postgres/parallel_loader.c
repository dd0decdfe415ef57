/* Finds the runs of snapshot rows in a batch, and assigns slices of them to workers. */
#include "target/postgres/parallel_loader.h"

#include <stdlib.h>

#include "apply/table_set.h"
#include "base/log.h"
#include "base/units.h"
#include "target/postgres/dialect.h"
#include "target/postgres/load_worker.h"
#include "target/postgres/many_partitions.h"
#include "target/postgres/prefetch_pool.h"

enum {
    /* Less input than this is not worth a transaction of its own. */
    MIN_SLICE_BYTES = 64 * KIB,
    /* The workers leave this many connections free. */
    RESERVED_CONNECTIONS = 4,
    /* Each worker keeps an origin of its own, and a server has room for 10 by default. */
    MAX_WORKERS_WITH_ORIGIN = 3,
    MAX_SKIPPED_RUNS = 64,
};

/* Consecutive changes of a batch. */
struct change_range {
    struct row_change **changes;
    size_t count;
};

/* The next runs of a table that no worker could write go to the main connection alone. */
struct table_backoff {
    const struct target_table *table;
    unsigned run_count; /* doubles with each failure */
    unsigned remaining_run_count;
};

struct parallel_loader {
    struct postgres_session *session;
    const struct postgres_options *options;
    struct batch_writer *writer;
    struct key_change_buffer *key_change_buffer;
    bool is_enabled;

    struct load_worker *workers[POSTGRES_MAX_JOBS];
    size_t worker_count;
    bool has_chosen_worker_count; /* since the last disconnect */
    bool has_reported_shortage;

    /* These describe the main transaction. */
    const struct target_table *snapshot_table;
    struct table_backoff backoff;
    int64_t revision_count; /* that workers have committed; 0 only if they have committed nothing */
};

struct parallel_loader *parallel_loader_new(struct postgres_session *session,
                                            const struct postgres_options *options,
                                            struct batch_writer *writer,
                                            struct key_change_buffer *key_change_buffer)
{
    struct parallel_loader *loader = mem_alloc_zeroed(1, sizeof *loader);
    const struct apply_policy *policy = session->policy;

    *loader = (struct parallel_loader){
        .session = session,
        .options = options,
        .writer = writer,
        .key_change_buffer = key_change_buffer,
        .is_enabled = options->job_count > 1 && policy->metadata_kind == METADATA_NONE &&
                      !policy->shares_tables,
    };
    return loader;
}

void parallel_loader_disconnect(struct parallel_loader *loader)
{
    while (loader->worker_count)
        load_worker_free(loader->workers[--loader->worker_count]);
    loader->has_chosen_worker_count = false;
}

void parallel_loader_disconnect_if_idle(struct parallel_loader *loader, const struct ledger *ledger)
{
    for (size_t i = 0; loader->has_chosen_worker_count && i < ledger->table_count; i++)
        if (ledger->tables[i]->copy.phase == COPY_LOADING && !ledger->tables[i]->stale_reason)
            return;
    parallel_loader_disconnect(loader);
}

void parallel_loader_free(struct parallel_loader *loader)
{
    parallel_loader_disconnect(loader);
    free(loader);
}

static void report_shortage(struct parallel_loader *loader, const char *cause)
{
    if (!loader->has_reported_shortage)
        log_notice("loading over fewer than %" PRId64 " connections: %s",
                   loader->options->job_count, cause);
    loader->has_reported_shortage = true;
}

/* Creates as many workers as --jobs and the server's free connections allow, once for each load. */
static bool create_workers(struct parallel_loader *loader, struct error *err)
{
    const struct target_connection *connection = loader->session->connection;
    int64_t count = loader->options->job_count - 1;
    struct prefetch_capacity capacity;

    if (loader->has_chosen_worker_count)
        return true;
    if (!prefetch_read_capacity(connection->db, &capacity, err))
        return false;
    if (connection->origin && count > MAX_WORKERS_WITH_ORIGIN)
        count = MAX_WORKERS_WITH_ORIGIN;
    if (count > capacity.free_connections - RESERVED_CONNECTIONS) {
        count = capacity.free_connections - RESERVED_CONNECTIONS;
        report_shortage(loader, "the target has too few free ones");
    }
    while ((int64_t)loader->worker_count < count)
        loader->workers[loader->worker_count++] = load_worker_new(connection, loader->options);
    loader->has_chosen_worker_count = true;
    return true;
}

/* Sets the feed and the main transaction in `entry`. The query also completes earlier writes. */
static bool identify_main_transaction(const struct parallel_loader *loader,
                                      struct load_entry *entry, struct error *err)
{
    const struct postgres_session *session = loader->session;
    struct db_result *result =
        db_query_prepared(session->connection->db, "SELECT txid_current()", DB_NO_ARGS, err);

    if (!result)
        return false;
    entry->feed_id = postgres_store_get_feed_id(session->store);
    /* The versions of the feed's row cannot be pruned while the main transaction lasts. */
    entry->increments_revision = !loader->revision_count;
    entry->main_xid = db_get_int(result, 0, 0);
    db_result_free(result);
    return true;
}

/*
 * Waits for the worker at `index`, and returns true if its job has committed. If that is unknown,
 * it sets `err` unless that is set already. A worker that cannot connect is replaced by the last.
 */
static bool finish_job(struct parallel_loader *loader, size_t index, const struct load_entry *entry,
                       struct error *err)
{
    struct error cause = {0};
    enum load_outcome outcome = load_worker_finish(loader->workers[index], &cause);

    if (outcome == LOAD_COMMITTED) {
        loader->revision_count += entry->increments_revision;
    } else if (outcome == LOAD_IN_DOUBT || cause.interrupted) {
        error_context(&cause, "could not load table %s", entry->table_name);
        if (!err->status)
            error_move(err, &cause);
    } else if (outcome == LOAD_NOT_CONNECTED) {
        report_shortage(loader, cause.message);
        load_worker_free(loader->workers[index]);
        loader->workers[index] = loader->workers[--loader->worker_count];
    } else {
        log_verbose("a worker could not write table %s: %s", entry->table_name, cause.message);
    }
    error_clear(&cause);
    return outcome == LOAD_COMMITTED;
}

/* Returns the statements of `script` that are not prerequisites, which the caller frees. */
static char *join_statements(const struct ddl_script *script)
{
    struct buf sql = {0};

    for (size_t i = 0; i < script->statement_count; i++)
        if (!script->statements[i].is_prerequisite)
            buf_printf(&sql, "%s;", script->statements[i].alternatives[0]);
    return buf_detach(&sql);
}

/* An autovacuum of the committed rows would delay the table's key. */
static bool lock_out_autovacuum(struct db *db, const char *table_name, struct error *err)
{
    char *sql = mem_format("LOCK ONLY %s IN SHARE UPDATE EXCLUSIVE MODE", table_name);
    bool ok = db_execute(db, sql, DB_NO_ARGS, err);

    free(sql);
    return ok;
}

bool parallel_loader_create_table(struct parallel_loader *loader, struct table_name name,
                                  const struct ddl_script *script, bool *is_created,
                                  struct error *err)
{
    struct load_job job = {.entry.creates_table = true};

    *is_created = false;
    if (!loader->is_enabled || !create_workers(loader, err) || !loader->worker_count ||
        !identify_main_transaction(loader, &job.entry, err))
        return !err->status;

    char *table_name = postgres_quote_qualified(name.nspname, name.relname);
    char *sql = join_statements(script);

    job.entry.table_name = table_name;
    job.create_sql = sql;
    log_verbose("%s", sql);
    load_worker_start(loader->workers[0], &job);
    *is_created = finish_job(loader, 0, &job.entry, err);
    if (*is_created)
        lock_out_autovacuum(loader->session->connection->db, table_name, err);
    free(sql);
    free(table_name);
    return !err->status;
}

void parallel_loader_set_snapshot_table(struct parallel_loader *loader,
                                        const struct target_table *table)
{
    loader->snapshot_table = table;
}

/* Has the main connection write `range` as a batch of its own, by linking its changes anew. */
static bool write_range(struct parallel_loader *loader, struct change_range range,
                        struct error *err)
{
    struct change_batch batch = {.changes = range.changes, .count = range.count};
    size_t table_capacity = 0;

    for (size_t i = 0; i < range.count; i++)
        range.changes[i]->table->change_count = 0;
    for (size_t i = 0; i < range.count; i++)
        change_batch_link_change(&batch, &table_capacity, range.changes[i]);

    bool ok =
        !range.count || batch_writer_write(loader->writer, &batch, loader->key_change_buffer, err);

    free(batch.tables);
    return ok;
}

/* Returns the slice at `index` of `slice_count` equal ones. */
static struct change_range get_slice(struct change_range rows, size_t index, size_t slice_count)
{
    size_t start = rows.count * index / slice_count;

    return (struct change_range){rows.changes + start,
                                 rows.count * (index + 1) / slice_count - start};
}

static void update_backoff(struct table_backoff *backoff, const struct target_table *table,
                           bool has_succeeded)
{
    if (has_succeeded || backoff->table != table)
        *backoff = (struct table_backoff){.table = table};
    if (!has_succeeded && backoff->run_count < MAX_SKIPPED_RUNS)
        backoff->run_count = backoff->run_count ? 2 * backoff->run_count : 1;
    backoff->remaining_run_count = backoff->run_count;
}

/* Returns true, and counts the run, if the workers must skip this run of `table`. */
static bool consume_backoff(struct table_backoff *backoff, const struct target_table *table)
{
    if (backoff->table != table || !backoff->remaining_run_count)
        return false;
    backoff->remaining_run_count--;
    return true;
}

/* Writes `rows`, which are of one table, over the main connection and `worker_count` workers. */
static bool load_rows(struct parallel_loader *loader, struct change_range rows, size_t worker_count,
                      struct error *err)
{
    const struct target_table *table = rows.changes[0]->table;
    const struct bound_table *bound = bound_table_get(table);
    struct load_job job = {.entry = {.table_name = bound->name, .table_state_id = table->state->id},
                           .table = bound};
    bool is_committed[POSTGRES_MAX_JOBS];
    bool has_any_commit = false;

    if (!identify_main_transaction(loader, &job.entry, err))
        return false;
    for (size_t i = 0; i < worker_count; i++) {
        struct change_range slice = get_slice(rows, i + 1, worker_count + 1);

        job.rows = slice.changes;
        job.entry.row_count = (int64_t)slice.count;
        load_worker_start(loader->workers[i], &job);
    }
    write_range(loader, get_slice(rows, 0, worker_count + 1), err);
    for (size_t i = worker_count; i-- > 0;)
        is_committed[i] = finish_job(loader, i, &job.entry, err);
    for (size_t i = 0; !err->status && i < worker_count; i++) {
        has_any_commit |= is_committed[i];
        if (!is_committed[i])
            write_range(loader, get_slice(rows, i + 1, worker_count + 1), err);
    }
    update_backoff(&loader->backoff, table, has_any_commit);
    return !err->status;
}

/* Returns true if COPY alone writes the snapshot rows of `table` correctly, or else fails. */
static bool can_load_in_parallel(const struct parallel_loader *loader,
                                 const struct target_table *table)
{
    const struct bound_table *bound = bound_table_get(table);
    bool has_column = false;

    for (size_t i = 0; !has_column && i < bound->schema->column_count; i++)
        has_column = !bound->columns[i].is_skipped;
    return (table == loader->snapshot_table || table->state->copy.phase == COPY_LOADING) &&
           (bound->load_destination || bound->has_unique_key || !bound->schema->key_count) &&
           has_column && !table->resync_reason && !bound->staging_table && !bound->has_triggers &&
           !bound->needs_value_check && bound->relation->partition_count <= MAX_LOCKED_PARTITIONS;
}

/* Returns the snapshot rows of one table from `index` on, and sets *byte_count to their size. */
static struct change_range find_row_run(const struct change_batch *batch, size_t index,
                                        size_t *byte_count)
{
    struct change_range run = {batch->changes + index, 0};

    *byte_count = 0;
    while (index + run.count < batch->count && run.changes[run.count]->op == 'r' &&
           run.changes[run.count]->table == run.changes[0]->table)
        *byte_count += run.changes[run.count++]->line.len;
    return run;
}

static size_t min_size(size_t left, size_t right)
{
    return left < right ? left : right;
}

bool parallel_loader_write(struct parallel_loader *loader, const struct change_batch *batch,
                           struct error *err)
{
    bool is_enabled = loader->is_enabled && !loader->session->connection->is_optimistic;
    size_t written_count = 0;

    for (size_t index = 0; is_enabled && index < batch->count;) {
        size_t byte_count;
        struct change_range run = find_row_run(batch, index, &byte_count);
        struct change_range preceding = {batch->changes + written_count, index - written_count};
        size_t slice_count = min_size(byte_count / MIN_SLICE_BYTES, run.count);

        index += run.count ? run.count : 1;
        if (slice_count < 2 || !can_load_in_parallel(loader, run.changes[0]->table) ||
            consume_backoff(&loader->backoff, run.changes[0]->table))
            continue;
        if (!create_workers(loader, err))
            return false;
        if (!loader->worker_count)
            break;
        if (!write_range(loader, preceding, err) ||
            !load_rows(loader, run, min_size(slice_count - 1, loader->worker_count), err))
            return false;
        written_count = index;
    }
    if (!written_count)
        return batch_writer_write(loader->writer, batch, loader->key_change_buffer, err);
    return write_range(
        loader, (struct change_range){batch->changes + written_count, batch->count - written_count},
        err);
}

void parallel_loader_prepare_commit(struct parallel_loader *loader)
{
    if (!loader->revision_count)
        return;
    load_journal_queue_clear(loader->session);
    postgres_store_expect_revision_increments(loader->session->store, loader->revision_count);
}

void parallel_loader_end_transaction(struct parallel_loader *loader)
{
    loader->snapshot_table = NULL;
    loader->backoff = (struct table_backoff){0};
    loader->revision_count = 0;
}
