/* Tests the order of backfill jobs, their checkpoint entries, and how they are resumed. */
#include "capture/backfill/job_queue.h"

#include "check.h"

#define STORED_CURSOR \
    "{\"after\":\"{\\\"id\\\":7}\",\"scanned\":false,\"rereads\":{\"{\\\"id\\\":-9}\":true}}"

static const struct table_identity ORDERS = {"public", "orders", .oid = 16400};
static const struct backfill_entry STORED_ENTRY = {
    .oid = 16400,
    .nspname = "public",
    .relname = "orders",
    .request_id = "stored",
    .row_count = 7,
    .chunk_rows = 5,
    .cursor_json = STORED_CURSOR,
};

static lsn_t checkpoint_lsn;

static struct job_queue *create_queue(void)
{
    return job_queue_new((struct backfill_limits){0}, &checkpoint_lsn);
}

static struct backfill_job *add_request(struct job_queue *queue, const char *id,
                                        enum backfill_method method, lsn_t commit_lsn)
{
    struct backfill_request request = {.id = (char *)id};
    struct queued_request *queued = job_queue_add_request(queue, &request, 100, commit_lsn);

    return queued ? job_queue_add_job(queue, queued, &ORDERS, method) : NULL;
}

static void resume_stored_entry(struct job_queue *queue, lsn_t position)
{
    job_queue_resume(queue, (struct backfill_list){&STORED_ENTRY, 1}, position);
}

static void add_partial_insert(struct job_queue *queue, int id)
{
    struct buf key = {0};

    buf_printf(&key, "{\"id\":%d}", id);
    job_queue_observe_partial_insert(queue, ORDERS.oid, buf_get_span(&key), (struct span){0}, 0);
    buf_release(&key);
}

static void store_state(void *context, const struct queued_request *request,
                        enum backfill_state state)
{
    (void)request;
    *(enum backfill_state *)context = state;
}

/* Returns BACKFILL_STATE_UNKNOWN if the queue's only request is not reported. */
static enum backfill_state get_reported_state(struct job_queue *queue, lsn_t acked_lsn)
{
    enum backfill_state state = BACKFILL_STATE_UNKNOWN;

    job_queue_report_requests(queue, acked_lsn, store_state, &state);
    return state;
}

static void test_repair_precedes_table_scan(void)
{
    struct job_queue *queue = create_queue();

    add_request(queue, "scan", BACKFILL_ALL_ROWS, 10);

    struct backfill_job *repair = add_request(queue, "repair", BACKFILL_KEYS, 20);

    CHECK(job_queue_get_next_job(queue) == repair);
    job_queue_free(queue);
}

static void test_request_is_done_after_ack(void)
{
    struct job_queue *queue = create_queue();
    struct backfill_job *job = add_request(queue, "a", BACKFILL_ALL_ROWS, 10);
    struct checkpoint_event checkpoint = {0};

    CHECK(get_reported_state(queue, 10) == BACKFILL_RUNNING);
    job->cursor.is_scan_complete = true;
    job_queue_record_chunk(queue, job, 3, 50);
    job_queue_fill_checkpoint(queue, &checkpoint);
    CHECK(checkpoint.backfill.count == 1 && checkpoint.backfill.items[0].is_copied);
    CHECK(get_reported_state(queue, 49) == BACKFILL_SENT);
    CHECK(get_reported_state(queue, 50) == BACKFILL_DONE);
    CHECK(get_reported_state(queue, 50) == BACKFILL_STATE_UNKNOWN);

    /* A resent request is reported again, and not executed again. */
    CHECK(!add_request(queue, "a", BACKFILL_ALL_ROWS, 60));
    CHECK(get_reported_state(queue, 50) == BACKFILL_DONE);
    job_queue_free(queue);
}

static void test_stored_entry_round_trips(void)
{
    struct job_queue *queue = create_queue();
    struct checkpoint_event checkpoint = {0};

    add_request(queue, "finished earlier", BACKFILL_ALL_ROWS, 99);
    resume_stored_entry(queue, 100);
    job_queue_fill_checkpoint(queue, &checkpoint);
    CHECK(backfill_list_equals(checkpoint.backfill, (struct backfill_list){&STORED_ENTRY, 1}));
    job_queue_free(queue);
}

static void test_early_partial_inserts_apply_to_resumed_job(void)
{
    struct job_queue *queue = create_queue();

    add_partial_insert(queue, 1);
    resume_stored_entry(queue, 100);
    CHECK(job_queue_get_next_job(queue)->cursor.rereads.count == 2);
    job_queue_free(queue);

    /* After too many of them, the job starts from the beginning. */
    queue = create_queue();
    for (int id = 0; id <= REREAD_SET_MAX_KEYS; id++)
        add_partial_insert(queue, id);
    resume_stored_entry(queue, 100);
    CHECK(!job_queue_get_next_job(queue)->cursor.last_key);
    job_queue_free(queue);
}

static void test_early_cancel_applies_from_stored_position(void)
{
    for (lsn_t commit_lsn = 99; commit_lsn <= 100; commit_lsn++) {
        struct job_queue *queue = create_queue();

        job_queue_cancel_jobs(queue, ORDERS.oid, commit_lsn);
        resume_stored_entry(queue, 100);
        CHECK(job_queue_has_jobs(queue) == (commit_lsn < 100));
        job_queue_free(queue);
    }
}

int main(void)
{
    test_repair_precedes_table_scan();
    test_request_is_done_after_ack();
    test_stored_entry_round_trips();
    test_early_partial_inserts_apply_to_resumed_job();
    test_early_cancel_applies_from_stored_position();
    return CHECK_STATUS();
}
