/*
 * The sink's side of acknowledgements: collects commits, decides when to make them durable, and
 * then acknowledges them on the channel.
 */
#ifndef PGCDC_PIPE_ACK_SENDER_H
#define PGCDC_PIPE_ACK_SENDER_H

#include "state/ledger.h"

struct ack_sender;

/* Returns an unconnected sender. With `uses_stdout`, it prints messages for pgcdc-ack to relay. */
struct ack_sender *ack_sender_new(bool uses_stdout);
/* Accepts NULL. */
void ack_sender_free(struct ack_sender *sender);

/* Switches to the channel of `start`, which may be NULL. Returns true for a new connection. */
bool ack_sender_connect(struct ack_sender *sender, const struct start_event *start);
/* Returns true if a producer receives the messages. */
bool ack_sender_is_connected(const struct ack_sender *sender);
/* Tells the producer that a hello will follow. With `repeats`, knocks continue as keepalives. */
bool ack_sender_send_knock(struct ack_sender *sender, bool repeats, struct error *err);
/*
 * Sends the hello for `ledger`, which must be durable. `omitted` lists the tables that a filter
 * keeps from this sink; they are reported as copied, so that not every run copies them.
 */
void ack_sender_send_hello(struct ack_sender *sender, const struct ledger *ledger,
                           struct table_identity_list omitted, bool accepts_chunked_copies);

/* Records a commit for the next ack. Both arguments may be NULL; `described` is copied. */
void ack_sender_record_commit(struct ack_sender *sender, const struct checkpoint_event *checkpoint,
                              const struct table_description *described);
/* Returns true if a commit was recorded since the last ack. */
bool ack_sender_has_pending_commit(const struct ack_sender *sender);

/* What determines when a sink makes its commits durable. */
struct ack_timing {
    bool is_immediate;        /* commits are durable at once, or the target has requested a sync */
    int64_t sync_interval_ms; /* the longest that a commit waits for a sync; 0 for the default */
    bool producer_follows;    /* the run has no end of its own */
};

/* Returns how long an idle sink may wait before it syncs; WAIT_FOREVER if no commit is pending. */
int64_t ack_sender_get_sync_delay_ms(const struct ack_sender *sender, struct ack_timing timing);
/*
 * Acknowledges the recorded commits, which must be durable. Includes the tables if they have
 * changed, unless `ledger` is NULL because the caller does not have the committed one.
 */
void ack_sender_send_ack(struct ack_sender *sender, const struct ledger *ledger,
                         struct table_identity_list omitted);

/*
 * Prints the last line of --reply=stdout, from which pgcdc-ack takes its exit status: an `error`
 * event for `failure`, or `end` if it is NULL.
 */
void ack_sender_print_result(const struct error *failure);
/* Tells the producer the error with which this sink ends. */
void ack_sender_send_failure(struct ack_sender *sender, const struct error *failure);

#endif
