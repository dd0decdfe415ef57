/*
 * Decodes LSN ranges through the SQL functions, on a temporary copy of a slot. The server
 * materializes the whole result before it sends any of it, but then has no cost per message.
 */
#ifndef PGCDC_PG_SQL_DECODER_H
#define PGCDC_PG_SQL_DECODER_H

#include "pg/replication.h"

/* The server's state that decides whether a range can be decoded through SQL. */
struct sql_decoder_status {
    int64_t free_slot_count;
    lsn_t restart_lsn;   /* of the slot: no range has changes from before it */
    lsn_t decodable_lsn; /* the end of the WAL that may be decoded */
};

enum sql_decoder_state {
    SQL_DECODER_IDLE,
    SQL_DECODER_AWAITING_RESULT,
    SQL_DECODER_AWAITING_FIRST_ROW, /* which starts with the header of the binary COPY format */
    SQL_DECODER_READING_ROWS,
};

/* Callers only read the members. Closing `db` stops the decoding and drops the slot's copy. */
struct sql_decoder {
    struct db *db;
    char slot_name[sizeof "pgcdc_tmp_catchup_4294967295"];
    enum sql_decoder_state state;
    lsn_t end_lsn;                    /* of the last range requested */
    struct sql_decoder_status status; /* at the end of the last range */
    bool has_spilled;      /* a transaction of that range exceeded logical_decoding_work_mem */
    int64_t spilled_bytes; /* in all ranges */
};

/* Reads the status for `slot`. */
bool sql_decoder_read_status(struct db *db, const char *slot, struct sql_decoder_status *status,
                             struct error *err);
/*
 * Updates the restart_lsn of an inactive `slot` if that is below `min_lsn` and the slot has
 * confirmed `min_lsn`. Its confirmed_flush_lsn does not change.
 */
bool sql_decoder_advance_restart_lsn(struct db *db, const char *slot, lsn_t min_lsn,
                                     struct error *err);
/*
 * Initializes `decoder` with a copy of `slot` on `db`, a dedicated ordinary connection that the
 * caller closes.
 */
bool sql_decoder_init(struct sql_decoder *decoder, struct db *db, const char *slot,
                      struct error *err);
/* Sets work_mem to `limit_bytes`, and for a superuser also temp_file_limit. */
bool sql_decoder_limit_result(struct sql_decoder *decoder, int64_t limit_bytes, struct error *err);
/* Drops the copy of the slot at once. The server drops it only some time after a disconnect. */
bool sql_decoder_drop_slot(struct sql_decoder *decoder, struct error *err);
/*
 * Requests the transactions that commit in [start_lsn, end_lsn), without waiting for the result.
 * Ranges must be requested in ascending order. With options->streaming, the caller must stop
 * reading at the first Stream Start message.
 */
bool sql_decoder_request_range(struct sql_decoder *decoder, lsn_t start_lsn, lsn_t end_lsn,
                               const struct decoding_options *options, struct error *err);
/* Reads the next frame without blocking. A range ends with a FRAME_KEEPALIVE at its end_lsn. */
bool sql_decoder_read_frame(struct sql_decoder *decoder, struct replication_frame *frame,
                            struct error *err);

/* Returns true from the request of a range until its last frame has been read. */
static inline bool sql_decoder_is_busy(const struct sql_decoder *decoder)
{
    return decoder->state != SQL_DECODER_IDLE;
}

#endif
