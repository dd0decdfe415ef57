/*
 * An in-memory index of the schema topic, __pgcdc-tables.PREFIX.
 *
 * That compacted topic has what a consumer needs besides the rows, because other readers of the
 * tables' topics expect only what Debezium writes. It has an entry for each schema that a table has
 * had, and a control record for the table's last snapshot and last truncate. The __pgcdc header of
 * each data record names its entry. All results are valid until schema_topic_free().
 */
#ifndef PGCDC_KAFKA_SCHEMA_TOPIC_H
#define PGCDC_KAFKA_SCHEMA_TOPIC_H

#include "kafka/client.h"
#include "kafka/schema_record.h"

/* One version of a table's schema. */
struct schema_entry {
    const struct schema_record *record;
    const struct table_schema *schema;   /* that of the record, with its `generation` */
    const struct schema_entry *previous; /* the same table's previous version; or NULL */
    int64_t offset;                      /* of its last record in the schema topic */
};

/* A snapshot or truncate record of the schema topic. */
struct control_record {
    const struct schema_record *record;
    const struct schema_entry *entry;
    int64_t offset;
    int64_t timestamp_ms;
    struct control_record *next;
};

/* A topic with the changes of a table, as the schema topic describes it. */
struct data_topic {
    const char *name;
    const struct schema_entry **tables; /* the last entry of each; several only from pgcdc 1.0.0 */
    size_t table_count;
    int64_t created_ms;                     /* the timestamp of its first entry */
    struct control_record *control_records; /* newest first */
    struct data_topic *next;
};

/* The snapshot that supersedes the earlier records of a topic. */
struct topic_baseline {
    const struct control_record *snapshot; /* NULL if there is none */
    bool is_obsolete; /* the table was renamed, and has a later snapshot in another topic */
};

/* Where a baseline begins in one partition; see struct snapshot_start. Zeroed if unknown. */
struct partition_baseline {
    int64_t feed_tag;
    int64_t sequence_number;
    const char *cluster_id;
    int64_t offset;
};

struct schema_topic;

/* Returns an empty index for the schema topic of `prefix`. */
struct schema_topic *schema_topic_new(const char *prefix);
/* Frees the index and its records. */
void schema_topic_free(struct schema_topic *schemas);
/* Reads the records that have been committed since the last call. */
bool schema_topic_refresh(struct schema_topic *schemas, struct kafka_client *standalone_consumer,
                          struct error *err);

/* Returns the name of the schema topic. */
const char *schema_topic_get_name(const struct schema_topic *schemas);
/* Returns the offset up to which the topic has been read. */
int64_t schema_topic_get_read_offset(const struct schema_topic *schemas);

/* Returns the entry with this id, or NULL. */
const struct schema_entry *schema_topic_find_entry(const struct schema_topic *schemas,
                                                   struct span id);
/* Returns the last entry that names the data topic `topic`, or NULL. */
const struct schema_entry *schema_topic_find_last_entry(const struct schema_topic *schemas,
                                                        const char *topic);
/* Returns the first of the linked list of data topics, or NULL if there is no entry. */
const struct data_topic *schema_topic_list_data_topics(const struct schema_topic *schemas);
/* Returns the data topic `name`, or NULL if no entry names it. */
const struct data_topic *schema_topic_find_data_topic(const struct schema_topic *schemas,
                                                      const char *name);
/* Returns the last snapshot record of the table with this label, or NULL. */
const struct control_record *schema_topic_find_last_snapshot(const struct schema_topic *schemas,
                                                             const char *label);
/* Returns the position of the last snapshot of the table with this label, or LSN_NONE. */
lsn_t schema_topic_get_snapshot_lsn(const struct schema_topic *schemas, const char *label);
/* Returns the `populated` string of the data topic `topic`; empty if it has none. */
const char *schema_topic_get_populated(const struct schema_topic *schemas, const char *topic);
/* Returns the baseline of the data topic `name`; zeroed if it has none. */
struct topic_baseline schema_topic_get_baseline(const struct schema_topic *schemas,
                                                const char *name);

/* Returns where the snapshot of `baseline` begins in `partition`. */
struct partition_baseline topic_baseline_get_partition(struct topic_baseline baseline,
                                                       int32_t partition);
/* Returns the line that ended the snapshot of `baseline`, which must have one. */
const struct snapshot_event *topic_baseline_get_snapshot(struct topic_baseline baseline);
/* Returns the schema of table `index` of `topic`. */
const struct table_schema *data_topic_get_table(const struct data_topic *topic, size_t index);
/* Returns true if both schemas have the same table name or the same oid. */
bool schema_topic_is_same_table(const struct table_schema *a, const struct table_schema *b);

#endif
