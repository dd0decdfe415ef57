/*
 * The copy of one table that a stream owes its sinks, and how it treats the table's changes.
 *
 * A chunked copy writes a marker, which empties the table, and then the rows of a snapshot among
 * the live changes. Applied in order, those lines give the source's table:
 *
 * - With a key, changes flow as usual, and a row is omitted if its key has changed since the
 *   snapshot. A later snapshot can therefore continue at the cursor: a row that has moved to an
 *   earlier block has done so by a change. The stream must complete partial changes.
 * - Without a key, the changes that the snapshot lacks are spooled, and written after the rows.
 */
#ifndef PGCDC_CAPTURE_COPY_COPY_JOB_H
#define PGCDC_CAPTURE_COPY_COPY_JOB_H

#include "base/map.h"
#include "base/spool.h"
#include "capture/backfill/backfill.h"
#include "capture/copy_log.h"
#include "format/change_line.h"

enum copy_job_phase {
    COPY_JOB_PENDING,   /* it needs a worker */
    COPY_JOB_READING,   /* a worker has it */
    COPY_JOB_FINISHING, /* all rows are written; the spool or a reselected change may remain */
    COPY_JOB_COMPLETE,  /* the next checkpoint reports that, and removes it */
    COPY_JOB_REMOVED,
};

struct copy_job {
    uint32_t oid;
    enum copy_job_phase phase;
    char *reason; /* completes "table T ..." */
    bool is_first_copy;
    uint32_t *leaves; /* sorted: the partitions to copy; none for the whole table */
    size_t leaf_count;
    struct table_schema *schema; /* as of the worker's start; before that, as of the request */

    struct copy_worker *worker; /* for COPY_JOB_READING */

    bool needs_marker;
    lsn_t marker_lsn;
    struct copy_cursor cursor; /* without `leaves`; `id` is 0 until a marker has been written */
    int64_t row_count;
    int64_t estimated_row_count;
    struct copy_log log;

    lsn_t launch_lsn;       /* the worker's snapshot has every transaction below it */
    lsn_t snapshot_lsn;     /* LSN_NONE until the worker has reached this table */
    lsn_t min_snapshot_lsn; /* an older snapshot cannot be used */
    lsn_t min_position;     /* the stream must be beyond it before the next chunk */
    bool is_schema_written; /* the table's last `schema` event describes the snapshot's rows */
    bool has_reselected;    /* since `min_position` was last raised to the end of the WAL */

    struct map changed_keys; /* to the lsn_t of each key's last commit */
    struct arena changed_key_lsns;
    struct buf key;

    struct spool spool;
    struct spool_view spool_view;
    uint64_t spool_offset; /* of the first change that has not been written */
    uint64_t spooled_count;
};

/* The copies of a stream, in order of their requests. Starts zeroed. */
struct copy_set {
    struct copy_job **items;
    size_t count;
    size_t capacity;
    struct map items_by_oid;
};

/* Returns the copy of table `oid`, or NULL. It is cheap while there are no copies. */
static inline struct copy_job *copy_set_find(const struct copy_set *set, uint32_t oid)
{
    return set->count ? map_get(&set->items_by_oid, MAP_KEY(oid)) : NULL;
}

/* Adds a pending copy of the whole table `schema`, which has none yet. */
struct copy_job *copy_set_add(struct copy_set *set, const struct table_schema *schema);
/* Makes `copy` COPY_JOB_REMOVED. It stays allocated until copy_set_free_removed(). */
void copy_set_remove(struct copy_set *set, struct copy_job *copy);
/* Records a control event that is added to the output. */
void copy_set_observe_event(struct copy_set *set, const struct event *event);
/* Frees the removed copies. */
void copy_set_free_removed(struct copy_set *set);
void copy_set_release(struct copy_set *set);

/* Replaces the reason with a copy of `reason`. */
void copy_job_set_reason(struct copy_job *copy, const char *reason);
/* Replaces the schema with a new reference to `schema`. */
void copy_job_set_schema(struct copy_job *copy, const struct table_schema *schema);
/* Adds `leaves` to the partitions that are copied. */
void copy_job_add_leaves(struct copy_job *copy, const uint32_t *leaves, size_t count);
/* Returns true if the copy includes partition `oid`. */
bool copy_job_includes_leaf(const struct copy_job *copy, uint32_t oid);
/* Discards the progress, so that the copy starts over with a new marker. */
void copy_job_restart(struct copy_job *copy);
/* Makes the copy pending again. It keeps its progress if a later snapshot can continue it. */
void copy_job_interrupt(struct copy_job *copy);
/* Assigns the copy to a worker, whose snapshot has every transaction below `launch_lsn`. */
void copy_job_launch(struct copy_job *copy, const struct table_schema *schema, lsn_t launch_lsn);
/* Returns true if rows that were read with copy->schema are still valid under `later`. */
bool copy_job_fits_schema(const struct copy_job *copy, const struct table_schema *later);

/* Returns true if the stream must fill the unchanged TOAST columns of an update from the table. */
bool copy_job_needs_reselect(const struct copy_job *copy, bool is_key_change);
/* Returns true if a change of the relation `oid` must go to copy_job_spool_row(). */
bool copy_job_spools_change(const struct copy_job *copy, uint32_t oid, lsn_t commit_lsn);
/* Spools a change instead of writing it. */
bool copy_job_spool_row(struct copy_job *copy, const struct backfill_row_format *format,
                        struct change_source source, const struct captured_row *row,
                        struct error *err);
/* Records a change that the stream has written. */
void copy_job_observe_row(struct copy_job *copy, const struct backfill_row_format *format,
                          lsn_t commit_lsn, const struct captured_row *row);
/* Records a reselect for a change. Unless it `has_queried` the table, the row's values are lost. */
void copy_job_observe_reselect(struct copy_job *copy, lsn_t commit_lsn, bool has_queried);
/* Records a written truncate of partition `leaf`, or of the whole table if that is 0. */
void copy_job_observe_truncate(struct copy_job *copy, uint32_t leaf, lsn_t commit_lsn);

/* Appends the snapshot's row `line` to `out` at `position`, unless a change has superseded it. */
void copy_job_write_row(struct copy_job *copy, struct span line,
                        const struct line_position *position, struct buf *out);
/* Returns true if spooled changes remain to be written. */
bool copy_job_has_spooled_changes(const struct copy_job *copy);
/* Appends the next spooled change to `out` at `position`, unless the snapshot includes it. */
bool copy_job_write_spooled_change(struct copy_job *copy, const struct line_position *position,
                                   struct buf *out, struct error *err);

/* Logs the start and the reason. With `is_quiet`, only if the copy is large or slow. */
void copy_job_log_start(struct copy_job *copy, bool is_quiet);
/* Logs the number of rows, if the last message is old enough. */
void copy_job_log_progress(struct copy_job *copy);
/* Logs the end, if the start was logged. */
void copy_job_log_end(const struct copy_job *copy);

#endif
