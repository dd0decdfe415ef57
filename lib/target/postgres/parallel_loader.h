/*
 * Implements --jobs: divides the snapshot rows of a batch between the main connection and workers.
 *
 * The workers have finished when the batch has been written, so later statements see their rows.
 * load_journal.h states how those rows stay atomic with the ledger. Whatever a worker cannot write,
 * for any reason, the main connection writes in the ordinary way.
 */
#ifndef PGCDC_TARGET_POSTGRES_PARALLEL_LOADER_H
#define PGCDC_TARGET_POSTGRES_PARALLEL_LOADER_H

#include "target/postgres/session.h"
#include "target/postgres/write.h"

struct ddl_script;
struct parallel_loader;

/* Returns a loader that borrows its arguments. With one job it only calls `writer`. */
struct parallel_loader *parallel_loader_new(struct postgres_session *session,
                                            const struct postgres_options *options,
                                            struct batch_writer *writer,
                                            struct key_change_buffer *key_change_buffer);
void parallel_loader_free(struct parallel_loader *loader);

/*
 * Has a worker run and commit `script`, which creates the table `name` for a snapshot, so that all
 * workers can see the table. If *is_created stays false, the caller must run the script.
 */
bool parallel_loader_create_table(struct parallel_loader *loader, struct table_name name,
                                  const struct ddl_script *script, bool *is_created,
                                  struct error *err);
/* Sets the table whose snapshot is arriving between its markers, or NULL. */
void parallel_loader_set_snapshot_table(struct parallel_loader *loader,
                                        const struct target_table *table);
/* Implements table_ops.write. */
bool parallel_loader_write(struct parallel_loader *loader, const struct change_batch *batch,
                           struct error *err);

/* Makes the workers' commits final with the main transaction. Call it before storing the ledger. */
void parallel_loader_prepare_commit(struct parallel_loader *loader);
/* Resets the state of the main transaction that has just ended. */
void parallel_loader_end_transaction(struct parallel_loader *loader);

/* Closes the workers' connections. The next job opens them again. */
void parallel_loader_disconnect(struct parallel_loader *loader);
/* Calls parallel_loader_disconnect() unless a table of `ledger` awaits more chunks. */
void parallel_loader_disconnect_if_idle(struct parallel_loader *loader,
                                        const struct ledger *ledger);

#endif
