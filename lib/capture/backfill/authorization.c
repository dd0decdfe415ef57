#include "capture/backfill/authorization.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/wait.h"
#include "pg/request_proof.h"
#include "pg/roles.h"

enum { SIGNAL_PRIVILEGE_CACHE_MS = 100 };

struct used_proof {
    struct used_proof *next;
    uint32_t oid;
    lsn_t commit_lsn;
};

struct authorizer {
    struct request_proof_cache proof_cache;
    struct used_proof *used_proofs; /* in commit order, until the slot has passed them */
    bool is_signal_table_public;    /* cached until signal_check_due_ms */
    int64_t signal_check_due_ms;
    bool has_logged_request;
    bool has_logged_signal;
};

struct authorizer *authorizer_new(void)
{
    return mem_alloc_zeroed(1, sizeof(struct authorizer));
}

static void pop_used_proof(struct authorizer *authorizer)
{
    struct used_proof *first = authorizer->used_proofs;

    authorizer->used_proofs = first->next;
    free(first);
}

void authorizer_free(struct authorizer *authorizer)
{
    if (!authorizer)
        return;
    request_proof_cache_release(&authorizer->proof_cache);
    while (authorizer->used_proofs)
        pop_used_proof(authorizer);
    free(authorizer);
}

static void append_used_proof(struct authorizer *authorizer, uint32_t oid, lsn_t commit_lsn)
{
    struct used_proof **link = &authorizer->used_proofs;

    while (*link)
        link = &(*link)->next;
    *link = mem_alloc_zeroed(1, sizeof **link);
    **link = (struct used_proof){.oid = oid, .commit_lsn = commit_lsn};
}

bool authorizer_check_message(struct authorizer *authorizer, struct db *db,
                              const struct pgoutput_message *message, lsn_t commit_lsn,
                              bool *is_authorized, struct error *err)
{
    struct request_proof proof = {.xid = message->xid, .message_lsn = message->lsn};

    if (!request_proof_find(&authorizer->proof_cache, db, commit_lsn, &proof, err))
        return false;
    *is_authorized = proof.oid != 0;
    if (*is_authorized) {
        append_used_proof(authorizer, proof.oid, commit_lsn);
    } else if (!authorizer->has_logged_request) {
        log_warning("ignoring the backfill request of transaction %" PRIu32 ", and any later one "
                    "without proof that its role may read the slot",
                    message->xid);
        authorizer->has_logged_request = true;
    }
    return true;
}

bool authorizer_check_signal(struct authorizer *authorizer, struct db *db, uint32_t oid,
                             const char *table_name, bool *is_authorized, struct error *err)
{
    if (clock_get_monotonic_ms() >= authorizer->signal_check_due_ms) {
        if (!roles_check_public_insert(db, oid, &authorizer->is_signal_table_public, err))
            return false;
        authorizer->signal_check_due_ms = clock_get_monotonic_ms() + SIGNAL_PRIVILEGE_CACHE_MS;
    }
    *is_authorized = !authorizer->is_signal_table_public;
    if (!*is_authorized && !authorizer->has_logged_signal) {
        log_warning("ignoring signals while PUBLIC has the INSERT privilege on signal table \"%s\"",
                    table_name);
        authorizer->has_logged_signal = true;
    }
    return true;
}

bool authorizer_has_expired_proofs(const struct authorizer *authorizer, lsn_t confirmed_lsn)
{
    return authorizer->used_proofs && authorizer->used_proofs->commit_lsn < confirmed_lsn;
}

void authorizer_delete_expired_proofs(struct authorizer *authorizer, struct db *db,
                                      lsn_t confirmed_lsn)
{
    while (authorizer_has_expired_proofs(authorizer, confirmed_lsn)) {
        request_proof_delete(db, authorizer->used_proofs->oid);
        pop_used_proof(authorizer);
    }
}
