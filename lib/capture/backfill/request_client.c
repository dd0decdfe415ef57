#include "capture/backfill/request_client.h"

#include <stdlib.h>
#include <sys/random.h>

#include "base/log.h"
#include "base/metrics/metrics.h"
#include "base/wait.h"
#include "capture/backfill/request_json.h"
#include "capture/progress.h"
#include "capture/table_query.h"
#include "pg/request_proof.h"
#include "pg/slot.h"

enum { STATUS_TIMEOUT_MS = 3000, ACK_NOTICE_DELAY_MS = 3000, STREAM_START_TIMEOUT_MS = 20000 };

static const char SQL_SUM_ESTIMATED_ROWS[] =
    "SELECT sum(" SQL_ESTIMATED_ROW_COUNT ") FROM pg_class c, LATERAL (SELECT c.relpages) s(blocks)"
    " WHERE c.oid = ANY ($1::oid[])";

/* The state of one request on the requester's side. */
struct request_client {
    struct db *db;
    struct backfill_request request;
    uint32_t proof_oid; /* of the last message sent; 0 before the first */
    lsn_t sent_lsn;
    int64_t sent_ms;
    int64_t last_running_ms; /* of the last status but BACKFILL_SENT; INT64_MAX after the notice */
    bool has_status;         /* the stream has reported at least once */
    enum backfill_state state;
    bool has_logged_inactive_slot;
    struct progress progress;
};

static bool generate_request_id(struct backfill_request *request, struct error *err)
{
    uint64_t bits[2];

    if (getentropy(bits, sizeof bits) != 0)
        return error_errno(err, "could not generate a request id");
    request->id = mem_format("%016" PRIx64 "%016" PRIx64, bits[0], bits[1]);
    return true;
}

/* Runs `command`, LISTEN or UNLISTEN, for the request's status channel. */
static bool run_channel_command(const struct request_client *client, const char *command,
                                struct error *err)
{
    char *sql = mem_format("%s " BACKFILL_CHANNEL_PREFIX "%s", command, client->request.id);
    bool ok = db_execute(client->db, sql, DB_NO_ARGS, err);

    free(sql);
    return ok;
}

/* A request is resent only after the slot has passed it, so its previous proof can be deleted. */
static bool emit_request_message(struct request_client *client, struct error *err)
{
    char *content = request_json_encode(&client->request);

    request_proof_delete(client->db, client->proof_oid);

    bool ok = request_proof_emit_message(client->db, client->request.slot, BACKFILL_MESSAGE_PREFIX,
                                         content, &client->proof_oid, err) &&
              server_read_position(client->db, &client->sent_lsn, err);

    client->sent_ms = clock_get_monotonic_ms();
    free(content);
    return ok || error_context(err, "could not send the request");
}

static void warn_if_slot_inactive(struct request_client *client, const struct slot *slot)
{
    if (!slot->active_pid && !client->has_logged_inactive_slot)
        log_warning("no stream is running on slot \"%s\"; it will act when it is started",
                    slot->name);
    client->has_logged_inactive_slot = !slot->active_pid;
}

/* Checks the slot and sends the request. With `listen`, it first subscribes to the status. */
static bool submit_request(struct request_client *client, bool listen, struct error *err)
{
    struct slot slot;

    if (!slot_require(client->db, client->request.slot, &slot, err))
        return false;
    if (slot.on_standby) {
        error_set(err, STATUS_PERMANENT, "cannot backfill incrementally from a standby");
        return error_hint(err, "Use a slot of the primary, or copy the table with a snapshot.");
    }
    if (!generate_request_id(&client->request, err) ||
        (listen && !run_channel_command(client, "LISTEN", err)) ||
        !emit_request_message(client, err))
        return false;
    warn_if_slot_inactive(client, &slot);
    return true;
}

static bool estimate_row_count(struct request_client *client,
                               const struct backfill_client_options *options, struct error *err)
{
    struct buf oid_list = {0};

    for (size_t i = 0; i < options->target_count; i++) {
        const struct backfill_target *target = &options->targets[i];

        if (target->method == BACKFILL_KEYS)
            client->progress.expected_row_count += (int64_t)target->keys->count;
        else
            table_query_add_leaf_oids(&oid_list, target->schema);
    }

    char *oid_array = table_query_finish_oid_array(&oid_list);
    struct db_result *result =
        db_query_row(client->db, SQL_SUM_ESTIMATED_ROWS, DB_ARGS(oid_array), err);

    free(oid_array);
    if (!result)
        return false;
    client->progress.expected_row_count += db_get_int(result, 0, 0);
    db_result_free(result);
    return true;
}

/*
 * Resends the request if an active slot has passed it: a stream that was killed may have lost the
 * request, or not have reported its end. A stream that still knows the id only reports its status.
 */
static bool handle_status_timeout(struct request_client *client, struct error *err)
{
    struct slot slot;

    if (!slot_require(client->db, client->request.slot, &slot, err))
        return false;
    if (!slot.active_pid && !client->has_status &&
        clock_get_monotonic_ms() - client->sent_ms > STREAM_START_TIMEOUT_MS) {
        error_set(err, STATUS_RETRY, "no stream is running on slot \"%s\"", client->request.slot);
        return error_hint(err, "Start the pipeline. It will execute the pending request.");
    }
    warn_if_slot_inactive(client, &slot);
    return !slot.active_pid || slot.confirmed_lsn < client->sent_lsn ||
           emit_request_message(client, err);
}

/* Shows the progress, and fails if the backfill was cancelled or has failed. */
static bool handle_status(struct request_client *client, const struct backfill_status *status,
                          struct error *err)
{
    const char *message = status->error_message;

    client->has_status = true;
    client->state = status->state;
    client->progress.row_count = status->row_count;
    metrics_set_phase(STAGE_STREAMING);
    metrics_set_copy(status->table_name, status->row_count);
    if (status->table_name)
        progress_redraw(&client->progress, status->table_name);
    if (status->state != BACKFILL_SENT || !client->last_running_ms) {
        client->last_running_ms = clock_get_monotonic_ms();
    } else if (clock_get_monotonic_ms() - client->last_running_ms > ACK_NOTICE_DELAY_MS) {
        log_notice("the stream has sent all rows, and waits for its sink to acknowledge them");
        client->last_running_ms = INT64_MAX;
    }
    if (status->state == BACKFILL_CANCELLED)
        return error_set(err, STATUS_PERMANENT, "the backfill was cancelled");
    if (status->state != BACKFILL_FAILED)
        return true;
    error_set(err, STATUS_PERMANENT, "the backfill failed%s%s", message ? ": " : "",
              message ? message : "");
    return error_hint(err, "The stream's log has the details.");
}

static bool wait_until_done(struct request_client *client, struct error *err)
{
    int64_t deadline_ms = clock_get_monotonic_ms() + STATUS_TIMEOUT_MS;
    bool ok = true;

    while (ok && client->state != BACKFILL_DONE) {
        struct backfill_status status;
        struct arena arena = {0};
        char *payload = NULL;

        ok = db_wait_for_notification(client->db, STATUS_TIMEOUT_MS, &payload, err);
        if (payload && request_json_decode_status(payload, &arena, &status)) {
            ok = handle_status(client, &status, err);
            deadline_ms = clock_get_monotonic_ms() + STATUS_TIMEOUT_MS;
        } else if (ok && clock_get_monotonic_ms() >= deadline_ms) {
            ok = handle_status_timeout(client, err);
            deadline_ms = clock_get_monotonic_ms() + STATUS_TIMEOUT_MS;
        }
        arena_release(&arena);
        free(payload);
    }
    if (ok)
        progress_print_totals(&client->progress, "backfilled");
    else if (err->interrupted)
        log_notice("the backfill continues; \"pgcdc-snapshot -S %s --cancel\" cancels it",
                   client->request.slot);
    return ok;
}

static void add_target(struct backfill_request *request, const struct backfill_target *target)
{
    struct requested_table *table = backfill_request_add_table(
        request, target->schema->nspname, target->schema->relname, target->method);

    for (size_t i = 0; target->method == BACKFILL_KEYS && i < target->keys->count; i++)
        key_list_append(&table->keys, target->keys->items[i]);
}

bool backfill_client_start(struct db *db, const struct backfill_client_options *options,
                           struct error *err)
{
    struct request_client client = {
        .db = db,
        .request = {.slot = mem_copy_text(options->slot),
                    .action = BACKFILL_START,
                    .has_table_list = true,
                    .limits = options->limits},
        .state = BACKFILL_RUNNING,
    };

    for (size_t i = 0; i < options->target_count; i++)
        add_target(&client.request, &options->targets[i]);
    progress_init(&client.progress, options->wait);

    bool ok = submit_request(&client, options->wait, err);

    if (ok && options->wait)
        ok = estimate_row_count(&client, options, err) && wait_until_done(&client, err) &&
             run_channel_command(&client, "UNLISTEN", err);
    /* The stream can delete the proof only if its role has the privileges of this one. */
    if (client.state != BACKFILL_RUNNING && client.state != BACKFILL_SENT)
        request_proof_delete(db, client.proof_oid);
    backfill_request_release(&client.request);
    return ok;
}

bool backfill_client_cancel(struct db *db, const char *slot,
                            const struct table_identity_list *tables, struct error *err)
{
    struct request_client client = {
        .db = db,
        .request = {.slot = mem_copy_text(slot),
                    .action = BACKFILL_CANCEL,
                    .has_table_list = tables != NULL},
    };

    for (size_t i = 0; tables && i < tables->count; i++)
        backfill_request_add_table(&client.request, tables->items[i].nspname,
                                   tables->items[i].relname, BACKFILL_ALL_ROWS);

    bool ok = submit_request(&client, false, err);

    backfill_request_release(&client.request);
    return ok;
}
