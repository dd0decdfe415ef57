/*
 * The target that feeds change lines to a command. A commit only marks the end of the committed
 * lines in a spool. The next sync passes those lines to the command and then saves the ledger, and
 * only after that does the sink acknowledge them.
 */
#include "target/command/command.h"

#include <signal.h>

#include "format/event_format.h"
#include "target/command/delivery.h"

struct command_target {
    struct target target;
    const struct command_options *options;
    struct spool lines;
    uint64_t committed_size; /* the bytes of `lines` that are committed */
    struct state_store *state_store;
    bool is_in_transaction;
};

static struct command_target *get_command_target(struct target *target)
{
    return (struct command_target *)target;
}

/* Releases the state's lock, unless a transaction is open or committed lines are undelivered. */
static void unlock_state_if_idle(struct command_target *command)
{
    if (!command->is_in_transaction && !command->committed_size)
        state_store_unlock(command->state_store);
}

static bool take_over_feed(struct target *target, const struct takeover *takeover,
                           struct error *err)
{
    return !takeover->is_continuous ||
           state_store_take_over(get_command_target(target)->state_store, err);
}

static bool begin_transaction(struct target *target, const struct begin_options *options,
                              struct error *err)
{
    struct command_target *command = get_command_target(target);

    (void)options;
    command->is_in_transaction = true;
    return state_store_lock(command->state_store, err);
}

static bool commit_transaction(struct target *target, struct error *err)
{
    struct command_target *command = get_command_target(target);

    (void)err;
    command->committed_size = spool_get_size(&command->lines);
    command->is_in_transaction = false;
    target->is_sync_requested =
        (int64_t)command->committed_size >= sink_options_get_batch_size(&command->options->sink);
    unlock_state_if_idle(command);
    return true;
}

static void rollback_transaction(struct target *target)
{
    struct command_target *command = get_command_target(target);

    spool_truncate(&command->lines, command->committed_size);
    command->is_in_transaction = false;
    unlock_state_if_idle(command);
}

/* Passes the committed lines to the command, and then saves the ledger. */
static bool deliver_committed_lines(struct target *target, struct error *err)
{
    struct command_target *command = get_command_target(target);
    struct command_delivery delivery = {command->options, &command->lines, command->state_store,
                                        target->policy.dead_letters};
    bool ok = (!command->committed_size || command_delivery_run(&delivery, err)) &&
              state_store_save(command->state_store, err);

    command->committed_size = 0;
    spool_truncate(&command->lines, 0);
    unlock_state_if_idle(command);
    return ok;
}

static bool load_ledger(struct target *target, const struct begin_options *options,
                        struct stored_ledger *stored, struct error *err)
{
    struct command_target *command = get_command_target(target);

    return state_store_load(command->state_store, options, command->options->sink.reset, stored,
                            err);
}

static bool stage_ledger(struct target *target, const struct ledger_update *update,
                         struct error *err)
{
    (void)err;
    state_store_stage(get_command_target(target)->state_store, update);
    return true;
}

/* Does nothing, since the command gets lines and has no tables. */
static bool open_table(struct target *target, struct target_table *table,
                       const struct table_transition *transition, struct error *err)
{
    (void)target, (void)table, (void)transition, (void)err;
    return true;
}

static void close_table(struct target *target, struct target_table *table)
{
    (void)target, (void)table;
}

static bool spool_change_lines(struct target *target, const struct change_batch *batch,
                               struct error *err)
{
    struct command_target *command = get_command_target(target);

    for (size_t i = 0; command->options->argv && i < batch->count; i++) {
        buf_add_span(&command->lines.tail, batch->changes[i]->line);
        buf_add_char(&command->lines.tail, '\n');
        if (!spool_spill(&command->lines, err))
            return false;
    }
    return true;
}

static bool spool_marker_line(struct target *target, const struct event *marker, struct error *err)
{
    struct command_target *command = get_command_target(target);

    event_write(marker, &command->lines.tail);
    return spool_spill(&command->lines, err);
}

static const struct transaction_ops TRANSACTION_OPS = {
    .take_over = take_over_feed,
    .begin = begin_transaction,
    .commit = commit_transaction,
    .rollback = rollback_transaction,
    .sync = deliver_committed_lines,
};

static const struct state_ops STATE_OPS = {
    .load = load_ledger,
    .store = stage_ledger,
};

static const struct table_ops TABLE_OPS = {
    .open = open_table,
    .close = close_table,
    .write = spool_change_lines,
    .write_marker = spool_marker_line,
};

bool command_apply_input(const struct command_options *options, struct state_backend *backend,
                         struct error *err)
{
    struct command_target command = {
        .target =
            {
                .transaction_ops = &TRANSACTION_OPS,
                .state_ops = &STATE_OPS,
                .table_ops = &TABLE_OPS,
                .capabilities =
                    {
                        .defers_sync = true,
                        .accepts_markers = options->passes_markers,
                        .accepts_chunked_copies = true,
                        .accepts_messages = true,
                        .accepts_references = true,
                        .splits_key_changes = true,
                        .is_stateless = !backend,
                        .stores_feed_id_in_head = true,
                    },
                .policy = apply_policy_select(&options->sink),
                .sync_interval_ms = options->batch_time_ms,
            },
        .options = options,
        .state_store = state_store_new(backend),
    };

    /* If SIGCHLD is inherited as ignored, waitpid() cannot return a child's status. */
    signal(SIGCHLD, SIG_DFL);

    bool ok = sink_run(&command.target, &options->sink, err);
    state_store_free(command.state_store);
    spool_release(&command.lines);
    return ok;
}
