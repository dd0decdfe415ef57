/*
 * Proves that a logical message comes from a role that may read replication slots.
 *
 * The WAL does not record who emitted a message, but the catalog records who owns an object. So the
 * emitting transaction creates an empty large object, which needs no privilege and no schema, and
 * sets its comment to the slot's name and the message's LSN. Only the owner can write that comment,
 * and no other message has that LSN and xid, so a proof cannot be forged, reused or replayed. It
 * commits, fails over and survives a crash together with the message.
 */
#ifndef PGCDC_PG_REQUEST_PROOF_H
#define PGCDC_PG_REQUEST_PROOF_H

#include "pg/db.h"

struct request_proof {
    uint32_t oid; /* of the large object */
    uint32_t xid;
    lsn_t message_lsn;
};

/* The proofs as last read, so that any number of messages costs one read. Starts zeroed. */
struct request_proof_cache {
    lsn_t read_lsn; /* covers every transaction with a lower commit_lsn, except `running_xids` */
    struct db_result *running_xids;
    struct db_result *proofs;
};

/*
 * Commits a transactional message for the stream of `slot`, together with its proof. Sets
 * *proof_oid. `db` must be outside a transaction.
 */
bool request_proof_emit_message(struct db *db, const char *slot, const char *prefix,
                                const char *content, uint32_t *proof_oid, struct error *err);

/*
 * Looks up the proof of the decoded message with proof->xid and proof->message_lsn, whose
 * transaction committed at `commit_lsn`. Sets proof->oid, to 0 if there is no valid proof.
 */
bool request_proof_find(struct request_proof_cache *cache, struct db *db, lsn_t commit_lsn,
                        struct request_proof *proof, struct error *err);
/* Frees the contents of `cache`, and zeroes it. */
void request_proof_cache_release(struct request_proof_cache *cache);

/*
 * Deletes proof `oid` unless that is 0, and every proof whose message no slot can decode any more.
 * Skips those that the current role does not own. A failure is only logged: a later call retries.
 */
void request_proof_delete(struct db *db, uint32_t oid);

#endif
