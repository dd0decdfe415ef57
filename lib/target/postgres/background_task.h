/* One transaction that runs on a second connection and in a thread, while the stream continues. */
#ifndef PGCDC_TARGET_POSTGRES_BACKGROUND_TASK_H
#define PGCDC_TARGET_POSTGRES_BACKGROUND_TASK_H

#include "target/postgres/connection.h"

/* SQL, with a fallback that runs in its place if it violates a unique or exclusion constraint. */
struct fallback_statement {
    char *sql;
    char *fallback_sql; /* may be NULL */
};

/* Runs `statement` in the open transaction of `connection`, with table scans allowed. */
bool fallback_statement_run(struct target_connection *connection,
                            const struct fallback_statement *statement, struct error *err);
void fallback_statement_release(struct fallback_statement *statement);

struct background_task;

/*
 * Connects, and begins a REPEATABLE READ transaction that has its snapshot and has run `lock_sql`,
 * which may be NULL. Tasks with the same `name` exclude each other until they are freed, also
 * across processes: *task is NULL if another one exists.
 */
bool background_task_open(const struct target_connection *first,
                          const struct postgres_options *options, const char *name,
                          const char *lock_sql, struct background_task **task, struct error *err);
/* Appends `statement`, and steals its texts. */
void background_task_add(struct background_task *task, struct fallback_statement statement);
/* Starts to run the statements, and then to commit. */
bool background_task_start(struct background_task *task, struct error *err);

/*
 * Keeps other sessions from writing to the quoted `table`, also after the task's commit, by a lock
 * on a third connection to the server of `db`. Sets *is_granted, without a long wait.
 */
bool background_task_block_writers(struct background_task *task, struct db *db, const char *table,
                                   bool *is_granted, struct error *err);
/* Releases that lock. Fails if it was lost before. */
bool background_task_unblock_writers(struct background_task *task, struct error *err);

enum task_status {
    TASK_RUNNING,
    TASK_BLOCKING, /* another session has been waiting for one of its locks */
    TASK_COMMITTED,
};

/* Sets *status, with the help of the connection `db`. Fails if the task has failed. */
bool background_task_poll(struct background_task *task, struct db *db, enum task_status *status,
                          struct error *err);
/* Cancels the task if it is running, and frees it. */
void background_task_free(struct background_task *task);

#endif
