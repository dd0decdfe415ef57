/* The sink that stores rows as documents in OpenSearch or Elasticsearch. */
#ifndef PGCDC_TARGET_KV_OPENSEARCH_OPENSEARCH_H
#define PGCDC_TARGET_KV_OPENSEARCH_OPENSEARCH_H

#include "apply/options.h"
#include "base/server_url.h"

struct opensearch_options {
    struct sink_options sink;
    struct server_url server;
    const char *template;
    const char *api_key_file;
    char *authorization; /* set by opensearch_resolve_api_key(); or NULL */
    bool uses_tls;
};

/*
 * Sets options->authorization, which the caller frees, from --api-key-file, or from the environment
 * if the resolved options->server has no user.
 */
bool opensearch_resolve_api_key(struct opensearch_options *options, struct error *err);
/* Returns a client for the resolved options->server. */
struct http_client *opensearch_create_client(const struct opensearch_options *options);
/* Implements --show-positions. */
bool opensearch_show_positions(const struct opensearch_options *options, struct error *err);
/* Creates the state index, and applies the input until it ends. */
bool opensearch_run(const struct opensearch_options *options, struct error *err);

#endif
