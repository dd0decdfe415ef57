/* What a sink knows about one table of its target. No I/O. */
#ifndef PGCDC_STATE_TABLE_STATE_H
#define PGCDC_STATE_TABLE_STATE_H

#include "model/change.h"
#include "model/table_schema.h"
#include "state/table_copy.h"
#include "state/table_partitions.h"

/* A rewrite of a table or leaf, which is harmless only if transaction `xid` is a TRUNCATE. */
struct expected_truncate {
    uint32_t oid;
    uint32_t xid;
    char *relname;
    bool is_via_root; /* as in struct table_storage */
};

/* The position of the last TRUNCATE of one leaf partition. */
struct leaf_watermark {
    char *leaf_name; /* SCHEMA.TABLE, as in source.partition */
    struct change_position position;
};

/*
 * The state owns its strings, which come from malloc(), its arrays and its schema references.
 * After modifying a stored member directly, call ledger_mark_dirty().
 */
struct table_state {
    int64_t id;                  /* from 1; never changes */
    struct table_schema *schema; /* the resolved schema, under the table's name on the source */
    /* The schema to which the target's table was last migrated; NULL if none yet. Not stored. */
    struct table_schema *applied_schema;
    uint32_t oid; /* on the source; 0 once that table belongs to another table state */

    lsn_t snapshot_lsn;  /* of the last snapshot that replaced the rows */
    lsn_t merged_lsn;    /* of the last snapshot that was merged into the rows */
    lsn_t copied_lsn;    /* of the last complete snapshot or finished backfill */
    int64_t snapshot_id; /* of the last snapshot */
    struct table_copy copy;

    char *stale_reason; /* why it needs a new snapshot; completes "table T ..."; NULL if not */
    /* It becomes stale at this position, because changes older than `schema` overwrite its rows. */
    lsn_t stale_at_lsn;

    bool is_unpublished;      /* the stream no longer includes it, so it may have missed changes */
    lsn_t unpublished_lsn;    /* of the listing that first lacked it */
    bool is_removal_reported; /* the user was told that it is unpublished */
    bool is_drop_applied;     /* --on-drop=follow has nothing to delete for it */
    bool is_displaced;        /* another source table has its name now; not stored */
    bool is_empty;            /* it has had no row since an empty snapshot */
    bool is_matched_by_name;  /* it has changes of a former leaf, with columns matched by name */

    struct table_partitions partitions;
    struct expected_truncate *expected_truncates;
    size_t expected_truncate_count;

    /* These serve --guard=row, where changes arrive in any order. */
    lsn_t schema_start_lsn;                 /* older changes are projected onto `schema` */
    struct change_position low_watermark;   /* older changes were truncated */
    struct leaf_watermark *leaf_watermarks; /* sorted by name */
    size_t leaf_watermark_count;

    char *target_nspname; /* the table's name on the target; NULL until it has been opened */
    char *target_relname;
    bool has_pending_rename; /* `schema` has a new name, and the target's table does not yet */
    char *target_notes;      /* a JSON object that only the target parses; or NULL */

    char *unknown_notes; /* private to ledger_json.c: stored members that it does not know */
    uint64_t revision;   /* of the ledger, at the last change of this state; not stored */
    bool is_dirty;       /* it differs from the stored record */
};

/* Frees a table state that no ledger owns. Accepts NULL. */
void table_state_free(struct table_state *table);

/* Stores copies of the table's name on the target. */
void table_state_set_target_name(struct table_state *table, const char *nspname,
                                 const char *relname);
/* Replaces the target's notes with a copy of `notes`, which may be NULL. */
void table_state_set_target_notes(struct table_state *table, const char *notes);
/* Replaces `applied_schema` with a new reference to `schema`, which may be NULL. */
void table_state_set_applied_schema(struct table_state *table, const struct table_schema *schema);

/* Returns the low watermark of the leaf partition `leaf_name`; zeros if it has none. */
struct change_position table_state_get_leaf_watermark(const struct table_state *table,
                                                      struct span leaf_name);
/* Sets the low watermark of the leaf partition `leaf_name`. */
void table_state_set_leaf_watermark(struct table_state *table, struct span leaf_name,
                                    struct change_position position);

/* Records that the transaction leaf->xid must have truncated `leaf`. */
void table_state_expect_truncate(struct table_state *table, const struct table_storage *leaf);
/* Removes the truncates that were expected of transaction `xid`. Returns true if there were any. */
bool table_state_confirm_truncate(struct table_state *table, uint32_t xid);
/* Removes the expected truncate at `index`. The last one moves there. */
void table_state_remove_expected_truncate(struct table_state *table, size_t index);
/* Removes all expected truncates. */
void table_state_clear_expected_truncates(struct table_state *table);

/* Clears every position, and all that depends on one, for a source whose history starts anew. */
void table_state_reset_positions(struct table_state *table);

#endif
