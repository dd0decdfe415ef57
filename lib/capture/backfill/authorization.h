/* Decides which requests and signals the stream executes, and deletes the proofs that it used. */
#ifndef PGCDC_CAPTURE_BACKFILL_AUTHORIZATION_H
#define PGCDC_CAPTURE_BACKFILL_AUTHORIZATION_H

#include "pg/db.h"
#include "pg/pgoutput.h"

struct authorizer;

/* Returns an authorizer that has used no proof. */
struct authorizer *authorizer_new(void);
/* Frees `authorizer`, which may be NULL. */
void authorizer_free(struct authorizer *authorizer);

/* Sets *is_authorized to whether the role that emitted `message` may read the slot. */
bool authorizer_check_message(struct authorizer *authorizer, struct db *db,
                              const struct pgoutput_message *message, lsn_t commit_lsn,
                              bool *is_authorized, struct error *err);
/* Sets *is_authorized unless PUBLIC may insert into the signal table `oid`, named `table_name`. */
bool authorizer_check_signal(struct authorizer *authorizer, struct db *db, uint32_t oid,
                             const char *table_name, bool *is_authorized, struct error *err);

/* Returns true if a used proof belongs to a message below `confirmed_lsn`. */
bool authorizer_has_expired_proofs(const struct authorizer *authorizer, lsn_t confirmed_lsn);
/* Deletes the used proofs of the messages below `confirmed_lsn`. */
void authorizer_delete_expired_proofs(struct authorizer *authorizer, struct db *db,
                                      lsn_t confirmed_lsn);

#endif
