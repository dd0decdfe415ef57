/* Implements the operations of struct target with a key-value adapter. */
#include "target/kv/kv_target.h"

#include <stdlib.h>

#include "base/invariant.h"
#include "base/log.h"
#include "base/wait.h"
#include "target/kv/commit.h"
#include "target/kv/notes.h"

struct kv_target {
    struct target target;
    struct kv_adapter *adapter;
    struct kv_lease *lease;
    struct keyspace_registry *keyspaces;
    struct kv_committer *committer;
    struct kv_transaction transaction;
    const struct ledger_update *update; /* from store() until the end of the transaction */
};

static struct kv_target *get_kv_target(struct target *target)
{
    return (struct kv_target *)target;
}

static bool renew_lease_if_idle(void *context, struct error *err)
{
    struct kv_target *kv = context;
    struct kv_adapter *adapter = kv->adapter;

    return adapter->ops->is_busy(adapter) || kv_lease_renew(kv->lease, err);
}

static void end_transaction(struct kv_target *kv)
{
    keyspace_registry_end_transaction(kv->keyspaces);
    kv_transaction_reset(&kv->transaction);
    kv->update = NULL;
}

static bool take_over_feed(struct target *target, const struct takeover *takeover,
                           struct error *err)
{
    (void)takeover, (void)err;
    kv_lease_take_over(get_kv_target(target)->lease);
    return true;
}

static bool begin_transaction(struct target *target, const struct begin_options *options,
                              struct error *err)
{
    return kv_lease_acquire(get_kv_target(target)->lease, options->feed->id, err);
}

static bool load_ledger(struct target *target, const struct begin_options *options,
                        struct stored_ledger *stored, struct error *err)
{
    struct kv_target *kv = get_kv_target(target);
    bool ok = kv_committer_load(kv->committer, options->must_reload, stored, err);

    if (options->must_reload || stored->has_tables)
        key_recorder_reset(kv->transaction.key_recorder);
    return ok;
}

static bool store_ledger(struct target *target, const struct ledger_update *update,
                         struct error *err)
{
    (void)err;
    get_kv_target(target)->update = update;
    return true;
}

static bool commit_transaction(struct target *target, struct error *err)
{
    struct kv_target *kv = get_kv_target(target);

    ASSERT(kv->update != NULL);
    if (!kv_committer_commit(kv->committer, &kv->transaction, kv->update, err))
        return false;
    end_transaction(kv);
    return true;
}

static void roll_back_transaction(struct target *target)
{
    struct kv_target *kv = get_kv_target(target);

    end_transaction(kv);
    kv_lease_abort(kv->lease);
}

static bool inspect_table(struct target *target, const struct target_table *table,
                          struct table_status *status, struct error *err)
{
    struct keyspace *keyspace =
        keyspace_get_for_table(get_kv_target(target)->keyspaces, table->name);

    return keyspace_inspect(keyspace, table, target->policy.shares_tables, status, err);
}

static void close_table(struct target *target, struct target_table *table)
{
    struct kv_table *kv_table = table->driver_data;

    (void)target;
    if (kv_table) {
        document_codec_release(&kv_table->codec);
        table_schema_unref(kv_table->schema);
    }
    free(kv_table);
    table->driver_data = NULL;
}

/* Returns a new reference to `schema` with the column names that documents have, or NULL. */
static struct table_schema *normalize_schema(const struct kv_adapter *adapter,
                                             const struct table_schema *schema, struct error *err)
{
    return adapter->ops->normalize_schema ? adapter->ops->normalize_schema(schema, err)
                                          : table_schema_ref(schema);
}

/*
 * The changes of a table come from the WAL, and may be from a time when it had no key. That is an
 * error only if it has none now. Otherwise a snapshot replaces them, or they are discarded.
 */
static bool open_keyless_table(struct kv_target *kv, struct target_table *table,
                               const struct table_transition *transition, struct error *err)
{
    const struct table_schema *schema = table->schema;
    const struct kv_table *kv_table = table->driver_data;
    bool is_unpublished = schema->oid && !schema->catalog;
    bool may_have_key = schema->catalog && schema->catalog->unique_count > 0;

    if (transition->is_copying || (!is_unpublished && !may_have_key)) {
        error_set(err, STATUS_PERMANENT, "table %s has no key to name its documents by",
                  schema->label);
        return error_hint(err, "Give it a primary key, or leave it out with -T.");
    }
    if (kv->adapter->only_evicts)
        return keyspace_reserve(kv_table->keyspace, table, err);
    if (is_unpublished)
        log_warning("table %s had no key and is no longer published, so its changes are discarded",
                    schema->label);
    else
        table->resync_reason = "had changes while it had no primary key";
    return true;
}

/* `old_schema` is NULL unless the table's documents are in the same keyspace already. */
static bool prepare_keyspace(struct kv_adapter *adapter, struct target_table *table,
                             const struct table_schema *old_schema,
                             const struct table_transition *transition, struct error *err)
{
    struct kv_table *kv_table = table->driver_data;

    if (!adapter->ops->prepare_keyspace)
        return true;

    struct kv_table_notes notes = kv_table_notes_parse(table->state);
    struct keyspace_preparation preparation = {
        .schema = kv_table->schema,
        .old_schema = old_schema,
        .notes = &notes,
        .may_recreate = old_schema && !table->policy->shares_tables &&
                        (transition->is_replacing || !transition->is_copying),
    };
    bool ok = adapter->ops->prepare_keyspace(adapter, kv_table->keyspace, &preparation, err);

    kv_table_notes_save(&notes, table->state);
    kv_table_notes_release(&notes);
    if (!ok)
        return false;
    kv_table->must_recreate = preparation.must_recreate;
    if (preparation.must_recreate && !transition->is_copying)
        table->resync_reason = "has a column whose type no longer fits the mapping of its index";
    return keyspace_assign_identity(kv_table->keyspace, table->state,
                                    old_schema && !transition->is_replacing, err);
}

static bool open_keyed_table(struct kv_target *kv, struct target_table *table,
                             const struct table_transition *transition,
                             const struct table_schema *old_schema, struct error *err)
{
    struct keyspace *keyspace = ((struct kv_table *)table->driver_data)->keyspace;
    struct keyspace *old_keyspace =
        old_schema && transition->old_name.relname
            ? keyspace_get_for_table(kv->keyspaces, transition->old_name)
            : keyspace;
    bool is_moved = old_keyspace != keyspace;

    if (keyspace_get_transaction_state(keyspace)->has_orphans && !transition->is_replacing &&
        !transition->is_copying) {
        table->resync_reason = "lost its state on the target to eviction";
        return true;
    }
    /* A keyspace with keys is claimed only with --replace. */
    ((struct kv_table *)table->driver_data)->was_empty =
        transition->must_claim && !table->policy->takes_over_tables && !transition->old_schema &&
        !keyspace_get_transaction_state(keyspace)->has_orphans;
    if (is_moved && !table->policy->shares_tables)
        keyspace_disown(old_keyspace);
    if (!keyspace_reserve(keyspace, table, err) ||
        (transition->must_claim && !kv->adapter->only_evicts &&
         !keyspace_claim(keyspace, true, err)) ||
        !prepare_keyspace(kv->adapter, table, is_moved ? NULL : old_schema, transition, err))
        return false;
    if (transition->is_replacing)
        return !is_moved || kv_transaction_clear_keyspace(&kv->transaction, old_keyspace, err);
    return !old_schema || table->resync_reason ||
           kv_transaction_migrate_table(&kv->transaction, old_keyspace, old_schema, table, err);
}

static bool open_table(struct target *target, struct target_table *table,
                       const struct table_transition *transition, struct error *err)
{
    struct kv_target *kv = get_kv_target(target);
    struct table_schema *schema = normalize_schema(kv->adapter, table->schema, err);

    if (!schema)
        return false;

    struct kv_table *kv_table = mem_alloc_zeroed(1, sizeof *kv_table);

    close_table(target, table);
    table->driver_data = kv_table;
    kv_table->keyspace = keyspace_get_for_table(kv->keyspaces, table->name);
    kv_table->schema = schema;
    document_codec_init(&kv_table->codec, schema);
    if (!schema->key_count)
        return open_keyless_table(kv, table, transition, err);
    if (!transition->old_schema)
        return open_keyed_table(kv, table, transition, NULL, err);

    struct table_schema *old_schema = normalize_schema(kv->adapter, transition->old_schema, err);
    bool ok = old_schema && open_keyed_table(kv, table, transition, old_schema, err);

    table_schema_unref(old_schema);
    return ok;
}

static bool write_batch(struct target *target, const struct change_batch *batch, struct error *err)
{
    return kv_transaction_write_batch(&get_kv_target(target)->transaction, batch, err);
}

/* Deletes the rows that match `predicate`, or all if it is NULL. Evicting too many does no harm. */
static bool delete_rows(struct kv_target *kv, const struct target_table *table,
                        const struct row_predicate *predicate, struct error *err)
{
    struct kv_table *kv_table = table->driver_data;

    /* A keyless table, whose changes are discarded, has not reserved its keyspace. */
    return (!kv_table->schema->key_count && !kv->adapter->only_evicts) ||
           kv_transaction_delete_rows(&kv->transaction, kv_table,
                                      kv->adapter->only_evicts ? NULL : predicate, err);
}

static bool truncate_tables(struct target *target, struct row_change *const *truncates,
                            size_t count, bool *is_unsupported, struct error *err)
{
    struct kv_target *kv = get_kv_target(target);
    const struct partition_scope *scope = truncates[0]->scope;

    kv->transaction.has_changes = true;
    *is_unsupported = scope && !scope->predicate && !kv->adapter->only_evicts;
    for (size_t i = 0; !*is_unsupported && i < count; i++)
        if (!delete_rows(kv, truncates[i]->table, scope ? scope->predicate : NULL, err))
            return false;
    return true;
}

static bool begin_replace(struct target *target, struct target_table *table,
                          const struct event *marker, struct error *err)
{
    struct kv_target *kv = get_kv_target(target);

    (void)marker;
    kv_transaction_add_replaced_table(&kv->transaction, table->state->id);

    struct row_predicate *scope = partitions_build_copy_scope(table->state);
    bool ok = delete_rows(kv, table, scope, err);

    row_predicate_free(scope);
    return ok;
}

/* Recreates the keyspace only now that all rows are buffered, so that it is empty only briefly. */
static bool end_replace(struct target *target, struct target_table *table,
                        const struct event *marker, struct error *err)
{
    struct kv_adapter *adapter = get_kv_target(target)->adapter;
    struct kv_table *kv_table = table->driver_data;

    (void)marker;
    if (!kv_table->must_recreate)
        return true;
    kv_table->must_recreate = false;

    struct kv_table_notes notes = kv_table_notes_parse(table->state);
    bool ok = adapter->ops->recreate_keyspace(adapter, kv_table->keyspace, &notes, err);

    kv_table_notes_save(&notes, table->state);
    kv_table_notes_release(&notes);
    return ok && keyspace_assign_identity(kv_table->keyspace, table->state, false, err);
}

/* A keyspace that cannot take the new documents is recreated at once, and so has no old ones. */
static bool begin_copy(struct target *target, struct target_table *table, bool is_first_copy,
                       struct error *err)
{
    const struct kv_table *kv_table = table->driver_data;

    (void)is_first_copy;
    table->state->copy.is_replacing = !kv_table->was_empty && !kv_table->must_recreate;
    return end_replace(target, table, NULL, err);
}

static bool finish_copy(struct target *target, struct target_table *table, void **task,
                        bool *is_done, struct error *err)
{
    struct kv_transaction *transaction = &get_kv_target(target)->transaction;

    if (!*task)
        *task = key_sweep_new(table->state);
    return key_sweep_advance(*task, transaction->key_recorder, transaction, table, is_done, err);
}

static void free_sweep(struct target *target, void *task)
{
    (void)target;
    key_sweep_free(task);
}

static bool end_copy(struct target *target, const struct table_state *state, int64_t copy_id,
                     struct error *err)
{
    (void)err;
    key_recorder_remove_copy(get_kv_target(target)->transaction.key_recorder, state->id, copy_id);
    return true;
}

static const struct copy_ops COPY_OPS = {
    .begin = begin_copy,
    .finish = finish_copy,
    .free_task = free_sweep,
    .end = end_copy,
};

static const struct transaction_ops TRANSACTION_OPS = {
    .take_over = take_over_feed,
    .begin = begin_transaction,
    .commit = commit_transaction,
    .rollback = roll_back_transaction,
};
static const struct state_ops STATE_OPS = {.load = load_ledger, .store = store_ledger};
static const struct table_ops TABLE_OPS = {
    .inspect = inspect_table,
    .open = open_table,
    .close = close_table,
    .write = write_batch,
    .truncate = truncate_tables,
    .begin_replace = begin_replace,
    .end_replace = end_replace,
};

bool kv_target_run(struct kv_adapter *adapter, const struct sink_options *options,
                   struct error *err)
{
    struct kv_target kv = {
        .target =
            {
                .transaction_ops = &TRANSACTION_OPS,
                .state_ops = &STATE_OPS,
                .table_ops = &TABLE_OPS,
                .copy_ops = &COPY_OPS,
                .capabilities = {.tracks_owners = !adapter->only_evicts,
                                 .truncates_tables = true,
                                 .evaluates_predicates = true,
                                 .replaces_rows = true,
                                 .accepts_chunked_copies = true,
                                 .is_volatile = adapter->is_volatile},
                .policy = apply_policy_select(options),
            },
        .adapter = adapter,
        .lease = kv_lease_new(adapter),
        .transaction.adapter = adapter,
    };

    adapter->skipped_lsn = options->skip;
    adapter->policy = &kv.target.policy;
    kv.transaction.key_recorder = key_recorder_new(adapter, kv.lease);
    kv.keyspaces = keyspace_registry_new(adapter, kv.lease);
    kv.committer =
        kv_committer_new(adapter, kv.lease, kv.keyspaces, kv.target.policy.shares_tables);
    wait_set_periodic_callback(renew_lease_if_idle, &kv);

    bool ok = sink_run(&kv.target, options, err);

    wait_set_periodic_callback(NULL, NULL);
    key_recorder_free(kv.transaction.key_recorder);
    kv_transaction_release(&kv.transaction);
    kv_committer_free(kv.committer);
    keyspace_registry_free(kv.keyspaces);
    kv_lease_free(kv.lease);
    return ok;
}
