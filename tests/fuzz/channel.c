/*
 * Sends the input to a channel server in this process, with the channel id in place of each "@".
 * Without the id, the client must not become a peer.
 */
#include <sys/socket.h>

#include "fuzz.h"
#include "pipe/channel.h"

int LLVMFuzzerTestOneInput(const char *data, size_t size)
{
    struct error err = {0};
    struct channel_server *server = channel_server_new(&err);
    struct channel_client client = {0};
    struct buf chunk = {0};

    REQUIRE(server && channel_client_connect(&client, channel_server_get_id(server)));
    for (size_t i = 0; i < size; i++) {
        if (data[i] == '@')
            buf_add_text(&chunk, channel_server_get_id(server));
        else
            buf_add_char(&chunk, data[i]);
        /* A "|" splits the input into separate reads. */
        if (data[i] == '|' || i + 1 == size) {
            send(client.fd, chunk.data, chunk.len - (data[i] == '|'), MSG_DONTWAIT | MSG_NOSIGNAL);
            chunk.len = 0;
            channel_server_receive(server);
        }
    }
    channel_client_release(&client);
    channel_server_receive(server);
    REQUIRE(channel_server_get_peer_count(server) <= (size && memchr(data, '@', size) ? 1U : 0U));
    buf_release(&chunk);
    channel_server_free(server);
    return 0;
}
