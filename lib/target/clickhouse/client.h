/* Queries over ClickHouse's HTTP interface. */
#ifndef PGCDC_TARGET_CLICKHOUSE_CLIENT_H
#define PGCDC_TARGET_CLICKHOUSE_CLIENT_H

#include "base/server_url.h"
#include "http/client.h"

/* Every lock table has this prefix. database.h explains them. */
#define CLICKHOUSE_LOCK_PREFIX "_pgcdc_lock_"

struct clickhouse_client {
    struct http_client *http;
    char *host;
    char *database;
    /* The server runs only one query of an id at a time. NULL lets it choose ids. */
    char *query_id;
    char *lock_table; /* on which every insert depends; or NULL */
};

/* Prepares a zeroed client for the resolved `server`. No request is sent. */
void clickhouse_client_init(struct clickhouse_client *client, const struct server_url *server,
                            const char *ca_file);
void clickhouse_client_release(struct clickhouse_client *client);
/* Fails unless the server is reachable, accepts the user, has the database and is recent enough. */
bool clickhouse_check_server(struct clickhouse_client *client, struct error *err);

/* Runs `sql`, which must be safe to repeat, and releases it. `result`, unless it is NULL, gets the
 * output in RowBinary, valid until the next query. */
bool clickhouse_run(struct clickhouse_client *client, struct buf *sql, struct span *result,
                    struct error *err);
/* Runs an INSERT ... SELECT once and without a timeout, and releases it. */
bool clickhouse_run_long(struct clickhouse_client *client, struct buf *sql, struct error *err);
/* Inserts `rows`, in RowBinary of `structure`, into `columns` of `table` as one durable part. It
 * fails if the lock is lost. Repeating it must be harmless. */
bool clickhouse_insert(struct clickhouse_client *client, const char *table, const char *columns,
                       const char *structure, struct span rows, struct error *err);
/* Sets the error for a lost lock. Returns false. */
bool clickhouse_refuse_lost_lock(struct error *err);

/* These add a quoted identifier, and a string literal. */
void clickhouse_add_identifier(struct buf *sql, const char *name);
void clickhouse_add_literal(struct buf *sql, const char *text);
/* Adds an expression for the String `bytes`. */
void clickhouse_add_bytes(struct buf *sql, struct span bytes);

#endif
