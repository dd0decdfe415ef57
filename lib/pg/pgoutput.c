/* Parses the binary messages of PostgreSQL's logical replication protocol. */
#include "pg/pgoutput.h"

#include <stdlib.h>

#include "base/bytes.h"

#define MS_FROM_1970_TO_2000 INT64_C(946684800000)

enum { TRUNCATE_CASCADE = 1, TRUNCATE_RESTART_IDENTITY = 2 };

/* Reading past the end yields zeros and sets `is_invalid`, so the decoders check once. */
struct pgoutput_cursor {
    const char *next;
    const char *end;
    bool is_invalid;
};

static inline const char *read_bytes(struct pgoutput_cursor *cursor, size_t len)
{
    static const char zeros[8];
    const char *start = cursor->next;

    if ((size_t)(cursor->end - cursor->next) < len) {
        cursor->next = cursor->end;
        cursor->is_invalid = true;
        return zeros;
    }
    cursor->next += len;
    return start;
}

static const char *read_string(struct pgoutput_cursor *cursor)
{
    return read_bytes(cursor, strnlen(cursor->next, (size_t)(cursor->end - cursor->next)) + 1);
}

/* The server sends pg_catalog as an empty string. */
static const char *read_namespace(struct pgoutput_cursor *cursor)
{
    const char *name = read_string(cursor);

    return *name ? name : "pg_catalog";
}

static void read_tuple(struct pgoutput_cursor *cursor, struct pgoutput_tuple *tuple, char kind)
{
    tuple->kind = (enum pgoutput_tuple_kind)kind;
    tuple->count = load_be16(read_bytes(cursor, 2));
    if (tuple->count > tuple->capacity)
        tuple->items = mem_grow(tuple->items, &tuple->capacity, tuple->count, sizeof *tuple->items);
    for (size_t i = 0; i < tuple->count && !cursor->is_invalid; i++) {
        struct pgoutput_datum *datum = &tuple->items[i];
        *datum = (struct pgoutput_datum){.kind = *read_bytes(cursor, 1)};
        if (datum->kind == DATUM_TEXT || datum->kind == DATUM_BINARY) {
            datum->len = load_be32(read_bytes(cursor, 4));
            datum->data = read_bytes(cursor, datum->len);
        } else if (datum->kind != DATUM_NULL && datum->kind != DATUM_UNCHANGED) {
            cursor->is_invalid = true;
        }
    }
}

static void read_row_change(struct pgoutput_cursor *cursor, struct pgoutput_message *message)
{
    message->oid = load_be32(read_bytes(cursor, 4));
    message->old_row.kind = message->new_row.kind = TUPLE_ABSENT;

    char tag = *read_bytes(cursor, 1);
    if (message->kind != PGOUTPUT_INSERT && (tag == TUPLE_KEY || tag == TUPLE_OLD)) {
        read_tuple(cursor, &message->old_row, tag);
        if (message->kind == PGOUTPUT_DELETE)
            return;
        tag = *read_bytes(cursor, 1);
    }
    if (message->kind == PGOUTPUT_DELETE || tag != TUPLE_NEW)
        cursor->is_invalid = true;
    else
        read_tuple(cursor, &message->new_row, tag);
}

static void read_relation(struct pgoutput_cursor *cursor, struct pgoutput_message *message)
{
    message->oid = load_be32(read_bytes(cursor, 4));
    message->nspname = read_namespace(cursor);
    message->name = read_string(cursor);
    message->identity = *read_bytes(cursor, 1);
    message->column_count = load_be16(read_bytes(cursor, 2));
    message->columns = mem_grow(message->columns, &message->column_capacity,
                                message->column_count + 1, sizeof *message->columns);
    for (size_t i = 0; i < message->column_count; i++) {
        message->columns[i].in_identity = *read_bytes(cursor, 1) & 1;
        message->columns[i].name = read_string(cursor);
        message->columns[i].type = load_be32(read_bytes(cursor, 4));
        message->columns[i].typmod = (int32_t)load_be32(read_bytes(cursor, 4));
    }
}

static void read_truncate(struct pgoutput_cursor *cursor, struct pgoutput_message *message)
{
    size_t count = load_be32(read_bytes(cursor, 4));
    char flags = *read_bytes(cursor, 1);
    const char *oids = read_bytes(cursor, count * 4);

    message->cascade = flags & TRUNCATE_CASCADE;
    message->restart_identity = flags & TRUNCATE_RESTART_IDENTITY;
    message->oid_count = cursor->is_invalid ? 0 : count;
    message->oids = mem_grow(message->oids, &message->oid_capacity, message->oid_count + 1,
                             sizeof *message->oids);
    for (size_t i = 0; i < message->oid_count; i++)
        message->oids[i] = load_be32(oids + i * 4);
}

static void read_message_body(struct pgoutput_cursor *cursor, struct pgoutput_message *message)
{
    switch (message->kind) {
    case PGOUTPUT_INSERT:
    case PGOUTPUT_UPDATE:
    case PGOUTPUT_DELETE:
        read_row_change(cursor, message);
        return;
    case PGOUTPUT_BEGIN:
        message->lsn = load_be64(read_bytes(cursor, 8));
        message->commit_ms = pgoutput_timestamp_to_unix_ms(load_be64(read_bytes(cursor, 8)));
        message->xid = load_be32(read_bytes(cursor, 4));
        return;
    case PGOUTPUT_COMMIT:
        read_bytes(cursor, 1);
        message->lsn = load_be64(read_bytes(cursor, 8));
        message->end_lsn = load_be64(read_bytes(cursor, 8));
        message->commit_ms = pgoutput_timestamp_to_unix_ms(load_be64(read_bytes(cursor, 8)));
        return;
    case PGOUTPUT_ORIGIN:
        read_bytes(cursor, 8);
        message->name = read_string(cursor);
        return;
    case PGOUTPUT_RELATION:
        read_relation(cursor, message);
        return;
    case PGOUTPUT_TYPE:
        message->oid = load_be32(read_bytes(cursor, 4));
        message->nspname = read_namespace(cursor);
        message->name = read_string(cursor);
        return;
    case PGOUTPUT_TRUNCATE:
        read_truncate(cursor, message);
        return;
    case PGOUTPUT_MESSAGE:
        message->transactional = *read_bytes(cursor, 1) & 1;
        message->lsn = load_be64(read_bytes(cursor, 8));
        message->name = read_string(cursor);
        message->content.len = load_be32(read_bytes(cursor, 4));
        message->content.data = read_bytes(cursor, message->content.len);
        return;
    }
    cursor->is_invalid = true;
}

/* Fails unless `cursor` has read exactly the message `bytes`. */
static inline bool check_fully_read(const struct pgoutput_cursor *cursor, struct span bytes,
                                    struct error *err)
{
    if (!cursor->is_invalid && cursor->next == cursor->end)
        return true;
    return error_set(err, STATUS_PERMANENT,
                     "cannot read a pgoutput message of type 0x%02x, %zu bytes",
                     bytes.len ? (unsigned char)bytes.data[0] : 0, bytes.len);
}

bool pgoutput_decode(struct pgoutput_message *message, struct span bytes, struct error *err)
{
    struct pgoutput_cursor cursor = {bytes.data, bytes.data + bytes.len, false};

    message->kind = (enum pgoutput_kind)(unsigned char)*read_bytes(&cursor, 1);
    read_message_body(&cursor, message);
    return check_fully_read(&cursor, bytes, err);
}

static void read_lsns_and_timestamp(struct pgoutput_cursor *cursor,
                                    struct pgoutput_control *control)
{
    control->lsn = load_be64(read_bytes(cursor, 8));
    control->end_lsn = load_be64(read_bytes(cursor, 8));
    control->timestamp = load_be64(read_bytes(cursor, 8));
}

/* Reads a two-phase message. All but Begin Prepare have flags, and a rollback has a second time. */
static void read_two_phase_body(struct pgoutput_cursor *cursor, struct pgoutput_control *control)
{
    read_bytes(cursor, control->kind == PGOUTPUT_BEGIN_PREPARE ? 0 : 1);
    read_lsns_and_timestamp(cursor, control);
    read_bytes(cursor, control->kind == PGOUTPUT_ROLLBACK_PREPARED ? 8 : 0);
    control->subxid = control->xid = load_be32(read_bytes(cursor, 4));
    read_string(cursor);
}

static void read_control_body(struct pgoutput_cursor *cursor, struct pgoutput_control *control)
{
    switch (control->kind) {
    case PGOUTPUT_STREAM_START:
        control->xid = load_be32(read_bytes(cursor, 4));
        control->is_first_block = *read_bytes(cursor, 1);
        return;
    case PGOUTPUT_STREAM_STOP:
        return;
    case PGOUTPUT_STREAM_COMMIT:
        control->xid = load_be32(read_bytes(cursor, 4));
        read_bytes(cursor, 1);
        read_lsns_and_timestamp(cursor, control);
        return;
    case PGOUTPUT_STREAM_ABORT:
        control->xid = load_be32(read_bytes(cursor, 4));
        control->subxid = load_be32(read_bytes(cursor, 4));
        return;
    case PGOUTPUT_STREAM_PREPARE:
    case PGOUTPUT_BEGIN_PREPARE:
    case PGOUTPUT_PREPARE:
    case PGOUTPUT_COMMIT_PREPARED:
    case PGOUTPUT_ROLLBACK_PREPARED:
        read_two_phase_body(cursor, control);
        return;
    }
    cursor->is_invalid = true;
}

bool pgoutput_decode_control(struct pgoutput_control *control, struct span bytes, struct error *err)
{
    struct pgoutput_cursor cursor = {bytes.data, bytes.data + bytes.len, false};

    *control = (struct pgoutput_control){
        .kind = (enum pgoutput_control_kind)(unsigned char)*read_bytes(&cursor, 1)};
    read_control_body(&cursor, control);
    return check_fully_read(&cursor, bytes, err);
}

void pgoutput_encode_boundary(enum pgoutput_kind kind, const struct pgoutput_control *commit,
                              struct buf *out)
{
    buf_add_char(out, (char)kind);
    if (kind == PGOUTPUT_BEGIN) {
        buf_add_be64(out, commit->lsn);
        buf_add_be64(out, commit->timestamp);
        buf_add_be32(out, commit->xid);
    } else {
        buf_add_char(out, 0);
        buf_add_be64(out, commit->lsn);
        buf_add_be64(out, commit->end_lsn);
        buf_add_be64(out, commit->timestamp);
    }
}

void pgoutput_release(struct pgoutput_message *message)
{
    free(message->columns);
    free(message->old_row.items);
    free(message->new_row.items);
    free(message->oids);
    *message = (struct pgoutput_message){0};
}

int64_t pgoutput_timestamp_to_unix_ms(uint64_t timestamp)
{
    return (int64_t)timestamp / 1000 + MS_FROM_1970_TO_2000;
}

uint64_t pgoutput_timestamp_from_unix_ms(int64_t unix_ms)
{
    return (uint64_t)(unix_ms - MS_FROM_1970_TO_2000) * 1000;
}
