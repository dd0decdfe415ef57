/*
 * One table in ClickHouse, with the rows that are not sent yet.
 *
 * Each insert is atomic and in source order, so a storage always holds all changes up to its
 * highest version, and a replay skips those. Rows are sent once their transaction has committed,
 * unless it is too large for the buffer.
 */
#ifndef PGCDC_TARGET_CLICKHOUSE_TABLE_H
#define PGCDC_TARGET_CLICKHOUSE_TABLE_H

#include "base/arena.h"
#include "base/lsn.h"
#include "target/clickhouse/client.h"
#include "target/clickhouse/layout.h"

/* The upper and lower half of _version. */
struct stored_row_version {
    lsn_t commit_lsn;
    uint64_t ordinal;
};

/* A buffered row that lacks the values of unchanged columns. */
struct partial_row {
    size_t offset;   /* in the buffer */
    struct span key; /* of the row that has those values: its encoded key columns, in table order */
    bool *is_absent; /* for each column */
    bool may_lack_row; /* it is skipped if there is no such row */
};

struct clickhouse_table {
    char *name; /* of its view */
    struct clickhouse_client *client;
    struct clickhouse_layout layout;
    struct clickhouse_layout savepoint; /* the layout before the engine's transaction changed it */
    bool has_savepoint;
    bool is_layout_unsaved;
    bool is_foreign;    /* another table or view has its name */
    bool is_renamed;    /* it had a layout, which now has another name; its view is obsolete */
    char *source_label; /* for messages */

    struct buf rows;                /* in RowBinary */
    size_t committed_length;        /* of `rows` */
    bool has_sent_uncommitted_rows; /* in the engine's transaction */
    /* A truncate of the engine's transaction has created the storage, which is still empty. */
    bool is_just_truncated;
    struct partial_row *partial_rows;
    size_t partial_row_count;
    size_t partial_row_capacity;
    struct arena partial_row_arena;
    size_t lookup_row_size; /* the mean size of the rows of the last lookup */

    struct stored_row_version stored_version; /* the storage has every change up to this one */
    bool is_stored_version_known;
    /* These number the rows of copies, and the changes, that share a commit_lsn. */
    struct stored_row_version last_versions[2];
};

/* Sends the buffered rows. */
bool clickhouse_table_flush(struct clickhouse_table *table, struct error *err);
/* Sends the buffered rows, and prepares the undoing of a change to the layout, which may follow. */
bool clickhouse_table_begin_alter(struct clickhouse_table *table, struct error *err);
/* Creates the storage of the layout, which is new and empty. */
bool clickhouse_table_create_storage(struct clickhouse_table *table, struct error *err);

/* Removes all rows. Several truncates in one transaction of the engine create only one storage. */
bool clickhouse_table_truncate(struct clickhouse_table *table, struct error *err);

/* These end the engine's transaction. */
void clickhouse_table_commit(struct clickhouse_table *table);
void clickhouse_table_rollback(struct clickhouse_table *table);
void clickhouse_table_free(struct clickhouse_table *table);

/* Inserts `rows` into the storage. */
bool clickhouse_table_insert(struct clickhouse_table *table, struct span rows, struct error *err);

#endif
