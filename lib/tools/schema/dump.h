/*
 * Runs pg_dump and pg_restore for the objects whose DDL the server cannot print: aggregates,
 * operators, casts, collations, range types, text search configurations and the like.
 */
#ifndef PGCDC_TOOLS_SCHEMA_DUMP_H
#define PGCDC_TOOLS_SCHEMA_DUMP_H

#include "pg/db.h"
#include "tools/schema/object.h"

/* An archive of the source's schema, without its tables. Starts zeroed. */
struct schema_dump {
    bool is_open;
    int archive_fd;
    struct buf contents; /* the output of pg_restore --list */
};

/* Fails with STATUS_LOCAL if pg_dump or pg_restore is missing, or older than `source`. */
bool schema_dump_check_programs(const struct db *source, struct error *err);
/* Checks the programs and dumps `source`, unless `dump` is open. */
bool schema_dump_open(struct schema_dump *dump, struct db *source, struct error *err);
/* Adds the statements that create `object` to `sql`. */
bool schema_dump_add_create_sql(struct schema_dump *dump, const struct schema_object *object,
                                struct buf *sql, struct error *err);
/* Deletes the archive, and zeroes `dump`. */
void schema_dump_release(struct schema_dump *dump);

#endif
