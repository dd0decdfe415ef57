/*
 * Compare-and-swap storage of one feed's ledger, for a target that has no transactions. The ledger
 * is one opaque document. A target stages it at each commit, and saves it once the rows are
 * durable.
 */
#ifndef PGCDC_APPLY_STATE_STORE_H
#define PGCDC_APPLY_STATE_STORE_H

#include "apply/target.h"

/* What holds the document. Each backend embeds this struct as its first member. */
struct state_backend {
    const struct state_backend_ops *ops;
    const char *location; /* for messages, such as a path */
};

/* A revision identifies one content of the document; 0 is "none read yet". */
struct state_backend_ops {
    /* Optional: displaces the process that last made this call, and breaks its lock. */
    bool (*take_over)(struct state_backend *backend, struct error *err);
    /* Waits until no other process is writing the feed. */
    bool (*lock)(struct state_backend *backend, struct error *err);
    /* Optional, for a lock that can expire: fails unless this process still holds it. */
    bool (*confirm_lock)(struct state_backend *backend, struct error *err);
    void (*unlock)(struct state_backend *backend);
    /*
     * Sets *revision, and *document, which is borrowed until the next call. Leaves both unchanged
     * if no document is stored.
     */
    bool (*read)(struct state_backend *backend, struct span *document, uint64_t *revision,
                 struct error *err);
    /* Replaces the document durably and advances *revision. Fails if *revision is not current. */
    bool (*compare_and_swap)(struct state_backend *backend, uint64_t *revision,
                             struct span document, struct error *err);
    void (*free)(struct state_backend *backend);
};

/* Returns the backend for the file `path`, or NULL if the file could not be replaced. */
struct state_backend *state_file_open(const char *path, struct error *err);

struct state_store;

/* Steals `backend`. If it is NULL, the ledger lasts only as long as the process. */
struct state_store *state_store_new(struct state_backend *backend);
/* Safe on NULL. */
void state_store_free(struct state_store *store);

/* Implements transaction_ops.take_over() for a continuous stream, if the backend supports it. */
bool state_store_take_over(struct state_store *store, struct error *err);
/* Locks and reads the backend, unless it holds the lock already. */
bool state_store_lock(struct state_store *store, struct error *err);
/* Fails if the lock has expired. Call it before an action that only the lock's holder may take. */
bool state_store_confirm_lock(struct state_store *store, struct error *err);
/* Releases the lock, unless a staged ledger is still unsaved. */
void state_store_unlock(struct state_store *store);

/*
 * Implements state_ops.load(), under the lock. A ledger of another feed is an error, unless
 * `may_discard` is set or there is no backend.
 */
bool state_store_load(struct state_store *store, const struct begin_options *options,
                      bool may_discard, struct stored_ledger *stored, struct error *err);
/* Implements state_ops.store(), in memory. The head must include the feed id. */
void state_store_stage(struct state_store *store, const struct ledger_update *update);
/* Writes the staged ledger to the backend, if it has changed. */
bool state_store_save(struct state_store *store, struct error *err);

#endif
