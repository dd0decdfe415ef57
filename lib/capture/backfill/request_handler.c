#include "capture/backfill/request_handler.h"

#include <stdlib.h>

#include "base/wait.h"
#include "capture/backfill/request_json.h"
#include "capture/backfill/request_tables.h"
#include "capture/backfill/signal_table.h"

enum {
    MAX_NAME_SIZE = 3 * 63, /* a name of 63 bytes takes up to three times that in UTF-8 */
    STATUS_INTERVAL_MS = 250,
    SIGNAL_TABLE_ENTRY_SIZE = 100, /* the bytes that each table of a signal counts in the queue */
};

struct request_handler {
    struct request_handler_options options;
    uint32_t signal_table_oid; /* 0 without a signal table */
    int64_t status_due_ms;
};

/* The NOTIFY statements of one call of request_handler_send_status(). */
struct status_batch {
    struct buf sql;
    bool includes_unfinished;
    const struct queued_request *active_request;
    const char *table_name;
};

struct request_handler *request_handler_new(const struct request_handler_options *options,
                                            struct error *err)
{
    uint32_t signal_table_oid = 0;

    if (options->signal_table &&
        !signal_table_resolve(options->catalog, options->signal_table, &signal_table_oid, err))
        return NULL;

    struct request_handler *handler = mem_alloc_zeroed(1, sizeof *handler);

    *handler = (struct request_handler){*options, .signal_table_oid = signal_table_oid};
    return handler;
}

void request_handler_free(struct request_handler *handler)
{
    free(handler);
}

static const struct table_identity *find_requested_table(struct table_identity_list tables,
                                                         const struct requested_table *requested)
{
    for (size_t i = 0; i < tables.count; i++)
        if (nullable_text_equals(tables.items[i].relname, requested->relname) &&
            nullable_text_equals(tables.items[i].nspname, requested->nspname))
            return &tables.items[i];
    return NULL;
}

/* Limits the work for one request. It may list each table twice: for all rows, and with keys. */
static size_t get_accepted_table_count(const struct backfill_request *request,
                                       struct table_identity_list tables)
{
    size_t max_count = 2 * tables.count + 1;

    return request->table_count < max_count ? request->table_count : max_count;
}

static void execute_cancel_request(struct job_queue *queue, const struct backfill_request *request,
                                   struct table_identity_list tables, lsn_t commit_lsn)
{
    if (!request->has_table_list)
        job_queue_cancel_jobs(queue, CATALOG_ALL_TABLES, commit_lsn);
    for (size_t i = 0; i < get_accepted_table_count(request, tables); i++) {
        const struct table_identity *table = find_requested_table(tables, &request->tables[i]);

        if (table)
            job_queue_cancel_jobs(queue, table->oid, commit_lsn);
    }
}

static bool is_valid_name(const char *name)
{
    return name && strlen(name) <= MAX_NAME_SIZE;
}

/* Moves the keys of `request` into the new jobs. */
static void execute_start_request(struct job_queue *queue, struct backfill_request *request,
                                  size_t size, struct table_identity_list tables, lsn_t commit_lsn)
{
    struct queued_request *queued = job_queue_add_request(queue, request, size, commit_lsn);

    for (size_t i = 0; queued && i < get_accepted_table_count(request, tables); i++) {
        struct requested_table *requested = &request->tables[i];
        const struct table_identity *table = find_requested_table(tables, requested);
        struct error err = {0};

        if (table) {
            job_queue_add_job(queue, queued, table, requested->method)->keys = requested->keys;
            requested->keys = (struct key_list){0};
        } else if (is_valid_name(requested->nspname) && is_valid_name(requested->relname)) {
            backfill_set_unpublished_error(requested->nspname, requested->relname, &err);
            queued_request_fail(queued, &err);
        }
    }
}

/* `tables` are the stream's tables, and `size` is the size of the request in bytes. */
static void execute_request(struct request_handler *handler, struct backfill_request *request,
                            size_t size, struct table_identity_list tables, lsn_t commit_lsn)
{
    if (request->action == BACKFILL_CANCEL) {
        execute_cancel_request(handler->options.queue, request, tables, commit_lsn);
    } else {
        execute_start_request(handler->options.queue, request, size, tables, commit_lsn);
        handler->status_due_ms = 0;
    }
}

static bool is_valid_request_id(const char *id)
{
    return strlen(id) <= BACKFILL_MAX_ID_LENGTH && strcmp(id, FIRST_COPY_REQUEST_ID) != 0;
}

bool request_handler_process_message(struct request_handler *handler,
                                     const struct pgoutput_message *message, lsn_t commit_lsn,
                                     struct error *err)
{
    const struct request_handler_options *options = &handler->options;

    if (!options->slot || !message->transactional ||
        strcmp(message->name, BACKFILL_MESSAGE_PREFIX) != 0 ||
        job_queue_has_passed(options->queue, commit_lsn) ||
        message->content.len > BACKFILL_MAX_REQUEST_SIZE)
        return true;

    struct backfill_request request = {0};
    struct table_identity_list tables = {0};
    bool is_authorized = false;
    bool ok = true;

    if (request_json_decode(message->content, &request) &&
        strcmp(request.slot, options->slot) == 0 && is_valid_request_id(request.id))
        ok = authorizer_check_message(options->authorizer, options->catalog->db, message,
                                      commit_lsn, &is_authorized, err);
    if (ok && is_authorized &&
        (ok = request_tables_look_up(options->catalog, &request, &tables, err)))
        execute_request(handler, &request, message->content.len, tables, commit_lsn);
    table_identity_list_release(&tables);
    backfill_request_release(&request);
    return ok;
}

bool request_handler_process_insert(struct request_handler *handler,
                                    const struct pgoutput_message *message, lsn_t commit_lsn,
                                    struct error *err)
{
    const struct request_handler_options *options = &handler->options;
    bool is_authorized;

    if (message->oid != handler->signal_table_oid ||
        job_queue_has_passed(options->queue, commit_lsn) ||
        !signal_table_is_snapshot_signal(&message->new_row))
        return true;
    if (!authorizer_check_signal(options->authorizer, options->catalog->db, message->oid,
                                 options->signal_table, &is_authorized, err))
        return false;

    struct signal_data data = {0};
    struct backfill_request request = {0};
    struct catalog_snapshot tables = {0};
    bool ok = true;

    if (is_authorized && signal_table_parse_row(&message->new_row, commit_lsn, &data, &request) &&
        (ok = catalog_list_tables(options->catalog, &tables, err))) {
        signal_table_match_collections(&data, tables.identities, &request);
        execute_request(handler, &request, request.table_count * SIGNAL_TABLE_ENTRY_SIZE,
                        tables.identities, commit_lsn);
    }
    catalog_snapshot_release(&tables);
    backfill_request_release(&request);
    signal_data_release(&data);
    return ok;
}

/* First copies and signals do not have random ids, and no client listens for their status. */
static bool has_status_channel(const struct queued_request *request)
{
    return strspn(request->id, "0123456789abcdef") == BACKFILL_RANDOM_ID_LENGTH &&
           !request->id[BACKFILL_RANDOM_ID_LENGTH];
}

static void add_status_notification(void *context, const struct queued_request *request,
                                    enum backfill_state state)
{
    struct status_batch *batch = context;
    bool is_unfinished = state == BACKFILL_RUNNING || state == BACKFILL_SENT;

    if (!has_status_channel(request) || (is_unfinished && !batch->includes_unfinished))
        return;

    char *payload = request_json_encode_status(&(struct backfill_status){
        .state = state,
        .row_count = request->row_count,
        .table_name = request == batch->active_request ? batch->table_name : NULL,
        .error_message = request->error_message,
    });

    if (!batch->sql.len)
        buf_add_text(&batch->sql, "SET LOCAL synchronous_commit = off");
    buf_printf(&batch->sql, "; SELECT pg_notify('" BACKFILL_CHANNEL_PREFIX "%s', ", request->id);
    db_add_literal(&batch->sql, payload);
    buf_add_char(&batch->sql, ')');
    free(payload);
}

bool request_handler_send_status(struct request_handler *handler, lsn_t acked_lsn,
                                 const struct queued_request *active_request,
                                 const char *table_name, struct error *err)
{
    struct db *db = handler->options.catalog->db;
    struct status_batch batch = {
        .includes_unfinished = clock_get_monotonic_ms() >= handler->status_due_ms,
        .active_request = active_request,
        .table_name = table_name,
    };

    job_queue_report_requests(handler->options.queue, acked_lsn, add_status_notification, &batch);
    if (batch.includes_unfinished)
        handler->status_due_ms = clock_get_monotonic_ms() + STATUS_INTERVAL_MS;

    bool ok = !batch.sql.len || db_is_standby(db) ||
              db_execute(db, buf_get_text(&batch.sql), DB_NO_ARGS, err);

    buf_release(&batch.sql);
    return ok;
}
