/* The records of the schema topic. pgcdc-kafka(1) describes their JSON members. */
#ifndef PGCDC_KAFKA_SCHEMA_RECORD_H
#define PGCDC_KAFKA_SCHEMA_RECORD_H

#include "base/error.h"
#include "model/event.h"

enum schema_record_kind {
    SCHEMA_RECORD_OTHER,     /* a tombstone, or a kind that a later release added */
    SCHEMA_RECORD_ENTRY,     /* one version of a table's schema */
    SCHEMA_RECORD_SNAPSHOT,  /* control record: a snapshot of the table has ended */
    SCHEMA_RECORD_TRUNCATE,  /* control record: the table or one partition was truncated */
    SCHEMA_RECORD_POPULATED, /* the partitions of a topic that have been written to */
};

/* Where a snapshot begins in each partition of its topic. Zeroed in records of pgcdc 1.0.0. */
struct snapshot_start {
    int64_t feed_tag;
    int64_t *sequence_numbers; /* of the feed's last record before the snapshot */
    size_t sequence_number_count;
    char *cluster_id; /* in which `offsets` are valid; a mirror has other offsets */
    int64_t *offsets; /* no record of the snapshot has a lower one */
    size_t offset_count;
};

/* Owns its members. Those that do not apply to its kind are zero. */
struct schema_record {
    enum schema_record_kind kind;
    char *entry_id; /* its own id, or that of the entry that it refers to */
    char *topic;    /* of an entry, and of SCHEMA_RECORD_POPULATED */

    /* Of an entry. */
    struct table_schema *schema;
    char *source;      /* describes the database that the table is in */
    char *format_name; /* see struct record_format */
    int decimal_mode;  /* enum decimal_mode */
    bool is_keyed;     /* the record key consists of the table's key columns */
    lsn_t lsn;         /* from which the table has this schema */

    /* Of a control record. */
    char *table_label;
    struct event *snapshot_end;
    struct snapshot_start snapshot_start;
    char *truncate_line;
    char *truncated_partition; /* a JSON string; only for the record key, and NULL once parsed */

    char *populated; /* a character for each partition: '1' if it has been written to, else '0' */
};

/* Returns a zeroed record of this kind with a copy of `entry_id`, which may be NULL. */
struct schema_record *schema_record_new(enum schema_record_kind kind, const char *entry_id);
/* Frees `record` and its members. Accepts NULL. */
void schema_record_free(struct schema_record *record);
/* Frees the members of `start`, and zeroes it. */
void snapshot_start_release(struct snapshot_start *start);

/* Returns `start` as a JSON object, which the caller frees. */
char *snapshot_start_format(const struct snapshot_start *start);
/* Returns what snapshot_start_format() was given. */
struct snapshot_start snapshot_start_parse(const char *text);

/* Returns the id of `entry`: a hash of all members but entry_id and lsn. The caller frees it. */
char *schema_record_compute_entry_id(const struct schema_record *entry);
/* Appends the Kafka key and value of `record`. */
bool schema_record_serialize(const struct schema_record *record, struct buf *key, struct buf *value,
                             struct error *err);
/* Parses a record value, whose data is NULL for a tombstone. Returns NULL on failure. */
struct schema_record *schema_record_parse(struct span value, struct error *err);

#endif
