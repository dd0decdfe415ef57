/* Sends START_REPLICATION and standby status updates, and parses the frames of the stream. */
#include "pg/replication.h"

#include <stdlib.h>

#include "base/bytes.h"
#include "base/wait.h"
#include "pg/internal.h"
#include "pg/pgoutput.h"

enum { XLOG_DATA_HEADER_SIZE = 25, KEEPALIVE_SIZE = 18, STATUS_UPDATE_SIZE = 34, XID_SIZE = 4 };

bool db_enable_transcoding(struct db *db, struct error *err)
{
    const char *encoding = db_get_parameter(db, "server_encoding");
    struct transcoder *transcoder = db->transcoder ? NULL : transcoder_new(encoding);

    if (!transcoder)
        return true;

    char *sql = mem_format("SET client_encoding = '%s'", encoding);
    bool ok = db_execute(db, sql, DB_NO_ARGS, err);

    free(sql);
    if (ok)
        db->transcoder = transcoder;
    else
        transcoder_free(transcoder);
    return ok;
}

/* Returns `db` to UTF-8 for further queries. If that fails, the connection is broken anyway. */
static void disable_transcoding(struct db *db)
{
    struct error ignored = {0};

    if (db->transcoder && db_execute(db, "SET client_encoding = 'UTF8'", DB_NO_ARGS, &ignored)) {
        transcoder_free(db->transcoder);
        db->transcoder = NULL;
    }
    error_clear(&ignored);
}

bool db_transcode_frame(struct db *db, struct replication_frame *frame, struct error *err)
{
    struct buf converted = {0};

    if (!db->transcoder || frame->kind != FRAME_DATA ||
        pgoutput_is_control_tag(frame->data.data[0]))
        return true;

    bool ok = transcoder_convert_message(db->transcoder, frame->data, &converted, err);

    frame->transcoded = converted.data;
    if (converted.len > 0)
        frame->data = buf_get_span(&converted);
    return ok;
}

void db_add_decoding_options(const struct db *db, struct buf *sql,
                             const struct decoding_options *options, bool as_arguments)
{
    struct buf name = {0};
    struct buf publication = {0};

    if (db->transcoder)
        transcoder_add_server_text(db->transcoder, options->publication, &name);
    else
        buf_add_text(&name, options->publication);
    buf_add_identifier(&publication, buf_get_text(&name));
    buf_release(&name);

    const char *const pairs[][2] = {
        {"proto_version", "2"},
        {"streaming", options->streaming ? "true" : "false"},
        {"binary", options->binary && !db->transcoder ? "true" : "false"},
        {"messages", options->messages ? "true" : "false"},
        {"publication_names", buf_get_text(&publication)},
    };
    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        buf_printf(sql, as_arguments ? "%s'%s', " : "%s%s ", i ? ", " : "", pairs[i][0]);
        db_add_literal(sql, pairs[i][1]);
    }
    buf_release(&publication);
}

bool replication_start(struct db *db, const char *slot, lsn_t start_lsn,
                       const struct decoding_options *options, struct error *err)
{
    struct buf sql = {0};

    if (!db_enable_transcoding(db, err))
        return false;
    buf_add_text(&sql, "START_REPLICATION SLOT ");
    buf_add_identifier(&sql, slot);
    buf_printf(&sql, " LOGICAL " LSN_FORMAT " (", LSN_ARGS(start_lsn));
    db_add_decoding_options(db, &sql, options, false);
    buf_add_char(&sql, ')');

    bool ok = db_execute(db, buf_get_text(&sql), DB_NO_ARGS, err);
    buf_release(&sql);
    if (!ok)
        disable_transcoding(db);
    return ok;
}

/* Moves the xid that follows the tag of a message in a stream block to frame->xid. */
static void extract_stream_xid(struct db *db, struct replication_frame *frame)
{
    char *message = frame->storage + XLOG_DATA_HEADER_SIZE;
    char tag = message[0];

    frame->xid = 0;
    if (tag == PGOUTPUT_STREAM_START || tag == PGOUTPUT_STREAM_STOP) {
        db->is_in_stream_block = tag == PGOUTPUT_STREAM_START;
    } else if (db->is_in_stream_block && tag != PGOUTPUT_ORIGIN && frame->data.len > XID_SIZE) {
        frame->xid = load_be32(message + 1);
        message[XID_SIZE] = tag;
        frame->data = (struct span){message + XID_SIZE, frame->data.len - XID_SIZE};
    }
}

static bool parse_frame(struct db *db, struct replication_frame *frame, size_t len,
                        struct error *err)
{
    const char *bytes = frame->storage;

    if (bytes[0] == 'w' && len > XLOG_DATA_HEADER_SIZE) {
        frame->kind = FRAME_DATA;
        frame->sent_ms = pgoutput_timestamp_to_unix_ms(load_be64(bytes + 17));
        frame->data = (struct span){bytes + XLOG_DATA_HEADER_SIZE, len - XLOG_DATA_HEADER_SIZE};
        extract_stream_xid(db, frame);
    } else if (bytes[0] == 'k' && len >= KEEPALIVE_SIZE) {
        frame->kind = FRAME_KEEPALIVE;
        frame->sent_ms = pgoutput_timestamp_to_unix_ms(load_be64(bytes + 9));
        frame->is_reply_requested = bytes[17];
    } else {
        return error_set(err, STATUS_PERMANENT, "cannot read a replication message of type 0x%02x",
                         (unsigned char)bytes[0]);
    }
    frame->lsn = load_be64(bytes + 1);
    return true;
}

/* Sets `err` for the end of the stream. A clean shutdown sends no error. Returns false. */
static bool set_end_of_stream_error(struct db *db, struct error *err)
{
    PGresult *result;

    if (!db_read_next_result(db, &result, err))
        return false;
    if (result && PQresultStatus(result) == PGRES_FATAL_ERROR)
        db_set_error(db, result, err);
    else
        error_set(err, STATUS_RETRY, "the server ended the replication stream");
    PQclear(result);
    return false;
}

bool replication_read_frame(struct db *db, struct replication_frame *frame, struct error *err)
{
    replication_frame_release(frame);

    int len = PQgetCopyData(db->conn, &frame->storage, 1);
    if (len == 0 && !PQconsumeInput(db->conn))
        return db_set_error(db, NULL, err);
    if (len == 0)
        len = PQgetCopyData(db->conn, &frame->storage, 1);
    if (len > 0)
        return parse_frame(db, frame, (size_t)len, err) && db_transcode_frame(db, frame, err);
    if (len == -1)
        return set_end_of_stream_error(db, err);
    return len == 0 || db_set_error(db, NULL, err);
}

bool replication_send_feedback(struct db *db, lsn_t received_lsn, lsn_t flushed_lsn,
                               bool request_reply, struct error *err)
{
    char update[STATUS_UPDATE_SIZE] = {'r'};

    store_be64(update + 1, received_lsn);
    store_be64(update + 9, flushed_lsn);
    store_be64(update + 17, flushed_lsn);
    store_be64(update + 25, pgoutput_timestamp_from_unix_ms(clock_get_wall_ms()));
    update[33] = (char)request_reply;
    /* Bytes that the socket does not accept now are sent with the next update. */
    return (PQputCopyData(db->conn, update, sizeof update) >= 0 && PQflush(db->conn) >= 0) ||
           db_set_error(db, NULL, err);
}

void replication_frame_release(struct replication_frame *frame)
{
    PQfreemem(frame->storage);
    free(frame->transcoded);
    frame->storage = frame->transcoded = NULL;
    frame->kind = FRAME_NONE;
}
