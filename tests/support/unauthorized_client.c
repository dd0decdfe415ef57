/* unauthorized_client NAME: connects to a test's own channel, knowing only the public part of its
 * id. It keeps some connections idle, and sends messages with a wrong id on others. */
#include "base/wait.h"
#include "pipe/channel.h"

/* As pgcdc-events(5) specifies them. */
enum { CHANNEL_ID_DIGITS = 48, CHANNEL_NAME_DIGITS = 16 };

int main(int argc, char **argv)
{
    char id[CHANNEL_ID_DIGITS + 1];
    struct error err = {0};

    if (argc != 2 || strlen(argv[1]) != CHANNEL_NAME_DIGITS)
        return 1;
    snprintf(id, sizeof id, "%s%0*d", argv[1], CHANNEL_ID_DIGITS - CHANNEL_NAME_DIGITS, 0);
    signals_catch();
    for (int round = 0; wait_sleep(1, &err); round++) {
        static struct channel_client clients[4 * CHANNEL_MAX_FDS];
        struct channel_client *client = &clients[(size_t)round % COUNT_OF(clients)];

        channel_client_release(client);
        if (!channel_client_connect(client, id))
            return 1;
        if (round % 2) {
            channel_client_send(
                client, &(struct channel_message){.kind = CHANNEL_HELLO, .has_tables = true});
            channel_client_send(client,
                                &(struct channel_message){.kind = CHANNEL_ACK, .lsn = INT64_MAX});
        }
        if (round == COUNT_OF(clients)) {
            puts("flooding");
            fflush(stdout);
        }
    }
    error_clear(&err);
    return 0;
}
