/* The connection's state and its non-blocking libpq primitives. Private to lib/pg. */
#ifndef PGCDC_PG_INTERNAL_H
#define PGCDC_PG_INTERNAL_H

#include <libpq-fe.h>

#include "pg/db.h"
#include "pg/replication.h"
#include "pg/transcoder.h"

/* Blocks until the socket of `db` is ready for the poll() `events`. */
typedef bool db_wait_fn(const struct db *db, short events, struct error *err);

struct db {
    PGconn *conn;
    const char *password_command; /* from its address; or NULL */
    db_notice_fn *notice_handler;
    void *notice_context;
    struct db_pipeline *pipeline; /* NULL until a statement is queued */
    bool deallocates_on_rollback;
    db_wait_fn *wait;              /* set by the watchdog; NULL waits without a timeout */
    char *backend_key;             /* for the watchdog: the backend's PID and start time */
    struct transcoder *transcoder; /* non-NULL while client_encoding is the server's encoding */
    int backend_pid;               /* the server's own, also behind a pooler */
    bool is_pooled;                /* behind a pooler that was found to be in session mode */
    bool is_in_stream_block;       /* between pgoutput's Stream Start and Stream Stop */
    bool has_clock_positions;
};

/* query.c */

/* Sets `err` from `result`, or from the connection's last error if that is NULL. Returns false. */
bool db_set_error(const struct db *db, const PGresult *result, struct error *err);
/* Sends all output that libpq has buffered. */
bool db_flush_output(struct db *db, struct error *err);
/* Waits until the server sends data, and passes it to libpq. */
bool db_wait_for_input(struct db *db, struct error *err);
/* Calls PQgetResult() once it would not block. *result is NULL at the end of the command. */
bool db_read_next_result(struct db *db, PGresult **result, struct error *err);
/* Returns the last result of the running command, or the one that starts a COPY; or NULL. */
PGresult *db_read_last_result(struct db *db, struct error *err);
/* Frees `pipeline`, which may be NULL. */
void db_pipeline_free(struct db_pipeline *pipeline);
/* Returns a text that the server sent on `db`, as UTF-8. The caller frees it. NULL stays NULL. */
char *db_convert_server_message(const struct db *db, const char *text);

/* connect_error.c */

#define DIRECT_CONNECTION_HINT "Connect to the PostgreSQL server's own port"

/* Sets `err` from the failed connection attempt of `db`, which it may repeat. Returns false. */
bool db_set_connect_error(struct db *db, struct error *err);
/* Sets `err` for a pooler that does not forward replication connections. Returns false. */
bool db_set_pooler_replication_error(struct error *err);

/* connect.c */

/* Runs PQping() against the server of `db`. */
PGPing db_ping_server(const struct db *db);

/* replication.c */

/*
 * Prepares `db` for logical decoding. If the database's encoding needs a transcoder, creates
 * db->transcoder and switches client_encoding to that encoding.
 */
bool db_enable_transcoding(struct db *db, struct error *err);
/* Converts the data of a FRAME_DATA to UTF-8 if `db` has a transcoder. */
bool db_transcode_frame(struct db *db, struct replication_frame *frame, struct error *err);
/* Adds `options` in the syntax of START_REPLICATION, or as the arguments of an SQL function. */
void db_add_decoding_options(const struct db *db, struct buf *sql,
                             const struct decoding_options *options, bool as_arguments);

#endif
