/* The topic of one table with one schema, and the schema topic's records about it. */
#ifndef PGCDC_KAFKA_PRODUCER_TABLE_TOPIC_H
#define PGCDC_KAFKA_PRODUCER_TABLE_TOPIC_H

#include "kafka/producer/context.h"

/* The driver data of a target table. */
struct table_topic {
    char *name;
    struct table_encoder encoder;
    const struct table_schema *entry_schema; /* the schema that consumers get */
    struct span entry_id;                    /* owned, and NUL-terminated */
    char *collection;                        /* the table's name in transaction records */
    bool has_custom_key;                     /* --key chose other columns than the table's key */
    bool is_registered;                      /* its entry is in the schema topic, or pending */
    bool has_checked_compaction;
    struct value *old_row; /* scratch space, with a value for each column */

    /* table_topic_prepare_write() sets these. */
    struct topic_handle *handle;
    struct topic_sequence *sequence;
};

/*
 * Returns the topic `name` of the table with `schema`. `keyed_schema` is the result of
 * key_rules_apply(). Takes ownership of `name`.
 */
struct table_topic *table_topic_new(const struct producer_context *context, char *name,
                                    const struct table_schema *schema,
                                    const struct table_schema *keyed_schema);
/* Frees `topic`. Accepts NULL. */
void table_topic_free(struct table_topic *topic);

/*
 * Adds the table's entry to the transaction, unless the schema topic has it. The table had its
 * schema at `lsn`. Fails if the topic belongs to another database.
 */
bool table_topic_register_schema(struct table_topic *topic, struct producer_context *context,
                                 lsn_t lsn, struct error *err);
/* Registers the schema, creates the topic if it is missing, and sets `handle` and `sequence`. */
bool table_topic_prepare_write(struct table_topic *topic, struct producer_context *context,
                               lsn_t lsn, struct error *err);
/* Returns a new snapshot or truncate record for the table, to which the caller adds the line. */
struct schema_record *table_topic_new_control_record(const struct table_topic *topic,
                                                     enum schema_record_kind kind);
/* Replaces `start` by the current sequence numbers and end offsets of the topic. */
bool table_topic_fetch_snapshot_start(const struct table_topic *topic,
                                      struct producer_context *context,
                                      struct snapshot_start *start, struct error *err);

#endif
