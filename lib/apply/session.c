/*
 * Owns the ledger of the selected feed, and keeps it in step with the target's transactions. A
 * rollback discards the ledger, and the next transaction loads it again.
 */
#include "apply/session.h"

#include <stdlib.h>

#include "apply/dispatcher.h"
#include "apply/ledger_records.h"
#include "apply/sink_metrics.h"
#include "base/invariant.h"
#include "base/log.h"
#include "base/wait.h"
#include "pipe/ack_sender.h"
#include "state/upgrade.h"

enum { MAX_OPTIMISTIC_ITEMS = 256, COPY_STEP_INTERVAL_MS = 50 };

struct session {
    struct target *target;
    const struct transaction_ops *transaction_ops;
    const struct state_ops *state_ops;
    const struct apply_policy *policy;
    const struct sink_options *options;
    struct name_mapping name_mapping;

    struct feed feed;
    char *alias_id; /* the id that the input gives, if that is an alias of feed.id */
    struct ledger ledger;
    struct ledger_records *records;
    struct guard guard;
    struct table_set *tables;
    struct copy_manager *copies;
    int64_t next_copy_step_ms;
    bool has_copy_work; /* as of the last commit, so that it outlasts a rollback */
    struct skip_file skip_file;
    struct dispatcher *dispatcher;
    struct ack_sender *ack_sender;
    struct event_counts uncommitted;

    bool is_in_transaction;
    bool is_ledger_loaded; /* `ledger` is the stored one, or that of the open transaction */
    bool is_reset_pending; /* --reset has not been committed yet */
    bool has_sync_failed;
};

struct session *session_new(struct target *target, const struct sink_options *options,
                            struct error *err)
{
    struct session *session = mem_alloc_zeroed(1, sizeof *session);

    *session = (struct session){
        .target = target,
        .transaction_ops = target->transaction_ops,
        .state_ops = target->state_ops,
        .policy = &target->policy,
        .options = options,
        .records = ledger_records_new(target, &session->feed, &session->ledger),
        .tables = table_set_new(target, &session->feed, &session->ledger, &session->name_mapping),
        .ack_sender = ack_sender_new(options->reply == REPLY_STDOUT),
        .is_reset_pending = options->reset,
    };
    guard_init(&session->guard, target, options, &session->ledger);
    skip_file_init(&session->skip_file, options);
    session->copies = copy_manager_new(target, &session->guard, session->tables);
    session->dispatcher = dispatcher_new(target, &session->guard, session->tables, session->copies,
                                         &session->name_mapping, &session->skip_file);
    if (name_mapping_parse(&session->name_mapping, options->map, err))
        return session;
    session_free(session);
    return NULL;
}

static void release_feed(struct feed *feed)
{
    free(feed->id);
    free(feed->alternate_id);
    free(feed->system_id);
    free(feed->database);
    free(feed->slot);
}

void session_free(struct session *session)
{
    ASSERT(!session->is_in_transaction);
    dispatcher_free(session->dispatcher);
    table_set_free(session->tables);
    copy_manager_free(session->copies);
    skip_file_release(&session->skip_file);
    guard_release(&session->guard);
    ledger_records_free(session->records);
    ledger_release(&session->ledger);
    ack_sender_free(session->ack_sender);
    name_mapping_release(&session->name_mapping);
    release_feed(&session->feed);
    free(session->alias_id);
    free(session);
}

void session_send_failure(struct session *session, const struct error *failure)
{
    ack_sender_send_failure(session->ack_sender, failure);
}

bool session_is_following(const struct session *session)
{
    return session->guard.start->follows;
}

bool session_is_in_transaction(const struct session *session)
{
    return session->is_in_transaction;
}

bool session_has_uncommitted_changes(const struct session *session)
{
    return dispatcher_get_summary(session->dispatcher)->has_changes;
}

static void discard_ledger(struct session *session)
{
    table_set_close_all(session->tables);
    copy_manager_unload(session->copies);
    ledger_records_discard(session->records);
    guard_restart_checks(&session->guard);
    session->is_ledger_loaded = false;
}

/* Updates the ledger with what other processes have stored, or loads all of it. */
static bool load_ledger(struct session *session, const struct begin_options *options,
                        struct error *err)
{
    struct stored_ledger stored = {0};
    bool ok = session->state_ops->load(session->target, options, &stored, err);

    if (ok) {
        bool is_reloaded = !session->is_ledger_loaded || (stored.head.len && stored.has_tables);
        lsn_t old_position = session->ledger.position;

        if (is_reloaded)
            discard_ledger(session);
        ok = session->is_ledger_loaded = ledger_records_load(session->records, &stored, err);
        if (is_reloaded)
            copy_manager_load(session->copies);
        else if (session->ledger.position != old_position)
            copy_manager_restart_merges(session->copies);
    }
    stored_ledger_release(&stored);
    return ok;
}

/* Begins a transaction with a current ledger, unless one is open. */
static bool begin_transaction(struct session *session, bool is_optimistic, struct error *err)
{
    const struct begin_options options = {
        .feed = &session->feed,
        .must_reload = !session->is_ledger_loaded,
        .is_optimistic = is_optimistic && session->is_ledger_loaded,
    };

    if (session->is_in_transaction)
        return true;
    ASSERT(session->feed.id);
    session->is_in_transaction = true;
    if (!session->transaction_ops->begin(session->target, &options, err) ||
        !load_ledger(session, &options, err))
        return false;
    if (session->is_reset_pending)
        guard_reset_ledger(&session->guard);
    return true;
}

bool session_apply_items(struct session *session, struct input_batch *batch, size_t from, size_t to,
                         bool is_optimistic, struct error *err)
{
    sink_metrics_observe_items(&session->uncommitted, batch, from, to);
    return begin_transaction(session, is_optimistic, err) &&
           dispatcher_dispatch_items(session->dispatcher, batch->items + from, to - from,
                                     &batch->arena, err);
}

bool session_can_be_optimistic(const struct session *session, const struct input_batch *batch,
                               size_t from, size_t to)
{
    /* A spurious failure would cancel the merge of a copy. */
    if (session->is_in_transaction || !session->is_ledger_loaded ||
        to - from > MAX_OPTIMISTIC_ITEMS || session->has_copy_work)
        return false;
    for (size_t i = from; i < to; i++)
        if (!dispatcher_is_simple_item(session->dispatcher, &batch->items[i]))
            return false;
    return true;
}

bool session_flush(struct session *session, struct error *err)
{
    return dispatcher_flush(session->dispatcher, err);
}

bool session_commit(struct session *session, const struct checkpoint_event *checkpoint,
                    struct error *err)
{
    const struct dispatch_summary *summary = dispatcher_get_summary(session->dispatcher);
    struct target *target = session->target;

    ASSERT(session->is_in_transaction && session->is_ledger_loaded);
    if (!dispatcher_prepare_commit(session->dispatcher, err) ||
        !skip_file_commit(&session->skip_file, err) ||
        (target->capabilities.defers_writes &&
         !session->transaction_ops->prepare_commit(target, err)))
        return false;

    struct ledger_update update = ledger_records_build_update(session->records);
    update.has_checkpoint = summary->has_checkpoint;
    update.heartbeat_ms = summary->checkpoint_ts_ms;
    if (!session->state_ops->store(target, &update, err) ||
        !session->transaction_ops->commit(target, err))
        return false;
    ledger_records_mark_committed(session->records);
    sink_metrics_record_commit(&session->uncommitted, session->ledger.position);
    ack_sender_record_commit(session->ack_sender, checkpoint, summary->description);
    dispatcher_reset(session->dispatcher);
    session->has_copy_work = copy_manager_has_work(session->copies);
    session->is_in_transaction = session->is_reset_pending = false;
    return true;
}

void session_rollback(struct session *session)
{
    if (!session->is_in_transaction)
        return;
    session->transaction_ops->rollback(session->target);
    session->is_in_transaction = false;
    dispatcher_reset(session->dispatcher);
    skip_file_rollback(&session->skip_file);
    session->uncommitted = (struct event_counts){0};
    discard_ledger(session);
}

void session_set_retry_point(struct session *session)
{
    guard_save_listing(&session->guard);
}

void session_rollback_to_retry_point(struct session *session)
{
    session_rollback(session);
    guard_restore_listing(&session->guard);
}

/* Makes all commits on the target durable. */
static bool sync_target(struct session *session, struct error *err)
{
    struct target *target = session->target;

    session->has_sync_failed =
        target->capabilities.defers_sync && !session->transaction_ops->sync(target, err);
    target->is_sync_requested = false;
    return !session->has_sync_failed;
}

int64_t session_get_sync_delay_ms(const struct session *session)
{
    const struct target *target = session->target;
    struct ack_timing timing = {
        .is_immediate = target->is_sync_requested || !target->capabilities.defers_sync,
        .sync_interval_ms = target->sync_interval_ms,
        .producer_follows = session_is_following(session),
    };

    return session->is_in_transaction ? WAIT_FOREVER
                                      : ack_sender_get_sync_delay_ms(session->ack_sender, timing);
}

bool session_sync(struct session *session, struct error *err)
{
    ASSERT(!session->is_in_transaction);
    if (!ack_sender_has_pending_commit(session->ack_sender))
        return true;
    if (!sync_target(session, err))
        return false;
    ack_sender_send_ack(session->ack_sender, session->is_ledger_loaded ? &session->ledger : NULL,
                        guard_get_listing(&session->guard)->omitted);
    return true;
}

static bool commit_and_sync(struct session *session, struct error *err)
{
    return session_commit(session, NULL, err) && session_sync(session, err);
}

int64_t session_get_copy_delay_ms(const struct session *session)
{
    /* A snapshot may run beside the feed's stream, whose sink is finishing the copies. */
    if (session->is_in_transaction || !session->guard.start->lsn || !session->has_copy_work)
        return WAIT_FOREVER;

    int64_t delay_ms = session->next_copy_step_ms - clock_get_monotonic_ms();
    return delay_ms > 0 ? delay_ms : 0;
}

bool session_advance_copies(struct session *session, struct error *err)
{
    ASSERT(!session->is_in_transaction);

    bool ok = begin_transaction(session, false, err) &&
              copy_manager_advance(session->copies, err) && session_commit(session, NULL, err);

    session->next_copy_step_ms = clock_get_monotonic_ms() + COPY_STEP_INTERVAL_MS;
    return ok;
}

bool session_can_request_copies(const struct session *session)
{
    return session->guard.is_live && session->guard.start->snapshots;
}

static const char *get_text_or_empty(const char *text)
{
    return text ? text : "";
}

/* Returns the end of a feed id, which tells apart the feeds of one slot. The caller frees it. */
static char *format_feed_id_suffix(const struct session *session)
{
    const char *name = session->options->name;

    return mem_format("%s%s%s", session->policy->feed_id_suffix, name ? "+name=" : "",
                      get_text_or_empty(name));
}

/* Returns the id of the feed of `start` on the system `system_id`. The caller frees it. */
static char *format_feed_id(const struct session *session, const struct start_event *start,
                            const char *system_id)
{
    char *suffix = format_feed_id_suffix(session);
    char *id =
        mem_format("%s/%s/%s%s", get_text_or_empty(system_id), get_text_or_empty(start->database),
                   get_text_or_empty(start->slot), suffix);

    free(suffix);
    return id;
}

/* Selects the feed `id`, which it steals, for the current run. */
static void select_feed(struct session *session, char *id)
{
    const struct start_event *start = session->guard.start;

    ASSERT(!session->is_in_transaction);
    if (nullable_text_equals(session->feed.id, id)) {
        free(id);
    } else {
        discard_ledger(session);
        release_feed(&session->feed);
        session->feed = (struct feed){
            .id = id,
            .system_id = mem_copy_text(get_text_or_empty(start->system_id)),
            .database = mem_copy_text(get_text_or_empty(start->database)),
            .slot = mem_copy_text(get_text_or_empty(start->slot)),
        };
    }
    session->feed.timeline = start->timeline;
}

/* Rolls back, selects the feed `id`, and begins a transaction on it. */
static bool switch_to_feed(struct session *session, const char *id, const char *alternate_id,
                           struct error *err)
{
    /* `id` may point into the ledger, which the rollback frees. */
    char *id_copy = mem_copy_text(id);

    session_rollback(session);
    select_feed(session, id_copy);
    free(session->feed.alternate_id);
    session->feed.alternate_id = mem_copy_text(alternate_id);
    return begin_transaction(session, false, err);
}

/* Makes `new_id` an alias of the feed that has the tables of `old_id`, if there is one. */
static bool create_feed_alias(struct session *session, const char *old_id, const char *new_id,
                              struct error *err)
{
    struct ledger *ledger = &session->ledger;
    bool is_reset_pending = session->is_reset_pending;

    if (!switch_to_feed(session, old_id, new_id, err))
        return false;

    char *aliased_id = mem_copy_text(ledger->alias_of      ? ledger->alias_of
                                     : ledger->table_count ? old_id
                                                           : NULL);
    if (!switch_to_feed(session, new_id, old_id, err)) {
        free(aliased_id);
        return false;
    }
    if (!aliased_id) {
        log_warning("the target has no feed %s, so this input begins a new one", old_id);
        return true;
    }
    ledger_release(ledger);
    ledger->alias_of = aliased_id;

    bool ok = commit_and_sync(session, err);
    session->is_reset_pending = is_reset_pending;
    return ok;
}

/*
 * Selects the feed of the current run, and begins a transaction on it.
 *
 * A feed's id contains the source's system id, which pg_upgrade changes. The feed keeps its first
 * id, under which the target has its ledger and its tables' owners. The new id gets a ledger that
 * only names the first one.
 */
static bool open_run_feed(struct session *session, struct error *err)
{
    const struct start_event *start = session->guard.start;
    struct ledger *ledger = &session->ledger;
    char *id = format_feed_id(session, start, start->system_id);
    char *old_id =
        start->upgrade.system_id ? format_feed_id(session, start, start->upgrade.system_id) : NULL;
    bool is_alias = nullable_text_equals(session->alias_id, id);
    bool ok = is_alias ? switch_to_feed(session, session->feed.id, NULL, err)
                       : switch_to_feed(session, id, old_id, err);

    if (ok && old_id && !is_alias && !ledger->alias_of && !ledger->table_count &&
        !session->target->capabilities.is_stateless)
        ok = create_feed_alias(session, old_id, id, err);
    if (ok && ledger->alias_of) {
        ok = switch_to_feed(session, ledger->alias_of, NULL, err);
        is_alias = true;
    }
    free(session->alias_id);
    session->alias_id = is_alias ? mem_copy_text(id) : NULL;
    free(old_id);
    free(id);
    return ok && upgrade_convert_ledger(ledger, start, err);
}

static bool send_hello(struct session *session, struct error *err)
{
    const struct start_event *start = session->guard.start;

    if ((start->snapshots || start->lsn) && !table_set_mark_missing_tables(session->tables, err))
        return false;
    /* An earlier process may have died between a commit and its sync. */
    if (session->ledger.position && !sync_target(session, err))
        return false;
    ack_sender_send_hello(session->ack_sender, &session->ledger, start->listing.omitted,
                          session->target->capabilities.accepts_chunked_copies);
    return true;
}

/* Displaces the sink of the stream that had the slot before the producer of the current run. */
static bool take_over_feed(struct session *session, struct error *err)
{
    const struct start_event *start = session->guard.start;

    if (!session->transaction_ops->take_over || !start->slot || !start->lsn)
        return true;

    char *feed_id = format_feed_id(session, start, start->system_id);
    struct takeover takeover = {feed_id, start->channel, start->follows};
    bool ok = session->transaction_ops->take_over(session->target, &takeover, err);

    free(feed_id);
    return ok;
}

bool session_start_run(struct session *session, const struct event *start, bool may_reply,
                       struct error *err)
{
    event_metrics_observe_event(STAGE_SINK, start);
    if (!session_sync(session, err))
        return false;

    bool is_new_connection =
        ack_sender_connect(session->ack_sender, may_reply ? &start->start : NULL);
    if (is_new_connection && !ack_sender_send_knock(session->ack_sender, start->start.follows, err))
        return false;
    guard_start_run(&session->guard, start, ack_sender_is_connected(session->ack_sender));
    if (is_new_connection && !take_over_feed(session, err))
        return false;
    if (!open_run_feed(session, err) || !guard_check_source(&session->guard, err))
        return false;
    log_verbose("feed %s is at %s", session->feed.id, lsn_format(session->ledger.position).text);
    if (is_new_connection && !send_hello(session, err))
        return false;
    /*
     * A snapshot gets its position after the hello. The transaction stays open and keeps the feed's
     * lock, so that no stream can advance the feed beyond that position meanwhile.
     */
    if (!start->start.lsn && session->policy->skips_by_feed_position)
        return true;
    return session_commit(session, NULL, err);
}

void feed_id_list_append(struct feed_id_list *list, const char *id)
{
    list->ids = mem_grow(list->ids, &list->capacity, list->count + 1, sizeof *list->ids);
    list->ids[list->count++] = mem_copy_text(id);
}

static void release_feed_id_list(struct feed_id_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        free(list->ids[i]);
    free(list->ids);
}

/* Lists the feeds on the target that have this session's mode and --name. */
static bool list_matching_feeds(struct session *session, struct feed_id_list *matching,
                                struct error *err)
{
    struct feed_id_list all = {0};
    char *suffix = format_feed_id_suffix(session);
    size_t suffix_length = strlen(suffix);
    bool ok = session->state_ops->list_feeds(session->target, &all, err);

    for (size_t i = 0; ok && i < all.count; i++) {
        size_t length = strlen(all.ids[i]);

        if (length >= suffix_length && strcmp(all.ids[i] + length - suffix_length, suffix) == 0)
            feed_id_list_append(matching, all.ids[i]);
    }
    release_feed_id_list(&all);
    free(suffix);
    return ok;
}

bool session_select_default_feed(struct session *session, struct error *err)
{
    struct feed_id_list feeds = {0};

    if (session->feed.id)
        return true;

    bool ok = list_matching_feeds(session, &feeds, err);
    if (ok)
        select_feed(session, feeds.count == 1
                                 ? mem_copy_text(feeds.ids[0])
                                 : format_feed_id(session, session->guard.start, NULL));
    release_feed_id_list(&feeds);
    return ok;
}

bool session_finish_input(struct session *session, struct error *err)
{
    const struct skip_file *skip_file = &session->skip_file;
    struct target *target = session->target;

    if (skip_file->commit_lsn && !skip_file->has_skipped)
        log_warning("--skip " LSN_FORMAT " matched no new transaction",
                    LSN_ARGS(skip_file->commit_lsn));
    return guard_check_stale_tables(&session->guard, true, err) &&
           (!target->capabilities.supports_row_versions ||
            session->transaction_ops->finish(target, err));
}

/* Stores the guard's evidence of a diverged source, so that later runs are refused too. */
static void store_divergence(struct session *session)
{
    struct source_history *source = &session->ledger.source;
    struct error err = {0};
    bool ok = begin_transaction(session, false, &err);

    if (ok && !source->divergence)
        source->divergence = mem_copy_text(session->guard.divergence);
    if (!ok || !commit_and_sync(session, &err)) {
        error_context(&err, "could not store the refusal");
        error_warn(&err);
        session_rollback(session);
    }
}

bool session_shut_down(struct session *session, struct error *err)
{
    session_rollback(session);
    if (session->has_sync_failed)
        return true; /* The caller has that error already. */
    if (!session_sync(session, err))
        return false;
    if (session->guard.divergence)
        store_divergence(session);
    return true;
}

static bool purge_table_tombstones(struct session *session, struct table_state *state,
                                   struct error *err)
{
    struct target *target = session->target;
    lsn_t purge_lsn = session->options->purge;
    struct target_table *table;

    if (!table_set_open_table(session->tables, state, (struct table_open_options){0}, &table, err))
        return false;
    /* Without its tombstone, only the low watermark keeps a replay from restoring a deleted row. */
    guard_raise_watermark(&session->guard, state,
                          &(struct row_change){.position.commit_lsn = purge_lsn});
    return !table || target->table_ops->purge_tombstones(target, table, purge_lsn, err);
}

static bool purge_feed_tombstones(struct session *session, const char *id, struct error *err)
{
    const struct ledger *ledger = &session->ledger;

    if (!switch_to_feed(session, id, NULL, err))
        return false;
    if (ledger->position && session->options->purge > ledger->position) {
        error_set(err, STATUS_PERMANENT, "cannot purge beyond the position of feed %s", id);
        return error_hint(err, "Give " LSN_FORMAT " or less.", LSN_ARGS(ledger->position));
    }
    for (size_t i = 0; i < ledger->table_count; i++)
        if (!purge_table_tombstones(session, ledger->tables[i], err))
            return false;
    return commit_and_sync(session, err);
}

bool session_purge_tombstones(struct session *session, struct error *err)
{
    struct feed_id_list feeds = {0};
    bool ok = list_matching_feeds(session, &feeds, err);

    if (ok && !feeds.count)
        ok = error_set(err, STATUS_PERMANENT, "the target has no feed with --guard=row");
    for (size_t i = 0; ok && i < feeds.count; i++)
        ok = purge_feed_tombstones(session, feeds.ids[i], err);
    release_feed_id_list(&feeds);
    return ok;
}
