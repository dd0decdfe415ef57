/* AWS credentials and settings, from the environment and the shared files. No network is used. */
#ifndef PGCDC_STORAGE_AWS_CONFIG_H
#define PGCDC_STORAGE_AWS_CONFIG_H

#include "base/error.h"

/* Owns its strings. */
struct aws_config {
    char *access_key_id;
    char *secret_access_key;
    char *session_token; /* or NULL */
    char *region;
    char *endpoint; /* or NULL */
    char *ca_file;  /* or NULL */
};

/* Fills a zeroed `config`. A variable overrides the credentials file, which overrides the config
 * file. Fails if there are no credentials; the caller releases `config` in either case. */
bool aws_config_load(struct aws_config *config, struct error *err);
void aws_config_release(struct aws_config *config);

#endif
