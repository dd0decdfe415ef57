/*
 * Decides which logical messages become outbox events. Any role can emit a message, so no content
 * stops the relay, and a message that is not trusted is marked or refused.
 */
#ifndef PGCDC_TOOLS_OUTBOX_MESSAGE_H
#define PGCDC_TOOLS_OUTBOX_MESSAGE_H

#include "tools/outbox/router.h"

/* In the order of the words of --untrusted. */
enum { UNTRUSTED_ROUTE = 1, UNTRUSTED_REFUSE };

struct message_options {
    struct text_list prefixes; /* empty for "outbox" */
    const char *secret_path;   /* NULL to rely on the stream's `untrusted` flag */
    int on_untrusted; /* 0 means UNTRUSTED_REFUSE with `secret_path`, else UNTRUSTED_ROUTE */
};

struct outbox_message_handler;

/* Borrows its arguments. Returns NULL, with STATUS_LOCAL, if the secret file is unusable. */
struct outbox_message_handler *outbox_message_handler_new(const struct message_options *options,
                                                          struct router *router, struct error *err);
/* Logs the count of warnings that the rate limit has suppressed. Safe on NULL. */
void outbox_message_handler_free(struct outbox_message_handler *handler);

/* Adds at most one line for the `m` line `change`: an event, a dead letter, or the message itself.
 */
bool outbox_message_handler_process(struct outbox_message_handler *handler,
                                    const struct change *change, struct buf *out,
                                    struct error *err);

#endif
