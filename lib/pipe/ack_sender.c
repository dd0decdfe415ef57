/* Builds a sink's channel messages, and schedules the syncs that its acks wait for. */
#include "pipe/ack_sender.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "base/wait.h"
#include "format/event_format.h"
#include "pipe/channel.h"
#include "pipe/failure.h"
#include "pipe/table_report.h"

enum {
    /* The longest delay after the first pending commit. A sync delays the next commit. */
    MAX_SYNC_DELAY_MS = 1000,
    /* The delay after the last commit. */
    IDLE_SYNC_DELAY_MS = 100,
    /* The same if the run has an end, because its producer may be waiting for the ack. */
    FINITE_RUN_SYNC_DELAY_MS = 20,
};

enum pending_ack_state {
    PENDING_ACK_NONE,
    PENDING_ACK_DEFERRED, /* commits wait for a sync, which may be delayed */
    PENDING_ACK_AWAITED,  /* the producer is blocked until it gets the ack */
};

/* The commits since the last ack. */
struct pending_ack {
    enum pending_ack_state state;
    int64_t first_commit_ms;
    int64_t last_commit_ms;
    lsn_t lsn;
    int64_t serial;
    struct table_description *described;
};

struct ack_sender {
    struct channel_client client;
    struct table_report report;
    struct pending_ack pending;
};

struct ack_sender *ack_sender_new(bool uses_stdout)
{
    struct ack_sender *sender = mem_alloc_zeroed(1, sizeof *sender);

    sender->client.uses_stdout = uses_stdout;
    return sender;
}

void ack_sender_free(struct ack_sender *sender)
{
    if (!sender)
        return;
    channel_client_release(&sender->client);
    free(sender->pending.described);
    free(sender);
}

bool ack_sender_connect(struct ack_sender *sender, const struct start_event *start)
{
    sender->report.accepts_changed_tables = start && start->accepts_changed_tables;

    bool is_new_connection = channel_client_connect(&sender->client, start ? start->channel : NULL);

    if (start && !is_new_connection)
        channel_client_warn_if_unreachable(&sender->client, start);
    return is_new_connection;
}

bool ack_sender_is_connected(const struct ack_sender *sender)
{
    return sender->client.is_connected;
}

bool ack_sender_send_knock(struct ack_sender *sender, bool repeats, struct error *err)
{
    channel_client_send(&sender->client, &(struct channel_message){.kind = CHANNEL_KNOCK});
    return !repeats || channel_client_start_keepalive(&sender->client, err);
}

void ack_sender_send_hello(struct ack_sender *sender, const struct ledger *ledger,
                           struct table_identity_list omitted, bool accepts_chunked_copies)
{
    struct arena arena = {0};
    struct channel_message hello = ledger_build_hello(ledger, &arena);

    hello.hello.accepts_chunked_copies = accepts_chunked_copies;
    table_report_add_all(&sender->report, ledger, omitted, &hello, &arena);
    channel_client_send(&sender->client, &hello);
    arena_release(&arena);
}

void ack_sender_record_commit(struct ack_sender *sender, const struct checkpoint_event *checkpoint,
                              const struct table_description *described)
{
    struct pending_ack *pending = &sender->pending;

    pending->last_commit_ms = clock_get_monotonic_ms();
    if (pending->state == PENDING_ACK_NONE) {
        pending->state = PENDING_ACK_DEFERRED;
        pending->first_commit_ms = pending->last_commit_ms;
    }
    if (described || (checkpoint && checkpoint->is_awaited))
        pending->state = PENDING_ACK_AWAITED;
    if (checkpoint) {
        pending->lsn = lsn_max(pending->lsn, checkpoint->lsn);
        pending->serial = checkpoint->serial;
    }
    if (described) {
        free(pending->described);
        pending->described = table_description_copy(described);
    }
}

bool ack_sender_has_pending_commit(const struct ack_sender *sender)
{
    return sender->pending.state != PENDING_ACK_NONE;
}

/* Returns the monotonic time at which the deferred commits of `pending` must be synced. */
static int64_t get_sync_deadline_ms(const struct pending_ack *pending, struct ack_timing timing)
{
    if (timing.sync_interval_ms)
        return pending->first_commit_ms + timing.sync_interval_ms;

    int64_t busy_deadline_ms = pending->first_commit_ms + MAX_SYNC_DELAY_MS;
    int64_t idle_deadline_ms =
        pending->last_commit_ms +
        (timing.producer_follows ? IDLE_SYNC_DELAY_MS : FINITE_RUN_SYNC_DELAY_MS);

    return busy_deadline_ms < idle_deadline_ms ? busy_deadline_ms : idle_deadline_ms;
}

int64_t ack_sender_get_sync_delay_ms(const struct ack_sender *sender, struct ack_timing timing)
{
    if (sender->pending.state == PENDING_ACK_NONE)
        return WAIT_FOREVER;
    if (sender->pending.state == PENDING_ACK_AWAITED || timing.is_immediate)
        return 0;

    int64_t delay_ms = get_sync_deadline_ms(&sender->pending, timing) - clock_get_monotonic_ms();
    return delay_ms > 0 ? delay_ms : 0;
}

void ack_sender_send_ack(struct ack_sender *sender, const struct ledger *ledger,
                         struct table_identity_list omitted)
{
    struct pending_ack *pending = &sender->pending;

    if (sender->client.is_connected && (pending->lsn || pending->serial)) {
        struct arena arena = {0};
        struct channel_message ack = {.kind = CHANNEL_ACK,
                                      .lsn = pending->lsn,
                                      .serial = pending->serial,
                                      .described = pending->described};

        if (ledger)
            table_report_add_changes(&sender->report, ledger, omitted, &ack, &arena);
        channel_client_send(&sender->client, &ack);
        arena_release(&arena);
    }
    free(pending->described);
    *pending = (struct pending_ack){0};
}

void ack_sender_send_failure(struct ack_sender *sender, const struct error *failure)
{
    channel_client_send_failure(&sender->client, failure);
}

void ack_sender_print_result(const struct error *failure)
{
    struct event event = failure ? failure_build_event(failure) : (struct event){.kind = EVENT_END};
    struct error ignored = {0};
    struct buf line = {0};

    event_write(&event, &line);
    file_write(STDOUT_FILENO, buf_get_span(&line), "standard output", &ignored);
    error_clear(&ignored);
    buf_release(&line);
}
