/* The stream's side of requests and signals: authorizes them, queues them, and reports status. */
#ifndef PGCDC_CAPTURE_BACKFILL_REQUEST_HANDLER_H
#define PGCDC_CAPTURE_BACKFILL_REQUEST_HANDLER_H

#include "capture/backfill/authorization.h"
#include "capture/backfill/job_queue.h"
#include "pg/catalog.h"

/* Every pointer is borrowed until request_handler_free(). */
struct request_handler_options {
    struct catalog *catalog;
    const char *slot;         /* NULL for a temporary slot, which accepts no request messages */
    const char *signal_table; /* or NULL */
    struct authorizer *authorizer;
    struct job_queue *queue;
};

struct request_handler;

/* Returns a new handler, or NULL if the signal table cannot be used. */
struct request_handler *request_handler_new(const struct request_handler_options *options,
                                            struct error *err);
/* Frees `handler`, which may be NULL. */
void request_handler_free(struct request_handler *handler);

/* Executes the logical message `message` if it is an authorized request for the slot. */
bool request_handler_process_message(struct request_handler *handler,
                                     const struct pgoutput_message *message, lsn_t commit_lsn,
                                     struct error *err);
/* Executes the insert `message` if it is an authorized signal. */
bool request_handler_process_insert(struct request_handler *handler,
                                    const struct pgoutput_message *message, lsn_t commit_lsn,
                                    struct error *err);
/*
 * Notifies the clients whose requests have ended at `acked_lsn`, and periodically all others.
 * `table_name`, which may be NULL, names the table that is being read for
 * `active_request`.
 */
bool request_handler_send_status(struct request_handler *handler, lsn_t acked_lsn,
                                 const struct queued_request *active_request,
                                 const char *table_name, struct error *err);

#endif
