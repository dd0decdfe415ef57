/* The command-line options for a state in etcd. They need no libcurl. */
#ifndef PGCDC_APPLY_ETCD_OPTIONS_H
#define PGCDC_APPLY_ETCD_OPTIONS_H

#include "base/server_url.h"

#define ETCD_SCHEME "etcd://"
#define ETCD_TLS_SCHEME "etcd+https://"

struct etcd_options {
    struct server_url server; /* its timeout is also the time to live of the lease */
    const char *ca_file;
    const char *cert_file;
    const char *key_file;
};

#define ETCD_OPTIONS(o)                                                                   \
    OPT_GROUP("Options for a state in etcd"),                                             \
        OPT_DURATION(0, "state-timeout", &(o)->server.timeout_ms,                         \
                     "the lease, and the longest wait for etcd (default: 20s)"),          \
        OPT_TEXT(0, "password-file", "FILE", &(o)->server.password_file,                  \
                 "read the password from here"),                                          \
        OPT_TEXT(0, "cacert", "FILE", &(o)->ca_file, "trust this certificate authority"), \
        OPT_TEXT(0, "cert", "FILE", &(o)->cert_file, "present this client certificate"),  \
        OPT_TEXT(0, "key", "FILE", &(o)->key_file, "the private key of that certificate")

#endif
