#include "target/kv/redis/tls.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <stdlib.h>

struct tls_session {
    SSL_CTX *context;
    SSL *ssl;
    unsigned long library_error; /* the first error that OpenSSL has reported; or 0 */
    int socket_errno;            /* the first error of the socket; or 0 */
};

static const char *describe_library_error(unsigned long code)
{
    const char *reason = ERR_GET_LIB(code) == ERR_LIB_SYS ? strerror(ERR_GET_REASON(code))
                                                          : ERR_reason_error_string(code);

    return reason ? reason : "unknown TLS error";
}

static bool set_file_error(const char *contents, const char *path, struct error *err)
{
    return error_set(err, STATUS_LOCAL, "could not load %s from file \"%s\": %s", contents, path,
                     describe_library_error(ERR_get_error()));
}

static bool load_files(SSL_CTX *context, const struct tls_files *files, struct error *err)
{
    const char *key_file = files->key_file ? files->key_file : files->cert_file;

    ERR_clear_error();
    /* An empty passphrase keeps OpenSSL from prompting for one. */
    SSL_CTX_set_default_passwd_cb_userdata(context, (void *)"");
    if (!files->ca_file)
        SSL_CTX_set_default_verify_paths(context);
    else if (SSL_CTX_load_verify_locations(context, files->ca_file, NULL) != 1)
        return set_file_error("the certificate authorities", files->ca_file, err);
    if (!files->cert_file)
        return true;
    if (SSL_CTX_use_certificate_chain_file(context, files->cert_file) != 1)
        return set_file_error("the client certificate", files->cert_file, err);
    return (SSL_CTX_use_PrivateKey_file(context, key_file, SSL_FILETYPE_PEM) == 1 &&
            SSL_CTX_check_private_key(context) == 1) ||
           set_file_error("the client certificate's private key", key_file, err);
}

/* Makes verification require `host`. Server Name Indication does not allow an IP address. */
static bool set_expected_host(SSL *ssl, const char *host, struct error *err)
{
    return X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(ssl), host) == 1 ||
           (SSL_set1_host(ssl, host) == 1 && SSL_set_tlsext_host_name(ssl, host) == 1) ||
           error_set(err, STATUS_LOCAL, "invalid host name \"%s\" for TLS", host);
}

static bool attach_socket(struct tls_session *session, int fd, struct error *err)
{
    session->ssl = SSL_new(session->context);
    if (!session->ssl || SSL_set_fd(session->ssl, fd) != 1)
        mem_exit_out_of_memory();
    return fcntl(fd, F_SETFL, O_NONBLOCK) == 0 || error_errno(err, "could not configure a socket");
}

struct tls_session *tls_session_new(int fd, const char *host, const struct tls_files *files,
                                    struct error *err)
{
    struct tls_session *session = mem_alloc_zeroed(1, sizeof *session);

    session->context = SSL_CTX_new(TLS_client_method());
    if (!session->context)
        mem_exit_out_of_memory();
    SSL_CTX_set_min_proto_version(session->context, TLS1_2_VERSION);
    SSL_CTX_set_verify(session->context, SSL_VERIFY_PEER, NULL);
    SSL_CTX_set_mode(session->context, SSL_MODE_ENABLE_PARTIAL_WRITE);
    if (load_files(session->context, files, err) && attach_socket(session, fd, err) &&
        set_expected_host(session->ssl, host, err))
        return session;
    tls_session_free(session);
    return NULL;
}

void tls_session_free(struct tls_session *session)
{
    if (!session)
        return;
    SSL_free(session->ssl);
    SSL_CTX_free(session->context);
    free(session);
}

/* SSL_get_error() and errno describe a call only if they were clear before it. */
static void clear_errors(void)
{
    ERR_clear_error();
    errno = 0;
}

/* Converts the return value `code` of an I/O function of OpenSSL, and records its error. */
static enum tls_result classify_result(struct tls_session *session, int code)
{
    int call_errno = errno;
    int error = SSL_get_error(session->ssl, code);

    if (error == SSL_ERROR_NONE)
        return TLS_DONE;
    if (error == SSL_ERROR_WANT_READ)
        return TLS_NEEDS_READ;
    if (error == SSL_ERROR_WANT_WRITE)
        return TLS_NEEDS_WRITE;
    if (error == SSL_ERROR_SSL && !session->library_error)
        session->library_error = ERR_peek_error();
    if (error == SSL_ERROR_SYSCALL && !session->socket_errno)
        session->socket_errno = call_errno;
    return TLS_FAILED;
}

enum tls_result tls_session_handshake(struct tls_session *session)
{
    clear_errors();
    return classify_result(session, SSL_connect(session->ssl));
}

enum tls_result tls_session_read(struct tls_session *session, struct buf *out)
{
    char *end = buf_reserve(out, SSL3_RT_MAX_PLAIN_LENGTH);
    size_t size = 0;

    clear_errors();

    int code = SSL_read_ex(session->ssl, end, SSL3_RT_MAX_PLAIN_LENGTH, &size);
    out->len += size;
    return classify_result(session, code);
}

enum tls_result tls_session_write(struct tls_session *session, struct span *bytes)
{
    size_t size = 0;

    clear_errors();

    int code = SSL_write_ex(session->ssl, bytes->data, bytes->len, &size);
    *bytes = (struct span){bytes->data + size, bytes->len - size};
    return classify_result(session, code);
}

/* Returns true for an alert with which a server rejects a client's certificate, or its absence. */
static bool is_client_rejection(unsigned long code)
{
    static const int ALERTS[] = {
        SSL_AD_CERTIFICATE_REQUIRED, SSL_AD_HANDSHAKE_FAILURE,       SSL_AD_UNKNOWN_CA,
        SSL_AD_BAD_CERTIFICATE,      SSL_AD_CERTIFICATE_EXPIRED,     SSL_AD_CERTIFICATE_REVOKED,
        SSL_AD_CERTIFICATE_UNKNOWN,  SSL_AD_UNSUPPORTED_CERTIFICATE,
    };

    for (size_t i = 0; i < COUNT_OF(ALERTS); i++)
        if (ERR_GET_REASON(code) == SSL_AD_REASON_OFFSET + ALERTS[i])
            return true;
    return false;
}

void tls_session_set_error(const struct tls_session *session, struct error *err)
{
    long verify_result = SSL_get_verify_result(session->ssl);

    if (verify_result != X509_V_OK) {
        error_set(err, STATUS_PERMANENT, "certificate verify failed: %s",
                  X509_verify_cert_error_string(verify_result));
        error_hint(err, "Name the server's certificate authority with --cacert, and use a host "
                        "name in the URL that the server's certificate has.");
    } else if (is_client_rejection(session->library_error)) {
        error_set(err, STATUS_PERMANENT, "%s", describe_library_error(session->library_error));
        error_hint(err, "Give a client certificate that the server trusts, with --cert and "
                        "--cert-key.");
    } else {
        error_set(err, STATUS_RETRY, "%s",
                  session->library_error  ? describe_library_error(session->library_error)
                  : session->socket_errno ? strerror(session->socket_errno)
                                          : "the server closed the connection");
    }
}
