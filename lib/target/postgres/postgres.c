/* Assembles the PostgreSQL target from its components, and routes each operation to them. */
#include "target/postgres/postgres.h"

#include <stdlib.h>

#include "apply/first_input.h"
#include "target/postgres/chunked_copy.h"
#include "target/postgres/deferred_key.h"
#include "target/postgres/dialect.h"
#include "target/postgres/fencing.h"
#include "target/postgres/foreign_keys.h"
#include "target/postgres/key_change_storage.h"
#include "target/postgres/load_journal.h"
#include "target/postgres/lock_budget.h"
#include "target/postgres/parallel_loader.h"
#include "target/postgres/replace.h"
#include "target/postgres/suspension.h"
#include "target/postgres/tables.h"
#include "target/postgres/truncate.h"

struct postgres_target {
    struct target base;
    const struct postgres_options *options;
    struct target_connection connection;
    struct postgres_session session;
    struct lock_budget lock_budget;
    struct table_replacer *replacer;
    struct batch_writer *writer;
    struct key_change_storage key_change_storage;
    struct key_change_buffer *key_change_buffer;
    struct foreign_key_validator validator;
};

static struct postgres_target *get_postgres(struct target *target)
{
    return (struct postgres_target *)target;
}

static struct postgres_session *get_session(struct target *target)
{
    return &get_postgres(target)->session;
}

static bool take_over_feed(struct target *target, const struct takeover *takeover,
                           struct error *err)
{
    return fencing_take_over(get_session(target)->connection, takeover, err);
}

static bool begin_transaction(struct target *target, const struct begin_options *options,
                              struct error *err)
{
    return postgres_store_begin(get_session(target)->store, options, err);
}

static bool flush_staged_snapshots(struct target *target, struct error *err)
{
    return table_replacer_flush(get_postgres(target)->replacer, err);
}

static bool prepare_commit(struct target *target, struct error *err)
{
    parallel_loader_prepare_commit(get_session(target)->loader);
    return flush_staged_snapshots(target, err) &&
           suspension_restore_before_commit(get_session(target)->connection, err);
}

static void end_transaction(struct postgres_target *postgres, bool is_committed)
{
    parallel_loader_end_transaction(postgres->session.loader);
    table_replacer_end_transaction(postgres->replacer);
    connection_end_transaction(&postgres->connection, is_committed);
    drift_end_transaction(postgres->session.drift, is_committed);
}

static bool commit_transaction(struct target *target, struct error *err)
{
    if (!postgres_store_commit(get_session(target)->store, err))
        return false;
    end_transaction(get_postgres(target), true);
    return true;
}

static void roll_back_transaction(struct target *target)
{
    postgres_store_rollback(get_session(target)->store);
    end_transaction(get_postgres(target), false);
}

static bool sync_commits(struct target *target, struct error *err)
{
    return postgres_store_sync(get_session(target)->store, err);
}

static bool finish_input(struct target *target, struct error *err)
{
    return key_change_storage_report_waiting(get_session(target),
                                             get_postgres(target)->key_change_buffer, err) &&
           foreign_key_validator_finish(&get_postgres(target)->validator, err);
}

static const struct transaction_ops TRANSACTION_OPS = {
    .take_over = take_over_feed,
    .begin = begin_transaction,
    .prepare_commit = prepare_commit,
    .commit = commit_transaction,
    .rollback = roll_back_transaction,
    .sync = sync_commits,
    .finish = finish_input,
};

static bool load_ledger(struct target *target, const struct begin_options *options,
                        struct stored_ledger *stored, struct error *err)
{
    return load_journal_load_ledger(get_session(target), options, stored, err);
}

static bool store_ledger(struct target *target, const struct ledger_update *update,
                         struct error *err)
{
    return postgres_store_queue_update(get_session(target)->store, update, err);
}

static bool list_feeds(struct target *target, struct feed_id_list *feeds, struct error *err)
{
    return postgres_store_list_feeds(get_session(target)->store, feeds, err);
}

static bool audit_ledger(struct target *target, struct ledger *ledger, struct error *err)
{
    const struct postgres_session *session = get_session(target);

    parallel_loader_disconnect_if_idle(session->loader, ledger);
    return drift_audit_ledger(session->drift, ledger, err) &&
           suspension_audit_ledger(session->connection, ledger,
                                   postgres_store_get_feed_id(session->store), err) &&
           foreign_key_validator_advance(&get_postgres(target)->validator, ledger, err);
}

static const struct state_ops STATE_OPS = {
    .load = load_ledger,
    .store = store_ledger,
    .list_feeds = list_feeds,
    .audit = audit_ledger,
};

static bool inspect_table(struct target *target, const struct target_table *table,
                          struct table_status *status, struct error *err)
{
    return tables_inspect(get_session(target), table, status, err);
}

static bool open_table(struct target *target, struct target_table *table,
                       const struct table_transition *transition, struct error *err)
{
    bool is_staged = table->driver_data && bound_table_get(table)->staging_table;

    return (!is_staged || flush_staged_snapshots(target, err)) &&
           tables_open(get_session(target), table, transition, err) &&
           lock_budget_add_table(&get_postgres(target)->lock_budget,
                                 get_session(target)->connection->db,
                                 bound_table_get(table)->relation, &target->max_open_tables, err);
}

static void close_table(struct target *target, struct target_table *table)
{
    if (!table->driver_data)
        return;
    if (table->destination) {
        bound_table_free(bound_table_get(table));
        return;
    }
    table_replacer_abandon_table(bound_table_get(table));
    tables_close(get_session(target), table);
}

static bool write_batch(struct target *target, const struct change_batch *batch, struct error *err)
{
    struct postgres_target *postgres = get_postgres(target);

    if (!deferred_key_prepare_batch(&postgres->session, batch, err))
        return false;

    bool is_snapshot =
        batch->table_count == 1 && bound_table_get(batch->tables[0])->load_destination;

    return (is_snapshot || flush_staged_snapshots(target, err)) &&
           tables_verify_bindings(&postgres->session, batch, err) &&
           parallel_loader_write(postgres->session.loader, batch, err);
}

static bool apply_truncates(struct target *target, struct row_change *const *truncates,
                            size_t count, bool *is_unsupported, struct error *err)
{
    return flush_staged_snapshots(target, err) &&
           truncate_tables(get_session(target), truncates, count, is_unsupported, err);
}

static bool begin_replace(struct target *target, struct target_table *table,
                          const struct event *marker, struct error *err)
{
    (void)marker;
    parallel_loader_set_snapshot_table(get_session(target)->loader, table);
    return table_replacer_begin(get_postgres(target)->replacer, bound_table_get(table), err);
}

static bool end_replace(struct target *target, struct target_table *table,
                        const struct event *marker, struct error *err)
{
    (void)marker;
    parallel_loader_set_snapshot_table(get_session(target)->loader, NULL);
    return table_replacer_end(get_postgres(target)->replacer, bound_table_get(table), err);
}

static bool purge_tombstones(struct target *target, struct target_table *table, lsn_t lsn,
                             struct error *err)
{
    return truncate_purge_tombstones(get_session(target), table, lsn, err);
}

static bool create_missing_sequence(const struct postgres_session *session, struct table_name name,
                                    const char *quoted_name, struct error *err)
{
    struct db *db = session->connection->db;
    struct postgres_ddl_context context = {
        .connection = session->connection, .catalog = session->catalog, .is_uncommitted = true};
    struct db_result *result =
        db_query_prepared(db, "SELECT to_regclass($1)", DB_ARGS(quoted_name), err);
    struct ddl_script script = {0};
    bool ok =
        result &&
        (db_get_text(result, 0, 0) ||
         (postgres_render_create_sequence(db, name, &script, err) &&
          sql_run_script(&POSTGRES_DIALECT, &context, session->policy, &script, quoted_name, err)));

    ddl_script_release(&script);
    db_result_free(result);
    return ok;
}

static bool set_sequence(struct target *target, struct table_name name, const struct event *event,
                         struct error *err)
{
    const struct postgres_session *session = get_session(target);
    struct buf name_text = {0};

    buf_add_qualified(&name_text, name.nspname, name.relname);

    const char *quoted_name = buf_get_text(&name_text);
    bool ok = create_missing_sequence(session, name, quoted_name, err) &&
              db_execute(session->connection->db, "SELECT setval($1, $2, $3)",
                         DB_ARGS(quoted_name, event->sequence.value,
                                 event->sequence.is_called ? "t" : "f"),
                         err);
    if (!ok)
        error_context(err, "could not set sequence %s", quoted_name);
    buf_release(&name_text);
    return ok;
}

static struct table_description *describe_table(struct target *target, struct table_name name,
                                                struct error *err)
{
    return tables_describe(get_session(target), name, err);
}

static const struct table_ops TABLE_OPS = {
    .inspect = inspect_table,
    .open = open_table,
    .close = close_table,
    .write = write_batch,
    .truncate = apply_truncates,
    .begin_replace = begin_replace,
    .end_replace = end_replace,
    .purge_tombstones = purge_tombstones,
    .set_sequence = set_sequence,
    .describe = describe_table,
};

static bool begin_copy(struct target *target, struct target_table *table, bool is_first_copy,
                       struct error *err)
{
    return chunked_copy_begin(get_session(target), bound_table_get(table), is_first_copy, err);
}

static bool open_staging_table(struct target *target, struct target_table *staging,
                               struct error *err)
{
    return chunked_copy_open_staging(get_session(target), staging, err);
}

static bool finish_copy(struct target *target, struct target_table *table, void **task,
                        bool *is_done, struct error *err)
{
    struct background_task *background_task = *task;

    /* A new task needs a connection and an origin, which the workers may have used up. */
    if (!background_task)
        parallel_loader_disconnect(get_session(target)->loader);

    bool ok = chunked_copy_finish(get_session(target), get_postgres(target)->options,
                                  bound_table_get(table), &background_task, is_done, err);

    *task = background_task;
    return ok || error_context(err, "could not replace the rows of table %s", table->label);
}

static void free_copy_task(struct target *target, void *task)
{
    (void)target;
    background_task_free(task);
}

static bool end_copy(struct target *target, const struct table_state *state, int64_t copy_id,
                     struct error *err)
{
    (void)copy_id;
    return chunked_copy_end(get_session(target), state, err);
}

static const struct copy_ops COPY_OPS = {
    .begin = begin_copy,
    .can_stage_partition = chunked_copy_can_stage_partition,
    .open_staging = open_staging_table,
    .finish = finish_copy,
    .free_task = free_copy_task,
    .end = end_copy,
};

static const struct target_capabilities CAPABILITIES = {
    .defers_writes = true,
    .defers_sync = true,
    .supports_row_versions = true,
    .detects_drift = true,
    .tracks_owners = true,
    .truncates_tables = true,
    .evaluates_predicates = true,
    .replaces_rows = true,
    .sets_sequences = true,
    .describes_tables = true,
    .stores_position_separately = true,
};

/* Creates the components of a target whose connection is open. */
static void create_components(struct postgres_target *postgres)
{
    struct postgres_session *session = &postgres->session;
    struct target_connection *connection = &postgres->connection;

    session->policy = &postgres->base.policy;
    session->connection = connection;
    session->catalog = target_catalog_new(connection->db);
    session->store = postgres_store_new(connection, session->catalog, session->policy);
    session->drift = drift_detector_new(connection->db, session->catalog, session->policy);
    postgres->validator =
        (struct foreign_key_validator){.session = session, .options = postgres->options};
    postgres->replacer = table_replacer_new(session);
    postgres->writer = batch_writer_new(connection, session->policy);
    key_change_storage_init(&postgres->key_change_storage, session, postgres->writer);
    postgres->key_change_buffer =
        key_change_buffer_new(&POSTGRES_KEY_CHANGE_OPS, &postgres->key_change_storage);
    session->loader = parallel_loader_new(session, postgres->options, postgres->writer,
                                          postgres->key_change_buffer);
}

static void free_components(struct postgres_target *postgres)
{
    struct postgres_session *session = &postgres->session;

    parallel_loader_free(session->loader);
    foreign_key_validator_release(&postgres->validator);
    key_change_buffer_free(postgres->key_change_buffer);
    key_change_storage_release(&postgres->key_change_storage);
    batch_writer_free(postgres->writer);
    table_replacer_free(postgres->replacer);
    drift_detector_free(session->drift);
    postgres_store_free(session->store);
    target_catalog_free(session->catalog);
    server_identity_release(&session->server);
    map_release(&session->open_tables);
}

bool postgres_apply(const struct postgres_options *options, struct error *err)
{
    struct postgres_target postgres = {.base = {.transaction_ops = &TRANSACTION_OPS,
                                                .state_ops = &STATE_OPS,
                                                .table_ops = &TABLE_OPS,
                                                .copy_ops = &COPY_OPS,
                                                .capabilities = CAPABILITIES,
                                                .policy = apply_policy_select(&options->sink)},
                                       .options = options};
    bool ok = connection_open(&postgres.connection, options, err);

    /* A standby has now checked its login, and keeps no session that could time out. */
    if (ok && first_input_is_delayed(&options->sink)) {
        connection_close(&postgres.connection);
        if (!first_input_wait(&options->sink, err))
            return !err->status;
        ok = connection_open(&postgres.connection, options, err);
    }
    ok = ok && chunked_copy_check_support(&postgres.connection,
                                          &postgres.base.capabilities.accepts_chunked_copies, err);
    if (ok) {
        create_components(&postgres);
        ok = sink_run(&postgres.base, &options->sink, err);
        drift_store_retyped_tables(postgres.session.drift, postgres.session.store);
        free_components(&postgres);
    }
    connection_close(&postgres.connection);
    return ok;
}
