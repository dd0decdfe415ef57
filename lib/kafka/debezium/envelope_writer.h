/* Writes Debezium's keys, envelopes and metadata records as JSON without schemas. */
#ifndef PGCDC_KAFKA_DEBEZIUM_ENVELOPE_WRITER_H
#define PGCDC_KAFKA_DEBEZIUM_ENVELOPE_WRITER_H

#include "apply/row_change.h"
#include "kafka/debezium/convert.h"

/* The constant parts of one table's keys and envelopes. */
struct envelope_layout {
    const struct table_schema *schema; /* borrowed; its key is that of the records */
    struct debezium_modes modes;
    struct debezium_type *types;
    struct buf *member_prefixes; /* "name": for each column */
    struct buf table_members;    /* the members "schema" and "table" of `source` */
};

/* Precomputes the layout of `schema`, which must outlive it. */
void envelope_layout_init(struct envelope_layout *layout, const struct table_schema *schema,
                          const struct debezium_modes *modes, bool is_declared);
/* Frees the members of `layout`. */
void envelope_layout_release(struct envelope_layout *layout);

/* The index of an event in its source transaction, from 1. Zeroed without --transactions. */
struct transaction_order {
    int64_t total;
    int64_t in_collection; /* among the events of the same table */
};

/* The number of events of one table, or of logical messages, in a source transaction. */
struct collection_count {
    char *name;
    int64_t event_count;
};

/* A source transaction, for its BEGIN and END records. */
struct transaction_metadata {
    uint64_t xid;
    lsn_t commit_lsn;
    int64_t ts_ms;
    int64_t event_count;
    struct collection_count **collections; /* ordered by their first event */
    size_t collection_count;
};

enum transaction_boundary { TRANSACTION_BOUNDARY_BEGIN, TRANSACTION_BOUNDARY_END };

/* Starts zeroed. */
struct envelope_writer {
    struct debezium_converter converter;
    struct buf source_prefix; /* the beginning of `source`, up to the value of ts_ms */
    struct buf database;      /* as a JSON string */
    int64_t now_ms;           /* the envelope's own ts_ms */
    bool is_in_snapshot;      /* `r` rows are not from an incremental backfill */
};

/* Sets the topic prefix, source database and enum decimal_mode of the following records. */
void envelope_writer_configure(struct envelope_writer *writer, const char *prefix,
                               const char *database, int decimal_mode);
/* Frees the buffers of `writer`. */
void envelope_writer_release(struct envelope_writer *writer);

/* Returns the value of source.snapshot for `change`. */
const char *envelope_get_snapshot_label(const struct envelope_writer *writer,
                                        const struct row_change *change);
/* Sets `err` for a value of column `index` that Debezium cannot represent. Returns false. */
bool envelope_report_unrepresentable_value(const struct envelope_layout *layout, size_t index,
                                           struct value value, struct error *err);

/* Appends the key of `row`. A value that Debezium cannot represent keeps its line encoding. */
void envelope_write_key(struct envelope_writer *writer, const struct envelope_layout *layout,
                        const struct value *row, struct buf *out);
/* Appends an envelope. Either row may be NULL. Fails on a value that Debezium cannot represent. */
bool envelope_write_change(struct envelope_writer *writer, const struct envelope_layout *layout,
                           const struct row_change *change, const struct value *before,
                           const struct value *after, struct transaction_order order,
                           struct buf *out, struct error *err);
/* Appends the envelope of a logical message. */
void envelope_write_message(const struct envelope_writer *writer, const struct row_change *change,
                            const struct scanned_message *message, struct transaction_order order,
                            struct buf *out);
/* Appends the key and the value of a transaction's BEGIN or END record. */
void envelope_write_transaction(const struct transaction_metadata *transaction,
                                enum transaction_boundary boundary, struct buf *key,
                                struct buf *value);

#endif
