/* The PostgreSQL dialect of the migration planner. */
#ifndef PGCDC_TARGET_POSTGRES_DIALECT_H
#define PGCDC_TARGET_POSTGRES_DIALECT_H

#include "target/postgres/connection.h"
#include "target/postgres/types.h"
#include "target/sql/dialect.h"

/* The `context` of POSTGRES_DIALECT, for one table. Its pointers are borrowed. */
struct postgres_ddl_context {
    struct target_connection *connection;
    struct target_catalog *catalog;
    const char *feed_id;
    bool is_uncommitted; /* this transaction created the table, so its DDL waits for no lock */
    bool needs_no_lock;  /* the DDL only creates objects, but may be rejected */
    /* Set if the script creates a table that the workers of this loader must see at once. */
    struct parallel_loader *loader;
    const struct migration_plan *plan; /* the one whose script runs; NULL for any other script */
    struct resolved_type_list types;   /* starts zeroed; the caller releases it */
};

/* Its table definitions are each the first member of a struct target_relation. */
extern const struct sql_dialect POSTGRES_DIALECT;

/* These return the quoted name, which the caller frees. */
char *postgres_quote_identifier(const char *name);
char *postgres_quote_qualified(const char *nspname, const char *name);
/* Returns true if `nspname` belongs to the server or to pgcdc, so that input may not write to it.
 */
bool postgres_is_reserved_schema(const char *nspname);

/* Adds the statements that create the sequence `name`, and its schema if that is missing. */
bool postgres_render_create_sequence(struct db *db, struct table_name name,
                                     struct ddl_script *script, struct error *err);
/* Returns the value of a column in rows that are older than it, as an SQL literal; or NULL. The
 * caller frees it. */
char *postgres_render_fill_value(const struct migration_plan *plan, size_t column_index);

#endif
