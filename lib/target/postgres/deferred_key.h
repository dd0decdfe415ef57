/*
 * Builds a table's key after its rows have been loaded. That is faster, and the old rows of a
 * replaced table need not fit a new key.
 *
 * During a chunked copy the table has readers. So its index is built first, under a lock that
 * blocks only writers, and then becomes the primary key.
 */
#ifndef PGCDC_TARGET_POSTGRES_DEFERRED_KEY_H
#define PGCDC_TARGET_POSTGRES_DEFERRED_KEY_H

#include "target/postgres/background_task.h"
#include "target/postgres/bound_table.h"
#include "target/postgres/session.h"

/* Records the pending key of `table` in its notes, so that it outlasts the transaction. */
void deferred_key_note(struct bound_table *table);
/* Makes the key of a table that has just been bound pending, if its `notes` say so. */
void deferred_key_restore(struct bound_table *table, const struct table_notes *notes);
/* Makes the key of an empty table pending if it awaits the post-data section of pgcdc-schema. Its
 * rows then need no staging table. */
bool deferred_key_adopt(struct postgres_session *session, struct bound_table *table,
                        struct error *err);
/* Returns true if `table` has a pending key whose index can be built before its constraint. */
bool deferred_key_has_separate_index(const struct bound_table *table);
/* Returns the statement that locks such a table for building the index. The caller frees it. */
char *deferred_key_format_lock(const struct bound_table *table);
/* Returns the statement that builds that index unless it exists. */
struct fallback_statement deferred_key_format_index(const struct bound_table *table);

/* Builds the key of `table` if it is pending, and binds the table again. */
bool deferred_key_build(struct postgres_session *session, struct bound_table *table,
                        struct error *err);
/* Builds the noted keys that the changes of `batch` need. Rows of a copy are loaded without one. */
bool deferred_key_prepare_batch(struct postgres_session *session, const struct change_batch *batch,
                                struct error *err);

#endif
