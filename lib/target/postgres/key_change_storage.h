/* The storage of the key change buffer: the table pgcdc.parked, and access to single rows. */
#ifndef PGCDC_TARGET_POSTGRES_KEY_CHANGE_STORAGE_H
#define PGCDC_TARGET_POSTGRES_KEY_CHANGE_STORAGE_H

#include "apply/key_change_buffer.h"
#include "target/postgres/session.h"
#include "target/postgres/write.h"

/* The `context` of POSTGRES_KEY_CHANGE_OPS. */
struct key_change_storage {
    struct postgres_session *session;
    struct db *db; /* of `session` */
    struct batch_writer *writer;
    struct bulk_dml dml;
};

extern const struct key_change_storage_ops POSTGRES_KEY_CHANGE_OPS;

/* Initializes `storage`, which borrows `session` and `writer`. */
void key_change_storage_init(struct key_change_storage *storage, struct postgres_session *session,
                             struct batch_writer *writer);
void key_change_storage_release(struct key_change_storage *storage);

/* Queues the deletion of the table's records from before `position`; optionally of waiting ones
 * too. */
void key_change_storage_delete_older(const struct postgres_session *session,
                                     const struct target_table *table,
                                     struct change_position position, bool includes_waiting);
/* Implements transaction_ops.finish: reports the records that still wait for their values. */
bool key_change_storage_report_waiting(const struct postgres_session *session,
                                       struct key_change_buffer *buffer, struct error *err);

#endif
