/*
 * Makes the commits of load workers provisional, without prepared transactions.
 *
 * A worker commits its rows together with an entry in pgcdc.loads, which has its transaction id.
 * The main transaction deletes the entries when it stores the ledger. So an entry that the holder
 * of the feed's lock finds belongs to a main transaction that was rolled back, and the rows with
 * that xmin are deleted before the ledger is used.
 *
 * A worker commits only while the main transaction is in progress, and the first increments the
 * feed's revision. Every other process therefore reloads its ledger, and then reads the journal.
 */
#ifndef PGCDC_TARGET_POSTGRES_LOAD_JOURNAL_H
#define PGCDC_TARGET_POSTGRES_LOAD_JOURNAL_H

#include "target/postgres/session.h"

/* Describes the transaction of a worker. Its pointers are borrowed. */
struct load_entry {
    const char *feed_id;
    int64_t main_xid;       /* of the transaction that holds the feed's lock */
    const char *table_name; /* quoted and qualified */
    int64_t table_state_id;
    int64_t row_count;
    bool creates_table;
    bool increments_revision; /* required until one entry of the main transaction has committed */
};

/* Creates the journal's table unless it exists. `db` must have no open transaction. */
bool load_journal_create(struct db *db, struct error *err);
/* Locks the table of `entry` for writing. Fails if that would wait, or if another feed owns it. */
bool load_journal_lock_table(struct db *db, const struct load_entry *entry, struct error *err);
/* Queues the statements that store `entry`. They fail if its main transaction has ended. */
void load_journal_queue_entry(struct db *db, const struct load_entry *entry);
/* Queues the statement with which the main transaction keeps the work of all entries. */
void load_journal_queue_clear(const struct postgres_session *session);

/* Implements state_ops.load: calls postgres_store_load() after undoing the work of all entries. */
bool load_journal_load_ledger(struct postgres_session *session, const struct begin_options *options,
                              struct stored_ledger *stored, struct error *err);

#endif
