/*
 * Replication slots of any owner, on a primary or a standby. Only slot_copy() needs an ordinary
 * connection.
 */
#ifndef PGCDC_PG_SLOT_H
#define PGCDC_PG_SLOT_H

#include "pg/db.h"

/* The name prefix of the temporary slots that pgcdc creates for its own use. */
#define SLOT_TEMPORARY_PREFIX "pgcdc_tmp_"

/* An SQL expression: the server's WAL write position, or on a standby its replay position. */
#define SQL_WAL_END                                                      \
    "(CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE " \
    "pg_current_wal_lsn() END)"

/* A PostgreSQL name has up to 63 characters, each up to four bytes in UTF-8. */
enum { SLOT_TEXT_SIZE = 256, SLOT_UNKNOWN = -1 };

/* A row of pg_replication_slots. It owns no memory. */
struct slot {
    char name[SLOT_TEXT_SIZE];
    char database[SLOT_TEXT_SIZE]; /* empty for a physical slot, like the plugin */
    char plugin[SLOT_TEXT_SIZE];
    char wal_status[SLOT_TEXT_SIZE];
    char invalidation[SLOT_TEXT_SIZE]; /* the server's invalidation_reason; empty unless is_lost */
    bool exists;
    bool is_logical;
    bool is_in_current_database;
    bool is_lost;
    bool is_temporary;
    bool is_failover;
    bool is_synced; /* a standby's copy of its primary's slot */
    bool on_standby;
    int active_pid; /* 0 if the slot is inactive */
    lsn_t restart_lsn;
    lsn_t confirmed_lsn;
    lsn_t wal_end;       /* SQL_WAL_END when the slot was read */
    int64_t safe_bytes;  /* safe_wal_size, which may be negative */
    bool has_limit;      /* max_slot_wal_keep_size applies, so safe_bytes is valid */
    int64_t inactive_ms; /* SLOT_UNKNOWN while active, and before PostgreSQL 17 */
    int64_t xmin_age;    /* in transactions, or SLOT_UNKNOWN */
    int64_t catalog_xmin_age;
};

struct slot_list {
    struct slot *items;
    size_t count;
};

enum slot_flags { SLOT_PLAIN = 0, SLOT_TEMPORARY = 1, SLOT_FAILOVER = 2 };

/* Fails with STATUS_LOCAL unless the server would accept `name` unchanged as a slot name. */
bool slot_check_name(const char *name, struct error *err);

/* Reads the slot `name`. If it does not exist, succeeds and sets only slot->name. */
bool slot_read(struct db *db, const char *name, struct slot *slot, struct error *err);
/* Reads every slot of the cluster, ordered by name. */
bool slot_read_all(struct db *db, struct slot_list *list, struct error *err);
/* Frees the items of `list`. */
void slot_list_release(struct slot_list *list);

/* Fails with STATUS_PERMANENT and SQLSTATE 42704 if the slot does not exist. */
bool slot_check_exists(const struct slot *slot, struct error *err);
/*
 * Checks that pgcdc can stream from `slot` on this connection. Fails with STATUS_PERMANENT if it is
 * missing, invalidated, physical, or of another plugin or database; with STATUS_RETRY if
 * it is a standby's synchronized copy.
 */
bool slot_check_usable(const struct slot *slot, struct error *err);
/* Does the same for a slot that this process has read before. */
bool slot_check_still_usable(const struct slot *slot, struct error *err);
/* Runs those checks of slot_check_usable() that apply to a logical slot of any plugin. */
bool slot_check_valid(const struct slot *slot, struct error *err);
/* Calls slot_read(), then slot_check_usable(). */
bool slot_require(struct db *db, const char *name, struct slot *slot, struct error *err);

/* Returns a sentence that says why the server invalidated `slot`. */
const char *slot_describe_invalidation(const struct slot *slot);

/* Returns the LSN up to which the slot's consumer has confirmed the WAL. */
lsn_t slot_get_position(const struct slot *slot);
/* Returns the size of the WAL that the slot retains, or SLOT_UNKNOWN if it has no restart_lsn. */
int64_t slot_get_retained_bytes(const struct slot *slot);
/* Returns the size of the WAL that its consumer has not confirmed, or SLOT_UNKNOWN. */
int64_t slot_get_lag_bytes(const struct slot *slot);

/* Adds the statement that slot_create() runs. */
void slot_add_create_sql(struct buf *sql, const char *name, enum slot_flags flags);
/*
 * Creates a pgoutput slot, which waits for the cluster's open write transactions. Sets *start_lsn
 * to its consistent point, unless `start_lsn` is NULL.
 */
bool slot_create(struct db *db, const char *name, enum slot_flags flags, lsn_t *start_lsn,
                 struct error *err);
/* Creates a temporary copy of slot `name`, which is dropped with the session or its first error. */
bool slot_copy(struct db *db, const char *name, const char *copy_name, struct error *err);
/* Adds a hint to `err`, the error of any statement that creates a slot. Returns false. */
bool slot_add_create_error_hint(struct error *err);
/*
 * Handles `err`, the failure to create or copy a slot on `db`. If no slot was free and pgcdc's
 * temporary slots were the cause, waits for a free one, clears `err` and returns true, so that the
 * caller tries again. After a timeout `err` becomes STATUS_RETRY. *deadline_ms starts as 0.
 */
bool slot_wait_for_capacity(struct db *db, int64_t *deadline_ms, struct error *err);
/* Drops a slot. Fails with STATUS_RETRY and SQLSTATE 55006 while the slot is active. */
bool slot_drop(struct db *db, const char *name, struct error *err);
/* Calls slot_drop(), and retries for up to `timeout_ms` while the slot is active. */
bool slot_drop_when_inactive(struct db *db, const char *name, int64_t timeout_ms,
                             struct error *err);

#endif
