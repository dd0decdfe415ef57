/* An extra connection that runs one transaction of a parallel load at a time, in a thread. */
#ifndef PGCDC_TARGET_POSTGRES_LOAD_WORKER_H
#define PGCDC_TARGET_POSTGRES_LOAD_WORKER_H

#include "target/postgres/bound_table.h"
#include "target/postgres/load_journal.h"

/* The work of one transaction. Its pointers are borrowed until load_worker_finish(). */
struct load_job {
    struct load_entry entry;
    const char *create_sql; /* with entry.creates_table */
    /* Otherwise, the entry.row_count rows to copy into `table`. */
    const struct bound_table *table;
    struct row_change *const *rows;
};

enum load_outcome {
    LOAD_COMMITTED,
    LOAD_ROLLED_BACK,
    LOAD_NOT_CONNECTED,
    LOAD_IN_DOUBT, /* the connection was lost during the commit */
};

struct load_worker;

/* Returns a worker for the server of `main_connection`. It connects for its first job. */
struct load_worker *load_worker_new(const struct target_connection *main_connection,
                                    const struct postgres_options *options);
/* Closes the connection of an idle worker, and frees it. */
void load_worker_free(struct load_worker *worker);

/* Starts `job`, which it copies. A job waits only briefly for a lock, and is then rolled back. */
void load_worker_start(struct load_worker *worker, const struct load_job *job);
/* Waits for the job. Unless that has committed, `cause` receives its error. */
enum load_outcome load_worker_finish(struct load_worker *worker, struct error *cause);

#endif
