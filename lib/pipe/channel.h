/*
 * The channel on which sinks send messages to their producer: JSON lines over a Unix socket in the
 * abstract namespace. pgcdc-events(5) describes the messages.
 */
#ifndef PGCDC_PIPE_CHANNEL_H
#define PGCDC_PIPE_CHANNEL_H

#include <poll.h>

#include "model/channel_message.h"

enum { CHANNEL_MAX_FDS = 64 };

#define CHANNEL_UNREACHABLE_HINT                                                               \
    "For a sink in another container, host or network namespace, give it --reply=stdout, and " \
    "pipe its output to pgcdc-ack beside the producer."

/* What a producer knows about one sink. */
struct sink_peer {
    struct channel_message *hello; /* its first hello; NULL until then */
    bool is_disconnected;
    int64_t knock_count;   /* above 1 if it sends keepalives */
    int64_t last_input_ms; /* when it last sent anything, on the monotonic clock */
    lsn_t hello_lsn;       /* the position in `hello`; LSN_NONE until then */
    lsn_t acked_lsn;       /* the highest position in its acks */
    int64_t serial; /* of the last checkpoint that it acknowledged; 0 if its acks have none */
    struct sink_table_list tables;       /* from its hello or a later ack */
    uint64_t tables_revision;            /* counts the messages that have set `tables` */
    struct event *failure;               /* the `error` event that it sent; or NULL */
    struct table_description *described; /* its last answer to a `describe` event; or NULL */
};

/* The producer's end. It never blocks. A connection becomes a peer by sending the channel id. */
struct channel_server;

/* Returns a listening server with a random id; NULL on failure. */
struct channel_server *channel_server_new(struct error *err);
/* Accepts NULL. */
void channel_server_free(struct channel_server *server);
/* Returns the id for the `start` event. */
const char *channel_server_get_id(const struct channel_server *server);
/* Fills at most CHANNEL_MAX_FDS entries for poll(), and returns their number. */
size_t channel_server_get_poll_fds(const struct channel_server *server, struct pollfd *fds);
/* Accepts pending connections, and applies pending messages to the peers. */
void channel_server_receive(struct channel_server *server);
/* Returns the number of peers, including those that have disconnected. */
size_t channel_server_get_peer_count(const struct channel_server *server);
/* Returns the peer at `index`, in order of arrival. Its address never changes. */
const struct sink_peer *channel_server_get_peer(const struct channel_server *server, size_t index);

/* The sink's end. A zeroed client is ready. A producer that cannot be reached is not an error. */
struct channel_client {
    bool uses_stdout; /* set by the caller: print the messages, for pgcdc-ack to relay */
    bool is_connected;
    bool has_warned; /* of an unreachable channel */
    int fd;
    char *id;
    struct keepalive *keepalive; /* or NULL */
};

/* Switches to the channel `id`, which may be NULL. Returns true if it made a new connection. */
bool channel_client_connect(struct channel_client *client, const char *id);
/* Sends `message` with the client's channel id, if it is connected. Disconnects on failure. */
void channel_client_send(struct channel_client *client, const struct channel_message *message);
/* Warns, once, if `start` is of a stream whose channel the client could not connect to. */
void channel_client_warn_if_unreachable(struct channel_client *client,
                                        const struct start_event *start);
/* Sends a knock now, and then one for each KEEPALIVE_INTERVAL_MS until the client disconnects. */
bool channel_client_start_keepalive(struct channel_client *client, struct error *err);
/* Sends `failure` as an `error` event, unless it is a signal or the client uses stdout. */
void channel_client_send_failure(struct channel_client *client, const struct error *failure);
/* Disconnects, and frees the id. */
void channel_client_release(struct channel_client *client);

#endif
