/* Appends, truncates and reads the records of a transaction's spool. */
#include "capture/stream/transaction_spool.h"

#include <stdlib.h>

#include "base/units.h"
#include "pg/pgoutput.h"

enum {
    WRITE_BUFFER_SIZE = 256 * KIB,
    READ_BUFFER_SIZE = 256 * KIB,
    /* A small prepared transaction needs no file. */
    MAX_IDLE_BUFFER_SIZE = 16 * KIB,
    SUBXIDS_PER_QUERY = 8192,
};

/* Precedes each message. */
struct spooled_message_header {
    lsn_t lsn;
    uint64_t size;
};

/*
 * The first message with a subxid above all earlier ones. A subtransaction that is still open has a
 * lower xid than its descendants, and a higher one than the rest.
 */
struct subtransaction_start {
    uint64_t offset;
    uint32_t subxid;
    uint32_t follows_logical_message;
};

/* pg_xact_status() takes a 64-bit xid, which is the one nearest to the snapshot's xmax. */
static const char SQL_FIND_ABORTED[] =
    "SELECT EXISTS (SELECT FROM unnest($1::int8[]) x,"
    " CAST(pg_snapshot_xmax(pg_current_snapshot())::text AS int8) n WHERE pg_xact_status("
    "  (n + ((x - n + 2147483648) & 4294967295) - 2147483648)::text::xid8) = 'aborted')";

void transaction_spool_release(struct transaction_spool *spool)
{
    spool_release(&spool->messages);
    spool_release(&spool->subtransactions);
    buf_release(&spool->view.bytes);
    *spool = (struct transaction_spool){.xid = spool->xid};
}

uint64_t transaction_spool_get_size(const struct transaction_spool *spool)
{
    return spool_get_size(&spool->messages) + spool_get_size(&spool->subtransactions);
}

static bool flush_above(struct spool *spool, size_t max_buffered_size, struct error *err)
{
    if (spool->tail.len <= max_buffered_size)
        return true;
    if (!spool_flush_to_file(spool, err))
        return false;
    if (spool->tail.capacity > 4 * max_buffered_size)
        buf_release(&spool->tail);
    return true;
}

static bool xid_precedes(uint32_t left, uint32_t right)
{
    return (int32_t)(left - right) < 0;
}

bool transaction_spool_append(struct transaction_spool *spool,
                              const struct replication_frame *frame, struct error *err)
{
    struct spooled_message_header header = {frame->lsn, frame->data.len};
    char tag = frame->data.data[0];

    if (frame->xid && frame->xid != spool->xid &&
        (!spool->highest_subxid || xid_precedes(spool->highest_subxid, frame->xid))) {
        struct subtransaction_start start = {spool_get_size(&spool->messages), frame->xid,
                                             spool->ends_with_logical_message};

        spool->highest_subxid = frame->xid;
        buf_add(&spool->subtransactions.tail, &start, sizeof start);
    }
    if (tag != PGOUTPUT_RELATION && tag != PGOUTPUT_TYPE)
        spool->ends_with_logical_message = tag == PGOUTPUT_MESSAGE;
    buf_add(&spool->messages.tail, &header, sizeof header);
    buf_add_span(&spool->messages.tail, frame->data);
    return flush_above(&spool->messages, WRITE_BUFFER_SIZE, err) &&
           flush_above(&spool->subtransactions, WRITE_BUFFER_SIZE, err);
}

bool transaction_spool_flush(struct transaction_spool *spool, struct error *err)
{
    return flush_above(&spool->messages, MAX_IDLE_BUFFER_SIZE, err) &&
           flush_above(&spool->subtransactions, MAX_IDLE_BUFFER_SIZE, err);
}

/* Copies `size` bytes at `offset` of `spool` to `record`. */
static bool read_record(const struct spool *spool, struct spool_view *view, uint64_t offset,
                        void *record, size_t size, struct error *err)
{
    const char *bytes = spool_read(spool, view, offset, size, err);

    if (bytes)
        memcpy(record, bytes, size);
    return bytes != NULL;
}

bool transaction_spool_abort_subtransaction(struct transaction_spool *spool, uint32_t subxid,
                                            struct error *err)
{
    struct spool_view view = {0};
    struct subtransaction_start start;
    bool ok = true;

    spool->highest_subxid = 0;
    while (transaction_spool_has_subtransactions(spool)) {
        uint64_t offset = spool_get_size(&spool->subtransactions) - sizeof start;

        ok = read_record(&spool->subtransactions, &view, offset, &start, sizeof start, err);
        if (!ok)
            break;
        if (xid_precedes(start.subxid, subxid)) {
            spool->highest_subxid = start.subxid;
            break;
        }
        spool_truncate(&spool->subtransactions, offset);
        spool_truncate(&spool->messages, start.offset);
        spool->ends_with_logical_message = start.follows_logical_message;
    }
    buf_release(&view.bytes);
    return ok && (!spool->ends_with_logical_message ||
                  error_set(err, STATUS_RETRY,
                            "a logical message may belong to an aborted subtransaction"));
}

bool transaction_spool_has_subtransactions(const struct transaction_spool *spool)
{
    return spool_get_size(&spool->subtransactions) > 0;
}

static bool query_aborted(struct db *db, const uint32_t *subxids, size_t count, bool *has_aborted,
                          struct error *err)
{
    char *array = db_format_oid_array(subxids, count);
    struct db_result *result = db_query_row(db, SQL_FIND_ABORTED, DB_ARGS(array), err);

    free(array);
    if (!result)
        return false;
    *has_aborted = db_get_bool(result, 0, 0);
    db_result_free(result);
    return true;
}

bool transaction_spool_find_aborted(struct transaction_spool *spool, struct db *db,
                                    bool *has_aborted, struct error *err)
{
    uint64_t size = spool_get_size(&spool->subtransactions);
    struct spool_view view = {.read_ahead = READ_BUFFER_SIZE};
    struct subtransaction_start start = {0};
    uint32_t subxids[SUBXIDS_PER_QUERY];
    size_t count = 0;
    bool ok = true;

    *has_aborted = false;
    for (uint64_t offset = 0; ok && !*has_aborted && offset < size; offset += sizeof start) {
        ok = read_record(&spool->subtransactions, &view, offset, &start, sizeof start, err);
        subxids[count++] = start.subxid;
        if (ok && (count == SUBXIDS_PER_QUERY || offset + sizeof start == size)) {
            ok = query_aborted(db, subxids, count, has_aborted, err);
            count = 0;
        }
    }
    buf_release(&view.bytes);
    return ok;
}

bool transaction_spool_read_frame(struct transaction_spool *spool, struct replication_frame *frame,
                                  struct error *err)
{
    struct spooled_message_header header;

    frame->kind = FRAME_NONE;
    if (spool->read_offset == spool_get_size(&spool->messages))
        return true;
    spool->view.read_ahead = READ_BUFFER_SIZE;
    if (!read_record(&spool->messages, &spool->view, spool->read_offset, &header, sizeof header,
                     err))
        return false;

    const char *bytes = spool_read(&spool->messages, &spool->view,
                                   spool->read_offset + sizeof header, (size_t)header.size, err);

    if (!bytes)
        return false;
    spool->read_offset += sizeof header + header.size;
    frame->kind = FRAME_DATA;
    frame->lsn = header.lsn;
    frame->data = (struct span){bytes, (size_t)header.size};
    return true;
}
