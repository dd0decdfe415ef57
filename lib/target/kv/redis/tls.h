/* A TLS client session over a connected socket, with OpenSSL: hiredis has TLS only from 1.0. */
#ifndef PGCDC_TARGET_KV_REDIS_TLS_H
#define PGCDC_TARGET_KV_REDIS_TLS_H

#include "base/buf.h"
#include "base/server_url.h"

enum tls_result {
    TLS_DONE,
    TLS_NEEDS_READ,  /* repeat the call when the socket is readable */
    TLS_NEEDS_WRITE, /* repeat the call when the socket is writable */
    TLS_FAILED,
};

struct tls_session;

/*
 * Reads `files`, and returns a session that verifies the server's certificate for `host`; or NULL.
 * It makes the socket `fd` non-blocking, and does not own it.
 */
struct tls_session *tls_session_new(int fd, const char *host, const struct tls_files *files,
                                    struct error *err);
/* Accepts NULL. */
void tls_session_free(struct tls_session *session);

/* Continues the handshake. */
enum tls_result tls_session_handshake(struct tls_session *session);
/* Adds at most one record's bytes to `out`. */
enum tls_result tls_session_read(struct tls_session *session, struct buf *out);
/* Sends a part of `bytes`, and removes that part from them. */
enum tls_result tls_session_write(struct tls_session *session, struct span *bytes);
/* Sets `err` after TLS_FAILED: STATUS_PERMANENT if either side has rejected a certificate. */
void tls_session_set_error(const struct tls_session *session, struct error *err);

#endif
