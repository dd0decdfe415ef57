/* Sends requests to the members of an etcd cluster, with authentication, failover and retries. */
#ifndef PGCDC_APPLY_ETCD_CLIENT_H
#define PGCDC_APPLY_ETCD_CLIENT_H

#include "apply/etcd/messages_json.h"
#include "apply/etcd/options.h"

struct etcd_client;

/* Returns a client for `endpoints`, a list of HOST:PORT with commas. It borrows `options`, whose
 * URL is resolved. */
struct etcd_client *etcd_client_new(const struct etcd_options *options, struct span endpoints);
/* Closes the connections, and frees `client`. */
void etcd_client_free(struct etcd_client *client);

/*
 * Posts `request`, which must be idempotent, to `path`. Retries a transient failure until the
 * monotonic time `deadline_ms`. Returns a response that is valid until the next call, or NULL.
 */
const struct etcd_response *etcd_client_call(struct etcd_client *client, const char *path,
                                             struct span request, int64_t deadline_ms,
                                             struct error *err);
/* Returns the monotonic time at which the last call began its last attempt. */
int64_t etcd_client_get_attempt_time_ms(const struct etcd_client *client);
/* Returns true during etcd_client_call(), when a periodic callback must not use the client. */
bool etcd_client_is_busy(const struct etcd_client *client);

#endif
