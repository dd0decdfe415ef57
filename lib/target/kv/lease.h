/*
 * The lock on a feed's state record. Neither server has a lock that ends with its client, so the
 * record names its holder, who renews it every few seconds. A waiter takes over once the renewals
 * stop, and at once if the holder was a process of this machine that has exited, or if its stream
 * has lost the slot. Safety depends on none of these: the compare-and-swap of a process that has
 * lost the lock fails.
 */
#ifndef PGCDC_TARGET_KV_LEASE_H
#define PGCDC_TARGET_KV_LEASE_H

#include "target/kv/adapter.h"
#include "target/kv/state_record.h"

struct kv_lease;

/* What may have happened to the feed's notes since kv_lease_clear_warnings(). */
struct kv_lease_warnings {
    bool is_state_lost;    /* the server has lost a state record that this process had seen */
    bool may_have_changed; /* another process may have written notes */
};

/* Returns a lease that is not held. It borrows `adapter`. */
struct kv_lease *kv_lease_new(struct kv_adapter *adapter);
void kv_lease_free(struct kv_lease *lease);

/*
 * Makes this process the feed's stream sink, from the next kv_lease_acquire() on. That takes the
 * lock from the previous stream sink, whose later calls fail.
 */
void kv_lease_take_over(struct kv_lease *lease);
/* Waits for the lock of `feed_id`, and reads its state record. */
bool kv_lease_acquire(struct kv_lease *lease, const char *feed_id, struct error *err);
/* Returns the feed of the last kv_lease_acquire(). */
const char *kv_lease_get_feed_id(const struct kv_lease *lease);
/* Returns the state record as last read or stored, which the holder may modify. */
struct kv_state_record *kv_lease_get_record(struct kv_lease *lease);
/* Returns the warnings, which kv_lease_acquire() raises and which stay until they are cleared. */
struct kv_lease_warnings kv_lease_get_warnings(const struct kv_lease *lease);
void kv_lease_clear_warnings(struct kv_lease *lease);

/* Flushes the adapter and stores the record. Keeps the lock. */
bool kv_lease_save(struct kv_lease *lease, struct error *err);
/* Flushes the adapter and stores the record. Releases the lock. */
bool kv_lease_save_and_unlock(struct kv_lease *lease, struct error *err);
/* Calls kv_lease_save() if the lease is held and due for renewal. */
bool kv_lease_renew(struct kv_lease *lease, struct error *err);
/* Discards unsent items and changes to the record, and releases the lock if the server answers. */
void kv_lease_abort(struct kv_lease *lease);
/* Puts a note that makes the process of `feed_id` pause, and read its tables again. */
bool kv_lease_request_yield(struct kv_lease *lease, const char *feed_id, struct error *err);

#endif
