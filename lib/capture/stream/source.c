/* The connections to the source, the replication feedback, and the walsender as a WAL source. */
#include "capture/stream/source.h"

#include <stdlib.h>
#include <sys/socket.h>
#include <time.h>

#include "base/backoff.h"
#include "base/log.h"
#include "base/units.h"
#include "base/wait.h"
#include "capture/stream/transaction_assembler.h"
#include "capture/writer_setup.h"
#include "pg/server.h"

enum {
    SLOT_ACQUIRE_TIMEOUT_MS = 3000,
    SLOT_RELEASE_TIMEOUT_MS = 5000,
    /* An idle connection would block a smart shutdown, which a walsender does not. */
    SQL_IDLE_TIMEOUT_MS = 3000,
    PING_INTERVAL_MS = 2000,
    MIN_REPLY_TIMEOUT_MS = 5000,
    /* PostgreSQL 14 returns statistics that are up to 500 ms old. */
    STATS_COLLECTOR_DELAY_MS = 600,

    /* A transaction that waited longer than this to be sent is part of a backlog. */
    BACKLOG_LAG_MS = 20,
    MIN_READ_DELAY_US = 500,
    MAX_READ_DELAY_US = 50000,
    READ_DELAY_US_PER_LAG_MS = 100,
    /* The walsender needs over a microsecond for a message, and TCP buffers about this much. */
    SOCKET_BUFFER_BYTES = 3000000,
};

struct source {
    struct stream_options *options;
    struct writer *writer;
    const char *slot_name;
    struct decoding_options decoding;
    struct transaction_assembler *assembler;

    struct db *replication_db;
    int64_t server_start_ms; /* of the server that source_connect() reached */
    bool is_streaming;
    bool may_be_synchronous;     /* the server treats any client as a synchronous standby */
    bool is_publication_missing; /* the server has warned that it is skipping changes */
    int walsender_pid;           /* of the last walsender that acquired the slot for this stream */

    bool skips_slot_wait;
    bool is_slot_taken;
    bool has_stalled;

    int64_t initial_spill_count; /* of the slot, when the walsender started */

    struct db *sql_db;
    bool is_sql_db_in_use;
    int64_t sql_db_released_ms;

    lsn_t received_lsn;
    lsn_t confirmed_lsn;
    int64_t feedback_sent_ms;
    int64_t wal_sender_timeout_ms;

    /* These detect a replication connection that has failed without an error. */
    int64_t reply_timeout_ms;
    bool has_new_frames;        /* since the last prepare_walsender_wait() */
    int64_t last_wait_ms;       /* when that was called */
    int64_t last_frame_ms;      /* when it last found has_new_frames set */
    int64_t reply_requested_ms; /* 0 if no reply is outstanding */
    int64_t last_ping_ms;
    int64_t last_slot_probe_ms;
};

/* Without a timeout, a walsender that is skipping a long transaction never replies. */
static const char SQL_READ_WALSENDER_SETTINGS[] =
    "SELECT coalesce(nullif(setting, '0'), '60000'),"
    " strpos(current_setting('synchronous_standby_names'), '*') > 0"
    " FROM pg_settings WHERE name = 'wal_sender_timeout'";

static const char SQL_TERMINATE_WALSENDER[] =
    "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE pid = $1"
    " AND usename = current_user AND application_name = current_setting('application_name')";

static struct wal_source get_unassembled_walsender(struct source *source);

struct source *source_new(struct stream_options *options, struct writer *writer)
{
    struct source *source = mem_alloc_zeroed(1, sizeof *source);

    *source = (struct source){
        .options = options,
        .writer = writer,
        .slot_name = options->slot ? options->slot : "",
        .decoding.publication = options->publication ? options->publication : options->slot,
        .decoding.messages = true,
        /* The fallback from streaming needs a new connection, which would drop a temporary slot. */
        .decoding.streaming = options->slot != NULL,
        .assembler = transaction_assembler_new(source, get_unassembled_walsender(source),
                                               options->spool_bytes),
    };
    return source;
}

void source_free(struct source *source)
{
    source_disconnect(source);
    transaction_assembler_free(source->assembler);
    free(source);
}

void source_set_slot(struct source *source, const char *slot_name, const char *publication)
{
    source->slot_name = slot_name;
    source->decoding.publication = publication;
}

const char *source_get_slot_name(const struct source *source)
{
    return source->slot_name;
}

const char *source_get_publication(const struct source *source)
{
    return source->decoding.publication;
}

const struct decoding_options *source_get_decoding_options(const struct source *source)
{
    return &source->decoding;
}

void source_set_binary(struct source *source, bool is_binary)
{
    source->decoding.binary = is_binary;
}

void source_set_streaming(struct source *source, bool is_enabled)
{
    source->decoding.streaming = is_enabled;
}

struct db *source_get_replication_db(const struct source *source)
{
    return source->replication_db;
}

bool source_is_standby(const struct source *source)
{
    return db_is_standby(source->replication_db);
}

/* If the publication did not exist at a change, PostgreSQL 18 only warns, and skips the change. */
static void handle_server_notice(void *context, const char *sqlstate, const char *message)
{
    struct source *source = context;

    /* The text may be translated. The only other warning with this SQLSTATE is about standbys. */
    source->is_publication_missing |= strcmp(sqlstate, "55000") == 0 &&
                                      strstr(message, source->decoding.publication) &&
                                      !strstr(message, "synchronized_standby_slots");
    if (!source->is_publication_missing)
        log_warning("the server says: %s", message);
}

static bool set_missing_publication_error(const struct source *source, struct error *err)
{
    error_set(err, STATUS_PERMANENT,
              "publication \"%s\" did not exist when a change in slot \"%s\" was made",
              source->decoding.publication, source->slot_name);
    return error_hint(err, "A publication must be older than its slot. Drop the slot, then run "
                           "pgcdc-stream with --snapshot=when-needed, which recreates it and "
                           "resyncs the tables.");
}

bool source_check_publication(const struct source *source, struct error *err)
{
    return !source->is_publication_missing || set_missing_publication_error(source, err);
}

/* Fails if the server has restarted since source_connect(), which outdates the `start` event. */
static bool check_server_start(struct source *source, struct db *db, struct error *err)
{
    struct db_result *result = db_query_row(db, "SELECT " SQL_SERVER_START_MS, DB_NO_ARGS, err);

    if (!result)
        return false;

    int64_t start_ms = db_get_int(result, 0, 0);

    db_result_free(result);
    if (!source->server_start_ms)
        source->server_start_ms = start_ms;
    return start_ms == source->server_start_ms ||
           error_set(err, STATUS_RETRY, "the server has restarted");
}

bool source_prepare_decoding(struct source *source, struct db *db, struct error *err)
{
    db_set_notice_handler(db, handle_server_notice, source);
    return check_server_start(source, db, err) && writer_attach_connection(source->writer, db, err);
}

/* Sets the session's wal_sender_timeout, after which the server releases the slot. */
static bool set_walsender_timeout(struct source *source, int64_t server_timeout_ms,
                                  struct error *err)
{
    int64_t takeover_ms = source->options->slot ? source->options->takeover_timeout_ms : 0;

    source->wal_sender_timeout_ms =
        takeover_ms && takeover_ms < server_timeout_ms ? takeover_ms : server_timeout_ms;

    char *sql = mem_format("SET wal_sender_timeout = %" PRId64, source->wal_sender_timeout_ms);
    bool ok = db_execute(source->replication_db, sql, DB_NO_ARGS, err);

    free(sql);
    return ok;
}

static bool configure_walsender(struct source *source, struct error *err)
{
    struct db_result *result =
        db_query_row(source->replication_db, SQL_READ_WALSENDER_SETTINGS, DB_NO_ARGS, err);

    if (!result)
        return false;

    bool is_first_connection = !source->wal_sender_timeout_ms;
    int64_t timeout_ms = db_get_int(result, 0, 0);

    source->may_be_synchronous = db_get_bool(result, 0, 1);
    db_result_free(result);
    if (is_first_connection && source->may_be_synchronous) {
        log_warning("synchronous_standby_names has \"*\", so the source's commits may wait for "
                    "this stream's sink");
        log_hint("List the real standbys by name there.");
    }
    if (source->reply_timeout_ms < timeout_ms)
        source->reply_timeout_ms =
            timeout_ms < MIN_REPLY_TIMEOUT_MS ? MIN_REPLY_TIMEOUT_MS : timeout_ms;
    return set_walsender_timeout(source, timeout_ms, err) &&
           source_prepare_decoding(source, source->replication_db, err);
}

static bool is_standby_without_slot(const struct source *source, const struct slot *slot)
{
    return source->options->slot && source_is_standby(source) && (!slot->exists || slot->is_synced);
}

/* Connects to the primary instead of the standby. Keeps the standby if no primary is reachable. */
static bool switch_to_primary(struct source *source, struct slot *slot, struct error *err)
{
    struct db_address *address = &source->options->address;

    address->requires_primary = true;
    struct db *primary = db_connect(address, DB_REPLICATION, err);
    address->requires_primary = false;

    error_clear(err);
    if (!primary)
        return true;
    db_close(source->replication_db);
    source->replication_db = primary;
    return slot_read(primary, source->slot_name, slot, err);
}

bool source_connect(struct source *source, struct slot *slot, struct error *err)
{
    source->server_start_ms = 0;
    source->replication_db = db_connect(&source->options->address, DB_REPLICATION, err);
    if (!source->replication_db || !slot_read(source->replication_db, source->slot_name, slot, err))
        return false;
    if (is_standby_without_slot(source, slot) && !switch_to_primary(source, slot, err))
        return false;
    if (!is_standby_without_slot(source, slot))
        return configure_walsender(source, err);
    /* The error is transient, since a failover may still be in progress. */
    error_set(err, STATUS_RETRY, "only a standby answers, and slot \"%s\" %s", source->slot_name,
              slot->exists ? "is just a synced copy there" : "does not exist there");
    return error_hint(err, "Connect to the primary, promote this server, or make a slot on it with "
                           "\"pgcdc-slot create\".");
}

static void record_stall(struct source *source)
{
    int64_t elapsed_ms = clock_get_monotonic_ms() - source->feedback_sent_ms;

    source->has_stalled |= source->is_streaming && elapsed_ms >= source->wal_sender_timeout_ms;
}

bool source_consume_stall(struct source *source)
{
    bool has_stalled = source->has_stalled;

    source->has_stalled = false;
    return has_stalled;
}

void source_disconnect(struct source *source)
{
    record_stall(source);
    db_close(source->replication_db);
    source->replication_db = NULL;
    source->is_streaming = false;
    transaction_assembler_reset(source->assembler);
    source_close_sql_db(source);
}

void source_close_sql_db(struct source *source)
{
    db_close(source->sql_db);
    source->sql_db = NULL;
    source->is_sql_db_in_use = false;
}

struct db *source_acquire_sql_db(struct source *source, struct error *err)
{
    /* A server sends an error before it closes a connection, so EOF needs a second read. */
    for (int reads = 0; source->sql_db && !source->is_sql_db_in_use && reads < 2; reads++)
        if (!db_is_alive(source->sql_db))
            source_close_sql_db(source);
    /* Set before any query, during which the periodic callback would close an idle connection. */
    source->is_sql_db_in_use = true;
    if (source->sql_db)
        return source->sql_db;
    source->sql_db = db_connect_same_server(source->replication_db, DB_ORDINARY, err);
    if (!source->sql_db || !check_server_start(source, source->sql_db, err))
        source_close_sql_db(source);
    return source->sql_db;
}

void source_release_sql_db(struct source *source)
{
    if (source->is_sql_db_in_use)
        source->sql_db_released_ms = clock_get_monotonic_ms();
    source->is_sql_db_in_use = false;
}

struct db *source_get_open_sql_db(const struct source *source)
{
    return source->sql_db;
}

static bool read_slot(struct source *source, struct slot *slot, struct error *err)
{
    struct db *db = source_acquire_sql_db(source, err);

    return db && slot_read(db, source->slot_name, slot, err);
}

/* The walsender of a connection that was lost keeps the slot until wal_sender_timeout expires. */
static bool terminate_previous_walsender(struct source *source, struct error *err)
{
    struct slot slot;

    if (!read_slot(source, &slot, err))
        return false;
    if (slot.active_pid && slot.active_pid == source->walsender_pid)
        db_execute(source->sql_db, SQL_TERMINATE_WALSENDER,
                   DB_ARGS(format_i64(slot.active_pid).text), err);
    error_clear(err);
    return true;
}

void source_skip_slot_wait(struct source *source)
{
    source->skips_slot_wait = true;
}

bool source_is_slot_taken(const struct source *source)
{
    return source->is_slot_taken;
}

/* Completes `err`, which says that the slot is active. Returns false. */
static bool report_active_slot(struct source *source, struct error *err)
{
    struct slot slot;

    source->is_slot_taken = source_probe_slot(source, &slot) && slot.active_pid &&
                            slot.active_pid != source->walsender_pid;
    if (source->is_slot_taken && source->walsender_pid)
        error_set(err, STATUS_RETRY, "another process has taken over slot \"%s\", with PID %d",
                  source->slot_name, slot.active_pid);
    return error_hint(err, "A slot has one reader at a time. \"pgcdc-slot show %s\" shows its PID.",
                      source->slot_name);
}

/* Runs START_REPLICATION, and retries for a while if another process holds the slot. */
static bool acquire_slot(struct source *source, lsn_t start_lsn, struct error *err)
{
    int64_t deadline_ms =
        clock_get_monotonic_ms() + (source->skips_slot_wait ? 0 : SLOT_ACQUIRE_TIMEOUT_MS);
    struct backoff backoff = backoff_new(2, SLOT_ACQUIRE_TIMEOUT_MS);

    source->skips_slot_wait = source->is_slot_taken = false;
    while (!replication_start(source->replication_db, source->slot_name, start_lsn,
                              &source->decoding, err)) {
        int64_t delay_ms = backoff_next_delay(&backoff);

        if (!error_has_sqlstate(err, "55006")) {
            /* If only the response was lost, this walsender has the slot. */
            source->walsender_pid = db_get_backend_pid(source->replication_db);
            return false;
        }
        if (clock_get_monotonic_ms() + delay_ms >= deadline_ms)
            return report_active_slot(source, err);
        error_clear(err);
        if (!wait_sleep(delay_ms, err))
            return false;
        if (delay_ms > PERIODIC_CALLBACK_INTERVAL_MS && !terminate_previous_walsender(source, err))
            return false;
    }
    return true;
}

/* Only logical messages need the count, so it is 0 if they are not both streamed and written. */
static bool read_spill_count(struct source *source, int64_t *spill_count, struct error *err)
{
    *spill_count = 0;
    if (!source->options->messages || !source->decoding.streaming)
        return true;

    struct db *db = source_acquire_sql_db(source, err);
    struct db_result *result =
        db ? db_query_row(db, "SELECT spill_count FROM pg_stat_get_replication_slot($1)",
                          DB_ARGS(source->slot_name), err)
           : NULL;

    if (!result)
        return false;
    *spill_count = db_get_int(result, 0, 0);
    db_result_free(result);
    return true;
}

bool source_detect_spill(struct source *source, bool *has_spilled, struct error *err)
{
    bool has_stats_collector = db_get_server_version(source->replication_db) < 150000;
    int64_t spill_count = 0;
    bool ok = (!has_stats_collector || !source->options->messages ||
               wait_sleep(STATS_COLLECTOR_DELAY_MS, err)) &&
              read_spill_count(source, &spill_count, err);

    source_release_sql_db(source);
    *has_spilled = spill_count != source->initial_spill_count;
    return ok;
}

bool source_start_replication(struct source *source, lsn_t start_lsn, struct slot *slot,
                              struct error *err)
{
    if (!read_spill_count(source, &source->initial_spill_count, err) ||
        !acquire_slot(source, start_lsn, err))
        return false;

    int64_t now_ms = clock_get_monotonic_ms();

    source->walsender_pid = db_get_backend_pid(source->replication_db);
    source->received_lsn = LSN_NONE;
    source->reply_requested_ms = 0;
    source->feedback_sent_ms = source->last_wait_ms = now_ms;
    source->last_frame_ms = source->last_slot_probe_ms = now_ms;
    /* Another process could advance the slot until it was acquired. */
    if (!read_slot(source, slot, err))
        return false;
    source->confirmed_lsn = slot->confirmed_lsn;
    source->is_streaming = true;
    return true;
}

bool source_reset_replication(struct source *source, struct error *err)
{
    struct db *old_db = source->replication_db;
    struct db *new_db = db_connect_same_server(old_db, DB_REPLICATION, err);

    if (!new_db)
        return false;
    source->is_streaming = false;
    source->replication_db = new_db;
    transaction_assembler_reset(source->assembler);

    bool ok = configure_walsender(source, err);

    db_close(old_db);
    return ok;
}

bool source_restart_replication(struct source *source, lsn_t start_lsn, struct error *err)
{
    struct slot slot;

    return source_reset_replication(source, err) &&
           source_start_replication(source, start_lsn, &slot, err) &&
           (slot.confirmed_lsn <= start_lsn ||
            error_set(err, STATUS_RETRY, "another process advanced slot \"%s\" to " LSN_FORMAT,
                      source->slot_name, LSN_ARGS(slot.confirmed_lsn)));
}

bool source_restart_walsender(struct source *source, lsn_t start_lsn, struct error *err)
{
    bool ok = source_restart_replication(source, lsn_max(start_lsn, source->confirmed_lsn), err);

    source_release_sql_db(source);
    return ok;
}

void source_stop_replication(struct source *source)
{
    int64_t deadline_ms = clock_get_monotonic_ms() + SLOT_RELEASE_TIMEOUT_MS;
    struct error ignored = {0};
    struct slot slot;

    if (!source->is_streaming)
        return;
    source->is_streaming = false;
    /* The delay grows linearly, since the program's exit waits for this loop. */
    for (int64_t delay_ms = 1; read_slot(source, &slot, &ignored);
         delay_ms += delay_ms < PERIODIC_CALLBACK_INTERVAL_MS) {
        if (slot.active_pid != source->walsender_pid || clock_get_monotonic_ms() >= deadline_ms)
            break;
        /* Closing a socket that has unread data could discard feedback that is still in transit. */
        if (slot.confirmed_lsn >= source->confirmed_lsn) {
            db_close(source->replication_db);
            source->replication_db = NULL;
        }
        if (!wait_sleep(delay_ms, &ignored))
            break;
    }
    error_clear(&ignored);
}

static bool send_feedback(struct source *source, bool request_reply, struct error *err)
{
    struct db *db = source->replication_db;
    lsn_t received_lsn = lsn_max(source->received_lsn, source->confirmed_lsn);

    record_stall(source);
    source->feedback_sent_ms = clock_get_monotonic_ms();
    if (!replication_send_feedback(db, received_lsn, source->confirmed_lsn, request_reply, err))
        return false;
    /* The server does not choose a client without a flush position as a synchronous standby. */
    return !source->may_be_synchronous ||
           replication_send_feedback(db, received_lsn, LSN_NONE, false, err);
}

bool source_confirm_lsn(struct source *source, lsn_t durable_lsn, struct error *err)
{
    if (!source->is_streaming || durable_lsn <= source->confirmed_lsn)
        return true;
    source->confirmed_lsn = durable_lsn;
    return send_feedback(source, false, err);
}

bool source_probe_slot(const struct source *source, struct slot *slot)
{
    struct error ignored = {0};
    struct db *db = source->replication_db
                        ? db_connect_same_server(source->replication_db, DB_ORDINARY, &ignored)
                        : NULL;
    bool ok = db && slot_read(db, source->slot_name, slot, &ignored);

    db_close(db);
    error_clear(&ignored);
    return ok;
}

/* Checks the server over other connections, since the replication connection is not being read. */
static bool check_walsender_alive(struct source *source, int64_t now_ms, struct error *err)
{
    struct slot slot;

    source->last_ping_ms = now_ms;
    if (db_is_server_rejecting_connections(source->replication_db))
        return error_set(err, STATUS_RETRY, "the server is shutting down");
    if (now_ms - source->last_slot_probe_ms < source->reply_timeout_ms)
        return true;
    source->last_slot_probe_ms = now_ms;
    return !source_probe_slot(source, &slot) || slot.active_pid == source->walsender_pid ||
           error_set(err, STATUS_RETRY, "the server has ended the replication connection");
}

bool source_maintain_connections(struct source *source, struct error *err)
{
    int64_t now_ms = clock_get_monotonic_ms();
    int64_t feedback_interval_ms = source->wal_sender_timeout_ms / 4;
    int64_t status_interval_ms = source->options->status_interval_ms;

    if (source->sql_db && !source->is_sql_db_in_use &&
        now_ms - source->sql_db_released_ms > SQL_IDLE_TIMEOUT_MS)
        source_close_sql_db(source);
    if (!source->is_streaming)
        return true;
    if (status_interval_ms && status_interval_ms < feedback_interval_ms)
        feedback_interval_ms = status_interval_ms;
    if (now_ms - source->feedback_sent_ms >= feedback_interval_ms &&
        !send_feedback(source, false, err))
        return false;
    return now_ms - source->last_wait_ms < PING_INTERVAL_MS ||
           now_ms - source->last_ping_ms < PING_INTERVAL_MS ||
           check_walsender_alive(source, now_ms, err);
}

/* Reads a frame from the replication connection, and replies to a keepalive that requests it. */
static bool read_walsender_frame(void *context, bool in_transaction,
                                 struct replication_frame *frame, struct error *err)
{
    struct source *source = context;

    (void)in_transaction;
    if (!replication_read_frame(source->replication_db, frame, err))
        return error_has_sqlstate(err, "42704") && set_missing_publication_error(source, err);
    source->has_new_frames |= frame->kind != FRAME_NONE;
    if (!source_check_publication(source, err))
        return false;
    if (frame->kind != FRAME_KEEPALIVE)
        return true;
    source->received_lsn = lsn_max(source->received_lsn, frame->lsn);
    /* A shutdown waits until the client has flushed everything, or reports no flush position. */
    return !frame->is_reply_requested ||
           (send_feedback(source, false, err) &&
            replication_send_feedback(source->replication_db, frame->lsn, LSN_NONE, false, err));
}

/*
 * Sleeps in a backlog, because waking a reader for every message doubles the walsender's work. A
 * long delay halves it again, as TCP then sends many messages at once. A Unix socket would only
 * fill up, so it gets the shortest delay.
 */
static bool delay_walsender_read(void *context, const struct wal_read_statistics *statistics)
{
    const struct source *source = context;
    int64_t buffer_fill_us = (int64_t)(SOCKET_BUFFER_BYTES / (statistics->mean_message_size + 1));
    int domain = AF_UNIX;

    if (statistics->lag_ms <= BACKLOG_LAG_MS)
        return false;
    getsockopt(db_get_socket(source->replication_db), SOL_SOCKET, SO_DOMAIN, &domain,
               &(socklen_t){sizeof domain});

    int64_t delay_us = statistics->lag_ms * READ_DELAY_US_PER_LAG_MS;

    delay_us = delay_us < buffer_fill_us ? delay_us : buffer_fill_us;
    /* A short run must not end with a delay that is longer than its work. */
    delay_us = delay_us < statistics->frame_count ? delay_us : statistics->frame_count;
    delay_us = delay_us < MAX_READ_DELAY_US ? delay_us : MAX_READ_DELAY_US;
    delay_us = delay_us > MIN_READ_DELAY_US && domain != AF_UNIX ? delay_us : MIN_READ_DELAY_US;
    nanosleep(&(struct timespec){.tv_nsec = delay_us * 1000}, NULL);
    return true;
}

/* Requests a reply from a walsender that has sent nothing for a while, and fails without one. */
static bool prepare_walsender_wait(void *context, bool needs_position, int *socket,
                                   struct error *err)
{
    struct source *source = context;
    int64_t now_ms = source->last_wait_ms = clock_get_monotonic_ms();
    int64_t max_idle_ms =
        needs_position ? PERIODIC_CALLBACK_INTERVAL_MS : source->wal_sender_timeout_ms / 4;

    *socket = db_get_socket(source->replication_db);
    if (source->has_new_frames) {
        source->has_new_frames = false;
        source->last_frame_ms = now_ms;
        source->reply_requested_ms = 0;
    }
    if (source->reply_requested_ms &&
        now_ms - source->reply_requested_ms > source->reply_timeout_ms) {
        /* If the server was only slow, it will need as long again for the same WAL. */
        source->reply_timeout_ms += source->reply_timeout_ms / 2;
        return error_set(err, STATUS_RETRY, "the server has not answered for %s",
                         format_duration(now_ms - source->last_frame_ms).text);
    }
    if (source->reply_requested_ms || now_ms - source->last_frame_ms < max_idle_ms)
        return true;
    source->reply_requested_ms = now_ms;
    return send_feedback(source, true, err);
}

static struct wal_source get_unassembled_walsender(struct source *source)
{
    static const struct wal_source_ops OPS = {
        .read_frame = read_walsender_frame,
        .delay_read = delay_walsender_read,
        .prepare_wait = prepare_walsender_wait,
    };

    return (struct wal_source){&OPS, source};
}

struct wal_source source_get_walsender(struct source *source)
{
    return transaction_assembler_get_wal_source(source->assembler);
}

lsn_t source_get_streamed_end_lsn(const struct source *source)
{
    return transaction_assembler_get_streamed_end_lsn(source->assembler);
}
