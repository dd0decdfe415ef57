/* The address and the credentials of a server that is named by a URL. */
#ifndef PGCDC_BASE_SERVER_URL_H
#define PGCDC_BASE_SERVER_URL_H

#include "base/buf.h"
#include "base/cli.h"

enum { SERVER_URL_DEFAULT_TIMEOUT_MS = 60000 };

/* The PEM files of a TLS client. Each may be NULL. */
struct tls_files {
    const char *ca_file; /* NULL for the system's certificate authorities */
    const char *cert_file;
    const char *key_file; /* NULL if cert_file has the key */
};

struct server_url {
    const char *url;
    const char *password_file;
    const char *option_name;    /* of the URL, for messages; NULL for -d */
    struct tls_files tls_files; /* for a program with TLS_OPTIONS */
    int64_t timeout_ms;
    bool never_prompt; /* has no effect: these programs never prompt */

    /* server_url_resolve() sets these. */
    char *address; /* the URL without its scheme and credentials; safe for messages */
    char *user;    /* either may be NULL */
    char *password;
};

#define SERVER_URL_OPTIONS(server, url_help)                                                   \
    OPT_GROUP("Connection options"), OPT_TEXT('d', "dbname", "URL", &(server)->url, url_help), \
        OPT_TEXT(0, "password-file", "FILE", &(server)->password_file,                         \
                 "read the password from here"),                                               \
        OPT_FLAG('w', "no-password", &(server)->never_prompt,                                  \
                 "never prompt for a password (default)"),                                     \
        OPT_DURATION(0, "timeout", &(server)->timeout_ms,                                      \
                     "timeout for a request to the server (default: 60s)")

#define TLS_OPTIONS(files)                                                                   \
    OPT_TEXT(0, "cacert", "FILE", &(files)->ca_file,                                         \
             "trust the certificate authorities in this file"),                              \
        OPT_TEXT(0, "cert", "FILE", &(files)->cert_file, "present this client certificate"), \
        OPT_TEXT(0, "cert-key", "FILE", &(files)->key_file, "the private key of that certificate")

/* Exits with a usage error if the TLS files are incomplete, or given without `tls_scheme`. */
void server_url_validate_tls(const struct server_url *server, const char *tls_scheme);

/* Returns true if the URL is set and begins with `scheme`, such as "redis://". */
bool server_url_has_scheme(const struct server_url *server, const char *scheme);
/* Parses a URL that has one of the caller's schemes. The password comes from the file, else from
 * the URL, where it is then overwritten in the process's arguments, else from the environment
 * `variable`. */
bool server_url_resolve(struct server_url *server, const char *variable, struct error *err);
void server_url_release(struct server_url *server);

/* Replaces *secret with the first line of the file `path`. `noun` names it in an error. */
bool secret_read_file(const char *path, const char *noun, char **secret, struct error *err);

/* Returns `text` with its percent escapes decoded. The caller frees it. */
char *url_decode(struct span text);

#endif
