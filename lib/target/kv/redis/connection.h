/* The connection to Redis. Commands are pipelined, and every wait ends on a signal. */
#ifndef PGCDC_TARGET_KV_REDIS_CONNECTION_H
#define PGCDC_TARGET_KV_REDIS_CONNECTION_H

#include <hiredis.h>

#include "base/buf.h"
#include "base/server_url.h"

/* The arguments of one command, in the RESP encoding. Starts zeroed. */
struct redis_args {
    struct buf bytes;
    size_t count;
};

struct redis_connection {
    const struct server_url *server;
    redisContext *context;   /* NULL until it is needed, and after a failure */
    struct tls_session *tls; /* NULL without TLS; otherwise hiredis only parses the replies */
    struct buf tls_output;   /* the commands that are not yet sent */
    struct buf tls_input;    /* reused for each read */
    size_t pending_reply_count;
    bool was_disconnected;     /* the server closed the last connection */
    bool rejected_bulk_length; /* it first rejected an argument beyond proto-max-bulk-len */
};

/* Appends one argument. */
void redis_args_add(struct redis_args *args, struct span argument);
/* Appends one argument that is the concatenation of `a`, `b` and `c`. */
void redis_args_add_joined(struct redis_args *args, struct span a, struct span b, struct span c);

/* Connects if necessary, and sends the command `name`. Empties `args`, which may be NULL. */
bool redis_connection_send(struct redis_connection *connection, const char *name,
                           struct redis_args *args, struct error *err);
/* Reads all pending replies, and returns the last one, for freeReplyObject(). Returns NULL if any
 * is an error, and then closes the connection, which also aborts an open MULTI. */
redisReply *redis_connection_read_reply(struct redis_connection *connection, struct error *err);
/* Closes the socket. The next command reconnects. */
void redis_connection_close(struct redis_connection *connection);

#endif
