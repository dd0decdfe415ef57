/* Passes the options of a connection to a libpq client program, outside its command line. */
#ifndef PGCDC_PG_CLIENT_ENVIRONMENT_H
#define PGCDC_PG_CLIENT_ENVIRONMENT_H

#include "pg/db.h"

/* The service that db_add_service_file() defines. */
#define CLIENT_SERVICE_NAME "pgcdc"

/* Adds a service file that connects to the server of `db`. It has every option but the password. */
void db_add_service_file(const struct db *db, struct buf *out);
/*
 * Returns the password for another connection to the server of `db`, which the caller frees and
 * which may be empty. Returns NULL if the password command fails.
 */
char *db_fetch_password(const struct db *db, struct error *err);

#endif
