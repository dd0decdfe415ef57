/*
 * The document is the value of KEY. To lock it, a process creates KEY/lock/LEASE under its lease,
 * and waits until that is the oldest such key. A swap requires that key and the document's
 * revision, so etcd refuses the write of a process whose lease has expired.
 */
#include "apply/etcd/state_backend.h"

#include <stdlib.h>

#include "apply/etcd/client.h"
#include "base/log.h"
#include "base/wait.h"

enum {
    DEFAULT_TIMEOUT_MS = 20000,
    RENEWAL_INTERVAL_MS = 500,
    LOCK_POLL_INTERVAL_MS = 50,
    LOCK_NOTICE_DELAY_MS = 2000,
    /* A running process notices within this time that its lease is revoked, and ends its command.
     */
    REVOCATION_DELAY_MS = 2 * RENEWAL_INTERVAL_MS,
};

static const char TRANSACTION_PATH[] = "/v3/kv/txn";

struct etcd_state {
    struct state_backend backend;
    struct etcd_options options;
    struct etcd_client *client;
    char *location;
    char *state_key;
    char *lock_prefix;
    char *lock_key;
    struct etcd_keys keys;
    struct buf request;

    int64_t renewed_ms;   /* no later than the last renewal of the lease */
    struct error failure; /* once set, the lease is not renewed and no request is sent */

    struct buf contents;     /* as last read or written */
    uint64_t revision;       /* counts the changes of `contents` */
    int64_t stored_revision; /* etcd's revision of the key at that time; 0 if it did not exist */
};

static struct etcd_state *get_etcd_state(struct state_backend *backend)
{
    return (struct etcd_state *)backend;
}

/* Sets `err` to the failure that has ended the use of the lease. Returns false. */
static bool copy_failure(const struct etcd_state *state, struct error *err)
{
    error_set(err, state->failure.status, "%s", state->failure.message);
    err->detail = mem_copy_text(state->failure.detail);
    err->hint = mem_copy_text(state->failure.hint);
    return false;
}

static bool set_lease_expired(struct etcd_state *state, struct error *err)
{
    error_set(&state->failure, STATUS_RETRY, "the lease on \"%s\" has expired", state->location);
    error_hint(&state->failure, "Another process may have taken over. Nothing is lost.");
    return copy_failure(state, err);
}

/* Sends and clears state->request, with retries for as long as the lease may be valid. */
static const struct etcd_response *send_request(struct etcd_state *state, const char *path,
                                                struct error *err)
{
    int64_t deadline_ms = state->renewed_ms + state->options.server.timeout_ms;
    const struct etcd_response *response = NULL;

    if (state->failure.status)
        copy_failure(state, err);
    else
        response =
            etcd_client_call(state->client, path, buf_get_span(&state->request), deadline_ms, err);
    state->request.len = 0;
    if (!response && !err->interrupted) {
        error_move(&state->failure, err);
        copy_failure(state, err);
    }
    return response;
}

/* Renews the lease if that is due. While etcd is unavailable it blocks, which pauses delivery. */
static bool renew_lease(struct state_backend *backend, struct error *err)
{
    struct etcd_state *state = get_etcd_state(backend);

    if (state->failure.status)
        return copy_failure(state, err);
    if (clock_get_monotonic_ms() - state->renewed_ms < RENEWAL_INTERVAL_MS)
        return true;
    etcd_write_lease_id(&state->request, state->keys.lease_id);

    const struct etcd_response *response = send_request(state, "/v3/lease/keepalive", err);
    if (!response)
        return false;
    if (response->lease_ttl_seconds <= 0)
        return set_lease_expired(state, err);
    state->renewed_ms = etcd_client_get_attempt_time_ms(state->client);
    return true;
}

/* Implements periodic_callback_fn for a struct etcd_state. */
static bool renew_lease_periodically(void *context, struct error *err)
{
    struct etcd_state *state = context;

    return etcd_client_is_busy(state->client) || renew_lease(&state->backend, err);
}

static bool lock_state(struct state_backend *backend, struct error *err)
{
    struct etcd_state *state = get_etcd_state(backend);

    if (!renew_lease(backend, err))
        return false;
    etcd_write_lock(&state->request, &state->keys);
    for (int64_t elapsed_ms = 0;; elapsed_ms += LOCK_POLL_INTERVAL_MS) {
        const struct etcd_response *response = send_request(state, TRANSACTION_PATH, err);

        if (!response)
            return false;
        if (response->lock_holder_lease_id == state->keys.lease_id)
            return true;
        if (!response->lock_holder_lease_id)
            return set_lease_expired(state, err);
        if (elapsed_ms == LOCK_NOTICE_DELAY_MS)
            log_notice("waiting for another sink that uses \"%s\"", state->location);
        if (!wait_sleep(LOCK_POLL_INTERVAL_MS, err))
            return false;
        etcd_write_holder_query(&state->request, &state->keys);
    }
}

/* A failure is reported by the next operation, and the lock key then expires with the lease. */
static void unlock_state(struct state_backend *backend)
{
    struct etcd_state *state = get_etcd_state(backend);
    struct error err = {0};

    etcd_write_unlock(&state->request, &state->keys);
    send_request(state, "/v3/kv/deleterange", &err);
    error_clear(&err);
}

static void set_contents(struct etcd_state *state, struct span document)
{
    state->revision += !span_equal(document, buf_get_span(&state->contents));
    state->contents.len = 0;
    buf_add_span(&state->contents, document);
}

static bool read_state(struct state_backend *backend, struct span *document, uint64_t *revision,
                       struct error *err)
{
    struct etcd_state *state = get_etcd_state(backend);

    etcd_write_read(&state->request, &state->keys);

    const struct etcd_response *response = send_request(state, TRANSACTION_PATH, err);
    if (!response)
        return false;
    if (response->lock_holder_lease_id != state->keys.lease_id)
        return set_lease_expired(state, err);
    state->stored_revision = response->state_revision;
    if (response->state_revision) {
        set_contents(state, buf_get_span(&response->state));
        *document = buf_get_span(&state->contents);
        *revision = state->revision;
    }
    return true;
}

static bool swap_state(struct state_backend *backend, uint64_t *revision, struct span document,
                       struct error *err)
{
    struct etcd_state *state = get_etcd_state(backend);

    etcd_write_swap(&state->request, &state->keys, state->stored_revision, document);

    const struct etcd_response *response = send_request(state, TRANSACTION_PATH, err);
    if (!response)
        return false;
    if (!response->has_succeeded && response->lock_holder_lease_id != state->keys.lease_id)
        return set_lease_expired(state, err);
    /* If the key holds `document`, an attempt whose response was lost has succeeded. */
    if (!response->has_succeeded && !span_equal(buf_get_span(&response->state), document))
        return error_set(err, STATUS_RETRY, "\"%s\" was modified without its lock",
                         state->location);
    state->stored_revision =
        response->has_succeeded ? response->store_revision : response->state_revision;
    set_contents(state, document);
    *revision = state->revision;
    return true;
}

/* Makes one attempt to revoke a lease, which deletes its keys. */
static void revoke_lease(struct etcd_state *state, int64_t lease_id)
{
    struct error err = {0};

    etcd_write_lease_id(&state->request, lease_id);
    etcd_client_call(state->client, "/v3/lease/revoke", buf_get_span(&state->request), 0, &err);
    state->request.len = 0;
    error_clear(&err);
}

/* Attaches the key KEY/stream to this process's lease, and revokes the lease that it had before. */
static bool take_over_state(struct state_backend *backend, struct error *err)
{
    struct etcd_state *state = get_etcd_state(backend);

    if (!renew_lease(backend, err))
        return false;

    char *key = mem_format("%s/stream", state->state_key);

    etcd_write_claim(&state->request, key, state->keys.lease_id);
    free(key);

    const struct etcd_response *response = send_request(state, "/v3/kv/put", err);

    if (!response)
        return false;
    if (!response->previous_lease_id || response->previous_lease_id == state->keys.lease_id)
        return true;
    revoke_lease(state, response->previous_lease_id);
    return wait_sleep(REVOCATION_DELAY_MS, err);
}

static void free_state(struct state_backend *backend)
{
    struct etcd_state *state = get_etcd_state(backend);

    wait_set_periodic_callback(NULL, NULL);
    /* A successor then need not wait for the lease to expire. */
    if (state->keys.lease_id && state->failure.status != STATUS_RETRY)
        revoke_lease(state, state->keys.lease_id);
    if (state->client)
        etcd_client_free(state->client);
    server_url_release(&state->options.server);
    error_clear(&state->failure);
    buf_release(&state->request);
    buf_release(&state->contents);
    free(state->location);
    free(state->state_key);
    free(state->lock_prefix);
    free(state->lock_key);
    free(state);
}

static const struct state_backend_ops ETCD_STATE_OPS = {
    .take_over = take_over_state,
    .lock = lock_state,
    .confirm_lock = renew_lease,
    .unlock = unlock_state,
    .read = read_state,
    .compare_and_swap = swap_state,
    .free = free_state,
};

/* Resolves the URL, and creates the client for its endpoints. */
static bool parse_url(struct etcd_state *state, struct error *err)
{
    struct server_url *server = &state->options.server;

    server->option_name = "--state";
    server->timeout_ms = server->timeout_ms ? server->timeout_ms : DEFAULT_TIMEOUT_MS;
    if (!server_url_resolve(server, "ETCDCTL_PASSWORD", err))
        return false;

    const char *path = strchr(server->address, '/');
    if (!path || path == server->address || !path[1]) {
        error_set(err, STATUS_LOCAL, "the URL of --state needs a host and a key");
        return error_hint(err, "Write " ETCD_SCHEME "HOST:2379/pgcdc/shop.");
    }
    if (server->user && !server->password) {
        error_set(err, STATUS_LOCAL, "no password for the etcd user \"%s\"", server->user);
        return error_hint(err, "Use --password-file, or set ETCDCTL_PASSWORD.");
    }
    state->backend.location = state->location = mem_format(
        "%s%s", server_url_has_scheme(server, ETCD_SCHEME) ? ETCD_SCHEME : ETCD_TLS_SCHEME,
        server->address);
    state->state_key = url_decode(span_from_text(path));
    state->client = etcd_client_new(
        &state->options, (struct span){server->address, (size_t)(path - server->address)});
    return true;
}

static bool grant_lease(struct etcd_state *state, struct error *err)
{
    state->renewed_ms = clock_get_monotonic_ms();
    etcd_write_lease_grant(&state->request, (state->options.server.timeout_ms + 999) / 1000);

    const struct etcd_response *response = send_request(state, "/v3/lease/grant", err);
    if (!response)
        return false;
    state->renewed_ms = etcd_client_get_attempt_time_ms(state->client);
    state->lock_prefix = mem_format("%s/lock/", state->state_key);
    state->lock_key = mem_format("%s%" PRIx64, state->lock_prefix, (uint64_t)response->lease_id);
    state->keys = (struct etcd_keys){state->state_key, state->lock_prefix, state->lock_key,
                                     response->lease_id};
    return true;
}

struct state_backend *etcd_state_open(const struct etcd_options *options, struct error *err)
{
    struct etcd_state *state = mem_alloc_zeroed(1, sizeof *state);

    state->backend.ops = &ETCD_STATE_OPS;
    state->options = *options;
    if (!parse_url(state, err) || !grant_lease(state, err)) {
        free_state(&state->backend);
        return NULL;
    }
    wait_set_periodic_callback(renew_lease_periodically, state);
    return &state->backend;
}
