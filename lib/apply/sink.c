/*
 * The main loop of a sink, which divides the input into target transactions.
 *
 * All checkpoints of one input batch form one transaction. If that fails, the batch is applied
 * again, one checkpoint at a time, so that everything before the fault is committed. The items
 * after a batch's last checkpoint open a transaction that ends at the next checkpoint.
 */
#include "apply/dead_letter_file.h"
#include "apply/first_input.h"
#include "apply/session.h"
#include "apply/transaction_limit.h"
#include "base/invariant.h"
#include "base/log.h"
#include "base/metrics/metrics.h"
#include "base/wait.h"
#include "pipe/ack_sender.h"
#include "pipe/failure.h"

enum { LOCK_RETRY_DELAY_MS = 1000 };

static const char SQLSTATE_LOCK_TIMEOUT[] = "55P03";

enum sink_state {
    SINK_NO_INPUT, /* no line has arrived yet */
    SINK_OUTSIDE_RUN,
    SINK_IN_RUN, /* between a `start` and an `end` line */
};

struct sink {
    const struct target *target;
    struct session *session;
    struct input *input;
    enum sink_state state;
};

static bool is_run_boundary(const struct input_item *item)
{
    return item->kind == EVENT_START || item->kind == EVENT_END || item->kind == EVENT_ERROR;
}

/* Returns the index after the first checkpoint among the items `from` to `to`, or else `to`. */
static size_t find_checkpoint_end(const struct input_batch *batch, size_t from, size_t to)
{
    while (from < to && batch->items[from++].kind != EVENT_CHECKPOINT)
        continue;
    return from;
}

/* Applies and commits the items `from` to `to`, and syncs if that is due. */
static bool commit_items(struct session *session, struct input_batch *batch, size_t from, size_t to,
                         bool is_optimistic, struct error *err)
{
    const struct input_item *last = &batch->items[to - 1];
    const struct checkpoint_event *checkpoint =
        last->kind == EVENT_CHECKPOINT ? &last->event->checkpoint : NULL;

    if (!session_apply_items(session, batch, from, to, is_optimistic, err) ||
        !session_commit(session, checkpoint, err))
        return false;
    return session_get_sync_delay_ms(session) != 0 || session_sync(session, err);
}

/* Returns true if `err` has left a transaction open that can be rolled back and repeated. */
static bool is_transaction_repeatable(const struct session *session, const struct error *err)
{
    return session_is_in_transaction(session) && !err->interrupted;
}

/*
 * Calls commit_items() for a transaction that starts at `from`. After a lock timeout it rolls back,
 * which releases the locks that other sessions wait for, and tries again.
 */
static bool commit_with_lock_retry(struct session *session, struct input_batch *batch, size_t from,
                                   size_t to, bool is_optimistic, struct error *err)
{
    ASSERT(!session_is_in_transaction(session));
    session_set_retry_point(session);

    bool ok = commit_items(session, batch, from, to, is_optimistic, err);
    while (!ok && is_transaction_repeatable(session, err) &&
           error_has_sqlstate(err, SQLSTATE_LOCK_TIMEOUT)) {
        log_verbose("rolling back to retry: %s", err->message);
        metrics_record_error(err);
        error_clear(err);
        session_rollback_to_retry_point(session);
        ok = wait_sleep(LOCK_RETRY_DELAY_MS, err) &&
             commit_items(session, batch, from, to, false, err);
    }
    return ok;
}

/* Commits the items `from` to `to` as one transaction, or failing that, one for each checkpoint. */
static bool commit_checkpoint_group(struct session *session, struct input_batch *batch, size_t from,
                                    size_t to, struct error *err)
{
    bool is_optimistic = session_can_be_optimistic(session, batch, from, to);

    if (commit_with_lock_retry(session, batch, from, to, is_optimistic, err))
        return true;

    bool can_split = find_checkpoint_end(batch, from, to) < to;
    if (!is_transaction_repeatable(session, err) ||
        !(is_optimistic || (can_split && err->status == STATUS_PERMANENT)))
        return false;
    log_verbose("applying again, a checkpoint at a time: %s", err->message);
    error_clear(err);
    session_rollback_to_retry_point(session);
    for (size_t end; from < to; from = end) {
        end = find_checkpoint_end(batch, from, to);
        if (!commit_with_lock_retry(session, batch, from, end, false, err))
            return false;
    }
    return true;
}

/* Calls session_advance_copies(), and again after a lock timeout. */
static bool advance_copies(struct session *session, struct error *err)
{
    bool ok = session_advance_copies(session, err);

    while (!ok && is_transaction_repeatable(session, err) &&
           error_has_sqlstate(err, SQLSTATE_LOCK_TIMEOUT)) {
        error_clear(err);
        session_rollback(session);
        ok = wait_sleep(LOCK_RETRY_DELAY_MS, err) && session_advance_copies(session, err);
    }
    return ok && (session_get_sync_delay_ms(session) != 0 || session_sync(session, err));
}

/* Waits until every copy that has all its rows has replaced the old ones. */
static bool finish_copies(struct session *session, struct error *err)
{
    for (int64_t delay_ms; (delay_ms = session_get_copy_delay_ms(session)) != WAIT_FOREVER;)
        if (!wait_sleep(delay_ms, err) || !advance_copies(session, err))
            return false;
    return true;
}

/*
 * Advances the complete copies if that is due. A truncate or a migration would abandon one, so they
 * are finished before the next item unless the producer can repeat them.
 */
static bool continue_copies(struct session *session, struct error *err)
{
    if (!session_can_request_copies(session))
        return finish_copies(session, err);
    return session_get_copy_delay_ms(session) != 0 || advance_copies(session, err);
}

/* Returns true if a change was received after the last commit and before the item at `index`. */
static bool has_uncommitted_changes(const struct session *session, const struct input_batch *batch,
                                    size_t index)
{
    for (size_t i = batch->done_count; i < index; i++)
        if (batch->items[i].kind == EVENT_CHANGE)
            return true;
    return session_has_uncommitted_changes(session);
}

/* Processes the start, end or error event at `index`, which discards all uncommitted items. */
static bool process_run_boundary(struct sink *sink, const struct input_batch *batch, size_t index,
                                 struct error *err)
{
    const struct input_item *item = &batch->items[index];
    bool discards_changes = has_uncommitted_changes(sink->session, batch, index);

    session_rollback(sink->session);
    sink->state = item->kind == EVENT_START ? SINK_IN_RUN : SINK_OUTSIDE_RUN;
    if (item->kind == EVENT_START)
        return session_start_run(sink->session, item->event, !input_is_regular_file(sink->input),
                                 err) &&
               continue_copies(sink->session, err);
    if (item->kind == EVENT_ERROR)
        return failure_raise_event(&item->event->error, err);
    /* A signal may end a following stream inside a transaction. */
    if (discards_changes && !session_is_following(sink->session)) {
        error_set(err, STATUS_PERMANENT,
                  "line %" PRIu64 ": the run ends with changes that no checkpoint follows",
                  item->line_number);
        return error_hint(err,
                          "Let control lines through filters, as in jq -c 'select(.ctl or ...)'.");
    }
    return session_sync(sink->session, err) &&
           (session_is_following(sink->session) || finish_copies(sink->session, err));
}

/* Makes sure that `item` has a feed. Ordered input gets one only from a `start` line. */
static bool require_feed(struct sink *sink, const struct input_item *item, struct error *err)
{
    if (sink->state == SINK_IN_RUN)
        return true;
    if (!sink->target->policy.requires_ordered_input)
        return session_select_default_feed(sink->session, err);
    error_set(err, STATUS_PERMANENT, "line %" PRIu64 ": no \"start\" line opens this input",
              item->line_number);
    return error_hint(err,
                      "Give it from its beginning, and let control lines through filters, as in "
                      "jq -c 'select(.ctl or ...)'; or use --guard=row.");
}

/* Returns the index after the last item before `limit` at which a transaction may end. */
static size_t find_commit_point(const struct sink *sink, const struct input_batch *batch,
                                size_t limit)
{
    bool is_run_complete = limit < batch->count && batch->items[limit].kind == EVENT_END &&
                           !session_is_following(sink->session);

    if (!sink->target->policy.requires_ordered_input &&
        (sink->state != SINK_IN_RUN || is_run_complete))
        return limit;
    while (limit > batch->done_count && batch->items[limit - 1].kind != EVENT_CHECKPOINT)
        limit--;
    return limit;
}

static bool completes_copy(const struct checkpoint_event *checkpoint)
{
    for (size_t i = 0; i < checkpoint->backfill.count; i++)
        if (checkpoint->backfill.items[i].is_copied && checkpoint->backfill.items[i].copy.id)
            return true;
    return false;
}

/*
 * Returns where the transaction that starts at `from` ends, at most at `to`. It ends early at the
 * beginning of a chunked copy, whose DDL blocks readers, and at its end.
 */
static size_t find_transaction_end(const struct sink *sink, const struct input_batch *batch,
                                   size_t from, size_t to)
{
    to = transaction_limit_find_end(batch, from, to, sink->target->max_open_tables);
    for (size_t i = from; i < to; i++) {
        const struct input_item *item = &batch->items[i];

        if ((item->kind == EVENT_SNAPSHOT && item->event->snapshot.is_chunked) ||
            (item->kind == EVENT_CHECKPOINT && completes_copy(&item->event->checkpoint)))
            return find_checkpoint_end(batch, i, to);
    }
    return to;
}

/* Commits as many as possible of the items before `limit`, a run boundary or the batch's end. */
static bool commit_available_items(struct sink *sink, struct input_batch *batch, size_t limit,
                                   struct error *err)
{
    struct session *session = sink->session;
    size_t commit_point = find_commit_point(sink, batch, limit);

    if (batch->done_count < limit && !require_feed(sink, &batch->items[batch->done_count], err))
        return false;
    while (batch->done_count < commit_point) {
        size_t from = batch->done_count;
        /* Items of an earlier batch cannot be applied again, so their transaction commits alone. */
        bool is_open = session_is_in_transaction(session);
        size_t end = is_open ? find_checkpoint_end(batch, from, commit_point)
                             : find_transaction_end(sink, batch, from, commit_point);

        if (is_open ? !commit_items(session, batch, from, end, false, err)
                    : !commit_checkpoint_group(session, batch, from, end, err))
            return false;
        batch->done_count = end;
        if (!continue_copies(session, err))
            return false;
    }
    return true;
}

static bool process_batch(struct sink *sink, struct input_batch *batch, struct error *err)
{
    if (sink->state == SINK_NO_INPUT && batch->count)
        sink->state = SINK_OUTSIDE_RUN;
    while (batch->done_count < batch->count) {
        size_t boundary = batch->done_count;

        while (boundary < batch->count && !is_run_boundary(&batch->items[boundary]))
            boundary++;
        if (!commit_available_items(sink, batch, boundary, err))
            return false;
        if (boundary == batch->count)
            break;
        if (!process_run_boundary(sink, batch, boundary, err))
            return false;
        batch->done_count = boundary + 1;
    }
    /* A sealed batch is about to be reused, so its remaining items go into an open transaction. */
    return !batch->is_sealed || batch->done_count == batch->count ||
           (session_apply_items(sink->session, batch, batch->done_count, batch->count, false,
                                err) &&
            session_flush(sink->session, err));
}

/* Fails unless the input has ended cleanly, after a complete run. */
static bool check_input_end(struct sink *sink, struct error *err)
{
    if (!input_check_failure(sink->input, err))
        return false;
    if (sink->state == SINK_NO_INPUT) {
        error_set(err, STATUS_RETRY, "the input is empty");
        error_hint(err, "The program before this one may have failed; see its message.");
        return failure_attribute_to_writer(err);
    }
    if (sink->state == SINK_IN_RUN) {
        error_set(err, STATUS_RETRY, "the input was cut off before its \"end\" line");
        error_hint(err, "All up to its last checkpoint was applied; run it again.");
        return failure_attribute_to_writer(err);
    }
    return session_finish_input(sink->session, err);
}

static bool process_all_batches(struct sink *sink, struct error *err)
{
    for (;;) {
        int64_t sync_delay_ms = session_get_sync_delay_ms(sink->session);

        if (sync_delay_ms == 0) {
            if (!session_sync(sink->session, err))
                return false;
            continue;
        }

        int64_t copy_delay_ms = session_get_copy_delay_ms(sink->session);
        bool is_sync_next = copy_delay_ms == WAIT_FOREVER ||
                            (sync_delay_ms != WAIT_FOREVER && sync_delay_ms < copy_delay_ms);
        struct input_batch *batch =
            input_wait_for_batch(sink->input, is_sync_next ? sync_delay_ms : copy_delay_ms, err);
        if (!batch || !process_batch(sink, batch, err))
            return false;
        if (batch->is_last)
            return check_input_end(sink, err);
        if (!continue_copies(sink->session, err))
            return false;
    }
}

static bool apply_input(struct session *session, const struct target *target,
                        const struct sink_options *options, struct error *err)
{
    if (!first_input_wait(options, err))
        return !err->status;

    struct sink_options input_options = *options;
    if (!input_options.batch_size)
        input_options.batch_size = target->default_batch_size;

    bool splits_key_changes =
        target->capabilities.splits_key_changes || target->policy.splits_key_changes;
    struct sink sink = {
        .target = target,
        .session = session,
        .input = input_open(&input_options, &target->policy, splits_key_changes, err),
    };

    if (!sink.input)
        return false;
    if (target->capabilities.accepts_references)
        input_accept_references(sink.input);

    bool ok = process_all_batches(&sink, err);
    /* A signal is the regular end of a following stream. */
    if (err->interrupted && !input_is_regular_file(sink.input) && session_is_following(session)) {
        error_clear(err);
        ok = true;
    }
    input_close(sink.input);
    return ok;
}

/* Asserts that `target` has the required operations, and those of each capability it declares. */
static void assert_target_operations(const struct target *target)
{
    const struct target_capabilities *capabilities = &target->capabilities;
    const struct transaction_ops *transaction = target->transaction_ops;
    const struct state_ops *state = target->state_ops;
    const struct table_ops *table = target->table_ops;

    ASSERT(target->policy.feed_id_suffix);
    ASSERT(!target->policy.versions_rows || capabilities->supports_row_versions);
    ASSERT(transaction->begin && transaction->commit && transaction->rollback);
    ASSERT(state->load && state->store);
    ASSERT(table->open && table->close && table->write);
    ASSERT(!capabilities->defers_writes || transaction->prepare_commit);
    ASSERT(!capabilities->defers_sync || transaction->sync);
    ASSERT(!capabilities->supports_row_versions ||
           (transaction->finish && state->list_feeds && table->purge_tombstones &&
            capabilities->truncates_tables));
    ASSERT(!capabilities->detects_drift || state->audit);
    ASSERT(!capabilities->tracks_owners || table->inspect);
    ASSERT(!capabilities->truncates_tables || table->truncate);
    ASSERT(!capabilities->replaces_rows || (table->begin_replace && table->end_replace));
    ASSERT(!target->copy_ops || (target->copy_ops->begin && target->copy_ops->finish));
    ASSERT(!capabilities->sets_sequences || table->set_sequence);
    ASSERT(!capabilities->accepts_markers || table->write_marker);
    ASSERT(!capabilities->describes_tables || table->describe);
}

bool sink_run(struct target *target, const struct sink_options *options, struct error *err)
{
    assert_target_operations(target);

    struct dead_letter_file *dead_letters = target->policy.dead_letters =
        options->dead_letter_path ? dead_letter_file_open(options, err) : NULL;
    struct session *session = err->status ? NULL : session_new(target, options, err);
    bool ok = session && (options->purge ? session_purge_tombstones(session, err)
                                         : apply_input(session, target, options, err));
    struct error shutdown_error = {0};

    /* What was committed before a failure or a signal must still be acknowledged. */
    signals_defer();
    if (session && !session_shut_down(session, &shutdown_error) && ok) {
        error_move(err, &shutdown_error);
        ok = false;
    }
    error_clear(&shutdown_error);
    if (session && !ok)
        session_send_failure(session, err);
    /* This ends the keepalives, which must not follow the result. */
    if (session)
        session_free(session);
    if (options->reply == REPLY_STDOUT)
        ack_sender_print_result(ok ? NULL : err);
    dead_letter_file_free(dead_letters);
    return ok;
}
