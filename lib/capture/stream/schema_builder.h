/* Builds a table schema from a Relation message and from what only the catalog knows. */
#ifndef PGCDC_CAPTURE_STREAM_SCHEMA_BUILDER_H
#define PGCDC_CAPTURE_STREAM_SCHEMA_BUILDER_H

#include "capture/stream/enum_labels.h"
#include "pg/catalog.h"

struct relation_message_column {
    char *name;
    uint32_t type_oid;
    int32_t typmod;
    bool in_identity;
    /* These are from the Type message of the column's type; NULL if the server sent none. */
    char *type_nspname;
    char *type_name;
};

/* A Relation message of pgoutput, with its names in UTF-8. It owns its members. */
struct relation_message {
    uint32_t oid;
    char *nspname;
    char *relname;
    enum replica_identity replica_identity;
    struct relation_message_column *columns;
    size_t column_count;
};

/*
 * Returns a new schema for the rows of `relation`, seen in `transaction`, or NULL on failure.
 * `table` is the catalog's schema of that relation or of its root; NULL if it is not published.
 */
struct table_schema *schema_builder_build(struct catalog *catalog,
                                          const struct relation_message *relation,
                                          const struct table_schema *table,
                                          struct schema_transaction transaction, struct error *err);
/*
 * Returns a copy of `schema`, which was built for `relation`, with the catalog's current enum
 * labels and the unknown labels of `findings`. Returns NULL on failure.
 */
struct table_schema *schema_builder_update_labels(struct catalog *catalog,
                                                  const struct relation_message *relation,
                                                  const struct table_schema *schema,
                                                  const struct enum_label_findings *findings,
                                                  struct error *err);

#endif
