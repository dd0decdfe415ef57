/*
 * The ledger: what a sink has stored of one feed. No I/O. The apply engine keeps one for every
 * target, and pgcdc-stream keeps one for its output file.
 */
#ifndef PGCDC_STATE_LEDGER_H
#define PGCDC_STATE_LEDGER_H

#include "base/map.h"
#include "model/channel_message.h"
#include "state/table_state.h"

enum { LEDGER_VERSION = 1 };

/* A zeroed ledger is that of an empty sink. It owns its members. */
struct ledger {
    lsn_t first_lsn; /* where the sink's first stream started */
    lsn_t position;  /* the sink has every transaction with a commit_lsn below this */
    int64_t timeline;
    struct source_history source; /* see state/divergence.h */
    char *alias_of; /* if set, this ledger is empty, and the feed with that id is used instead */
    struct backfill_list backfill; /* as in the last checkpoint that had a list */
    struct filter_list filters;    /* the pgcdc-filter rules that the input must have passed */
    struct table_state **tables;   /* in order of loading and creation */
    size_t table_count;
    bool has_dirty_tables;
    bool has_stale_at_lsn; /* false if no table state has a stale_at_lsn */
    uint64_t revision;     /* increases with every change to a table state, also across a release */
    uint64_t removal_revision; /* at which an oid last left the table states */

    /* These follow from the sink's options. They are not stored, and last across a release. */
    enum leaf_policy leaf_policy;
    bool follows_drops;

    /* These are private. */
    size_t table_capacity;
    int64_t last_table_id;
    struct map tables_by_oid;
    struct map tables_by_label;
};

/* Frees the members of `ledger`, which is then empty. */
void ledger_release(struct ledger *ledger);

/* These return the matching table state, or NULL. Names are those on the source. */
struct table_state *ledger_find_by_oid(const struct ledger *ledger, uint32_t oid);
struct table_state *ledger_find_by_name(const struct ledger *ledger, const char *nspname,
                                        const char *relname);
struct table_state *ledger_find_by_label(const struct ledger *ledger, const char *label);

/* Returns the highest of the ledger's position and the positions of its snapshots. */
lsn_t ledger_get_highest_lsn(const struct ledger *ledger);

/* Adds `table`, which was read from storage. Steals it. */
void ledger_add_stored_table(struct ledger *ledger, struct table_state *table);
/*
 * Gives `table` the schema, name and oid of `schema`, and returns it. Adds a table state if `table`
 * is NULL. Steals `schema`.
 */
struct table_state *ledger_set_schema(struct ledger *ledger, struct table_state *table,
                                      struct table_schema *schema);
/* Dissociates `table` from its source table. It stays in the ledger under its name. */
void ledger_detach_table(struct ledger *ledger, struct table_state *table);
/* Marks `table` stale with a copy of `reason`, unless it is stale already. */
void ledger_mark_stale(struct ledger *ledger, struct table_state *table, const char *reason);
/* Records that `table` was modified and must be stored. */
void ledger_mark_dirty(struct ledger *ledger, struct table_state *table);
/* Records that all dirty table states were stored. */
void ledger_mark_stored(struct ledger *ledger);
/* Implements --reset: discards all positions, catalogs and backfills, and keeps the tables. */
void ledger_reset(struct ledger *ledger);

/* Returns the `tables` of a channel message. It borrows from `ledger`, and allocates in `arena`. */
struct sink_table_list ledger_list_sink_tables(const struct ledger *ledger, struct arena *arena);
/* Does the same for the tables that may have changed since `revision`. */
struct sink_table_list ledger_list_changed_sink_tables(const struct ledger *ledger,
                                                       uint64_t revision, struct arena *arena);
/* Returns the hello for `ledger`, without a channel id. Its memory is managed likewise. */
struct channel_message ledger_build_hello(const struct ledger *ledger, struct arena *arena);

#endif
