/*
 * The state of a table's chunked copy. No I/O.
 *
 * A chunked copy begins with an empty snapshot. Its rows follow among the stream's changes, until
 * a checkpoint's backfill entry reports it as copied. Applied in order to an empty table, the
 * table's lines from the snapshot on give the source's table. If the table becomes stale meanwhile,
 * the copy is abandoned.
 */
#ifndef PGCDC_STATE_TABLE_COPY_H
#define PGCDC_STATE_TABLE_COPY_H

#include "model/event.h"
#include "state/table_partitions.h"

struct ledger;
struct table_state;

/* The ledger stores these numbers. */
enum copy_phase {
    COPY_NONE = 0,
    COPY_LOADING = 1,   /* its rows are arriving */
    COPY_FINISHING = 2, /* all rows have arrived, and the target has yet to replace the old ones */
};

/* Zeroed if the table has no copy in progress. */
struct table_copy {
    enum copy_phase phase;
    int64_t id; /* of its snapshot */
    lsn_t lsn;  /* of its snapshot */
    /* The target has rows from before the copy, or other work to do at its end. */
    bool is_replacing;
    bool is_staged;          /* the table's rows and changes go to a staging table */
    char *target_notes;      /* a JSON object that only the target parses; or NULL */
    struct leaf_list leaves; /* if only these are staged: see partition_copy.h */
};

/* Frees the members of `copy`, and zeroes it. */
void table_copy_release(struct table_copy *copy);

/* Records that the chunked `snapshot`, which `table` has just accepted, begins a copy. */
void table_copy_begin(struct ledger *ledger, struct table_state *table,
                      const struct snapshot_event *snapshot);
/* Advances or abandons each loading copy according to the ledger's backfill list. */
void table_copy_process_backfill(struct ledger *ledger);
/* Returns true if `resolved` has the name, columns and key of `table`, and so of its staging table.
 */
bool table_copy_fits_schema(const struct table_state *table, const struct table_schema *resolved);
/* Returns true if the copy of all of `table` cannot continue once it has the schema `resolved`. */
bool table_copy_conflicts_with_schema(const struct table_state *table,
                                      const struct table_schema *resolved);

#endif
