/*
 * How one source table is stored: a ReplacingMergeTree, the storage, under a view. No I/O.
 *
 * The view has the source's names. The storage's names never change, so a rename only replaces the
 * view; and a truncate or a resync fills a new storage, to which the view then switches. The state
 * table holds each layout, and the views follow it, which makes all of these atomic with the
 * ledger.
 */
#ifndef PGCDC_TARGET_CLICKHOUSE_LAYOUT_H
#define PGCDC_TARGET_CLICKHOUSE_LAYOUT_H

#include "base/cli.h"
#include "types/datum.h"

/* The state table stores these numbers. */
enum storage_kind {
    STORAGE_KEYED =
        0, /* sorted by key; the highest _version wins, and a _sign of -1 is a tombstone */
    STORAGE_KEYLESS = 1, /* sorted by _version; a row exists as often as its _sign adds up to */
    STORAGE_HISTORY = 2, /* sorted by _version, so that only a repeated change is replaced */
};

struct stored_column {
    char *name;
    char *stored_name;
    struct datum_type type;
    int key_position;     /* from 1; 0 if it is not in the key */
    bool shows_null_flag; /* an array that can be NULL */
};

/* Owns its members. Zeroed is a table that does not exist. */
struct clickhouse_layout {
    char *owner; /* a feed id */
    char *label; /* the name that the view's name stands for */
    char *storage;
    enum storage_kind kind;
    struct stored_column *columns;
    size_t column_count;
    char **dropped_names; /* of stored columns that the view no longer shows */
    size_t dropped_count;

    /* These differ from the above while a copy is staged. */
    char *visible_storage;
    char *view_query;
    bool is_staged;
};

/* Appends a column with copies of the names, and returns it. */
struct stored_column *layout_add_column(struct clickhouse_layout *layout,
                                        struct stored_column column);
void layout_add_dropped_name(struct clickhouse_layout *layout, const char *stored_name);
/* Returns a stored name for the column `name` that `layout` has never used. The caller frees it. */
char *layout_choose_stored_name(const struct clickhouse_layout *layout, const char *name);
/* Gives `layout` a new storage with a unique name, for the view `view_name`. */
void layout_choose_storage(struct clickhouse_layout *layout, const char *view_name);
/* Makes the view show the layout's storage and columns, unless a copy is staged. */
void layout_update_view(struct clickhouse_layout *layout);
struct clickhouse_layout layout_copy(const struct clickhouse_layout *layout);
void layout_release(struct clickhouse_layout *layout);

/* These convert between a layout and JSON. Parsing fills a zeroed layout, and may return false. */
void layout_format(const struct clickhouse_layout *layout, struct buf *out);
bool layout_parse(struct clickhouse_layout *layout, struct span text);

#define STORAGE_PREFIX "_pgcdc_rows_"
/* By default, ClickHouse syncs neither an inserted part nor a merged one. */
#define DURABILITY_SETTINGS \
    "fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1"
/* The suffix of the stored column that says whether an array is NULL. */
#define NULL_FLAG_SUFFIX "__is_null"
/* What follows the columns of a row of a keyed storage: _version, as two halves, and _sign. */
enum { ROW_TRAILER_SIZE = 2 * sizeof(uint64_t) + 1 };

enum column_list_style {
    COLUMN_NAMES,
    COLUMN_INPUT_TYPES,  /* each with the type of clickhouse_encode() */
    COLUMN_INPUT_VALUES, /* each cast to that type */
    COLUMN_DEFINITIONS,
};

/* Adds the stored columns of one column, each followed by a comma. */
void layout_add_column_sql(struct buf *sql, const struct stored_column *column,
                           enum column_list_style style);
/* Adds all stored columns, with _version and _sign; and without a key, _transaction. */
void layout_add_columns_sql(struct buf *sql, const struct clickhouse_layout *layout,
                            enum column_list_style style);
/* Adds the stored names of the key in key order, separated by commas. */
void layout_add_key_sql(struct buf *sql, const struct clickhouse_layout *layout);
/* Adds the CREATE TABLE of the storage. */
void layout_add_create_sql(struct buf *sql, const struct clickhouse_layout *layout);
/* Adds what follows FROM in a query of the current rows, whose columns have their stored names. */
void layout_add_current_rows_sql(struct buf *sql, const struct clickhouse_layout *layout);

#endif
