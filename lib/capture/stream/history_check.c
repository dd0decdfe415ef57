/* Compares the source's history with the ledger of the output, and stores a divergence. */
#include "capture/stream/history_check.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/wait.h"
#include "capture/stream/commit_log.h"

enum { FRAMES_PER_YIELD = 1024 };

struct history_checker {
    struct source *source;
    struct sinks *sinks;
    struct event_output *output;
    struct output_file *file;
    struct ledger pipe_ledger; /* without a file: the history of what this run has written */
};

/* The state of decoding a range again, only to list its transactions. */
struct history_replay {
    struct replication_frame frame;
    struct pgoutput_message message;
    struct commit_log commit_log;
    lsn_t position;
    bool in_transaction;
};

struct history_checker *history_checker_new(struct source *source, struct sinks *sinks,
                                            struct event_output *output, struct output_file *file)
{
    struct history_checker *checker = mem_alloc_zeroed(1, sizeof *checker);

    *checker =
        (struct history_checker){.source = source, .sinks = sinks, .output = output, .file = file};
    return checker;
}

void history_checker_free(struct history_checker *checker)
{
    ledger_release(&checker->pipe_ledger);
    free(checker);
}

void history_checker_observe_event(struct history_checker *checker, const struct event *event)
{
    struct ledger *ledger = &checker->pipe_ledger;

    if (checker->file)
        return;
    if (event->kind == EVENT_START)
        divergence_record_start(ledger, &event->start);
    if (event->kind == EVENT_CHECKPOINT) {
        divergence_record_checkpoint(ledger, &event->checkpoint);
        ledger->position = lsn_max(ledger->position, event->checkpoint.lsn);
    }
}

static const struct ledger *get_output_ledger(const struct history_checker *checker)
{
    return checker->file ? output_file_get_ledger(checker->file) : &checker->pipe_ledger;
}

/* Writes a checkpoint with `evidence`, by which the file or the sinks refuse later runs too. */
static bool write_divergence_checkpoint(struct history_checker *checker, const char *evidence,
                                        struct error *err)
{
    struct checkpoint_event checkpoint = {.diverged = evidence};
    struct event_output *output = checker->output;

    if (!checker->file)
        return event_output_write_checkpoint(output, &checkpoint, err);

    const struct start_event *start = output_file_get_start(checker->file);

    if (!output_file_truncate_uncommitted(checker->file, err))
        return false;
    if (start) {
        struct event event = {.kind = EVENT_START, .start = *start};

        event.start.ledger_json = NULL;
        event_output_add_event(output, &event);
    }
    event_output_add_checkpoint(output, &checkpoint, 0);
    event_output_add_event(output, &(struct event){.kind = EVENT_END});
    return event_output_flush(output, err) && output_file_sync(checker->file, err);
}

static bool refuse_source(struct history_checker *checker, const char *evidence, struct error *err)
{
    /* The slot must stay before the transactions that prove the divergence. */
    sinks_disable_confirmation(checker->sinks);
    sinks_mark_failed(checker->sinks);
    divergence_set_error(evidence, err);
    return error_hint(err, "%s",
                      checker->file
                          ? "Move the file away, and run pgcdc-stream with --snapshot=when-needed "
                            "to begin a new one. Apply that with --reset."
                          : DIVERGENCE_RESET_HINT);
}

/* Stores the divergence in the output and sets `err`. Frees `evidence`, and returns false. */
static bool report_divergence(struct history_checker *checker, const struct start_event *start,
                              char *evidence, struct error *err)
{
    if (event_output_is_open(checker->output) &&
        !divergence_is_old_input(get_output_ledger(checker), start, true) &&
        !write_divergence_checkpoint(checker, evidence, err))
        error_warn(err);
    refuse_source(checker, evidence, err);
    free(evidence);
    return false;
}

bool history_checker_check_start(struct history_checker *checker, const struct start_event *start,
                                 lsn_t wal_end, struct error *err)
{
    const struct ledger *ledger = get_output_ledger(checker);
    lsn_t output_lsn = ledger_get_highest_lsn(ledger);

    if (ledger->source.divergence)
        return refuse_source(checker, ledger->source.divergence, err);

    char *evidence = divergence_check_start(ledger, start, true);

    if (!evidence && output_lsn > wal_end) {
        if (source_is_standby(checker->source))
            return error_set(err, STATUS_RETRY,
                             "the standby has not replayed up to " LSN_FORMAT " yet",
                             LSN_ARGS(output_lsn));
        evidence =
            mem_format("its WAL ends at " LSN_FORMAT ", but it has sent position " LSN_FORMAT,
                       LSN_ARGS(wal_end), LSN_ARGS(output_lsn));
    }
    return !evidence || report_divergence(checker, start, evidence, err);
}

/* Reads one frame from the walsender into `replay`, or waits for one. */
static bool replay_next_frame(struct history_checker *checker, struct history_replay *replay,
                              struct error *err)
{
    struct wal_source wal = source_get_walsender(checker->source);
    const struct pgoutput_message *message = &replay->message;
    struct replication_frame *frame = &replay->frame;
    int socket;

    if (!wal.ops->read_frame(wal.context, replay->in_transaction, frame, err))
        return false;
    if (frame->kind == FRAME_NONE)
        return wal.ops->prepare_wait(wal.context, !replay->in_transaction, &socket, err) &&
               sinks_wait_for_input(checker->sinks, socket, WAIT_FOREVER, err);
    if (frame->kind == FRAME_KEEPALIVE) {
        if (!replay->in_transaction)
            replay->position = lsn_max(replay->position, frame->lsn);
        return true;
    }
    if (!pgoutput_decode(&replay->message, frame->data, err))
        return false;
    commit_log_add_message(&replay->commit_log, message, replay->position);
    if (message->kind == PGOUTPUT_BEGIN || message->kind == PGOUTPUT_COMMIT) {
        replay->in_transaction = message->kind == PGOUTPUT_BEGIN;
        replay->position =
            lsn_max(replay->position, replay->in_transaction ? message->lsn : message->end_lsn);
    }
    return true;
}

/* Decodes from `start_lsn` to `end_lsn`, and sets *evidence if that differs from the output. */
static bool replay_range(struct history_checker *checker, const struct start_event *start,
                         lsn_t start_lsn, lsn_t end_lsn, char **evidence, struct error *err)
{
    struct history_replay replay = {.position = start_lsn};
    bool ok = true;

    commit_log_reset(&replay.commit_log, start_lsn, end_lsn);
    for (int64_t frame_count = 1; ok && !*evidence && replay.position < end_lsn; frame_count++) {
        ok = replay_next_frame(checker, &replay, err) &&
             (frame_count % FRAMES_PER_YIELD != 0 || wait_yield(err));
        if (ok && (replay.position >= end_lsn || commit_log_is_full(&replay.commit_log))) {
            struct commit_range range = commit_log_finish_list(&replay.commit_log, replay.position);

            *evidence = divergence_check_commits(get_output_ledger(checker), start, &range);
        }
    }
    commit_log_release(&replay.commit_log);
    pgoutput_release(&replay.message);
    replication_frame_release(&replay.frame);
    return ok;
}

bool history_checker_check_replay(struct history_checker *checker, const struct start_event *start,
                                  struct slot *slot, struct error *err)
{
    const struct ledger *ledger = get_output_ledger(checker);
    lsn_t output_lsn = ledger_get_highest_lsn(ledger);
    char *evidence = NULL;

    if (slot->confirmed_lsn >= output_lsn ||
        (!ledger->source.idle_from && output_lsn == ledger->position))
        return true;
    log_verbose("comparing slot \"%s\" with the output up to " LSN_FORMAT, slot->name,
                LSN_ARGS(output_lsn));
    sinks_disable_confirmation(checker->sinks);
    if (!source_start_replication(checker->source, LSN_NONE, slot, err) ||
        !replay_range(checker, start, slot->confirmed_lsn, output_lsn, &evidence, err))
        return false;
    return evidence ? report_divergence(checker, start, evidence, err)
                    : source_reset_replication(checker->source, err);
}
