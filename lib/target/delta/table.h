/*
 * One Delta table with the changes that it has not published yet.
 *
 * A change goes through three stages. It waits in the journal; a flush merges the journal into new
 * files of the working version; and a sync publishes that version as a commit of the log. Many of
 * the engine's transactions make one commit, so each must be undone alone: a rollback cuts the
 * journal, and restores the savepoint if the transaction has changed the working version.
 */
#ifndef PGCDC_TARGET_DELTA_TABLE_H
#define PGCDC_TARGET_DELTA_TABLE_H

#include "apply/row_change.h"
#include "target/delta/data_writer.h"
#include "target/delta/log.h"

struct delta_table {
    struct delta_log log;
    struct data_directory data;
    bool is_loaded;
    bool has_staged_copy; /* in the store */
    bool is_modified;     /* since the last sync */

    struct table_version working;
    struct table_version savepoint;
    bool has_savepoint;

    struct buf journal;      /* operations of merge.h */
    size_t committed_length; /* of the journal */
    size_t journal_memory;   /* an estimate of what it takes to merge it */
    bool *is_match_column;   /* as in struct merge_request, for the whole journal */
    bool is_ambiguous;       /* a flush found that several rows fitted a match */
    bool is_replacing;       /* between begin_replace() and end_replace() */
    char *source_label;      /* for messages */
};

/* Returns the key of the directory for the table `name`. The caller frees it. */
char *delta_format_table_directory(struct table_name name);

/* Returns a table that is not loaded yet. */
struct delta_table *delta_table_new(struct object_store *store, const char *directory);
void delta_table_free(struct delta_table *table);
/* Loads the table, unless it is loaded. */
bool delta_table_load(struct delta_table *table, struct error *err);

/* Merges the journal. Afterwards the caller may change the working version. */
bool delta_table_flush(struct delta_table *table, struct error *err);
/* Removes all rows from the working version. */
bool delta_table_clear(struct delta_table *table, struct error *err);
/* These end the engine's transaction. */
void delta_table_commit(struct delta_table *table);
void delta_table_rollback(struct delta_table *table);

#endif
