/* Builds the Authorization header for an API key of Elasticsearch. */
#include <ctype.h>
#include <openssl/evp.h>
#include <stdlib.h>

#include "target/kv/opensearch/opensearch.h"

enum { MAX_KEY_LENGTH = 4096 };

static bool check_key(const char *key, struct error *err)
{
    size_t length = 0;

    while (isgraph((unsigned char)key[length]))
        length++;
    if (!key[length] && length <= MAX_KEY_LENGTH)
        return true;
    error_set(err, STATUS_LOCAL, "invalid API key");
    return error_hint(err, "Give the \"encoded\" value of the key, or ID:API_KEY, without spaces.");
}

/* The header takes ID:API_KEY in base64, whose alphabet has no colon. */
static char *format_authorization(const char *key)
{
    unsigned char encoded[2 * MAX_KEY_LENGTH];

    if (!strchr(key, ':'))
        return mem_format("ApiKey %s", key);
    EVP_EncodeBlock(encoded, (const unsigned char *)key, (int)strlen(key));
    return mem_format("ApiKey %s", (const char *)encoded);
}

bool opensearch_resolve_api_key(struct opensearch_options *options, struct error *err)
{
    if (options->server.user)
        return !options->api_key_file ||
               error_set(err, STATUS_LOCAL, "cannot use --api-key-file with a user in the URL");

    char *key = mem_copy_text(getenv("OPENSEARCH_API_KEY"));
    bool ok =
        (!options->api_key_file || secret_read_file(options->api_key_file, "API key", &key, err)) &&
        (!key || check_key(key, err));

    if (ok && key && *key)
        options->authorization = format_authorization(key);
    free(key);
    return ok;
}
