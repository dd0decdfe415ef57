/* Adapts a line writer and a source connection to each other. */
#ifndef PGCDC_CAPTURE_WRITER_SETUP_H
#define PGCDC_CAPTURE_WRITER_SETUP_H

#include "format/writer.h"
#include "pg/db.h"

/*
 * Prepares `writer` for rows from `db`, which may be a replication connection. Call it before the
 * first row and before writer_accepts_binary(). A SQL_ASCII database then sends its bytes without
 * validation; for any other encoding, --encoding is an error.
 */
bool writer_attach_connection(struct writer *writer, struct db *db, struct error *err);

#endif
