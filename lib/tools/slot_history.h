/*
 * Earlier observations of a server's slots, stored under $XDG_STATE_HOME/pgcdc.
 *
 * A server does not report when a slot last advanced, nor, before PostgreSQL 17, how long it has
 * been idle. All times come from the server's clock, and each duration is a lower bound: nothing is
 * assumed about the time before the first observation.
 */
#ifndef PGCDC_TOOLS_SLOT_HISTORY_H
#define PGCDC_TOOLS_SLOT_HISTORY_H

#include "pg/slot.h"

/* The state of the WAL at one observation of a slot. */
struct slot_history_point {
    int64_t time_ms;
    lsn_t wal_end;
    int64_t retained_bytes;
};

/* The observations of one slot. */
struct slot_history_entry {
    char *slot_name;
    lsn_t position;
    int64_t advanced_at_ms;            /* when `position` was first seen to change; 0 if never */
    int64_t idle_since_ms;             /* 0 while the slot is active */
    struct slot_history_point *points; /* oldest first */
    size_t point_count;
};

/* A zeroed history is empty and ready. */
struct slot_history {
    char *path;      /* NULL if there is no home directory */
    char *server_id; /* identifies the server that has these slots */
    struct slot_history_entry *entries;
    size_t entry_count;
    int64_t now_ms; /* the server's time at the last slot_history_observe() */
};

/* Reads every slot into `list` and records its state. The first call loads the history file. */
bool slot_history_observe(struct slot_history *history, struct db *db, struct slot_list *list,
                          struct error *err);
/* Replaces the history file. */
bool slot_history_save(const struct slot_history *history, struct error *err);
/* Calls slot_history_save(), and reports a failure only under --verbose. */
void slot_history_try_save(const struct slot_history *history);
void slot_history_release(struct slot_history *history);

/* Returns how long `slot` has been idle; SLOT_UNKNOWN if it is active or was not seen before. */
int64_t slot_history_get_idle_ms(const struct slot_history *history, const struct slot *slot);
/* Returns the time since WAL that `slot` has not confirmed was first observed; 0 at first. */
int64_t slot_history_get_lag_ms(const struct slot_history *history, const struct slot *slot);
/* Returns the time since `slot` was last seen to have advanced, or SLOT_UNKNOWN. */
int64_t slot_history_get_ms_since_advance(const struct slot_history *history,
                                          const struct slot *slot);

struct slot_growth {
    int64_t bytes;
    int64_t period_ms; /* 0 if there is no earlier observation to compare with */
};

/* Returns the change in the retained WAL of `slot` over the last few minutes. */
struct slot_growth slot_history_get_growth(const struct slot_history *history,
                                           const struct slot *slot);

#endif
