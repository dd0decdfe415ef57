/* Acquires, renews and releases the lock by compare-and-swap of the state record. */
#include "target/kv/lease.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/wait.h"
#include "target/kv/notes.h"

enum {
    RENEWAL_INTERVAL_MS = 5000,
    EXPIRY_MS = 30000,
    POLL_INTERVAL_MS = 25,
    YIELD_MS = 6 * POLL_INTERVAL_MS,
};

struct kv_lease {
    struct kv_adapter *adapter;
    struct kv_process_id self;
    char *feed_id;
    struct kv_state_record record;
    struct buf stored_text; /* the record as the server has it */
    bool is_held;
    bool is_stream_sink;
    bool is_taking_over; /* the feed's record does not name this process as its stream sink yet */
    int64_t renewed_at_ms;
    struct kv_yield_request last_yield_request;
    struct kv_lease_warnings warnings;
};

/* A pid is unique only within one boot and one pid namespace, which together name the machine. */
static struct kv_process_id get_own_process_id(void)
{
    struct kv_process_id self = {.pid = getpid()};
    struct error ignored = {0};
    struct buf boot_id = {0};
    struct stat pid_namespace;

    if (stat("/proc/self/ns/pid", &pid_namespace) == 0 &&
        file_read("/proc/sys/kernel/random/boot_id", &boot_id, &ignored))
        snprintf(self.machine, sizeof self.machine, "%.36s/%ju", buf_get_text(&boot_id),
                 (uintmax_t)pid_namespace.st_ino);
    error_clear(&ignored);
    buf_release(&boot_id);
    return self;
}

struct kv_lease *kv_lease_new(struct kv_adapter *adapter)
{
    struct kv_lease *lease = mem_alloc_zeroed(1, sizeof *lease);

    lease->adapter = adapter;
    lease->self = get_own_process_id();
    return lease;
}

void kv_lease_free(struct kv_lease *lease)
{
    free(lease->feed_id);
    kv_state_record_release(&lease->record);
    buf_release(&lease->stored_text);
    free(lease);
}

const char *kv_lease_get_feed_id(const struct kv_lease *lease)
{
    return lease->feed_id;
}

struct kv_state_record *kv_lease_get_record(struct kv_lease *lease)
{
    return &lease->record;
}

struct kv_lease_warnings kv_lease_get_warnings(const struct kv_lease *lease)
{
    return lease->warnings;
}

void kv_lease_clear_warnings(struct kv_lease *lease)
{
    lease->warnings = (struct kv_lease_warnings){0};
}

static bool is_zombie(pid_t pid)
{
    char *path = mem_format("/proc/%d/stat", (int)pid);
    struct error ignored = {0};
    struct buf text = {0};
    bool has_exited = file_read(path, &text, &ignored) && strstr(buf_get_text(&text), ") Z ");

    error_clear(&ignored);
    buf_release(&text);
    free(path);
    return has_exited;
}

void kv_lease_take_over(struct kv_lease *lease)
{
    lease->is_stream_sink = lease->is_taking_over = true;
}

static bool is_same_process(const struct kv_process_id *a, const struct kv_process_id *b)
{
    return a->pid == b->pid && strcmp(a->machine, b->machine) == 0;
}

/* Fails if the sink of a later stream has taken over the feed. */
static bool check_not_displaced(const struct kv_lease *lease, struct error *err)
{
    const struct kv_process_id *stream_sink = &lease->record.stream_sink;

    if (!lease->is_stream_sink || lease->is_taking_over || !stream_sink->pid ||
        is_same_process(stream_sink, &lease->self))
        return true;
    return error_set(err, STATUS_RETRY, "process %" PRId64 " has taken over feed %s",
                     stream_sink->pid, lease->feed_id);
}

/* Returns true if the lock is free, or its holder is displaced, has exited or is this process. */
static bool is_lock_available(const struct kv_lease *lease)
{
    const struct kv_process_id *holder = &lease->record.holder;
    pid_t pid = (pid_t)holder->pid;

    if (pid <= 0 || (lease->is_taking_over && is_same_process(holder, &lease->record.stream_sink)))
        return true;
    return *holder->machine && strcmp(holder->machine, lease->self.machine) == 0 &&
           (pid == getpid() || (kill(pid, 0) != 0 && errno == ESRCH) || is_zombie(pid));
}

/* If the server has lost the record, this process continues with the one that it knows. */
static bool read_record(struct kv_lease *lease, struct error *err)
{
    struct kv_adapter *adapter = lease->adapter;

    lease->stored_text.len = 0;
    if (!adapter->ops->read_state_record(adapter, lease->feed_id, &lease->stored_text, err))
        return false;
    if (lease->stored_text.len)
        return kv_state_record_parse(&lease->record, buf_get_span(&lease->stored_text), err);
    lease->warnings.is_state_lost |= lease->record.ledger_head != NULL;
    lease->record.holder = (struct kv_process_id){0};
    return true;
}

static bool compare_and_swap_record(struct kv_lease *lease, bool keeps_lock, bool *is_swapped,
                                    struct error *err)
{
    struct kv_adapter *adapter = lease->adapter;
    struct kv_state_record *record = &lease->record;
    /* The clock keeps revisions increasing even if the record was lost and the documents were not.
     */
    int64_t now_us = clock_get_wall_ms() * 1000;
    int64_t revision = now_us > record->revision ? now_us : record->revision + 1;
    struct buf text = {0};

    record->revision = revision;
    record->holder = keeps_lock ? lease->self : (struct kv_process_id){0};
    if (lease->is_taking_over)
        record->stream_sink = lease->self;
    kv_state_record_write(record, &text);

    bool ok = adapter->ops->flush(adapter, buf_get_span(&text), is_swapped, err);
    if (ok)
        lease->is_held = keeps_lock && *is_swapped;
    if (ok && *is_swapped) {
        adapter->revision = revision;
        lease->is_taking_over = false;
        lease->renewed_at_ms = clock_get_monotonic_ms();
        lease->stored_text.len = 0;
        buf_add_span(&lease->stored_text, buf_get_span(&text));
    }
    buf_release(&text);
    return ok;
}

bool kv_lease_request_yield(struct kv_lease *lease, const char *feed_id, struct error *err)
{
    struct kv_yield_request request = {lease->self, clock_get_wall_ms()};

    return kv_note_write_yield_request(lease->adapter, feed_id, &request, err);
}

/* Pauses after a new yield request: a busy pipeline would else relock before any waiter polls. */
static bool yield_if_requested(struct kv_lease *lease, struct error *err)
{
    struct kv_yield_request last = lease->last_yield_request;
    struct kv_yield_request request;
    bool ok = kv_note_read_yield_request(lease->adapter, lease->feed_id, &request, err);
    bool is_repeated =
        request.ts_ms == last.ts_ms && is_same_process(&request.sender, &last.sender);
    bool is_new = request.ts_ms && lease->adapter->revision && !is_repeated &&
                  !is_same_process(&request.sender, &lease->self);

    lease->last_yield_request = request;
    lease->warnings.may_have_changed |= is_new;
    return ok && (!is_new || wait_sleep(YIELD_MS, err));
}

static void select_feed(struct kv_lease *lease, const char *feed_id)
{
    if (nullable_text_equals(lease->feed_id, feed_id))
        return;
    free(lease->feed_id);
    lease->feed_id = mem_copy_text(feed_id);
    kv_state_record_release(&lease->record);
    lease->warnings.may_have_changed = true;
    lease->is_taking_over = lease->is_stream_sink;
}

bool kv_lease_acquire(struct kv_lease *lease, const char *feed_id, struct error *err)
{
    int64_t notice_at_ms = clock_get_monotonic_ms() + RENEWAL_INTERVAL_MS;
    int64_t revision = 0;
    int64_t revision_seen_ms = 0;
    bool is_swapped = false;

    select_feed(lease, feed_id);
    if (!yield_if_requested(lease, err))
        return false;
    while (!lease->is_held) {
        if (!read_record(lease, err) || !check_not_displaced(lease, err))
            return false;

        bool has_new_revision = lease->record.revision != revision;
        if (has_new_revision) {
            revision = lease->record.revision;
            revision_seen_ms = clock_get_monotonic_ms();
        }
        if (is_lock_available(lease) || clock_get_monotonic_ms() - revision_seen_ms > EXPIRY_MS) {
            if (!compare_and_swap_record(lease, true, &is_swapped, err))
                return false;
            continue;
        }
        if (clock_get_monotonic_ms() >= notice_at_ms) {
            log_notice("waiting for process %" PRId64 ", which writes the same feed",
                       lease->record.holder.pid);
            notice_at_ms = INT64_MAX;
        }
        if (has_new_revision && (!kv_lease_request_yield(lease, feed_id, err) ||
                                 !kv_adapter_flush_items(lease->adapter, err)))
            return false;
        if (!wait_sleep(POLL_INTERVAL_MS, err))
            return false;
    }
    return true;
}

static bool save_record(struct kv_lease *lease, bool keeps_lock, struct error *err)
{
    bool is_swapped = false;

    if (!compare_and_swap_record(lease, keeps_lock, &is_swapped, err))
        return false;
    if (is_swapped)
        return true;
    error_set(err, STATUS_RETRY, "the stored state changed during a transaction");
    return error_detail(err, "The server was flushed, or another sink took over the feed's lock.");
}

bool kv_lease_save(struct kv_lease *lease, struct error *err)
{
    return save_record(lease, true, err);
}

bool kv_lease_save_and_unlock(struct kv_lease *lease, struct error *err)
{
    return save_record(lease, false, err);
}

bool kv_lease_renew(struct kv_lease *lease, struct error *err)
{
    return !lease->is_held ||
           clock_get_monotonic_ms() - lease->renewed_at_ms < RENEWAL_INTERVAL_MS ||
           kv_lease_save(lease, err);
}

void kv_lease_abort(struct kv_lease *lease)
{
    struct kv_adapter *adapter = lease->adapter;
    struct error ignored = {0};
    bool is_swapped;

    adapter->ops->discard(adapter);
    if (lease->stored_text.len &&
        kv_state_record_parse(&lease->record, buf_get_span(&lease->stored_text), &ignored) &&
        lease->is_held && !adapter->ops->is_unreachable(adapter))
        compare_and_swap_record(lease, false, &is_swapped, &ignored);
    lease->is_held = false;
    error_clear(&ignored);
}
