/* Sends and receives COPY data without blocking in libpq. */
#include "pg/copy.h"

#include <poll.h>
#include <time.h>

#include "pg/internal.h"

/* libpq moves what is left in its buffer after each partial send, so the buffer stays small. */
enum { CHUNK_BYTES = 128 * 1024 };

/* The server cannot fill the buffer of a Unix socket within the delay. A small result has none. */
enum { READ_DELAY_NS = 250000, MIN_DELAYED_BYTES = 64 * 1024 };

/* The header has a signature, flags, and the length of an extension that the server never sends. */
enum { BINARY_HEADER_SIZE = 11 + 4 + 4, FIELD_COUNT_SIZE = 2, BINARY_TRAILER = 0xFFFF };

struct tuple_reader {
    db_copy_row_fn *handle_tuple;
    void *context;
    size_t header_size; /* 0 after the first message */
};

static bool finish_copy(struct db *db, struct error *err)
{
    PGresult *result = db_read_last_result(db, err);
    bool ok = result != NULL;

    PQclear(result);
    return ok;
}

bool db_copy_put_data(struct db *db, struct span data, struct error *err)
{
    for (size_t offset = 0; offset < data.len; offset += CHUNK_BYTES) {
        size_t len = data.len - offset < CHUNK_BYTES ? data.len - offset : CHUNK_BYTES;

        if (PQputCopyData(db->conn, data.data + offset, (int)len) != 1)
            return db_set_error(db, NULL, err);
        if (!db_flush_output(db, err))
            return false;
    }
    return true;
}

bool db_copy_end(struct db *db, struct error *err)
{
    return PQputCopyEnd(db->conn, NULL) == 1 ? finish_copy(db, err) : db_set_error(db, NULL, err);
}

void db_copy_abort(struct db *db)
{
    struct error expected = {0};

    if (PQputCopyEnd(db->conn, "aborted by pgcdc") == 1)
        finish_copy(db, &expected);
    error_clear(&expected);
}

/* A reader that polls is woken for each packet of 8 kB, which costs the server a tenth of its time.
 */
static bool wait_for_rows(struct db *db, size_t received_bytes, struct error *err)
{
    struct pollfd input = {.fd = PQsocket(db->conn), .events = POLLIN};

    if (received_bytes >= MIN_DELAYED_BYTES && poll(&input, 1, 0) == 0)
        nanosleep(&(struct timespec){.tv_nsec = READ_DELAY_NS}, NULL);
    return db_wait_for_input(db, err);
}

bool db_copy_read_rows(struct db *db, db_copy_row_fn *handle_row, void *context, struct error *err)
{
    for (size_t received_bytes = 0;;) {
        char *row;
        int len = PQgetCopyData(db->conn, &row, 1);

        if (len == -1)
            return finish_copy(db, err);
        if (len < 0)
            return db_set_error(db, NULL, err);

        received_bytes += (size_t)len;

        bool ok = len ? handle_row(context, row, (size_t)len, err)
                      : wait_for_rows(db, received_bytes, err);
        PQfreemem(row);
        if (!ok)
            return false;
    }
}

/* The server sends each row as one CopyData message. The first one begins with the header. */
static bool handle_binary_message(void *context, char *data, size_t len, struct error *err)
{
    struct tuple_reader *reader = context;
    size_t offset = reader->header_size + FIELD_COUNT_SIZE;

    reader->header_size = 0;
    if (len < offset)
        return error_set(err, STATUS_PERMANENT, "the server sent a malformed COPY message");
    return load_be16(data + offset - FIELD_COUNT_SIZE) == BINARY_TRAILER ||
           reader->handle_tuple(reader->context, data + offset, len - offset, err);
}

bool db_copy_read_tuples(struct db *db, db_copy_row_fn *handle_tuple, void *context,
                         struct error *err)
{
    struct tuple_reader reader = {handle_tuple, context, BINARY_HEADER_SIZE};

    return db_copy_read_rows(db, handle_binary_message, &reader, err);
}
