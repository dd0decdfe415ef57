/* Derives a table schema from a record that Debezium wrote, which the schema topic lacks. */
#ifndef PGCDC_KAFKA_CONSUMER_FOREIGN_SCHEMA_H
#define PGCDC_KAFKA_CONSUMER_FOREIGN_SCHEMA_H

#include "kafka/record.h"
#include "model/channel_message.h"

/* The columns of one table whose types have been guessed, so that later schemas keep them. */
struct guessed_columns {
    struct column *items;
    size_t count;
    size_t capacity;
};

/* What one record shows of its table. */
struct schema_sample {
    const rd_kafka_message_t *record;
    const char *nspname;
    const char *relname;
    const struct fields *row; /* the same as `key` if the record has no row */
    const struct fields *key;
    struct value connect_schema;            /* of the key or value that has `row`; or absent */
    const struct table_description *target; /* or NULL */
};

/*
 * Returns a new schema for `sample`, or NULL on failure. A column's type comes from the Connect
 * schema, else from the target, else from its value. In the last case, the column is appended to
 * `guesses`.
 */
struct table_schema *foreign_schema_infer(const struct schema_sample *sample,
                                          struct guessed_columns *guesses, struct error *err);
/* Frees the members of `guesses`. */
void guessed_columns_release(struct guessed_columns *guesses);

#endif
