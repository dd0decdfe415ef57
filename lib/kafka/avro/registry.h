/* A client of a schema registry with Confluent's API, which caches the schemas that it fetches. */
#ifndef PGCDC_KAFKA_AVRO_REGISTRY_H
#define PGCDC_KAFKA_AVRO_REGISTRY_H

#include "base/server_url.h"
#include "kafka/debezium/connect_type.h"

struct schema_registry;

/* An Avro schema of the registry. */
struct registered_schema {
    uint32_t id;
    struct connect_type type;
    struct span connect_json; /* as in JsonConverter's wrapper; set only when fetched by id */
};

/* Returns a client for `server`, which it resolves and borrows; or NULL. Sends no request. */
struct schema_registry *schema_registry_new(struct server_url *server, const char *ca_file,
                                            struct error *err);
/* Frees `registry` and its schemas. Accepts NULL. */
void schema_registry_free(struct schema_registry *registry);

/* Returns the schema with `id`, which `registry` owns; or NULL on failure. */
const struct registered_schema *schema_registry_get_by_id(struct schema_registry *registry,
                                                          uint32_t id, struct error *err);
/*
 * Fetches the latest version of `subject`, with members in `arena`. Zeroes `latest` if there is
 * none, or if it does not have Debezium's types.
 */
bool schema_registry_fetch_latest(struct schema_registry *registry, const char *subject,
                                  struct registered_schema *latest, struct arena *arena,
                                  struct error *err);
/*
 * Registers `type` under `subject`, unless it is there, and sets *id. If the subject's
 * compatibility rule refuses it, the error names the rule and the columns that violate it.
 */
bool schema_registry_register(struct schema_registry *registry, const char *subject,
                              const struct connect_type *type, uint32_t *id, struct error *err);

#endif
