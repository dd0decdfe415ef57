/* Decodes the messages of pgoutput, without I/O or copying. */
#ifndef PGCDC_PG_PGOUTPUT_H
#define PGCDC_PG_PGOUTPUT_H

#include "base/buf.h"
#include "base/error.h"
#include "base/lsn.h"

/* The values are the protocol's tags. */
enum pgoutput_kind {
    PGOUTPUT_BEGIN = 'B',
    PGOUTPUT_COMMIT = 'C',
    PGOUTPUT_ORIGIN = 'O',
    PGOUTPUT_RELATION = 'R',
    PGOUTPUT_TYPE = 'Y',
    PGOUTPUT_INSERT = 'I',
    PGOUTPUT_UPDATE = 'U',
    PGOUTPUT_DELETE = 'D',
    PGOUTPUT_TRUNCATE = 'T',
    PGOUTPUT_MESSAGE = 'M',
};

enum pgoutput_datum_kind {
    DATUM_NULL = 'n',
    DATUM_UNCHANGED = 'u',
    DATUM_TEXT = 't',
    DATUM_BINARY = 'b'
};

/* In a key tuple, a null outside the replica identity means "not sent". */
enum pgoutput_tuple_kind { TUPLE_ABSENT = 0, TUPLE_KEY = 'K', TUPLE_OLD = 'O', TUPLE_NEW = 'N' };

struct pgoutput_datum {
    const char *data;
    uint32_t len;
    char kind; /* enum pgoutput_datum_kind */
};

struct pgoutput_tuple {
    enum pgoutput_tuple_kind kind;
    struct pgoutput_datum *items;
    size_t count;
    size_t capacity;
};

struct pgoutput_column {
    const char *name;
    uint32_t type;
    int32_t typmod;
    bool in_identity;
};

/*
 * A decoded message. Starts zeroed and is reused. Only the members for its kind are set. Strings
 * and values point into the decoded bytes.
 */
struct pgoutput_message {
    enum pgoutput_kind kind;
    lsn_t lsn;           /* begin, commit: the commit record; message: the end of its record */
    lsn_t end_lsn;       /* commit */
    int64_t commit_ms;   /* begin, commit: since 1970 */
    uint32_t xid;        /* begin; kept for the messages of its transaction */
    uint32_t oid;        /* relation, type, insert, update, delete */
    const char *nspname; /* relation, type */
    const char *name;    /* relation, type, origin; a message's prefix */

    char identity; /* relation: as pg_class.relreplident */
    struct pgoutput_column *columns;
    size_t column_count;
    size_t column_capacity;

    struct pgoutput_tuple old_row; /* update, delete */
    struct pgoutput_tuple new_row; /* insert, update */

    uint32_t *oids; /* truncate */
    size_t oid_count;
    size_t oid_capacity;
    bool cascade;
    bool restart_identity;

    bool transactional; /* message */
    struct span content;
};

/* Decodes `bytes` into `message`. Fails with STATUS_PERMANENT unless they are one whole message. */
bool pgoutput_decode(struct pgoutput_message *message, struct span bytes, struct error *err);
/* Frees the arrays of `message`. */
void pgoutput_release(struct pgoutput_message *message);

/* The messages that delimit a transaction which is sent before its commit. */
enum pgoutput_control_kind {
    PGOUTPUT_STREAM_START = 'S',
    PGOUTPUT_STREAM_STOP = 'E',
    PGOUTPUT_STREAM_COMMIT = 'c',
    PGOUTPUT_STREAM_ABORT = 'A',
    PGOUTPUT_STREAM_PREPARE = 'p',
    PGOUTPUT_BEGIN_PREPARE = 'b',
    PGOUTPUT_PREPARE = 'P',
    PGOUTPUT_COMMIT_PREPARED = 'K',
    PGOUTPUT_ROLLBACK_PREPARED = 'r',
};

struct pgoutput_control {
    enum pgoutput_control_kind kind;
    uint32_t xid;
    uint32_t subxid;     /* abort, rollback: equals `xid` if the whole transaction ends */
    bool is_first_block; /* stream start */
    lsn_t lsn;           /* commit: of the commit record */
    lsn_t end_lsn;
    uint64_t timestamp; /* commit: in microseconds since 2000 */
};

/* Returns true if `tag`, the first byte of a message, is an enum pgoutput_control_kind. */
static inline bool pgoutput_is_control_tag(char tag)
{
    return tag == PGOUTPUT_STREAM_START || tag == PGOUTPUT_STREAM_STOP ||
           tag == PGOUTPUT_STREAM_COMMIT || tag == PGOUTPUT_STREAM_ABORT ||
           tag == PGOUTPUT_STREAM_PREPARE || tag == PGOUTPUT_BEGIN_PREPARE ||
           tag == PGOUTPUT_PREPARE || tag == PGOUTPUT_COMMIT_PREPARED ||
           tag == PGOUTPUT_ROLLBACK_PREPARED;
}

/* Decodes `bytes` into `control`. Fails with STATUS_PERMANENT unless they are one such message. */
bool pgoutput_decode_control(struct pgoutput_control *control, struct span bytes,
                             struct error *err);
/* Appends the PGOUTPUT_BEGIN or PGOUTPUT_COMMIT message of the transaction that `commit` ends. */
void pgoutput_encode_boundary(enum pgoutput_kind kind, const struct pgoutput_control *commit,
                              struct buf *out);

/* Converts a server timestamp, in microseconds since 2000, to milliseconds since 1970. */
int64_t pgoutput_timestamp_to_unix_ms(uint64_t timestamp);
/* Converts milliseconds since 1970 to a server timestamp. */
uint64_t pgoutput_timestamp_from_unix_ms(int64_t unix_ms);

#endif
