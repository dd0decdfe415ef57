/* Passes the input items of one target transaction through the guard to the target. */
#ifndef PGCDC_APPLY_DISPATCHER_H
#define PGCDC_APPLY_DISPATCHER_H

#include "apply/copy_manager.h"
#include "apply/guard.h"
#include "apply/input.h"
#include "apply/skip_file.h"
#include "apply/table_set.h"

/* What the items of the current transaction have produced so far. */
struct dispatch_summary {
    bool has_changes;
    bool has_checkpoint; /* a checkpoint was new; the next two members are of the last such */
    lsn_t checkpoint_lsn;
    int64_t checkpoint_ts_ms;
    struct table_description *description; /* the answer to a `describe` event; or NULL */
};

struct dispatcher;

/* Returns a dispatcher that borrows all arguments. */
struct dispatcher *dispatcher_new(struct target *target, struct guard *guard,
                                  struct table_set *tables, struct copy_manager *copies,
                                  const struct name_mapping *name_mapping,
                                  struct skip_file *skip_file);
void dispatcher_free(struct dispatcher *dispatcher);

/* Dispatches `items`, which include no start, end or error event. `arena` lasts as long as they. */
bool dispatcher_dispatch_items(struct dispatcher *dispatcher, const struct input_item *items,
                               size_t count, struct arena *arena, struct error *err);
/* Returns true if `item` would only add a complete row to the batch, or advance the position. */
bool dispatcher_is_simple_item(const struct dispatcher *dispatcher, const struct input_item *item);
/* Writes all pending changes to the target, after which nothing points into the items. */
bool dispatcher_flush(struct dispatcher *dispatcher, struct error *err);

/* Flushes, completes unordered snapshots, and refuses stale tables. Call it before each commit. */
bool dispatcher_prepare_commit(struct dispatcher *dispatcher, struct error *err);
/* Returns the summary of the current transaction, which is valid until the next reset. */
const struct dispatch_summary *dispatcher_get_summary(const struct dispatcher *dispatcher);
/* Clears the state of the transaction. Call it after each commit and rollback. */
void dispatcher_reset(struct dispatcher *dispatcher);

#endif
