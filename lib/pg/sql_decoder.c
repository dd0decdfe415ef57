/* Calls pg_logical_slot_get_binary_changes() in a binary COPY, and converts its rows to frames. */
#include "pg/sql_decoder.h"

#include <stdlib.h>

#include "base/bytes.h"
#include "base/units.h"
#include "pg/internal.h"
#include "pg/slot.h"

enum { COPY_HEADER_SIZE = 19, ROW_HEADER_SIZE = 18 };

/*
 * The end of the WAL that may be decoded. A slot's copy is not a failover slot, so the server would
 * not make it wait for synchronized_standby_slots.
 */
#define SQL_DECODABLE_LSN                                                                        \
    "CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn()"                                \
    " ELSE least(pg_current_wal_flush_lsn(), (SELECT min(coalesce(s.restart_lsn, '0/0'))"        \
    "  FROM unnest(string_to_array(current_setting('synchronized_standby_slots', true), ',')) n" \
    "  LEFT JOIN pg_replication_slots s ON s.slot_name = lower(btrim(n, ' \"')))) END"

#define SQL_FREE_SLOT_COUNT \
    "current_setting('max_replication_slots')::int - (SELECT count(*) FROM pg_replication_slots)"

static const char SQL_STATUS[] =
    "SELECT " SQL_FREE_SLOT_COUNT
    ", min(restart_lsn) FILTER (WHERE slot_name = $1), " SQL_DECODABLE_LSN
    " FROM pg_replication_slots";

/* client_connection_check_interval cancels the decoding call once the client has disconnected. */
static const char SQL_COPY_SLOT[] =
    "SELECT set_config('client_connection_check_interval', '50', false)"
    " FROM pg_copy_logical_replication_slot($1, $2, true)";

static const char SQL_LIMIT_RESULT[] =
    "SELECT set_config('work_mem', $1, false),"
    " (SELECT set_config(name, $1, false) FROM pg_settings WHERE name = 'temp_file_limit'"
    "  AND current_setting('is_superuser')::bool AND setting::int NOT BETWEEN 0 AND $1::int)";

static const char SQL_ADVANCE_RESTART_LSN[] =
    "SELECT pg_replication_slot_advance(slot_name, confirmed_flush_lsn) FROM pg_replication_slots"
    " WHERE slot_name = $1 AND NOT active AND restart_lsn < $2 AND confirmed_flush_lsn >= $2";

bool sql_decoder_advance_restart_lsn(struct db *db, const char *slot, lsn_t min_lsn,
                                     struct error *err)
{
    return db_execute(db, SQL_ADVANCE_RESTART_LSN, DB_ARGS(slot, lsn_format(min_lsn).text), err);
}

bool sql_decoder_read_status(struct db *db, const char *slot, struct sql_decoder_status *status,
                             struct error *err)
{
    struct db_result *result = db_query_row(db, SQL_STATUS, DB_ARGS(slot), err);

    if (!result)
        return false;
    *status = (struct sql_decoder_status){db_get_int(result, 0, 0), db_get_lsn(result, 0, 1),
                                          db_get_lsn(result, 0, 2)};
    db_result_free(result);
    return true;
}

bool sql_decoder_init(struct sql_decoder *decoder, struct db *db, const char *slot,
                      struct error *err)
{
    *decoder = (struct sql_decoder){.db = db};
    snprintf(decoder->slot_name, sizeof decoder->slot_name, SLOT_TEMPORARY_PREFIX "catchup_%d",
             db_get_backend_pid(db));
    return db_execute(db, SQL_COPY_SLOT, DB_ARGS(slot, decoder->slot_name), err) &&
           db_enable_transcoding(db, err);
}

bool sql_decoder_limit_result(struct sql_decoder *decoder, int64_t limit_bytes, struct error *err)
{
    return db_execute(decoder->db, SQL_LIMIT_RESULT, DB_ARGS(format_i64(limit_bytes / KIB).text),
                      err);
}

bool sql_decoder_drop_slot(struct sql_decoder *decoder, struct error *err)
{
    return db_execute(decoder->db, "SELECT pg_drop_replication_slot($1)",
                      DB_ARGS(decoder->slot_name), err);
}

bool sql_decoder_request_range(struct sql_decoder *decoder, lsn_t start_lsn, lsn_t end_lsn,
                               const struct decoding_options *options, struct error *err)
{
    struct buf sql = {0};

    buf_printf(&sql,
               "SELECT pg_replication_slot_advance(slot_name, '%s') FROM pg_replication_slots"
               " WHERE slot_name = '%s' AND confirmed_flush_lsn < '%s';",
               lsn_format(start_lsn).text, decoder->slot_name, lsn_format(start_lsn).text);
    buf_printf(&sql,
               "COPY (SELECT lsn, data FROM pg_logical_slot_get_binary_changes('%s', '%s', NULL, ",
               decoder->slot_name, lsn_format(end_lsn).text);
    db_add_decoding_options(decoder->db, &sql, options, true);
    buf_printf(&sql,
               ")) TO STDOUT (FORMAT binary); SELECT restart_lsn, " SQL_DECODABLE_LSN
               ", (pg_stat_get_replication_slot(slot_name)).spill_bytes, " SQL_FREE_SLOT_COUNT
               " FROM pg_replication_slots WHERE slot_name = '%s'",
               decoder->slot_name);
    decoder->state = SQL_DECODER_AWAITING_RESULT;
    decoder->end_lsn = end_lsn;

    bool ok = PQsendQuery(decoder->db->conn, buf_get_text(&sql))
                  ? db_flush_output(decoder->db, err)
                  : db_set_error(decoder->db, NULL, err);
    buf_release(&sql);
    return ok;
}

/*
 * Parses a binary COPY row: a field count, then each field with its length. The trailer has only a
 * count.
 */
static bool parse_copy_row(struct sql_decoder *decoder, struct replication_frame *frame, size_t len,
                           struct error *err)
{
    size_t row_offset = decoder->state == SQL_DECODER_AWAITING_FIRST_ROW ? COPY_HEADER_SIZE : 0;

    decoder->state = SQL_DECODER_READING_ROWS;
    if (len == row_offset + 2)
        return true;
    if (len <= row_offset + ROW_HEADER_SIZE)
        return error_set(err, STATUS_PERMANENT, "cannot read a row of decoded WAL, %zu bytes", len);
    frame->kind = FRAME_DATA;
    frame->lsn = load_be64(frame->storage + row_offset + 6);
    frame->data = (struct span){frame->storage + row_offset + ROW_HEADER_SIZE,
                                len - row_offset - ROW_HEADER_SIZE};
    return db_transcode_frame(decoder->db, frame, err);
}

static bool read_result(struct sql_decoder *decoder, struct replication_frame *frame,
                        struct error *err)
{
    PGresult *result = PQgetResult(decoder->db->conn);
    bool ok = true;

    if (!result) {
        decoder->state = SQL_DECODER_IDLE;
        frame->kind = FRAME_KEEPALIVE;
        frame->lsn = decoder->end_lsn;
    } else if (PQresultStatus(result) == PGRES_FATAL_ERROR) {
        ok = db_set_error(decoder->db, result, err);
    } else if (PQresultStatus(result) == PGRES_COPY_OUT) {
        decoder->state = SQL_DECODER_AWAITING_FIRST_ROW;
    } else if (PQnfields(result) == 4 && PQntuples(result) == 1) {
        const struct db_result *status_row = (const struct db_result *)result;

        decoder->status.restart_lsn = db_get_lsn(status_row, 0, 0);
        decoder->status.decodable_lsn = db_get_lsn(status_row, 0, 1);
        decoder->has_spilled = db_get_int(status_row, 0, 2) > decoder->spilled_bytes;
        decoder->spilled_bytes = db_get_int(status_row, 0, 2);
        decoder->status.free_slot_count = db_get_int(status_row, 0, 3);
    }
    PQclear(result);
    return ok;
}

/* Reads one row or result, which may yield a frame. Sets *needs_input if none is complete. */
static bool read_row_or_result(struct sql_decoder *decoder, struct replication_frame *frame,
                               bool *needs_input, struct error *err)
{
    replication_frame_release(frame);
    if (decoder->state < SQL_DECODER_AWAITING_FIRST_ROW) {
        *needs_input = PQisBusy(decoder->db->conn);
        return *needs_input || read_result(decoder, frame, err);
    }

    int len = PQgetCopyData(decoder->db->conn, &frame->storage, 1);
    *needs_input = len == 0;
    if (len < 0)
        decoder->state = SQL_DECODER_AWAITING_RESULT;
    return len > 0 ? parse_copy_row(decoder, frame, (size_t)len, err)
                   : len >= -1 || db_set_error(decoder->db, NULL, err);
}

bool sql_decoder_read_frame(struct sql_decoder *decoder, struct replication_frame *frame,
                            struct error *err)
{
    bool has_consumed_input = false;
    bool needs_input;

    while (read_row_or_result(decoder, frame, &needs_input, err)) {
        if (frame->kind != FRAME_NONE || (needs_input && has_consumed_input))
            return true;
        if (needs_input && !PQconsumeInput(decoder->db->conn))
            return db_set_error(decoder->db, NULL, err);
        has_consumed_input |= needs_input;
    }
    return false;
}
